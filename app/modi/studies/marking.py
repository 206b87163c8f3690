"""Scores one answer, and notes whether it could be parsed and which option it chose."""

import re
from collections.abc import Sequence

from modi.answers.equivalence import equivalent
from modi.answers.final import Stated, stated_answer
from modi.answers.normalize import MAX_FINAL_CHARS, without_markup
from modi.config import PoolConfig
from modi.core.chat_format import read_chat
from modi.core.conversation import Conversation
from modi.data.client import BatchClient, chosen_models
from modi.data.questions import label
from modi.data.score import ask_judge, load_scorer
from modi.data.scorers import AnswerToScore
from modi.errors import InputError, prefixed
from modi.prompteval.files.reading import is_cut
from modi.prompteval.files.run_log import LoggedAnswer
from modi.studies.material import Material


class Marker:
    """A study's scorer, with the judge that it may ask."""

    def __init__(self, pool: PoolConfig, scorer: str | None, judge: str | None) -> None:
        scorer = scorer or ("judge" if judge else "final-answer")
        if judge and scorer.lower() != "judge":
            raise InputError(f"--judge is for scorer judge, not {scorer}")
        if scorer.lower().startswith("bartscore"):
            raise InputError("scorer bartscore is negative, but an estimate needs scores from 0 to 1")
        self.judge = chosen_models(pool, [judge])[0].name if judge else None
        self.judge_client: BatchClient | None = None  # Set once the models are started.
        self.answer_pattern = pool.answer_pattern
        self.scorer = load_scorer(scorer, self._ask_judge if judge else None, pool.answer_pattern)

    async def _ask_judge(self, prompt: Conversation) -> str:
        assert self.judge_client
        return await ask_judge(self.judge_client, prompt)

    def check_references(self, material: Material) -> None:
        questions = material.questions.values()
        if self.scorer.needs_reference and not any(question.reference for question in questions):
            fault = f"has no reference, which scorer {self.scorer.metric} needs"
            raise material.table.ask(
                "reference", fault, ", or all of them with --header; or use scorer judge"
            )
        for question in questions:
            with prefixed(f"{question.place}: "):
                self.scorer.check_reference(question.reference)

    async def mark(self, answer: LoggedAnswer, material: Material) -> None:
        """Score the answer in place. Its score stays None if the scorer has no verdict."""
        question, is_final = material.questions[answer.question], self.scorer.metric == "final-answer"
        reference = question.reference
        if question.options and question.answer is not None:
            shown = material.templates[answer.prompt].labels(question) or [None] * len(question.options)
            labels = [mark or label("A", at) for at, mark in enumerate(shown)]
            if is_final:
                was_cut = is_cut(answer.finish_reason)
                chosen = chosen_option(answer.answer, question.options, labels, was_cut, self.answer_pattern)
                answer.score = float(chosen == question.answer)
                answer.chose, answer.unparsed = chosen is not None, chosen is None
                return
            reference = (question.options if question.is_answered_by_text else labels)[question.answer]
        conversation = read_chat(material.messages((answer.prompt, answer.question)))
        [score] = await self.scorer.score([AnswerToScore(conversation, answer.answer, reference)])
        if score is not None and not 0 <= score <= 1:
            raise InputError(f"scorer {self.scorer.metric} gave {score:g}; scores must lie from 0 to 1")
        answer.score = score
        if score == 0:
            found = stated_answer(answer.answer, self.answer_pattern) if is_final else answer.answer.strip()
            answer.unparsed = not found


_OPENING = re.compile(
    r"(?:(?:option|choice) )?[(\[]?(?P<label>\w{1,5})(?P<close>[)\]]|[.:,](?!\d))?[.:]?(?P<rest>(?:\s.*)?)",
    re.I | re.S,
)
_GOES_ON = re.compile(r" *(?:\n|$|[-–—] |\(|is (?:the )?(?:correct|right|best)|because|since)")
_ENDS_AN_ITEM = re.compile(r"[ .]*(?:$|[\n;,]|\(?\w{1,4}[.)])")
_PHRASE = re.compile(r"\b(?:answer|option|choice)(?: is|:)[:\s]*(?=\S)", re.I)
_DENIAL = re.compile(r"\b(?:not|no|neither|none|cannot)\b|n't", re.I)


def chosen_option(
    text: str, options: Sequence[str], labels: Sequence[str], was_cut: bool, pattern: re.Pattern[str] | None
) -> int | None:
    """The option that it names, by its label in the prompt or by its text. None for none, or several."""
    plain = without_markup(text).replace("*", "").strip()
    stated = stated_answer(text, pattern)
    endings = [plain[match.end() :] for match in _PHRASE.finditer(plain)][-1:]
    for candidate in [*([stated.text] if stated else []), *endings, plain]:
        if found := _named(without_markup(candidate).strip("*'\" \n")[:MAX_FINAL_CHARS], options, labels):
            return found.pop() if len(found) == 1 else None
    # Reasoning that was cut off mentions options without choosing.
    words = {at: rf"(?<![\w.]){re.escape(each)}(?!\.?\w)" for at, each in enumerate(options) if each.strip()}
    mentioned = [at for at, word in words.items() if re.search(word, plain, re.I)]
    return mentioned[0] if len(mentioned) == 1 and not was_cut and not _DENIAL.search(plain) else None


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
