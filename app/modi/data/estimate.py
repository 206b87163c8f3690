"""What collecting and judging will cost, before anything is spent."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from modi.budget.cost import Cost, total
from modi.config import ModelConfig
from modi.core.conversation import Conversation
from modi.data import pairwise
from modi.data.collect import PendingWork
from modi.data.records import Record
from modi.data.scorers import JUDGE_MAX_TOKENS, AnswerToScore, judge_prompt
from modi.pool import cost_model
from modi.providers import tokens
from modi.signals.self_check import SELF_CHECK

_TYPICAL_VERDICT_TOKENS = 64


class Lengths(NamedTuple):
    typical: int
    most: int


class CostEstimate(NamedTuple):
    num_calls: int
    typical: Cost
    most: Cost  # without retries


class _Call(NamedTuple):
    prompt: Conversation
    unwritten: Lengths  # an answer that it will quote, and that has yet to be collected
    reply: Lengths


def prompts_estimate(model: ModelConfig, records: Sequence[Record], answer: Lengths) -> CostEstimate:
    return _estimate(model, [_Call(each.conversation, Lengths(0, 0), answer) for each in records])


def self_checks_estimate(work: PendingWork, answer: Lengths) -> CostEstimate:
    verdict, calls = Lengths(SELF_CHECK.max_tokens, SELF_CHECK.max_tokens), []
    for record in work.records if work.self_check else ():
        text, unwritten = _answer(record, work.model.name, answer)
        calls.append(_Call(SELF_CHECK.prompt(record.conversation, text), unwritten, verdict))
    return _estimate(work.model, calls)


def verdicts_estimate(
    judge: ModelConfig, records: Sequence[Record], models: Sequence[str], answer: Lengths
) -> CostEstimate:
    verdict, calls = Lengths(_TYPICAL_VERDICT_TOKENS, JUDGE_MAX_TOKENS), []
    for record in records:
        for model in models:
            if (known := record.answer_of(model)) is None or known.score is None:
                text, unwritten = _answer(record, model, answer)
                prompt = judge_prompt(AnswerToScore(record.conversation, text, record.reference))
                calls.append(_Call(prompt, unwritten, verdict))
    return _estimate(judge, calls)


def comparisons_estimate(
    judge: ModelConfig, records: Sequence[Record], models: Sequence[str], baseline: str, answer: Lengths
) -> CostEstimate:
    """The cost of scorer `pairwise`, as if no answer agreed with the baseline's."""
    calls = []
    for record in records:
        own, own_unwritten = _answer(record, baseline, answer)
        for model in models:
            if model != baseline and not ((known := record.answer_of(model)) and known.settled_by):
                text, unwritten = _answer(record, model, answer)
                both = Lengths(*map(sum, zip(unwritten, own_unwritten, strict=True)))
                calls.append(
                    _Call(pairwise.judge_prompt(record, text, own), both, Lengths(1, JUDGE_MAX_TOKENS))
                )
    once = _estimate(judge, calls)
    return once._replace(most=total([once.most] * pairwise.MAX_CALLS_A_VERDICT))


def summed(estimates: Iterable[CostEstimate]) -> CostEstimate:
    counts, typical, most = zip(*estimates, strict=True)
    return CostEstimate(sum(counts), total(typical), total(most))


def _answer(record: Record, model: str, lengths: Lengths) -> tuple[str, Lengths]:
    if (known := record.answer_of(model)) is None:
        return "", lengths
    return known.content.encode(errors="replace").decode(), Lengths(0, 0)


def _estimate(model: ModelConfig, calls: Sequence[_Call]) -> CostEstimate:
    cost, typical, most = cost_model(model), [], []
    for prompt, unwritten, reply in calls:
        typical.append(cost.of(prompt.typical_tokens + unwritten.typical, reply.typical))
        longest_prompt = tokens.upper_bound(prompt) + unwritten.most
        most.append(cost.at_most(longest_prompt, reply.most + model.token_margin))
    return CostEstimate(len(calls), total(typical), total(most))
