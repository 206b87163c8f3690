"""What comes with a request besides its body."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from modi.config import KeyConfig


def new_request_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True, slots=True)
class Caller:
    request_id: str = field(default_factory=new_request_id)
    key: KeyConfig | None = None
    model_options: Mapping[str, Any] = field(default_factory=dict)  # more of a chat's fields
    straight_through: bool = False  # one model was named, so the pool's default budget does not apply
    cache_control: str = ""  # the header: `no-cache` skips the response cache, `no-store` stays out of it too
