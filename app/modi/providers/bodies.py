"""The body of a call to a worker, without what it has been found to refuse."""

from collections.abc import Collection
from typing import Any

from modi.config import ModelConfig
from modi.providers import wording
from modi.providers.base import Call
from modi.providers.concessions import FRILLS, LOGPROBS, RUNNING_USAGE, STANDARD_TIER
from modi.providers.dialects import Dialect


def chat_body(config: ModelConfig, dialect: Dialect, call: Call, conceded: Collection[str]) -> dict[str, Any]:
    stream_options = {"include_usage": True}
    # Running usage is the only count there is for a call that is broken off.
    if dialect.running_usage and RUNNING_USAGE not in conceded:
        stream_options[RUNNING_USAGE] = True
    controls = {dialect.cap_field: call.max_tokens, "stream": True, "stream_options": stream_options}
    return prompt_body(config, dialect, call, conceded) | controls


def prompt_body(
    config: ModelConfig, dialect: Dialect, call: Call, conceded: Collection[str]
) -> dict[str, Any]:
    fields = wording.fields_for(dialect, call.fields, call.verbatim)
    cannot_give = "tools" in fields and not dialect.logprobs_with_tools and not call.needs_logprobs
    if cannot_give or LOGPROBS in conceded:
        conceded = {*conceded, LOGPROBS, "top_logprobs"}
    has_role = dialect.developer_role if config.developer_role is None else config.developer_role
    messages = wording.messages_for(dialect, call.messages, has_role)
    if FRILLS in conceded:
        messages = wording.without_frills(messages)
    body = {**config.extra_body, **fields, "model": config.model_id, "messages": messages}
    for name in conceded:
        body.pop(name, None)
    if dialect.hosted:
        body = wording.at_listed_price(dialect, body, config.extra_body)
    if STANDARD_TIER in conceded and body.get("service_tier") == "default":
        del body["service_tier"]
    return body
