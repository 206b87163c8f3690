"""Which requests are sampled, and putting those to the other models once their replies have gone."""

import json
import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from modi.autopilot.calls import Calls
from modi.autopilot.label import label
from modi.config import CAPTURE
from modi.core.chat_format import chat_fields, chat_messages
from modi.core.periods import DAY_S
from modi.data.records import Record, RecordedAnswer
from modi.engine.report import why_not_baseline
from modi.engine.state import RequestState
from modi.errors import ModiError, NoAnswerError
from modi.reply import Reply
from modi.runtime.threads import off_loop_if_large
from modi.server.store.captures import Sample
from modi.server.store.workloads import Workload
from modi.signals import logprobs, read_answer

# Until it has this many samples, or while more may save this much more, a workload is still learning.
MIN_LEARNING_SAMPLES, WORTH_LEARNING = 400, 0.1
AUDIT_SHARE_OF_SAVING = 0.15
MANY_SAMPLES = 2000
# Two or three losses close together pass this e-value. Samples then come faster, to settle the doubt soon.
DOUBT = 1.7
USUAL_SAVED_UP_SAMPLES, MAX_SAVED_UP_SAMPLES = 5, 50
# Of what a workload has left unspent, a replica takes this much at a time, since others may draw on it too.
REPLICA_SHARE_OF_UNSPENT = 0.25
# What identifies the end user is not sent to models that they did not meet.
_PERSONAL = ("user", "safety_identifier", "metadata")


def is_learning(workload: Workload) -> bool:
    fit = workload.fit
    return not fit or fit.num_samples < MIN_LEARNING_SAMPLES or fit.cost - fit.best_cost > WORTH_LEARNING


def is_in_doubt(workload: Workload) -> bool:
    return workload.audit.evidence > math.log(DOUBT)


def wanted_spend(workload: Workload, spend: float) -> float:
    """What sampling should add now, as a share of the baseline's cost. `Allowance` holds it to `spend`."""
    audit, wanted = workload.audit, spend
    if workload.fit and not is_learning(workload):
        wanted = min(max(AUDIT_SHARE_OF_SAVING * (1 - workload.fit.cost), spend / 10), spend / 2)
    if is_in_doubt(workload):
        return wanted * (math.exp(audit.evidence) / DOUBT) ** 2
    return wanted * min(1.0, MANY_SAMPLES / (audit.num_samples or 1)) ** 2


@dataclass(slots=True)
class Allowance:
    """What one workload has earned on this replica to spend on samples."""

    credit: float = 0.0
    pending: float = 0.0  # set aside for samples that have not ended
    mean_request: float = 0.0  # on the baseline
    mean_sample: float = 0.0
    num_requests: int = 0
    num_samples: int = 0

    def draw(self, baseline_cost: float, num_models: int, spend: float, wanted: float) -> float | None:
        """What is set aside if this request is sampled. Its own cost has no say, so the draw is fair."""
        # Before any sample, each model is taken to cost an answer and a verdict at the baseline's price.
        expected = self.mean_sample or 2 * num_models * self.mean_request
        # The rate follows the credit smoothly. A plain gate would open just after each dear request.
        affordable = spend * self.credit / (USUAL_SAVED_UP_SAMPLES * expected or math.inf)
        chance = min(wanted, affordable) * self.mean_request / (expected or math.inf)
        is_drawn = expected <= self.credit and random.random() < chance
        self.num_requests += 1
        self.mean_request += (baseline_cost - self.mean_request) / min(self.num_requests, 200)
        most = MAX_SAVED_UP_SAMPLES * max(expected, self.mean_request)
        self.credit = min(self.credit + spend * baseline_cost - is_drawn * expected, most)
        self.pending += is_drawn * expected
        return expected if is_drawn else None

    def top_up(self, unspent: float) -> None:
        """Draw on what the workload has earned and not spent, on all replicas and before any restart."""
        available = REPLICA_SHARE_OF_UNSPENT * unspent - self.pending
        if available > 0:  # otherwise a debt stands
            self.credit = max(self.credit, available)

    def settle(self, set_aside: float, used: float) -> None:
        self.pending -= set_aside
        self.credit += set_aside - used
        if used:
            self.num_samples += 1
            self.mean_sample += (used - self.mean_sample) / min(self.num_samples, 50)


