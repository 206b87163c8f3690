"""What one model has been found to refuse, beyond what its server's dialect says.

A reasoning model takes no `temperature`, say, though its neighbour at the same address does. Such a refusal
is free and names the field, so the call is made again without it.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from modi.core.conversation import Conversation
from modi.providers import wording
from modi.providers.base import Call, ProviderError
from modi.providers.dialects import EXTENSIONS

RUNNING_USAGE = "continuous_usage_stats"
LOGPROBS = "logprobs"
FRILLS = "frills"
STANDARD_TIER = "standard tier"  # which modi names where the client names none
# An answer means the same without these.
TUNING = EXTENSIONS | {"temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "user"}
TUNING |= {"parallel_tool_calls"}
MAX_REMEMBERED = 1000


class Concessions:
    def __init__(self) -> None:
        self._known: dict[Hashable, None] = {}

    @property
    def refuses_logprobs(self) -> bool:
        return _occasion(LOGPROBS, Call(Conversation(()), 0)) in self._known

    def known_for(self, call: Call) -> set[str]:
        if not self._known:
            return set()
        return {name for name in _possible(call) if _occasion(name, call) in self._known}

    def remember(self, call: Call, made: Sequence[tuple[str, ProviderError]]) -> None:
        """Once the call has worked. An error may quote any field, so only a sure cause is kept."""
        sure = [name for name, error in made if error.blames(name)] + [made[-1][0]]
        self._known.update(dict.fromkeys(_occasion(name, call) for name in sure))
        while len(self._known) > MAX_REMEMBERED:
            del self._known[next(iter(self._known))]


def next_concession(call: Call, body: Mapping[str, Any], error: ProviderError) -> str | None:
    """What to leave out of `body` after a refusal; None if nothing of the kind could help."""
    if body.get("service_tier") == "default" and (
        error.blames("service_tier") or error.names("service_tier")
    ):
        return STANDARD_TIER
    sent = {*body, *body["stream_options"], *([FRILLS] if wording.frills_of(body["messages"]) else [])}
    possible = [name for name in _possible(call) if name in sent]
    if blamed := [name for name in possible if error.blames(name)]:
        return blamed[0]
    if named := [name for name in possible if name != "user" and error.names(name)]:
        return named[0]
    # Few servers say which part of a message they dislike.
    return next((name for name in (LOGPROBS, FRILLS) if name in possible), None)


def _possible(call: Call) -> list[str]:
    tuning = [] if call.verbatim else [name for name in call.fields if name in TUNING]
    logprobs = [LOGPROBS] if LOGPROBS in call.fields and not call.needs_logprobs else []
    return [RUNNING_USAGE, *tuning, *logprobs, STANDARD_TIER, FRILLS]


def _occasion(name: str, call: Call) -> Hashable:
    """As narrow as may be, so that one client's bad value takes no field away from another."""
    if name == FRILLS:
        return hash(wording.frills_of(call.messages))
    if name in (RUNNING_USAGE, STANDARD_TIER):
        return name
    beside = "tools" in call.fields, repr(call.fields.get("reasoning_effort"))
    return hash((name, *beside, None if name == LOGPROBS else repr(call.fields[name])))
