"""Separates a model's answer from the thinking that it writes first."""

import re
from collections.abc import Callable

_OPENING_TAGS = ("<think>", "<thinking>", "[THINK]")
_CLOSING_TAG = re.compile(r"</think>|</thinking>|\[/THINK\]")
_CLOSING_LINE = re.compile(r"^</think>[ \r]*\n\s*+\S", re.MULTILINE)
_QUOTING = re.compile(r"```|~~~|\"\"\"|</?(?:pre|code)>")
_MAX_TAG_LENGTH = len("</thinking>")


class ThinkingFilter:
    """Passes on a stream's answer text. Tags count only at the start; later ones are text."""

    def __init__(self, thinks_first: bool = False, on_thinking: Callable[[str], None] | None = None) -> None:
        self._state = "thinking" if thinks_first else "start"
        self._held, self._on_thinking = "", on_thinking

    def feed(self, piece: str) -> str:
        if self._state == "answering":
            return piece
        self._held += piece
        if self._state == "start":
            begun = self._held.lstrip()
            if begun.startswith(_OPENING_TAGS):
                self._state = "thinking"
                self._held = next(begun.removeprefix(tag) for tag in _OPENING_TAGS if begun.startswith(tag))
            elif any(tag.startswith(begun) for tag in _OPENING_TAGS):
                return ""
        if self._state == "thinking":
            closing = _CLOSING_TAG.search(self._held)
            if not closing:
                self._think(self._held[:-_MAX_TAG_LENGTH])
                self._held = self._held[-_MAX_TAG_LENGTH:]
                return ""
            self._think(self._held[: closing.start()])
            self._state, self._held = "thought", self._held[closing.end() :]
        if self._state == "thought":
            self._held = self._held.lstrip()
            if not self._held:
                return ""
        self._state = "answering"
        return self.flush()

    def flush(self) -> str:
        """What was held back in case it began a tag."""
        held, self._held = self._held, ""
        if self._state != "thinking":
            return held
        self._think(held)
        return ""

    def _think(self, piece: str) -> None:
        if piece and self._on_thinking:
            self._on_thinking(piece)


def split_thinking(text: str, thinks_first: bool = False) -> tuple[str, str]:
    """The thinking and the answer."""
    thinking: list[str] = []
    stream = ThinkingFilter(thinks_first or _was_opened_by_template(text), thinking.append)
    answer = stream.feed(text) + stream.flush()
    return "".join(thinking), answer


def _was_opened_by_template(text: str) -> bool:
    """Then the first tag of any kind is a closing one, on a line of its own and outside any code block."""
    first = _CLOSING_TAG.search(text)
    if first is None or not _CLOSING_LINE.match(text, first.start()):
        return False
    before = text[: first.start()]
    is_introduced = before.rstrip().endswith(":")
    return "<think>" not in before and not is_introduced and len(_QUOTING.findall(before)) % 2 == 0
