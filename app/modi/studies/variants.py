"""Variants of one template that keep its meaning: its parts, the ways to restyle them, and a balanced set."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from modi.data.multiple_choice import LIST_COLUMNS
from modi.data.questions import LABEL_STYLE, label
from modi.errors import InputError
from modi.prompteval.files.templates import Templates
from modi.prompteval.requests import ORIGINAL
from modi.studies.templates import STATEMENT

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
class TemplatePart:
    """A piece of a template that a variant may restyle or move. Joined as they are, they give it back."""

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

    def with_options(self, style: str | None, separator: str | None) -> "TemplatePart":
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


def parse(template: str) -> tuple[list[TemplatePart], str]:
    """The parts, and the space after the last."""
    text = template.strip()
    pieces = [template[: len(template) - len(template.lstrip())], *_GAP.split(text)]
    parts: list[TemplatePart] = []
    for gap, line in zip(pieces[::2], pieces[1::2], strict=True):
        match = _LABELLED.fullmatch(line)
        part = (
            TemplatePart(gap, match["body"] or "", match["label"], match["separator"])
            if match
            else TemplatePart(gap, line)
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
            parts[at] = TemplatePart(first.gap, first.label + first.separator)
    for at in reversed(range(len(parts) - 1)):
        if parts[at].is_prose and parts[at + 1].is_prose:
            parts[at : at + 2] = [TemplatePart(parts[at].gap, parts[at].body + str(parts[at + 1]))]
    return parts, template[len(template.rstrip()) :]


def _join_options(parts: list[TemplatePart]) -> None:
    """If the last parts are `A. {x}` and `B. {y}`, or one more such line, make them one."""
    if len(parts) < 2:
        return
    before, last = parts[-2:]
    opening, line = str(replace(before, gap="")), _OPTION.fullmatch(str(replace(last, gap="")))
    first = _OPTION.match(opening) if before.options else _OPTION.fullmatch(opening)
    if line and first and re.fullmatch(LABEL_STYLE, first["label"]):
        options = before.options or (first["body"],)
        if line["label"] == label(first["label"], len(options)):
            parts[-2:] = [TemplatePart(before.gap, opening + str(last), options=(*options, line["body"]))]


AS_WRITTEN = "as written"

_SEPARATORS = {"colon": ": ", "dash": " - ", "new line": ":\n", "double colon": ":: "}
_SPACINGS = {"new line": "\n", "blank line": "\n\n", "space": " "}
_CASES: dict[str, Callable[[str], str]] = {
    "upper": str.upper,
    "lower": str.lower,
    "capitalised": str.capitalize,
}
_OPTION_SEPARATORS = {"semicolon": "; "}
_STYLES = ("A.", "(A)", "a)", "1.", "I.")
_POINTS_AHEAD = re.compile(r"\b(?:following|follows|below|above|preceding|previous|next)\b|:\s*$", re.I)
_NAMES_LETTERS = re.compile(r"\b[A-D]\)?(?:,| or| to|/|-) ?\(?[B-J]\b|\([A-D]\)")


def choices_for(template: str) -> dict[str, list[str]]:
    """For each factor that applies, the choices that give distinct texts. The first is the template's own."""
    prose = re.sub(FIELD, "", " ".join(part.body for part in parse(template)[0] if not part.has_options))
    # A prompt that asks for a letter needs letters, and one that lists A to D needs capitals.
    styles = (
        _STYLES[:2] if _NAMES_LETTERS.search(prose) else _STYLES[:3] if "letter" in prose.lower() else _STYLES
    )
    has_own_labels = re.search(r"\b(?:number|numeral|digit) of\b|\b1(?:,| or| to|/|-) ?[2-9]\b", prose, re.I)
    candidates: dict[str, Iterable[str]] = {
        "separator": _SEPARATORS,
        "spacing": _SPACINGS,
        "case": _CASES,
        "option_labels": () if has_own_labels else styles,
        "option_separator": _OPTION_SEPARATORS,
        "order": ("instruction moved", "fields reversed"),
    }
    factors = {}
    for factor, choices in candidates.items():
        texts = {_spelled(template): AS_WRITTEN}
        for choice in choices:
            texts.setdefault(_spelled(varied(template, {factor: choice})), choice)
        if len(texts) > 1:
            factors[factor] = list(texts.values())
    return factors


