"""A workload: requests that are alike in their system prompt, tools and schema."""

import calendar
import hashlib
import re
from functools import lru_cache
from itertools import takewhile

from modi.core.conversation import Conversation

# A system prompt's task comes first. What follows is often a retrieved text, or facts of one session.
MAX_WORDS = 48
_MAX_CHARS = 1000
_SENTENCE = re.compile(r"[.!?。！？](?:\s+|$)|\n")
_PUNCTUATION = "\"'()[],:;*#-“”‘’"
_DATE_WORDS = {
    name.lower()
    for names in (calendar.day_name, calendar.day_abbr, calendar.month_name, calendar.month_abbr)
    for name in names
} | {"am", "pm", "morning", "afternoon", "evening"}


def workload_of(conversation: Conversation) -> str:
    """An id that is the same on every replica, whatever dates and names the system prompt has."""
    opening = takewhile(lambda turn: turn.is_instruction, conversation.turns)
    wanted = conversation.output_format
    fields = (wanted.schema or {}).get("properties") if wanted and isinstance(wanted.schema, dict) else None
    return _digest(
        "\n".join([turn.text[:_MAX_CHARS] for turn in opening])[:_MAX_CHARS],
        " ".join(sorted(tool.name for tool in conversation.tools)),
        f"{wanted.type} {sorted(fields) if isinstance(fields, dict) else ''}" if wanted else "",
    )


@lru_cache(maxsize=1024)
def _digest(instructions: str, tools: str, schema: str) -> str:
    text = "\0".join([" ".join(_common_words(instructions)[:MAX_WORDS]), tools, schema])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _common_words(text: str) -> list[str]:
    """Without numbers, dates, addresses, and words with a capital that do not open a sentence."""
    words = []
    for sentence in _SENTENCE.split(text):
        for index, written in enumerate(sentence.split()):
            word = written.strip(_PUNCTUATION)
            is_name = index > 0 and word != word.lower()
            if word.isalpha() and not is_name and word.lower() not in _DATE_WORDS:
                words.append(word.lower())
    return words
