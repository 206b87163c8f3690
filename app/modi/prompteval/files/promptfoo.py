"""promptfoo's results: versions 2 and 3 as JSON or JSON Lines, and its CSV."""

import json
import re
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

from modi.errors import InputError, validating
from modi.prompteval.files.reading import Entry, Source, is_cut
from modi.prompteval.requests import Status
from modi.tables import Items, Row, Table, as_text, sole_object, to_id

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
    def provider_name(self) -> str:
        provider = self.provider
        return provider if isinstance(provider, str) else provider.label or provider.id or ""

    @property
    def status(self) -> Status | None:
        response = self.response or {}
        # Before there was a `failureReason`, a failed assertion set `error` too.
        has_no_answer = self.failureReason is None and self.error and response.get("output") is None
        if self.failureReason == _ERROR or has_no_answer:
            return "failed"
        return "cut" if is_cut(as_text(response.get("finishReason"))) else None


class _Summary(BaseModel):
    results: list[_Result]
    prompts: list[_Labelled] | None = None


def read_promptfoo(source: Source, items: Items) -> bool:
    """Read the scores in promptfoo's JSON. False if the items are something else."""
    whole = sole_object(items)
    whole = whole["results"] if isinstance(whole.get("results"), dict) else whole
    whole = whole if "results" in whole else {"results": [value for _, value in items]}
    if not (isinstance(rows := whole["results"], list) and rows and _is_result(rows[0])):
        return False
    with validating(f"{source.name}: not valid promptfoo results"):
        summary = _Summary.model_validate(whole)
    results, templates = summary.results, dict(enumerate(each.raw for each in summary.prompts or ()))
    named = {metric for result in results for metric in result.namedScores or ()}
    source.extra_metrics = {"success", *(named if len(named) == 1 else ())}
    cells = zip(results, _prompt_names(source.name, results), _question_numbers(results), strict=True)
    for number, (result, prompt, question) in enumerate(cells, 1):
        score = result.success if result.score is None else result.score
        metrics = {"score": score, "success": result.success, **(result.namedScores or {})}
        entry = Entry(f"{source.name}, result {number}", to_id(prompt), question, metrics, result.status)
        entry.provider = result.provider_name
        source.entries.append(entry)
        # A result's own `prompt.raw` has the question filled in.
        if result.promptIdx is not None and (text := templates.get(result.promptIdx)):
            source.texts[entry.prompt] = text
    return True


def _is_result(value: Any) -> bool:
    keys = value.keys() if isinstance(value, dict) else set()
    is_older = {"vars", "success"} <= keys and isinstance(value.get("prompt"), dict)
    return is_older or {"promptIdx", "testIdx"} <= keys


def _prompt_names(name: str, results: list[_Result]) -> list[str]:
    """Each result's prompt: by label if those tell them apart, else by id, else by `promptIdx`."""
    labels = [result.prompt.label or result.prompt.display or "" for result in results]
    if any(result.promptIdx is None for result in results):
        if not all(labels):
            raise InputError(f"{name}: these promptfoo results do not say which prompt each is of")
        return labels
    columns = [(result.provider_name, result.promptIdx) for result in results]
    for names in (labels, [result.promptId or "" for result in results]):
        pairs = set(zip(columns, names, strict=True))
        labelled = {(provider, name) for (provider, _), name in pairs}
        if all(names) and len(labelled) == len(set(columns)) == len(pairs):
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


def read_promptfoo_csv(source: Source, table: Table) -> bool:
    """Read the scores in promptfoo's CSV. False if the table is something else."""
    outputs: dict[str, dict[str, str]] = {}  # For each column of answers, the columns that detail it.
    for column, following in pairwise([*table.columns, ""]):
        verdicts = (_VERDICT.match(row.text(column)) for row in table.rows[:100])
        if outputs and (detail := _DETAIL.fullmatch(column)):
            next(reversed(outputs.values()))[detail[1]] = column
        elif column.startswith("[") and (following.startswith("Status") or any(verdicts)):
            outputs[column] = {}
    if not outputs:
        return False
    variables = table.columns[: table.columns.index(next(iter(outputs)))]
    tests: dict[object, int] = {}
    for number, row in enumerate(table.rows):
        question = tests.setdefault(tuple(map(row.text, variables)) or number, len(tests))
        for column, details in outputs.items():
            verdict, metrics = _verdict(row, column, details)
            if verdict:
                provider, prompt = _HEADING.findall(column)[0]
                place = f"{row.place}, column {column}"
                source.entries.append(entry := Entry(place, to_id(prompt), question, metrics))
                entry.provider, entry.status = provider, "failed" if verdict == "ERROR" else None
                source.extra_metrics |= metrics.keys() - {"score"}
    return True


def _verdict(row: Row, column: str, details: dict[str, str]) -> tuple[str, dict[str, Any]]:
    """An answer's verdict, if it has one, and its metrics. Older files have them in the answer's cell."""
    if "Status" in details:
        verdict, score = row.text(details["Status"]).upper(), row.get(details.get("Score"))
        named = {name[8:]: row.get(each) for name, each in details.items() if name.startswith("Metric: ")}
    elif match := _VERDICT.match(row.text(column)):
        verdict, score, named = match[1], match[2], dict(re.findall(r", ([^:]+): (-?[\d.]+)", match[3] or ""))
    elif row.get(column) is None:
        return "", {}
    else:
        raise InputError(f"{row.place}, column {column}: promptfoo's [PASS], [FAIL] or [ERROR] is missing")
    is_passed = verdict == "PASS"
    return verdict, {"score": is_passed if score is None else score, "success": is_passed, **named}
