"""What collecting and judging will cost, before anything is spent."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from modi.config import ModelConfig, PoolConfig
from modi.core.conversation import Conversation
from modi.core.cost import Cost, total
from modi.data import pairwise
from modi.data.records import Record
from modi.data.scorers import JUDGE_MAX_TOKENS, AnswerToScore, judge_prompt
from modi.pool import cost_model
from modi.providers import tokens
from modi.signals.self_check import SELF_CHECK

_TYPICAL_VERDICT_TOKENS = 64
# A call's prompt, and how many of the answers that it quotes have yet to be collected.
_Call = tuple[Conversation, int]


class Lengths(NamedTuple):
    typical: int
    most: int


class CostEstimate(NamedTuple):
    num_calls: int
    typical: Cost
    most: Cost  # without retries


def prompts_estimate(model: ModelConfig, records: Sequence[Record], answer: Lengths) -> CostEstimate:
    return _estimate(model, [(each.conversation, 0) for each in records], answer, reply=answer)


def self_checks_estimate(model: ModelConfig, records: Sequence[Record], answer: Lengths) -> CostEstimate:
    calls: list[_Call] = []
    for record in records:
        text = _text(record, model.name)
        calls.append((SELF_CHECK.prompt(record.conversation, text or ""), text is None))
    return _estimate(model, calls, answer, Lengths(SELF_CHECK.max_tokens, SELF_CHECK.max_tokens))


def judging_estimate(
    pool: PoolConfig, judge: str, records: Sequence[Record], baseline: str | None, answer: Lengths
) -> CostEstimate:
    """The cost of scorer `judge` or, with a `baseline`, of `pairwise` if no answer agreed with its own."""
    calls: list[_Call] = []
    for record, model in product(records, [each.name for each in pool.models]):
        known, text = record.answer_of(model), _text(record, model)
        if not baseline and (known is None or known.score is None):
            sample = AnswerToScore(record.conversation, text or "", record.reference)
            calls.append((judge_prompt(sample), text is None))
        elif baseline and model != baseline and not (known and known.settled_by):
            other = _text(record, baseline)
            calls.append((pairwise.judge_prompt(record, text or "", other or ""), [text, other].count(None)))
    verdict = Lengths(1 if baseline else _TYPICAL_VERDICT_TOKENS, JUDGE_MAX_TOKENS)
    once = _estimate(next(each for each in pool.models if each.name == judge), calls, answer, verdict)
    return once._replace(most=total([once.most] * pairwise.MAX_CALLS_A_VERDICT)) if baseline else once


def summed(estimates: Iterable[CostEstimate]) -> CostEstimate:
    counts, typical, most = zip(*estimates, strict=True)
    return CostEstimate(sum(counts), total(typical), total(most))


def _text(record: Record, model: str) -> str | None:
    answer = record.answer_of(model)
    return answer.content.encode(errors="replace").decode() if answer else None


def _estimate(model: ModelConfig, calls: Sequence[_Call], answer: Lengths, reply: Lengths) -> CostEstimate:
    cost, typical, most = cost_model(model), [], []
    for prompt, num_missing in calls:
        typical.append(cost.of(prompt.typical_tokens + num_missing * answer.typical, reply.typical))
        longest_prompt = tokens.upper_bound(prompt) + num_missing * answer.most
        most.append(cost.at_most(longest_prompt, reply.most + model.token_margin))
    return CostEstimate(len(calls), total(typical), total(most))
