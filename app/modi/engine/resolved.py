"""A request with every default filled in. It does not change while the request runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modi.config import KeyConfig, Quota
from modi.fusion.base import Fuser
from modi.messages import Message
from modi.policies.base import Policy
from modi.pool import Pool, PoolModel
from modi.request import Budget, Target
from modi.router.base import Scorer


@dataclass(frozen=True, slots=True)
class ResolvedRequest:
    id: str
    record_id: str
    asked_for: str  # `modi`, a preset or a pool model
    user: str | None
    pool: Pool  # as it was when the request came
    key: KeyConfig | None
    messages: Sequence[Message]
    members: Sequence[PoolModel]
    budget: Budget | None  # None: room for whole answers
    policy_name: str
    policy: Policy
    scorer: Scorer | None
    fuser: Fuser
    max_stages: int
    target: Target | None
    min_gain: float
    max_tokens: int | None
    fills_context: bool  # with no `max_tokens`, an answer may pass `max_answer_tokens`
    started: float
    timeout_s: float
    timeout_is_named: bool  # by the request or its preset; only then does it end a stream that flows
    stream: bool
    holding_ends: float  # when a stream stops waiting for a cheap answer that will do
    first_token_due: float  # when it sends whatever there is
    model_options: Mapping[str, Any]
    straight_through: bool  # one model was named, so its fields and its answer pass as they are
    structured: bool  # tools, a response format or log-probabilities: no fuser may rewrite the answers
    returns_logprobs: bool = True  # if its options ask for them; otherwise only their summary is kept

    @property
    def deadline(self) -> float:
        return self.started + self.timeout_s

    @property
    def key_name(self) -> str | None:
        return self.key.name if self.key else None

    @property
    def quotas(self) -> Sequence[Quota]:
        return self.key.quotas if self.key else ()

    @property
    def max_budget(self) -> Budget | None:
        return self.key.max_budget if self.key else None

    @property
    def may_go_on(self) -> bool:
        """Whether a second stage is possible."""
        return self.policy.staged and self.max_stages > 1 and len(self.members) > 1

    @property
    def wants_confidence(self) -> bool:
        return bool(self.scorer and self.scorer.reads_confidence) and len(self.members) > 1
