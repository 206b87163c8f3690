"""Which text survives T5, whose vocabulary has no line breaks, braces or most non-Latin letters."""

import re
from collections.abc import Sequence

from modi.core.conversation import Conversation, typical_tokens

# In typical tokens. T5 needs about a tenth more, reads 128 an answer, and shares 1024 with the prompt.
_MAX_TYPICAL_ANSWER = 108
_MAX_TYPICAL_PROMPT = 512
T5_NON_ASCII = "£«®°»ÉÎÜßàáâäçèéêîóôöùûüăşţșț–—‘’“”„€"
_DROPPED = re.compile(rf"[^ -~\t\r\n\xa0…{T5_NON_ASCII}]|[<{{}}\\^~`]")
_PARAGRAPH_BREAK = re.compile(r"""(?<=[.!?"”]) ?\r?\n\r?\n(?=[A-Z"“])(?![A-Z][.)])""")
_LAYOUT_OR_CODE = re.compile(r"[\t\r\n]|   |[\[\]|=_*#>@]|\w\(|;$|(?:^| )(?:--?|\.{0,2}/)[A-Za-z]|://")
_SQL = re.compile(r"\b(?:SELECT|INSERT INTO|UPDATE|DELETE FROM|CREATE TABLE)\b")


def survives_t5(conversation: Conversation, answers: Sequence[str]) -> bool:
    """True for short prose in T5's alphabet, in reply to a prompt that T5 can read whole."""
    prompt = conversation.text
    if typical_tokens(prompt) > _MAX_TYPICAL_PROMPT or _DROPPED.search(prompt):
        return False
    return all(typical_tokens(answer) <= _MAX_TYPICAL_ANSWER and _is_prose(answer) for answer in answers)


def _is_prose(answer: str) -> bool:
    text = _PARAGRAPH_BREAK.sub(" ", answer.strip())
    return not any(pattern.search(text) for pattern in (_DROPPED, _LAYOUT_OR_CODE, _SQL))
