"""A pool file's settings for the service: its limits, its response cache, its database and its samples."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from modi.config.fields import Count
from modi.config.keys import Quotas
from modi.request import Integer, Number, Strict

POSTGRESQL_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg")
Days = Annotated[Number, Field(gt=0, le=36500)]


def _not_blank(given: Any) -> Any:
    return (given.strip() or None) if isinstance(given, str) else given


def _file_or_postgresql(location: SecretStr | None) -> SecretStr | None:
    text = location.get_secret_value().removeprefix("sqlite:///") if location else ""
    scheme, is_url, _ = text.partition("://")
    if text == ":memory:" or (is_url and scheme not in POSTGRESQL_SCHEMES):
        raise ValueError("must be a file such as modi.db, or postgresql://USER:PASSWORD@HOST/NAME")
    # Taken for a file's name, a mistyped address would show its password in messages.
    if not is_url and re.search(r"^postgres[\w+]*:|password\s*=|:.*@", text):
        raise ValueError("write the address as postgresql://USER:PASSWORD@HOST/NAME")
    return SecretStr(text) if text else None


DatabaseLocation = Annotated[
    SecretStr | None, BeforeValidator(_not_blank), AfterValidator(_file_or_postgresql)
]


class StorageConfig(Strict):
    keep_days: Days = 90
    """How long the record of each request, and the totals by `user`, are kept. Other totals stay."""
    spool_dir: Path | None = None
    """Where records wait while the database is down. Default: beside a SQLite file, or else in the user's
    data folder."""
    max_buffered_records: Count = 100_000
    """Records that wait in memory if that folder fails too; later ones are dropped, and counted."""
    hold_expiry_s: Annotated[Number, Field(ge=1, le=3600)] = 30
    """The holds of a replica that has not been heard from for this long expire."""


class SamplingConfig(Strict):
    keep_days: Days = 30
    """How long the prompts and answers of sampled requests are kept."""
    quotas: Quotas = []
    """The most that the calls for samples and the judge may use."""


class AutopilotConfig(SamplingConfig):
    spend: Annotated[Number, Field(gt=0, le=100)] = 0.1
    """The most that sampling and judging may add, as a share of what the baseline would have cost."""
    judge: str | None = None
    """The pool model that compares answers that differ. Default: the baseline."""
    shadow: bool = False
    """Learn, and report what would be saved, but change no answer."""


class CaptureConfig(SamplingConfig):
    share: Annotated[Number, Field(ge=0, le=1)] = 0.02
    """The share of routed requests that is stored, and also put to the other models."""
    min_agreement: Annotated[Number, Field(ge=0, le=1)] | None = None
    """The agreement with the baseline below which to alert. Default: what the requests' targets allow."""


class ServerConfig(Strict):
    max_body_bytes: Count = 32 * 1024 * 1024
    """The largest request body, except on `/eval` routes."""
    max_eval_body_bytes: Count = 32 * 1024 * 1024
    """The largest request body on `/eval` routes."""
    max_requests: Count = 512
    """Requests in progress at once; one more gets a 503."""
    drain_s: Annotated[Integer, Field(ge=0)] = 130
    """Seconds that requests in progress get to finish after SIGTERM."""


class CacheConfig(Strict):
    ttl_s: Annotated[Number, Field(gt=0)] = 3600
    """Seconds for which an answer is given again."""
    max_mb: Annotated[Number, Field(gt=0)] = 64
    """Megabytes of memory on each replica. The answers used longest ago make room."""
