"""promptfoo's results: versions 2 and 3 as JSON or JSON Lines, and its CSV."""

import json
import re
from itertools import pairwise
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from modi.errors import InputError, explain
from modi.prompteval.files.reading import Entry, Source, is_cut
from modi.prompteval.requests import Status
from modi.tables import Row, Table, as_text, to_id

_ERROR = 2  # A `failureReason`: the call failed, which is not a wrong answer.

_HEADING = re.compile(r"(?:\[([^\]\n]+)\] )?(.+)", re.S)
_VERDICT = re.compile(r"\s*\[(PASS|FAIL|ERROR)\](?: \((-?[\d.]+)((?:, [^\n]*?)?)\))?")
_DETAIL = re.compile(r"(Status|Score|Named Scores|Grader Reason|Comment|Metric: .*?)(?: \(\d+\))?")


class _Labelled(BaseModel):
    id: str | None = None
    label: str | None = None
    display: str | None = None  # The label's older name.
    raw: str | None = None


class _Result(BaseModel):
    promptIdx: int | None = None
    testIdx: int | None = None
    promptId: str | None = None
    prompt: _Labelled = _Labelled()
    provider: _Labelled | str = ""
    vars: dict[str, Any] | None = None
    testCase: dict[str, Any] | None = None
    response: dict[str, Any] | None = None
    success: bool | None = None
    score: float | None = None
    namedScores: dict[str, float | None] | None = None
    failureReason: int | None = None
    error: Any = None

    @property
    def status(self) -> Status | None:
        response = self.response or {}
        # Before there was a `failureReason`, a failed assertion set `error` too.
        has_no_answer = self.failureReason is None and self.error and response.get("output") is None
        if self.failureReason == _ERROR or has_no_answer:
            return "failed"
        return "cut" if is_cut(as_text(response.get("finishReason"))) else None


def read_promptfoo(name: str, values: list[Any]) -> Source | None:
    """The scores in promptfoo's JSON; None if the values are something else."""
    summary: Any = values[0] if len(values) == 1 and not _is_result(values[0]) else {"results": values}
    if isinstance(summary, dict) and isinstance(summary.get("results"), dict):
        summary = summary["results"]
    rows = summary.get("results") if isinstance(summary, dict) else summary
    if not (isinstance(rows, list) and rows and _is_result(rows[0])):
        return None
    try:
        results = TypeAdapter(list[_Result]).validate_python(rows)
        listed = summary.get("prompts") if isinstance(summary, dict) else None
        templates = dict(enumerate(TypeAdapter(list[_Labelled]).validate_python(listed or [])))
    except ValidationError as error:
        raise InputError(f"{name}: not valid promptfoo results: {explain(error)}") from None

    named = sorted({metric for result in results for metric in result.namedScores or ()})
    source = Source(name, [], extra_metrics=("success", *(named if len(named) == 1 else ())))
    cells = zip(results, _prompt_names(name, results), _question_numbers(results), strict=True)
    for number, (result, prompt, question) in enumerate(cells, 1):
        score = result.success if result.score is None else result.score
        metrics = {"score": score, "success": result.success, **(result.namedScores or {})}
        entry = Entry(f"{name}, result {number}", to_id(prompt), question, metrics, status=result.status)
        entry.provider = _provider(result)
        source.entries.append(entry)
        # A result's own `prompt.raw` has the question filled in.
        if result.promptIdx is not None and (text := templates.get(result.promptIdx, _Labelled()).raw):
            source.texts[entry.prompt] = text
    return source


