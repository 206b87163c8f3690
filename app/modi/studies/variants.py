"""Variants of one template that keep its meaning: its parts, the ways to restyle them, and a balanced set."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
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


@dataclass
class TemplatePart:
    """A piece of a template that a variant may restyle or move. Joined as they are, they give it back."""

    gap: str  # The space before it.
    body: str  # Empty in a closing cue, such as `Answer:`.
    label: str = ""
    separator: str = ""
    options: tuple[str, ...] = ()  # The placeholder of each option, where the body spells them out.

    @property
    def text(self) -> str:
        return self.label + self.separator + self.body

    @property
    def is_prose(self) -> bool:
        return bool(self.body) and not re.search(FIELD, self.body)

    @property
    def has_options(self) -> bool:
        return bool(self.options or _LIST.fullmatch(self.body))

    def restyle_options(self, style: str | None, separator: str | None) -> None:
        if match := _LIST.fullmatch(self.body):
            separator = separator or match[3]
            self.body = f"{{{match[1]}:{style or match[2] or 'A.'}{f'|{separator}' if separator else ''}}}"
        elif self.options:
            style = style or self.body.partition("{")[0].strip()
            separator = separator or re.findall(r"\}(\s+)", self.body)[0]
            self.body = separator.join(f"{label(style, at)} {each}" for at, each in enumerate(self.options))


def parse(template: str) -> list[TemplatePart]:
    """The parts, without the space after the last."""
    pieces = [template.removesuffix(template.lstrip()), *_GAP.split(template.strip())]
    parts: list[TemplatePart] = []
    for gap, line in zip(pieces[::2], pieces[1::2], strict=True):
        if parts and (options := _options_with(parts[-1], line)):
            parts[-1] = TemplatePart(parts[-1].gap, parts[-1].text + gap + line, options=options)
        elif match := _LABELLED.fullmatch(line):
            parts.append(TemplatePart(gap, match["body"] or "", match["label"], match["separator"]))
        else:
            parts.append(TemplatePart(gap, line))
    for at in reversed(range(len(parts) - 1)):
        part, following = parts[at : at + 2]
        is_field = not following.label and (following.options or re.fullmatch(FIELD, following.body))
        if not part.body and is_field:  # A label on a line of its own.
            part.separator += following.gap
            part.body, part.options = following.body, following.options
            del parts[at + 1]
        elif not part.body:
            parts[at] = TemplatePart(part.gap, part.text)
    for at in reversed(range(len(parts) - 1)):
        if parts[at].is_prose and parts[at + 1].is_prose:
            following = parts.pop(at + 1)
            parts[at] = TemplatePart(parts[at].gap, parts[at].body + following.gap + following.text)
    return parts


def _options_with(part: TemplatePart, line: str) -> tuple[str, ...]:
    """If the part is `A. {x}`, or several such, and the line is the next option: all their placeholders."""
    first = _OPTION.match(part.text) if part.options else _OPTION.fullmatch(part.text)
    following = _OPTION.fullmatch(line)
    if not (first and following and re.fullmatch(LABEL_STYLE, first["label"])):
        return ()
    options = part.options or (first["body"],)
    return (*options, following["body"]) if following["label"] == label(first["label"], len(options)) else ()


AS_WRITTEN = "as written"
WORDING = "wording"

_SEPARATORS = {"colon": ": ", "dash": " - ", "new line": ":\n", "double colon": ":: "}
_SPACINGS = {"new line": "\n", "blank line": "\n\n", "space": " "}
_CASES = {"upper": str.upper, "lower": str.lower, "capitalised": str.capitalize}
_OPTION_SEPARATORS = {"semicolon": "; "}
_STYLES = ["A.", "(A)", "a)", "1.", "I."]
_POINTS_AHEAD = re.compile(r"\b(?:following|follows|below|above|preceding|previous|next)\b|:\s*$", re.I)
_NAMES_LETTERS = re.compile(r"\b[A-D]\)?(?:,| or| to|/|-) ?\(?[B-J]\b|\([A-D]\)")


def choices_for(template: str) -> dict[str, list[str]]:
    """For each factor that applies, the choices that give distinct texts. The first is the template's own."""
    prose = re.sub(FIELD, "", " ".join(part.body for part in parse(template) if not part.has_options))
    # A prompt that asks for a letter needs letters, and one that lists A to D needs capitals.
    styles = _STYLES[:3] if "letter" in prose.lower() else _STYLES
    if _NAMES_LETTERS.search(prose):
        styles = _STYLES[:2]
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
    parts = parse(template)
    chosen = defaultdict(str, {factor: choice for factor, choice in choices.items() if choice != AS_WRITTEN})
    gaps = [parts[0].gap, *(_SPACINGS.get(chosen["spacing"], part.gap) for part in parts[1:])]
    has_labels, parts = any(part.label for part in parts), _ordered(parts, chosen["order"])
    for part in parts:
        if chosen["option_labels"] or chosen["option_separator"]:
            part.restyle_options(chosen["option_labels"], _OPTION_SEPARATORS.get(chosen["option_separator"]))
        if part.label and (separator := _SEPARATORS.get(chosen["separator"])):
            part.separator = separator if part.body else separator.rstrip()
        if case := _CASES.get(chosen["case"]):
            part.label = case(part.label)
            # Prose changes only for want of labels, and only if it has no name, quotation or code in it.
            sentences = filter(str.strip, re.split(r"[.?!:]+", part.body))
            is_plain = all(re.fullmatch(r"\s*\w[a-z ,'-]*", each) for each in sentences)
            if is_plain and not has_labels and chosen["case"] != "capitalised":
                part.body = case(part.body)
    ending = template.removeprefix(template.rstrip())
    return "".join(gap + part.text for gap, part in zip(gaps, parts, strict=True)) + ending


def _ordered(parts: list[TemplatePart], order: str) -> list[TemplatePart]:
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
    num_unlabelled = sum(not (part.label or part.has_options) for part in middle)
    can_reverse = len(fields) == len(middle) and num_unlabelled <= 1
    return [*before, *middle[::-1], *after, *cue] if order == "fields reversed" and can_reverse else parts


def _spelled(template: str) -> str:
    return template.replace(":A.}", "}")  # Those are the labels that options get anyway.


def check_template(template: str) -> None:
    if STATEMENT.search(template):
        raise InputError("a template with {% ... %} cannot be varied; write {choices} in place of a loop")
    if not template.strip() or all(part.is_prose or not part.body for part in parse(template)):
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
        choices = {name: factors[name][choice] for name, choice in zip(factors, row, strict=True)}
        if (text := varied(wordings[choices.get(WORDING, AS_WRITTEN)], choices)) in variants.texts.values():
            continue
        name = f"v{len(variants.texts):0{len(str(count - 1))}}" if variants.texts else ORIGINAL
        variants.texts[name], variants.factors[name] = text, choices
        shared = rows == row
        costs += 1000 * shared @ sizes
        for a, b in combinations(range(len(sizes)), 2):
            costs += (shared[:, a] & shared[:, b]) * sizes[a] * sizes[b]
    return variants
