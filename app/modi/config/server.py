"""A pool file's limits on the HTTP service, and its response cache."""

from typing import Annotated

from pydantic import (
    Field,
)

from modi.config.fields import Count
from modi.request import Integer, Number, Strict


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
