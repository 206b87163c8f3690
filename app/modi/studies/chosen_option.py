"""Which option an answer to a multiple-choice question chose: by its label in the prompt, or by its text."""

import re
from collections.abc import Sequence

from modi.answers.equivalence import equivalent
from modi.answers.final import Stated, stated_answer
from modi.answers.normalize import MAX_FINAL_CHARS, without_markup

_OPENING = re.compile(
    r"(?:(?:option|choice) )?[(\[]?(?P<label>\w{1,5})(?P<close>[)\]]|[.:,](?!\d))?[.:]?(?P<rest>(?:\s.*)?)",
    re.I | re.S,
)
_GOES_ON = re.compile(r" *(?:\n|$|[-–—] |\(|is (?:the )?(?:correct|right|best)|because|since)")
_ENDS_AN_ITEM = re.compile(r"[ .]*(?:$|[\n;,]|\(?\w{1,4}[.)])")
_PHRASE = re.compile(r"\b(?:answer|option|choice)(?: is|:)[:\s]*(?=\S)", re.I)
_DENIAL = re.compile(r"\b(?:not|no|neither|none|cannot)\b|n't", re.I)


def chosen_option(
    text: str, options: Sequence[str], labels: Sequence[str], is_cut: bool, pattern: re.Pattern[str] | None
) -> int | None:
    """None if it names no option, or several."""
    plain = without_markup(text).replace("*", "").strip()
    stated = stated_answer(text, pattern)
    endings = [plain[match.end() :] for match in _PHRASE.finditer(plain)][-1:]
    for candidate in [*([stated.text] if stated else []), *endings, plain]:
        if found := _named(without_markup(candidate).strip("*'\" \n")[:MAX_FINAL_CHARS], options, labels):
            return found.pop() if len(found) == 1 else None
    # Reasoning that was cut off mentions options without choosing.
    mentioned = [
        at
        for at, option in enumerate(options)
        if re.search(rf"(?<![\w.]){re.escape(option)}(?!\.?\w)", plain, re.I) and option.strip()
    ]
    return mentioned[0] if len(mentioned) == 1 and not is_cut and not _DENIAL.search(plain) else None


def _named(text: str, options: Sequence[str], labels: Sequence[str]) -> set[int]:
    if (opening := _labelled(text, options, labels)) is None:
        return _spelled_out(text, options)
    at, rest = opening
    if not rest.strip():  # `2` may be the second option, or the one that reads 2.
        return {at} | (_spelled_out(text, options) if labels[at].isdigit() else set())
    if (after := _without(options[at], rest)) == rest and (others := _spelled_out(rest, options)):
        return {at} | others  # The label of one option, and the text of another.
    # It may go on to another option, as in `B and D`, or in a copy of the list.
    further = _labelled(re.sub(r"^(?:[,;.\s]|and |or )*", "", after), options, labels)
    if further and _ENDS_AN_ITEM.match(_without(options[further[0]], further[1])):
        return {at, further[0]}
    return {at}


def _spelled_out(text: str, options: Sequence[str]) -> set[int]:
    """The options that the first line equals."""
    line = Stated(text.partition("\n")[0].strip(" ;"), may_be_choice=False)
    spelled = (Stated(option, may_be_choice=False) for option in options)
    return {at for at, option in enumerate(spelled) if line.text and equivalent(line, option)}


def _labelled(text: str, options: Sequence[str], labels: Sequence[str]) -> tuple[int, str] | None:
    """The option whose label opens the text, and the rest. The `A` of `A pear is` is none."""
    spelled = [label.casefold() for label in labels]
    if not (match := _OPENING.fullmatch(text)) or match["label"].casefold() not in spelled:
        return None
    at, rest = spelled.index(match["label"].casefold()), match["rest"]
    is_label = match["close"] or _GOES_ON.match(rest) or re.match(r" (?:and|or) ", rest)
    return (at, rest) if is_label or _without(options[at], rest) != rest else None


def _without(option: str, text: str) -> str:
    return re.sub(rf"^\s*{re.escape(option)}(?!\w)", "", text, flags=re.I)
