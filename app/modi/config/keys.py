"""A pool file's API keys, and their quotas."""

import hashlib
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, Field, field_validator, model_validator

from modi.budget.quotas import Period, QuotaUnit
from modi.config.fields import Count, Name, Secret
from modi.request import Amount, Budget, Strict

ANONYMOUS = "anonymous"
CAPTURE = "(capture)"  # the key, and the route, of the calls that sample requests
JUDGE = "(judge)"  # the route of that key's calls to the judge
_HASHED = re.compile(r"sha256:([0-9a-fA-F]{64})")


class Quota(Strict):
    usd: Amount | None = None
    """Money, from each model's prices."""
    flops: Amount | None = None
    """Floating-point operations."""
    tokens: Count | None = None
    """Prompt and answer tokens of every call to a pool model."""
    requests: Count | None = None
    """Requests for an answer. A preview by `/route` does not count."""
    per: Period
    """The calendar period, in UTC, after which the count starts again."""

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if [self.usd, self.flops, self.tokens, self.requests].count(None) != 3:
            raise ValueError("give exactly one of usd, flops, tokens and requests")
        return self

    @cached_property
    def unit(self) -> QuotaUnit:
        units: tuple[QuotaUnit, ...] = get_args(QuotaUnit)
        return next(unit for unit in units if getattr(self, unit))

    @property
    def amount(self) -> float:
        return float(getattr(self, self.unit))


def _distinct(quotas: list[Quota]) -> list[Quota]:
    if len({(quota.unit, quota.per) for quota in quotas}) < len(quotas):
        raise ValueError("two quotas have the same unit and period; keep one")
    return quotas


Quotas = Annotated[list[Quota], AfterValidator(_distinct)]


class KeyConfig(Strict):
    name: Name
    """Shown in logs and metrics in place of the key. Keys of one name share their quotas and records."""
    key: Secret
    """What the client sends as a bearer token, or `sha256:` and that token's digest in hexadecimal."""
    default_budget: Budget | None = None
    """For this key's requests that give no budget."""
    max_budget: Budget | None = None
    """Holds on every request of this key, besides the request's own budget."""
    quotas: Quotas = []
    """The most that it may use in a period, over all replicas. Needs a `database`."""
    max_concurrent: Count | None = None
    """Its requests in progress at once, on each replica. Default: as many as leave others room."""
    models: Annotated[list[str], Field(min_length=1)] | None = None
    """What it may ask for: `modi`, presets and pool models. Default: all."""
    expires: datetime | None = None
    """From this date or time on it is refused. UTC, unless an offset is given."""
    admin: bool = False
    """It may read and score every key's requests."""
    capture: bool = True
    """If false, its prompts and answers are never stored."""

    @field_validator("expires", mode="before")
    @classmethod
    def _is_no_number(cls, given: Any) -> Any:
        if isinstance(given, int | float) or (isinstance(given, str) and given.isdigit()):
            raise ValueError("must be a date such as 2027-06-01")
        return given

    @field_validator("expires")
    @classmethod
    def _in_utc(cls, moment: datetime | None) -> datetime | None:
        return moment.replace(tzinfo=UTC) if moment and not moment.tzinfo else moment

    @property
    def digest(self) -> bytes:
        secret = self.key.get_secret_value()
        hashed = _HASHED.fullmatch(secret)
        return bytes.fromhex(hashed[1]) if hashed else hashlib.sha256(secret.encode()).digest()

    def allows(self, name: str) -> bool:
        return self.models is None or name in self.models

    def restricted_to(self, other: "KeyConfig") -> "KeyConfig":
        """This key, allowed only what both entries allow."""
        loosest_first = sorted([*self.quotas, *other.quotas], key=lambda quota: -quota.amount)
        # Budgets in two units cannot be compared, so there the one in force stays.
        cap, other_cap = self.max_budget, other.max_budget
        if cap is None or (other_cap and all((b or 0) <= (dict(cap)[unit] or 0) for unit, b in other_cap)):
            cap = other_cap
        changes = {
            "admin": self.admin and other.admin,
            "capture": self.capture and other.capture,
            "expires": min(filter(None, (self.expires, other.expires)), default=None),
            "max_concurrent": min(filter(None, (self.max_concurrent, other.max_concurrent)), default=None),
            "models": other.models if self.models is None else list(filter(other.allows, self.models)),
            "quotas": list({(quota.unit, quota.per): quota for quota in loosest_first}.values()),
            "max_budget": cap,
        }
        return self.model_copy(update=changes)


def check_keys(keys: Sequence[KeyConfig], names: Sequence[str]) -> None:
    """Refuse keys that clash, or that allow something other than `names`."""
    first_of_name: dict[str, KeyConfig] = {}
    digests = set()
    for index, key in enumerate(keys):
        where = f"api_keys[{index}]"
        if key.digest in digests:
            raise ValueError(f"{where}.key: repeats an earlier key; give each its own")
        digests.add(key.digest)
        if key.name == CAPTURE:
            raise ValueError(f"{where}.name: {CAPTURE} stands for capture's own spending; choose another")
        if key.quotas != first_of_name.setdefault(key.name, key).quotas:
            raise ValueError(
                f"{where}.quotas: keys named {key.name!r} share their quotas; give each the same"
            )
        for name in key.models or ():
            if name not in names:
                raise ValueError(f"{where}.models: {name!r} is not known; use one of {', '.join(names)}")
