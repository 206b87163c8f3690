"""A template as the parts that a variant may restyle or move. Joined as they are, they give it back."""

import re
from dataclasses import dataclass, replace

from modi.data.multiple_choice import LIST_COLUMNS
from modi.data.questions import LABEL_STYLE, label

FIELD = r"(?:\{\{ *[^\W\d][^{}\n]*\}\}|(?<!\\boxed)\{[^\W\d][\w.\[\]-]*(?::[^{}\"]+)?\})"
_LABEL = r"[^\W\d_][\w']*(?: [\w']+){0,2}"
_LABELLED = re.compile(rf"(?P<label>{_LABEL})(?P<separator> ?:+\s*| - )(?P<body>{FIELD})?")
_OPTION = re.compile(rf"(?P<label>[(\[]?\w{{1,4}}[.):\]]) *(?P<body>{FIELD})")
_LIST = re.compile(rf"\{{+ *({'|'.join(LIST_COLUMNS)})(?::({LABEL_STYLE})(?:\|([^{{}}]+))?)? *\}}+", re.I)
# A part ends with its line, or where a label, an option or a closing field follows a field or a sentence.
_GAP = re.compile(
    rf"([ \t]*\n\s*|(?<=[}}.?!])(?<!\b\w\.) +(?={_LABEL}: ?(?:\{{|$)|{FIELD}$)|(?<=\}}) +(?=\(?\w[.)] \{{))"
)


@dataclass(frozen=True)
class Part:
    gap: str  # The space before it.
    body: str  # Empty in a closing cue, such as `Answer:`.
    label: str = ""
    separator: str = ""
    options: tuple[str, ...] = ()  # The placeholder of each option, where the body spells them out.

    def __str__(self) -> str:
        return f"{self.gap}{self.label}{self.separator}{self.body}"

    @property
    def is_prose(self) -> bool:
        return bool(self.body) and not re.search(FIELD, self.body)

    @property
    def has_options(self) -> bool:
        return bool(self.options or _LIST.fullmatch(self.body))

    def with_options(self, style: str | None, separator: str | None) -> "Part":
        if not (style or separator):
            return self
        if match := _LIST.fullmatch(self.body):
            separator = separator or match[3]
            body = f"{{{match[1]}:{style or match[2] or 'A.'}{f'|{separator}' if separator else ''}}}"
        elif self.options:
            style = style or self.body.partition("{")[0].strip()
            separator = separator or re.findall(r"\}(\s+)", self.body)[0]
            body = separator.join(f"{label(style, at)} {each}" for at, each in enumerate(self.options))
        else:
            return self
        return replace(self, body=body)


def parse(template: str) -> tuple[list[Part], str]:
    """The parts, and the space after the last."""
    text = template.strip()
    pieces = [template[: len(template) - len(template.lstrip())], *_GAP.split(text)]
    parts: list[Part] = []
    for gap, line in zip(pieces[::2], pieces[1::2], strict=True):
        match = _LABELLED.fullmatch(line)
        part = (
            Part(gap, match["body"] or "", match["label"], match["separator"]) if match else Part(gap, line)
        )
        parts.append(part)
        _join_options(parts)
    for at in reversed(range(len(parts) - 1)):
        first, second = parts[at : at + 2]
        is_field = not second.label and (second.options or re.fullmatch(FIELD, second.body))
        if not first.body and is_field:  # A label on a line of its own.
            parts[at : at + 2] = [
                replace(second, gap=first.gap, label=first.label, separator=first.separator + second.gap)
            ]
        elif not first.body:
            parts[at] = Part(first.gap, first.label + first.separator)
    for at in reversed(range(len(parts) - 1)):
        if parts[at].is_prose and parts[at + 1].is_prose:
            parts[at : at + 2] = [Part(parts[at].gap, parts[at].body + str(parts[at + 1]))]
    return parts, template[len(template.rstrip()) :]


def _join_options(parts: list[Part]) -> None:
    """If the last parts are `A. {x}` and `B. {y}`, or one more such line, make them one."""
    if len(parts) < 2:
        return
    before, last = parts[-2:]
    opening, line = str(replace(before, gap="")), _OPTION.fullmatch(str(replace(last, gap="")))
    first = _OPTION.match(opening) if before.options else _OPTION.fullmatch(opening)
    if line and first and re.fullmatch(LABEL_STYLE, first["label"]):
        options = before.options or (first["body"],)
        if line["label"] == label(first["label"], len(options)):
            parts[-2:] = [Part(before.gap, opening + str(last), options=(*options, line["body"]))]
