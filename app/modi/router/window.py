"""Which tokens of a prompt an encoder reads."""

from typing import Any

from modi.runtime.control_text import escaper

MAX_CHARS_PER_TOKEN = 12  # text beyond this much of either end is never tokenized
HISTORY_SHARE = 1 / 8
# As `Conversation.text` writes a conversation. Training and serving both hand over that text.
_FIRST_TURNS = ("system: ", "developer: ", "user: ", "assistant: ")
_USER_TURN = "\n\nuser: "


class Window:
    """Turns a text into at most `size` tokens, the special ones included."""

    def __init__(self, tokenizer: Any, size: int, favours_last_turn: bool = False) -> None:
        self._tokenizer, self._favours_last_turn = tokenizer, favours_last_turn
        framed, bare = tokenizer("a")["input_ids"], tokenizer("a", add_special_tokens=False)["input_ids"]
        start = framed.index(bare[0])
        self._opening: list[int] = framed[:start]
        self._closing: list[int] = framed[start + len(bare) :]
        self._room = size - len(self._opening) - len(self._closing)
        self._escape = escaper(tokenizer.all_special_tokens)

    def __call__(self, text: str) -> list[int]:
        ids = self._tokens(text)
        if len(ids) > self._room:
            ids = self._last_turn(text) or _ends(ids, self._room)
        return self._opening + ids + self._closing or [0]

    def _last_turn(self, text: str) -> list[int] | None:
        """The user's last turn after a little of what came before, which would otherwise outweigh it."""
        if not (self._favours_last_turn and text.startswith(_FIRST_TURNS)):
            return None
        history, _, turn = text.rpartition(_USER_TURN)
        if not history:
            return None
        num_kept = max(1, int(self._room * HISTORY_SHARE))
        lead = self._tokens(history[-num_kept * MAX_CHARS_PER_TOKEN :])[-num_kept:]
        return lead + _ends(self._tokens(turn), self._room - len(lead))

    def _tokens(self, text: str) -> list[int]:
        max_chars = self._room * MAX_CHARS_PER_TOKEN // 2
        if len(text) > 2 * max_chars:
            text = f"{text[:max_chars]} {text[-max_chars:]}"
        text = self._escape(text)
        ids: list[int] = self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        return ids


def _ends(ids: list[int], room: int) -> list[int]:
    """A text that is too long keeps its start and its end, where questions stand."""
    return ids if len(ids) <= room else ids[: room // 2] + ids[room // 2 - room :]
