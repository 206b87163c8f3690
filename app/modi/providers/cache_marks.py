"""Adds `cache_control` marks for a provider that caches nothing unasked, where traffic shows that they pay.

Writing to the cache costs a quarter more than reading the prompt, and a hit saves nine tenths. So a mark pays
if it is hit about three times in ten. Only hashes of prompts are kept.
"""

from dataclasses import replace

from cachetools import TTLCache

from modi.core.conversation import Conversation, Image, Text, ToolCall

MARK = {"cache_control": {"type": "ephemeral"}}
LIFETIME_S = 300
MIN_HIT_RATE = 0.3
HIT_RATE_STEP = 0.35  # the weight of the latest call in that rate
MAX_PROMPTS = 50_000


class CacheMarks:
    def __init__(self) -> None:
        self._prompts: TTLCache[int, None] = TTLCache(MAX_PROMPTS, LIFETIME_S)
        # By tools and system prompt: how often a call goes on from an earlier one.
        self._hit_rates: TTLCache[int, float] = TTLCache(MAX_PROMPTS, LIFETIME_S)

    def added_to(self, conversation: Conversation) -> Conversation:
        """The conversation with cache marks, unless the client set its own.

        One follows tools and instructions that were sent lately. One is at the end, where such calls tend to
        be continued.
        """
        if _has_marks(conversation):
            return conversation
        turns, tools = list(conversation.turns), list(conversation.tools)
        num_leading = next((at for at, turn in enumerate(turns) if not turn.is_instruction), len(turns))
        start = prefix = hash((*(tool.name for tool in tools), *(turn.text for turn in turns[:num_leading])))
        goes_on = False
        for turn in turns[num_leading:]:
            prefix = hash((prefix, turn.text, *(call.id for call in turn.parts_of(ToolCall))))
            goes_on = goes_on or prefix in self._prompts
        earlier_rate = self._hit_rates.get(start)
        rate = (earlier_rate or 0) * (1 - HIT_RATE_STEP) + HIT_RATE_STEP * goes_on
        self._prompts[prefix], self._hit_rates[start] = None, rate
        if earlier_rate is None:
            return conversation
        for at in {num_leading - 1, len(turns) - 1 if rate >= MIN_HIT_RATE else -1} - {-1}:
            turns[at] = replace(turns[at], extra={**turns[at].extra, **MARK})
        if tools and not num_leading:
            tools[-1] = replace(tools[-1], extra={**tools[-1].extra, **MARK})
        return replace(conversation, turns=tuple(turns), tools=tuple(tools))


def _has_marks(conversation: Conversation) -> bool:
    extras = [each.extra for each in conversation.tools]
    for turn in conversation.turns:
        extras += [turn.extra, *(each.extra for each in turn.parts_of(Text))]
        extras += [each.extra for each in turn.parts_of(Image)] + [c.extra for c in turn.parts_of(ToolCall)]
    return any(extra.get("cache_control") for extra in extras)
