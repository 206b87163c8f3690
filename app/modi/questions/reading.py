"""From a file to its questions: which column is what."""

from pathlib import Path

from modi.questions.conversations import read_history
from modi.questions.formats import NESTING_COLUMNS, flattened
from modi.questions.multiple_choice import add_options
from modi.questions.question import Question, QuestionFile
from modi.tables import Layout, Row, Spellings, Table, column_key, read_table

_PLAIN_REFERENCES = ("reference", "answer", "target", "expected", "gold", "label")
# For each role, the columns that can have it; the first that the file has is used.
_COLUMNS = {
    "id": ("id", "question_id", "doc_id"),
    "question": ("prompt", "question", "query", "instruction", "input", "prompts", "questions", "problem"),
    "context": (),
    "system": ("system",),
    "reference": (*_PLAIN_REFERENCES, "answerkey", "answer_key", "correct_answer", "ideal", "output"),
    "subtask": ("subtask", "subject", "category", "subset", "task"),
}
ROLES = (*_COLUMNS, "choices")


def read_questions(path: Path, layout: Layout | None = None, answers: str | None = None) -> QuestionFile:
    """`answers` is the form in which references name options, where the file leaves that open."""
    file = _read(path, layout)
    add_options(file, answers)
    return file


def read_question_ids(path: Path, layout: Layout) -> dict[int | str, str]:
    """Each question's subtask, by its id."""
    return {name: question.subtask for name, question in _read(path, layout).by_id().items()}


def _read(path: Path, layout: Layout | None) -> QuestionFile:
    expected = [*NESTING_COLUMNS, *(name for names in _COLUMNS.values() for name in names)]
    table = read_table(path, expected, layout)
    table = flattened(table, warnings := list(table.warnings))
    found = {role: table.column_for(role, *names) for role, names in _COLUMNS.items()}
    columns = {role: column_key(column) for role, column in found.items() if column}
    if columns.get("question") == "instruction":  # Alpaca's layout.
        columns["input"] = "input"
        if (
            columns.get("reference") == "label"
            and table.find("output")
            and "reference" not in table.layout.columns
        ):
            columns["reference"] = "output"
    file, spelled = _file(table, columns, warnings), Spellings()
    for question, row in zip(file.questions, table.rows, strict=True):
        texts = [row.text(columns.get(role)) for role in ("context", "question", "input")]
        question.text, question.messages = "\n".join(filter(None, texts)), row.get("messages")
        question.earlier_turns = read_history(row.get("history"), row.place)
        question.subtask = spelled(row.text(columns.get("subtask")))
        question.system = row.text(columns.get("system") if "system" in table.layout.columns else None)
        if "question" in columns and not question.text and question.messages is None:
            file.blank.append(question)
    return file


def read_plain_questions(path: Path, layout: Layout) -> QuestionFile:
    """Each row as it stands, without options or conversations: as version 1 of a run's log knows them."""
    table = read_table(path, ("id", "question", *_PLAIN_REFERENCES), layout)
    found = {
        "id": table.column_for("id", *_COLUMNS["id"]),
        "reference": table.column_for("reference", *_PLAIN_REFERENCES),
    }
    return _file(
        table, {role: column_key(column) for role, column in found.items() if column}, list(table.warnings)
    )


def _file(table: Table, columns: dict[str, str], warnings: list[str]) -> QuestionFile:
    reference = columns.get("reference")
    keys = [key for key in map(column_key, table.columns) if key != reference]

    def question(row: Row) -> Question:
        return Question(row.place, {key: row.values.get(key) for key in keys}, row.text(reference) or None)

    return QuestionFile(table, columns, list(map(question, table.rows)), warnings=warnings)
