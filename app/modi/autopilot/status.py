"""What `GET /autopilot` answers."""

from datetime import date
from typing import Literal

from pydantic import BaseModel, ConfigDict

from modi.reply import Spend

State = Literal["learning", "baseline", "shadow", "routing", "fallen_back"]


class WorkloadStatus(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    key: str
    workload: str
    """A request's own `workload`, or else a hash. `(other)` pools the key's small ones."""
    state: State
    """The baseline answers, except in `routing`. The list may grow."""
    reason: str
    """Why it is not saving more, for people."""
    router: int | None
    """The number of the learned router in service."""
    samples: int
    """Those that training would use."""
    loss: float | None
    """Of the latest sampled answers, against the baseline's: the share worse, less the share better."""
    loss_low: float | None
    loss_high: float | None
    """With `loss_low`, a 95% interval."""
    allowed_loss: float | None
    fallbacks: int
    requests: int
    """In the period, like the figures below."""
    used: Spend
    """By the requests themselves."""
    sampling: Spend
    """By samples and the judge."""
    saved: Spend
    """The baseline's bill, less both."""
    cost: float | None
    """Both, as a share of the baseline's bill."""
    expected_cost: float | None
    """The latest router's, as a share of the baseline's, before sampling."""
    would_save: Spend | None
    """In `shadow`, what that router would have saved in the period, less what sampling cost."""


class AutopilotStatus(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    mode: Literal["on", "shadow", "capture", "off"]
    """With `capture`, only `modi learn` trains."""
    busy: bool
    """Sampling, judging or training is due or under way."""
    judge: str | None
    skipped: int
    """Samples that this replica drew and could not take, since it started."""
    since: date
    until: date
    workloads: list[WorkloadStatus]
