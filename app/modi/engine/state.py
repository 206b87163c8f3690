"""Everything about one request that changes while it runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from modi.answers.answer import Answer
from modi.budget.ledger import Ledger
from modi.engine.call import ModelCall
from modi.engine.conversations import Turn
from modi.engine.listener import Listener
from modi.engine.quote import Quote
from modi.engine.resolved import ResolvedRequest
from modi.policies.aim import Aim
from modi.policies.forecast import Prediction
from modi.policies.option import ModelOption
from modi.policies.playbook import Playbook
from modi.reply import Candidate, Notice


@dataclass(slots=True)
class RequestState:
    request: ResolvedRequest
    quote: Quote
    listener: Listener
    ledger: Ledger
    prediction: Prediction
    options: dict[str, ModelOption]  # by model, with the latest forecasts
    calls: list[ModelCall] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)  # of the calls, as they ended
    answers: dict[str, Answer] = field(default_factory=dict)  # by model
    live_call: ModelCall | None = None  # its text has reached the client, so no other answer can
    previous_turn: Turn | None = None
    live_since: float | None = None
    playbook: Playbook | None = None
    aim: Aim | None = None
    stage: int = 1
    baseline_obstacle: str | None = None  # what kept the policy from asking the baseline
    has_stand_in: bool = False  # in this stage
    slowest_stage_s: float = 0.0
    notices: list[Notice] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: {"predictor": 0.0, "models": 0.0, "fuser": 0.0})
    steps: list[tuple[str, float, float]] = field(default_factory=list)  # each with its start and end

    @classmethod
    def of(cls, request: ResolvedRequest, quote: Quote, listener: Listener) -> "RequestState":
        options = {option.model: option for option in quote.askable}
        return cls(request, quote, listener, Ledger(quote.limit), request.pool.priors, options)

    @property
    def time_left(self) -> float:
        return self.request.deadline - time.monotonic()

    @property
    def must_send(self) -> bool:
        """A streaming client has waited as long as it will, and there is an answer to send."""
        return bool(self.answers) and time.monotonic() >= self.request.first_token_due

    @property
    def stages_allowed(self) -> int:
        return (self.request.max_stages if self.request.policy.staged else 1) - (self.stage - 1)

    @property
    def stages_left(self) -> int:
        """A stage starts only if there is time for one as slow as the slowest so far."""
        allowed = self.stages_allowed
        return min(allowed, int(self.time_left / self.slowest_stage_s)) if self.slowest_stage_s else allowed

    def why_not_baseline(self, answered_by: str | None) -> str | None:
        """What, other than the policy's choice, kept the baseline from answering."""
        baseline = self.request.pool.baseline
        own = self.answers.get(baseline.name)
        if answered_by == baseline.name or (own and own.whole):
            return None
        if baseline not in self.request.members:
            is_named = self.request.asked_for in self.request.pool.members
            return None if is_named else "the request leaves it out, or has a field that it does not support"
        for call in self.calls:
            if call.model == baseline.name and call.candidate:
                return call.candidate.error or "it gave no whole answer"
        return self.quote.skipped.get(baseline.name, self.baseline_obstacle)

    def turn(self, model: str | None) -> Turn:
        """What to know at the conversation's next turn, once `model` has given the answer."""
        replicas, prompt_tokens = dict(self.previous_turn.replicas) if self.previous_turn else {}, 0
        for call in self.calls:
            if call.answer and call.candidate and call.purpose == "answer":
                replicas[call.model] = call.transcript.address
                prompt_tokens = call.candidate.prompt_tokens if call.model == model else prompt_tokens
        return Turn(None if self.why_not_baseline(model) else model, prompt_tokens, replicas)

    def warn(self, code: str, message: str) -> None:
        self.notices.append(Notice(code=code, message=message))

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            ended = time.monotonic()
            self.seconds[step] += ended - started
            self.steps.append((step, started, ended))