async def take_sample(state: RequestState, reply: Reply, calls: Calls, judge: str | None) -> dict[str, Any]:
    """The labelled sample's row. Raises ModiError if the baseline cannot answer, or the quota is used."""
    request, config = state.request, state.request.pool.config
    answers = await _every_answer(state, calls)
    if not config.sampling:
        raise ModiError("It was asked before sampling was turned on.")
    facts: dict[str, Any] = {
        "models": request.options.models,
        "model_ids": {each.name: each.config.model_id for each in request.members},
        "one_model": request.one_model,
    }
    record = Record.model_construct(
        id=request.record_id,
        messages=cast(Any, chat_messages(request.conversation)),
        source=calls.key,
        candidates=answers,
        **chat_fields(request.conversation),
        **facts,
    )
    served = RecordedAnswer(model=reply.model or "", text=reply.text, tool_calls=reply.tool_calls)
    allowed = request.target.quality_loss if request.target else None
    # Under `capture`, nothing falls back from the pool file's router, whose labels may be better.
    is_guarded = request.router and (config.autopilot or request.router is not request.pool.predictor)
    # An answer that a cap or a failure forced is not the router's doing.
    is_chosen = reply.finish_reason != "length" and not why_not_baseline(state, reply.model)
    min_agreement = config.capture.min_agreement if config.capture else None
    columns, _ = await label(Sample(record, served), calls, judge)
    return columns | {
        "record_id": request.record_id,
        "key": calls.key,
        "workload": request.workload,
        "expires_at": time.time() + config.sampling.keep_days * DAY_S,
        "min_agreement": 1 - allowed if min_agreement is None and allowed is not None else min_agreement,
        "was_routed": bool(is_guarded and is_chosen),
        "served": json.dumps(served.model_dump(exclude_defaults=True)),
    }


async def _every_answer(state: RequestState, calls: Calls) -> list[RecordedAnswer]:
    request, baseline = state.request, state.request.pool.baseline
    answers = await _answers_of(state)
    options = {name: value for name, value in request.model_options.items() if name not in _PERSONAL}
    max_tokens = request.max_tokens or request.pool.config.max_answer_tokens
    # The baseline goes first, since without its answer the others are of no use.
    for member in sorted(request.members, key=lambda each: each is not baseline):
        known = answers.get(member.name)
        lacks_confidence = known and known.mean_logprob is None and member.gives_logprobs
        is_needed = not known or (lacks_confidence and member is not baseline and not known.tool_calls)
        if is_needed and member.provider.admits(CAPTURE):
            own = options | (logprobs.OPTIONS if member.gives_logprobs else {})
            with suppress(NoAnswerError):
                if asked := await calls.ask(CAPTURE, member.name, request.conversation, own, max_tokens):
                    answers |= await _answers_of(asked)
        if baseline.name not in answers:
            raise ModiError("The baseline did not answer.")
    return list(answers.values())


async def _answers_of(state: RequestState) -> dict[str, RecordedAnswer]:
    """By model. One that ran to the request's own length counts; one that a budget or quota cut does not."""
    answers, pattern = {}, state.request.pool.config.answer_pattern
    for call in state.calls:
        if not (call.purpose == "answer" and call.answer and (candidate := call.candidate)):
            continue
        ran_to_length = candidate.status == "truncated" and candidate.max_tokens == call.option.max_tokens
        if candidate.status in ("ok", "refused", "invalid") or ran_to_length:
            answer = replace(call.answer)  # reading changes it, and the reply holds the original
            answer = await off_loop_if_large(len(answer.text), read_answer, answer, pattern)
            answers[call.model] = RecordedAnswer.of(answer, candidate.seconds)
    return answers