def _is_result(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    is_older = isinstance(value.get("prompt"), dict) and {"vars", "success"} <= value.keys()
    return is_older or {"promptIdx", "testIdx"} <= value.keys()


def _provider(result: _Result) -> str:
    provider = result.provider
    return provider if isinstance(provider, str) else provider.label or provider.id or ""


def _prompt_names(name: str, results: list[_Result]) -> list[str]:
    """Each result's prompt: by label if those tell them apart, else by id, else by `promptIdx`."""
    labels = [result.prompt.label or result.prompt.display or "" for result in results]
    if any(result.promptIdx is None for result in results):
        if not all(labels):
            raise InputError(f"{name}: these promptfoo results do not say which prompt each is of")
        return labels
    columns = [(_provider(result), result.promptIdx) for result in results]
    for names in (labels, [result.promptId or "" for result in results]):
        labelled = {(provider, name) for (provider, _), name in zip(columns, names, strict=True)}
        if all(names) and len(labelled) == len(set(columns)) == len(set(zip(columns, names, strict=True))):
            return names
    return [str(result.promptIdx) for result in results]


def _question_numbers(results: list[_Result]) -> list[int]:
    """Each result's question, known by its variables and assertions: `--repeat` changes `testIdx`."""
    indices = [at if result.testIdx is None else result.testIdx for at, result in enumerate(results)]
    tests: dict[int, str] = {}
    for index, result in zip(indices, results, strict=True):
        case = result.testCase or {}
        variables = case.get("vars") if isinstance(case.get("vars"), dict) else result.vars
        given = {key: value for key, value in (variables or {}).items() if not key.startswith("__")}
        content = [given, case.get("assert"), case.get("description")]
        tests.setdefault(index, json.dumps(content if any(content) else index, sort_keys=True))
    numbers = {test: number for number, test in enumerate(dict.fromkeys(tests[at] for at in sorted(tests)))}
    return indices if len(numbers) == len(tests) else [numbers[tests[index]] for index in indices]


def read_promptfoo_csv(table: Table) -> Source | None:
    """The scores in promptfoo's CSV, or None. Older ones have the verdict in the answer's cell."""
    outputs: dict[str, dict[str, str]] = {}  # For each column of answers, the columns that detail it.
    for column, following in pairwise([*table.columns, ""]):
        if outputs and (detail := _DETAIL.fullmatch(column)):
            next(reversed(outputs.values()))[detail[1]] = column
        elif _has_verdicts(table, column) or (column[:1] == "[" and following.startswith("Status")):
            outputs[column] = {}
    if not any(column.startswith("[") for column in outputs):
        return None
    variables = table.columns[: table.columns.index(next(iter(outputs)))]
    source = Source(table.name, [])
    tests: dict[object, int] = {}
    for number, row in enumerate(table.rows):
        question = tests.setdefault(tuple(row.text(column) for column in variables) or number, len(tests))
        for column, details in outputs.items():
            heading = _HEADING.fullmatch(column)
            assert heading
            if verdict := _verdict(row, column, details):
                entry = Entry(f"{row.place}, column {column}", to_id(heading[2]), question, verdict[1])
                entry.provider, entry.status = heading[1] or "", "failed" if verdict[0] == "ERROR" else None
                source.entries.append(entry)
    source.extra_metrics = tuple({name for entry in source.entries for name in entry.metrics} - {"score"})
    return source


def _has_verdicts(table: Table, column: str) -> bool:
    return column[:1] == "[" and any(_VERDICT.match(row.text(column)) for row in table.rows[:100])


def _verdict(row: Row, column: str, details: dict[str, str]) -> tuple[str, dict[str, Any]] | None:
    if "Status" in details:
        status, score = row.text(details["Status"]).upper(), row.get(details.get("Score"))
        named = {name[8:]: row.get(each) for name, each in details.items() if name.startswith("Metric: ")}
    elif match := _VERDICT.match(row.text(column)):
        status, score, named = match[1], match[2], dict(re.findall(r", ([^:]+): (-?[\d.]+)", match[3] or ""))
    elif row.get(column) is None:
        return None
    else:
        raise InputError(f"{row.place}, column {column}: promptfoo's [PASS], [FAIL] or [ERROR] is missing")
    is_passed = status == "PASS"
    metrics = {"score": is_passed if score is None else score, "success": is_passed, **named}
    return (status, metrics) if status else None
