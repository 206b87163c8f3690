"""What collecting and judging will cost, before anything is spent."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from modi.budget.cost import Cost, total
from modi.config import ModelConfig
from modi.core.conversation import Conversation
from modi.data.collect import Work
from modi.data.records import Record
from modi.data.scorers import Sample, judge_prompt
from modi.pool import cost_model
from modi.providers import tokens
from modi.signals.self_check import SELF_CHECK

_TYPICAL_VERDICT_TOKENS = 64


class Lengths(NamedTuple):
    typical: int
    most: int


class Estimate(NamedTuple):
    num_calls: int
    typical: Cost
    most: Cost  # without retries


class _Call(NamedTuple):
    prompt: Conversation
    unwritten: Lengths  # an answer that it will quote, and that has yet to be collected
    reply: Lengths


def prompts_estimate(model: ModelConfig, records: Sequence[Record], answer: Lengths) -> Estimate:
    return _estimate(model, [_Call(each.conversation, Lengths(0, 0), answer) for each in records])


def answers_estimate(work: Work, answer: Lengths) -> Estimate:
    return prompts_estimate(work.model, work.unanswered, answer)


def self_checks_estimate(work: Work, answer: Lengths) -> Estimate:
    verdict, calls = Lengths(SELF_CHECK.max_tokens, SELF_CHECK.max_tokens), []
    for record in work.records if work.self_check else ():
        text, unwritten = _answer(record, work.model.name, answer)
        calls.append(_Call(SELF_CHECK.prompt(record.conversation, text), unwritten, verdict))
    return _estimate(work.model, calls)


def verdicts_estimate(
    judge: ModelConfig, records: Sequence[Record], models: Sequence[str], answer: Lengths, max_tokens: int
) -> Estimate:
    verdict, calls = Lengths(min(_TYPICAL_VERDICT_TOKENS, max_tokens), max_tokens), []
    for record in records:
        for model in models:
            if (known := record.answer_of(model)) is None or known.score is None:
                text, unwritten = _answer(record, model, answer)
                prompt = judge_prompt(Sample(record.conversation, text, record.reference))
                calls.append(_Call(prompt, unwritten, verdict))
    return _estimate(judge, calls)


def summed(estimates: Iterable[Estimate]) -> Estimate:
    counts, typical, most = zip(*estimates, strict=True)
    return Estimate(sum(counts), total(typical), total(most))


def _answer(record: Record, model: str, lengths: Lengths) -> tuple[str, Lengths]:
    if (known := record.answer_of(model)) is None:
        return "", lengths
    return known.content.encode(errors="replace").decode(), Lengths(0, 0)


def _estimate(model: ModelConfig, calls: Sequence[_Call]) -> Estimate:
    cost, typical, most = cost_model(model), [], []
    for prompt, unwritten, reply in calls:
        typical.append(cost.of(prompt.typical_tokens + unwritten.typical, reply.typical))
        longest_prompt = tokens.upper_bound(prompt) + unwritten.most
        most.append(cost.at_most(longest_prompt, reply.most + model.token_margin))
    return Estimate(len(calls), total(typical), total(most))
