"""Which workers have read the start of a conversation, and so probably hold it in their prompt caches."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from modi.core.conversation import Turn
from modi.engine.call import ModelCall
from modi.engine.resolve import ResolvedRequest

MAX_CONVERSATIONS = 20_000


class CacheState(NamedTuple):
    """What the earlier turns of a conversation left behind."""

    model: str | None  # whose answer the last turn got, unless something forced that one
    num_tokens: int  # that it read then
    replicas: Mapping[str, str | None]  # of each model that has read the conversation


COLD = CacheState(None, 0, {})


class PromptCaches:
    """Holds hashes of the latest prompts, and never their text."""

    def __init__(self) -> None:
        self._states: OrderedDict[int, CacheState] = OrderedDict()

    def state_of(self, request: ResolvedRequest) -> CacheState:
        turns = request.conversation.turns
        for end in range(len(turns) - 1, 0, -1):
            if turns[end].role == "assistant":
                return self._states.get(_hash(request, turns[:end]), COLD)
        return COLD

    def note(
        self, request: ResolvedRequest, before: CacheState, calls: Sequence[ModelCall], chosen: str | None
    ) -> None:
        """After an answered request. `chosen` is the model that the conversation may stay with."""
        replicas, num_tokens = dict(before.replicas), 0
        for call in calls:
            if call.answer and call.purpose == "answer":
                replicas[call.model] = call.transcript.address
                num_tokens = call.answer.usage.prompt_tokens if call.model == chosen else num_tokens
        self._states[_hash(request, request.conversation.turns)] = CacheState(chosen, num_tokens, replicas)
        if len(self._states) > MAX_CONVERSATIONS:
            self._states.popitem(last=False)


def _hash(request: ResolvedRequest, turns: Sequence[Turn]) -> int:
    return hash((request.key_name, *(turn.text for turn in turns)))
