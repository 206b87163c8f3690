"""Everything about one request that changes while it runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from modi.core.answer import Answer
from modi.core.ledger import Ledger
from modi.engine.call import ModelCall
from modi.engine.prompt_cache import CacheState
from modi.engine.quote import Quote
from modi.engine.resolve import ResolvedRequest
from modi.reply import Candidate, Notice
from modi.routing.options import ModelOption, Prediction
from modi.routing.router import RoutedPrompt
from modi.routing.table import CascadeTable, OperatingPoint
from modi.routing.targets import Targeting

# A call begun with less of the request's time than this would spend its reservation for nothing.
MIN_TIME_SHARE = 0.02


@dataclass(slots=True)
class RequestState:
    request: ResolvedRequest
    quote: Quote
    cache: CacheState
    ledger: Ledger
    prediction: Prediction
    options: dict[str, ModelOption]  # by model, with the latest forecasts
    calls: list[ModelCall] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)  # of the calls, as they ended
    answers: dict[str, Answer] = field(default_factory=dict)  # by model, with the latest signals and scores
    num_answers_read: int = 0  # for their final answers and free signals
    live_call: ModelCall | None = None  # its text has reached the client, so no other answer can
    live_since: float | None = None
    routed: RoutedPrompt | None = None  # once the router has made its forecast
    table: CascadeTable | None = None
    targeting: Targeting | None = None
    point: OperatingPoint | None = None
    stage: int = 1
    slowest_stage_s: float = 0.0
    baseline_obstacle: str | None = None  # what kept the policy from asking the baseline
    notices: list[Notice] = field(default_factory=list)
    steps: list[tuple[str, float, float]] = field(default_factory=list)  # each with its start and end

    @classmethod
    def of(cls, request: ResolvedRequest, quote: Quote, cache: CacheState) -> "RequestState":
        options = {option.model: option for option in quote.askable}
        return cls(request, quote, cache, Ledger(quote.limit), request.pool.priors, options)

    @property
    def time_left(self) -> float:
        return self.request.deadline - time.monotonic()

    @property
    def has_time(self) -> bool:
        return self.time_left > MIN_TIME_SHARE * self.request.timeout_s

    @property
    def must_send(self) -> bool:
        """A streaming client has waited as long as it will, and there is an answer to send."""
        return bool(self.answers) and time.monotonic() >= self.request.first_token_due

    @property
    def may_go_on(self) -> bool:
        """Whether a whole answer could be followed by another stage."""
        return self.request.may_go_on and not (self.point and self.point.alone)

    @property
    def stages_allowed(self) -> int:
        return (self.request.max_stages if self.request.policy.staged else 1) - (self.stage - 1)

    @property
    def stages_left(self) -> int:
        """A stage starts only if there is time for one as slow as the slowest so far."""
        allowed = self.stages_allowed
        return min(allowed, int(self.time_left / self.slowest_stage_s)) if self.slowest_stage_s else allowed

    def admits(self, model: str) -> bool:
        """Whether its provider would take a call now."""
        return self.request.pool.members[model].provider.admits(self.request.key_name)

    def call_of(self, answer: Answer) -> ModelCall:
        return next(call for call in self.calls if call.answer is answer)

    def warn(self, code: str, message: str) -> None:
        self.notices.append(Notice(code=code, message=message))

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.steps.append((step, started, time.monotonic()))

    @property
    def seconds(self) -> dict[str, float]:
        seconds = {"predictor": 0.0, "models": 0.0, "fuser": 0.0}
        for step, started, ended in self.steps:
            seconds[step] += ended - started
        return seconds
