"""Scores one answer, and notes whether it could be parsed."""

import re
from dataclasses import dataclass

from modi.answers.final import stated_answer
from modi.core.chat_format import read_chat
from modi.data.questions import label
from modi.data.scorers import Sample, Scorer
from modi.errors import InputError
from modi.prompteval.files.run_log import Answer
from modi.studies.chosen_option import chosen_option
from modi.studies.study import Study


@dataclass(frozen=True)
class Marker:
    scorer: Scorer
    answer_pattern: re.Pattern[str] | None

    def check_references(self, study: Study) -> None:
        questions = study.material.questions.values()
        if self.scorer.needs_reference and not any(question.reference for question in questions):
            other_ways = ", or all of them with --header; or use scorer judge"
            raise study.material.table.ask(
                "reference", f"has no reference, which scorer {self.scorer.metric} needs", other_ways
            )
        for question in questions:
            try:
                self.scorer.check_reference(question.reference)
            except InputError as error:
                raise InputError(f"{question.place}: {error.message}") from None

    async def mark(self, answer: Answer, study: Study) -> None:
        """Its score stays None if the scorer has no verdict."""
        question, is_final = study.material.questions[answer.question], self.scorer.metric == "final-answer"
        reference = question.reference
        if question.options and question.answer is not None:
            shown = study.material.templates[answer.prompt].labels(question) or [None] * len(question.options)
            labels = [mark or label("A", at) for at, mark in enumerate(shown)]
            if is_final:
                is_cut = answer.finish_reason == "length"
                chosen = chosen_option(answer.answer, question.options, labels, is_cut, self.answer_pattern)
                answer.score, answer.chose, answer.unparsed = (
                    float(chosen == question.answer),
                    chosen is not None,
                    chosen is None,
                )
                return
            reference = (
                question.options[question.answer] if question.is_answered_by_text else labels[question.answer]
            )
        conversation = read_chat(study.messages((answer.prompt, answer.question)))
        [score] = await self.scorer.score([Sample(conversation, answer.answer, reference)])
        if score is not None and not 0 <= score <= 1:
            raise InputError(f"scorer {self.scorer.metric} gave {score:g}; scores must lie from 0 to 1")
        answer.score = score
        answer.unparsed = score == 0 and (
            not answer.answer.strip() or (is_final and not stated_answer(answer.answer, self.answer_pattern))
        )
