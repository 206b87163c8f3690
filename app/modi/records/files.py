"""Reads and writes files of records: JSON Lines, gzipped if the name ends in `.gz`."""

import gzip
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from modi.errors import InputError, explain
from modi.records.record import Record, RecordedAnswer


class _MixInstructCandidate(BaseModel):
    model: str
    text: str
    scores: dict[str, float | None] = {}


class _MixInstructRecord(BaseModel):
    id: str
    instruction: str
    input: str
    output: str
    candidates: list[_MixInstructCandidate]

    def as_record(self) -> Record:
        return Record(
            id=self.id,
            prompt="\n".join(part for part in (self.instruction, self.input) if part.strip()),
            reference=self.output,
            source=self.id.rpartition("/")[0] or None,
            metric="bartscore",
            candidates=[
                RecordedAnswer(model=each.model, text=each.text, score=each.scores.get("bartscore"))
                for each in self.candidates
            ],
        )


def read_records(path: Path) -> Iterator[Record]:
    """The file's records, one at a time. Lines in MixInstruct's format are converted."""
    try:
        with gzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _parse(line, f"{path}, line {number}")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def write_records(path: Path, records: Iterable[Record], mode: int = 0o666) -> None:
    """Replace the file in one step, so that a kill leaves either the old records or the new.

    `mode` is for a new file; one that exists keeps its own.
    """
    is_gzipped, path = _is_gzipped(path), path.resolve()
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(path.stat().st_mode | 0o600 if path.exists() else mode)
        with draft.open("wb") as raw:
            with gzip.GzipFile(path.name, "wb", 6, raw, mtime=0) if is_gzipped else nullcontext(raw) as file:
                file.writelines(map(record_line, records))
            raw.flush()
            os.fsync(raw.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def record_line(record: Record) -> bytes:
    fields = record.model_dump(exclude_defaults=True)
    # A model can emit half a surrogate pair, which only its JSON escape can carry.
    return (json.dumps(fields, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def _is_gzipped(path: Path) -> bool:
    return ".gz" in (path.suffix.lower(), path.resolve().suffix.lower())


def _parse(line: bytes, place: str) -> Record:
    try:
        fields: Any = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{place}: not UTF-8 text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(f"{place}: not valid JSON ({cause}); a record is one object on one line") from None
    if not isinstance(fields, dict):
        raise InputError(f"{place}: a record is one JSON object on one line")
    try:
        if "instruction" in fields and not fields.keys() & {"prompt", "messages"}:
            return _MixInstructRecord.model_validate(fields).as_record()
        return Record.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{place}: {explain(error)}") from None
