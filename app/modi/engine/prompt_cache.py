"""What the workers' prompt caches hold, and what the baseline's would hold if it answered everything.

Only hashes of prompts are kept, never their text.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from modi.core.conversation import Conversation, Turn
from modi.engine.call import ModelCall
from modi.engine.resolve import ResolvedRequest
from modi.routing.folder import fingerprint

MAX_CONVERSATIONS = 20_000
MAX_PREFIXES = 200_000
MAX_WORKLOADS = 10_000
# Providers keep a prefix for five minutes to an hour. The longer time claims the smaller saving.
PREFIX_LIFETIME_S = 3600
MIN_BLOCK_BYTES = 256
MAX_BLOCKS = 64
# The weight of the latest call in a workload's hit rate.
HIT_RATE_STEP = 0.1
# Many conversations open with the same few words, and must not all share one draw.
MIN_DISTINCT_CHARS = 100


class CacheState(NamedTuple):
    """What the earlier turns of a conversation left behind."""

    model: str | None  # whose answer the last turn got, unless something forced that one
    num_tokens: int  # that it read then, by a typical count
    replicas: Mapping[str, str | None]  # of each model that has read the conversation
    draw: float | None = None  # by which a loss target gave it to the router or to the baseline


COLD = CacheState(None, 0, {})


class ConversationCaches:
    """Which models and replicas have read each conversation."""

    def __init__(self) -> None:
        self._states: LRUCache[int, CacheState] = LRUCache(MAX_CONVERSATIONS)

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
        replicas = dict(before.replicas)
        for call in calls:
            if call.answer and call.purpose == "answer":
                replicas[call.model] = call.transcript.address
        turns, draw = request.conversation.turns, before.draw
        if draw is None and request.router and len(turns[-1].text) >= MIN_DISTINCT_CHARS:
            draw = draw_for(request.conversation)
        num_tokens = request.conversation.typical_tokens
        self._states[_hash(request, turns)] = CacheState(chosen, num_tokens, replicas, draw)


def draw_for(conversation: Conversation) -> float:
    """From 0 to 1. It comes from the text, so that asking again, or /route first, gives the same plan."""
    return fingerprint(conversation.text) / 2**64


def _hash(request: ResolvedRequest, turns: Sequence[Turn]) -> int:
    return hash((request.key_name, *(turn.text for turn in turns)))


class BaselineCache:
    """The prompt cache that the baseline would have had, which a saving must not count as modi's doing."""

    def __init__(self) -> None:
        # For each prefix that a key has sent, whether the baseline has read it.
        self._was_read: TTLCache[int, bool] = TTLCache(MAX_PREFIXES, PREFIX_LIFETIME_S)
        # Of a prefix that the baseline has read, the share that it reports as cached. It is 1 until seen.
        self._hit_rates: LRUCache[tuple[str | None, str], float] = LRUCache(MAX_WORKLOADS)

    def missed_share(self, request: ResolvedRequest, calls: Sequence[ModelCall]) -> float:
        """After an answered request: the share of its prompt that the baseline would have had cached, beyond
        any that it reported."""
        baseline = request.pool.baseline
        if baseline.cost.usd_per_million_cached is None or request.straight_through:
            return 0.0
        own = next((call.answer for call in calls if call.model == baseline.name and call.answer), None)
        sent_share = read_share = 0.0
        for share, checksum in _prefixes(request.conversation):
            prefix = hash((request.key_name, checksum))
            if (was_read := self._was_read.get(prefix)) is not None:
                sent_share, read_share = share, share if was_read else read_share
            self._was_read[prefix] = bool(was_read or own)
        workload = request.key_name, request.workload
        hit_rate = self._hit_rates.get(workload, 1.0)
        if own is None:
            return hit_rate * sent_share
        if read_share and own.usage.prompt_tokens:
            seen = own.usage.cached_tokens / own.usage.prompt_tokens / read_share
            self._hit_rates[workload] = hit_rate + HIT_RATE_STEP * (seen - hit_rate)
        return hit_rate * (sent_share - read_share)


def _prefixes(conversation: Conversation) -> Iterator[tuple[float, tuple[int, int]]]:
    """Starts of the prompt, shortest first: each one's share of it, with its length and checksum."""
    text = conversation.full_text.encode()
    block = max(MIN_BLOCK_BYTES, 1 << (len(text) // MAX_BLOCKS).bit_length())
    ends = {*range(block, len(text), block), len(text)}
    # A system prompt or an earlier request ends where a turn begins, which a block seldom does.
    ends |= {text.find(b"\n\nuser: "), text.rfind(b"\n\nassistant: ")}
    start = checksum = 0
    for end in sorted(each for each in ends if each > 0):
        start, checksum = end, zlib.crc32(text[start:end], checksum)
        yield end / len(text), (end, checksum)
