"""What an evaluation worker process does: a request's bytes in, the reply's bytes out."""

import os
import re
import signal
import sys
from base64 import b64decode
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path, PureWindowsPath
from tempfile import mkdtemp
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from modi.errors import InputError
from modi.prompteval import EstimateRequest, PlanRequest, compare, estimate, plan
from modi.prompteval.arrays import Floats
from modi.prompteval.features import TrainingExample
from modi.prompteval.files.reading import FileChoices, Reading, ReadingChoices, check_file_names
from modi.prompteval.files.scores import read_scores
from modi.prompteval.requests import MAX_MODELS, MAX_PROMPTS, MAX_QUESTIONS, CompareRequest, validated
from modi.request import Strict
from modi.studies.embedding import embed_templates

NICENESS = 5

Job = Callable[[bytes], bytes]


def run_estimate(body: bytes) -> bytes:
    return estimate(validated(EstimateRequest, body), _embed).model_dump_json().encode()


def run_compare(body: bytes) -> bytes:
    return compare(validated(CompareRequest, body).models, _embed).model_dump_json().encode()


def run_plan(body: bytes) -> bytes:
    return plan(validated(PlanRequest, body), _embed).model_dump_json().encode()


def run_limited(job: Job, body: bytes, reply: Path, max_bytes: int) -> None:
    """Run a job at low priority, within a memory limit. Ctrl-C is left to the service."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(max(0, NICENESS - os.nice(0)))
    _limit_memory(max_bytes)
    try:
        reply.write_bytes(job(body))
    except MemoryError:
        limit = f"{max_bytes / 1e9:g} GB"
        raise InputError(f"this needs over {limit} of memory; use `modi eval` for it") from None
    finally:
        _limit_memory(None)


def _embed(texts: list[str], examples: tuple[TrainingExample, ...] = ()) -> Floats:
    _limit_memory(None)  # The encoder is the operator's, and reserves far more than it uses.
    return embed_templates(texts, examples)


def _limit_memory(num_more_bytes: int | None) -> None:
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_DATA)
        in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        is_lower = num_more_bytes and (most == resource.RLIM_INFINITY or in_use + num_more_bytes < most)
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + (num_more_bytes or 0) if is_lower else most, most))


# The readers name a set of harness logs after its folder.
_UPLOAD = "the upload"
_FLAG = re.compile(
    r"--(metric|filter|provider|model|scale|rows|sheet|header|tasks|merge|repeats|prompts|questions)\b"
)
_COLUMN_FLAG = re.compile(r"--column (\w+)=\S*[^\s,;.]")


def _plain_name(name: str) -> str:
    # Windows has the most ways to spell a path: either slash, and drives.
    if name == ".." or "\0" in name or PureWindowsPath(name).name != name:
        raise ValueError("give the file's name alone, without a folder")
    return name


class ScoreFile(Strict):
    name: Annotated[str, Field(min_length=1, max_length=255), AfterValidator(_plain_name)]
    """Its ending says what kind of file it is."""
    content: str
    """The file's bytes in base64."""


class ReadRequest(ReadingChoices):
    files: list[ScoreFile] = Field(min_length=1, max_length=MAX_PROMPTS, fail_fast=True)
    by_file: dict[str, FileChoices] = Field(default={}, max_length=MAX_PROMPTS)
    """Choices for single files, each under the name that an error's `file` or a reply's `files` has."""
    provider: str | None = None
    model: str | None = None
    """Which model to read, if the files have several. Likewise `provider`."""
    tasks: str | None = Field(default=None, max_length=200)
    """How a harness's tasks are named, such as `mmlu_{prompt}_{subtask}`."""
    compare: bool = False
    """Read every model and provider into `models`, and do not ask for one."""
    repeats: bool = False
    """Several scores for a cell are of one model, and are averaged."""
    merge: bool = False
    """The files are parts of one evaluation, not a model each."""
    prompts: int | None = Field(default=None, ge=1, le=MAX_PROMPTS)
    """How many prompts there are, if the files do not name them all. Likewise `questions`."""
    questions: int | None = Field(default=None, ge=1, le=MAX_QUESTIONS)


class ModelReply(Strict):
    body: dict[str, Any]
    """The body for `/eval/estimate`."""
    warnings: list[str]
    model: str
    """The model's name. Cells that have it in a column `model` are merged into these scores."""
    files: list[str]
    """The files and sheets that they came from."""


class ReadReply(ModelReply):
    """The first model's scores."""

    models: dict[str, ModelReply] = {}
    """Every model's, if `compare` finds several."""


def run_read(temporary: Path, body: bytes) -> bytes:
    request = validated(ReadRequest, body)
    # A job whose worker was killed runs again, and must not meet its own files.
    folder = Path(mkdtemp(dir=temporary)).resolve() / _UPLOAD
    reading = Reading(
        providers=[request.provider] if request.provider else [],
        all_providers=request.compare,
        models=[request.model] if request.model else [],
        shown=partial(_without, folder),
        **{name: value for name, value in request if name not in ("files", "provider", "model", "compare")},
    )
    paths = _save(request.files, folder)
    check_file_names("by_file", request.by_file, [_without(folder, str(path)) for path in (folder, *paths)])
    try:
        models = read_scores(paths, reading)
    except InputError as error:
        raise InputError(_reworded(error.message, folder), **error.details) from None
    if len(models) > (MAX_MODELS if request.compare else 1):
        message = f"The files hold scores for {', '.join(map(repr, models))}. Choose with `model`"
        raise InputError(message, option="model", choices=list(models))
    replies = {}
    for name, scores in models.items():
        warnings = [_reworded(text, folder) for text in scores.warnings]
        replies[name] = ModelReply(body=scores.fields, warnings=warnings, model=name, files=scores.files)
    reply = ReadReply(**dict(next(iter(replies.values()))), models=replies if len(replies) > 1 else {})
    return _without(folder, reply.model_dump_json()).encode()


def _save(files: list[ScoreFile], folder: Path) -> list[Path]:
    """Save the files. A repeated name goes in a folder `(2)`, since the readers take meaning from names."""
    paths, seen = [], Counter[str]()
    for file in files:
        seen[key := file.name.casefold()] += 1
        paths.append(path := folder / (f"({seen[key]})" if seen[key] > 1 else "") / file.name)
        try:
            path.parent.mkdir(exist_ok=True)
            with path.open("xb") as saved:
                saved.write(b64decode(file.content, validate=True))
        except OSError as error:
            raise InputError(f"files: {file.name!r} cannot be saved: {error.strerror}") from None
        except ValueError:
            raise InputError(f"files: the content of {file.name!r} is not base64") from None
    return paths


def _without(folder: Path, text: str) -> str:
    """The text without the temporary folder in its paths, since the caller knows only the files' names."""
    text = re.sub(rf"{re.escape(str(folder))}/(\(\d+\))/", r"\1 ", text)
    return text.replace(f"{folder}/", "").replace(str(folder), _UPLOAD)


def _reworded(message: str, folder: Path) -> str:
    """A reader's message, with the request's fields in place of the command line's flags."""
    message = _COLUMN_FLAG.sub(r"`columns.\1`", _without(folder, message))
    message = re.sub(r"(\(for this file alone, )--for .*", r"\1under `by_file`)", message, flags=re.S)
    return _FLAG.sub(r"`\1`", message).replace(" (repeat it to compare them)", "")