def varied(template: str, choices: Mapping[str, str]) -> str:
    parts, ending = parse(template)
    chosen = {factor: choice for factor, choice in choices.items() if choice != AS_WRITTEN}
    gaps = [part.gap for part in parts]
    if spacing := chosen.get("spacing"):
        gaps[1:] = [_SPACINGS[spacing]] * (len(gaps) - 1)
    has_labels = any(part.label for part in parts)
    parts = [_styled(part, chosen, has_labels) for part in _ordered(parts, chosen.get("order"))]
    return "".join(str(replace(part, gap=gap)) for part, gap in zip(parts, gaps, strict=True)) + ending


def _styled(part: TemplatePart, chosen: Mapping[str, str], has_labels: bool) -> TemplatePart:
    part = part.with_options(
        chosen.get("option_labels"), _OPTION_SEPARATORS.get(chosen.get("option_separator", ""))
    )
    if part.label and (separator := _SEPARATORS.get(chosen.get("separator", ""))):
        part = replace(part, separator=separator if part.body else separator.rstrip())
    if case := _CASES.get(chosen.get("case", "")):
        # Prose changes only for want of labels, and only if it has no name, quotation or code in it.
        is_plain = not has_labels and all(
            re.fullmatch(r"\s*\w[a-z ,'-]*", each) for each in re.split(r"[.?!:]+", part.body) if each.strip()
        )
        body = case(part.body) if is_plain and chosen["case"] != "capitalised" else part.body
        part = replace(part, label=case(part.label), body=body)
    return part


def _ordered(parts: list[TemplatePart], order: str | None) -> list[TemplatePart]:
    """The parts in that order. A closing cue stays last, and nothing moves if a sentence says where it is."""
    movable, cue = (parts, []) if parts[-1].body else (parts[:-1], parts[-1:])
    fields = [at for at, part in enumerate(movable) if not part.is_prose]
    if not fields or any(_POINTS_AHEAD.search(re.sub(FIELD, "x", part.body)) for part in movable):
        return parts
    start, end = fields[0], fields[-1] + 1
    before, middle, after = movable[:start], movable[start:end], movable[end:]
    if order == "instruction moved":
        return [*middle, *before, *after, *cue] if before else [*after, *middle, *cue]
    # Fields without labels are told apart by their order alone.
    can_reverse = (
        len(fields) == len(middle) and sum(not (part.label or part.has_options) for part in middle) <= 1
    )
    return [*before, *middle[::-1], *after, *cue] if order == "fields reversed" and can_reverse else parts


def _spelled(template: str) -> str:
    return template.replace(":A.}", "}")  # Those are the labels that options get anyway.


WORDING = "wording"


def check_template(template: str) -> None:
    if STATEMENT.search(template):
        raise InputError("a template with {% ... %} cannot be varied; write {choices} in place of a loop")
    if not template.strip() or all(part.is_prose or not part.body for part in parse(template)[0]):
        raise InputError(
            f"{template[:60]!r} is no file, and no template: it has no placeholder such as {{question}}"
        )


def make_variants(
    template: str, count: int, seed: int, paraphrases: Sequence[str] = (), kept: Collection[str] = ()
) -> Templates:
    """At most `count` variants, in which each choice and each pair of choices is about equally common.

    The first is the template itself. Factors in `kept` do not vary.
    """
    wordings = {AS_WRITTEN: template} | {f"paraphrase {n}": text for n, text in enumerate(paraphrases, 1)}
    factors = {name: choices for name, choices in choices_for(template).items() if name not in kept}
    factors |= {WORDING: list(wordings)} if paraphrases else {}
    if not factors:
        raise InputError("this template has no labels, options or parts to vary; ask for --paraphrases")
    sizes = [len(choices) for choices in factors.values()]
    rows = np.indices(sizes).reshape(len(sizes), -1).T
    # What it costs to take each row next: the uses so far of its choices, and less so of their pairs.
    costs = np.random.default_rng(seed).random(len(rows)) / 2
    costs[0] = -1
    variants = Templates({})
    while len(variants.texts) < count and np.isfinite(costs.min()):
        row = rows[at := costs.argmin()]
        costs[at] = np.inf
        choices = {
            name: options[choice] for (name, options), choice in zip(factors.items(), row, strict=True)
        }
        if (text := varied(wordings[choices.get(WORDING, AS_WRITTEN)], choices)) in variants.texts.values():
            continue
        name = f"v{len(variants.texts):0{len(str(count - 1))}}" if variants.texts else ORIGINAL
        variants.texts[name], variants.factors[name] = text, choices
        shared = rows == row
        costs += 1000 * shared @ sizes
        for a, b in combinations(range(len(sizes)), 2):
            costs += (shared[:, a] & shared[:, b]) * sizes[a] * sizes[b]
    return variants
