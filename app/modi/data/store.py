"""A file of records that a long job adds to, losing nothing if it is killed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import filelock

from modi.data.records import Record, read_records, record_line, write_records
from modi.errors import InputError

_MIN_SECONDS_BETWEEN_SAVES = 2.0
_MAX_SAVING_SHARE = 0.05


class RecordStore:
    """Records in a file. Each change goes at once to a journal; the file is replaced now and then."""

    def __init__(self, path: Path, journal: BinaryIO) -> None:
        self._path, self._journal, self._next_save = path, journal, 0.0
        self.records = records_by_id(path) if path.exists() else {}
        self._has_changes = False
        self.recover(journal)

    def recover(self, journal: BinaryIO) -> None:
        """Take in the changes that a killed run had not yet saved."""
        journal.seek(0)
        journal.truncate(journal.read().rfind(b"\n") + 1)  # a kill may have torn the last line
        for change in read_records(Path(journal.name)):
            self._apply(change)

    def update(self, change: Record) -> None:
        """Take over the fields that `change` sets. Its candidates replace those of the same models."""
        self._journal.write(record_line(change))
        self._journal.flush()
        self._apply(change)
        if time.monotonic() >= self._next_save:
            self.save()

    def replace(self, records: list[Record]) -> None:
        """Put in whole records, for changes that cost nothing to make again."""
        changed = {record.id: record for record in records if self.records.get(record.id) != record}
        self.records |= changed
        self._has_changes |= bool(changed)
        self.save()

    def save(self) -> None:
        started = time.monotonic()
        if self._has_changes:
            write_records(self._path, self.records.values())
            self._journal.truncate(0)
            self._has_changes = False
        took = time.monotonic() - started
        self._next_save = time.monotonic() + max(_MIN_SECONDS_BETWEEN_SAVES, took / _MAX_SAVING_SHARE)

    def _apply(self, change: Record) -> None:
        record = self.records.setdefault(change.id, change)
        answers = {answer.model: answer for answer in [*record.candidates, *change.candidates]}
        fields = {name: value for name, value in change if value is not None}
        self.records[change.id] = record.model_copy(update=fields | {"candidates": list(answers.values())})
        self._has_changes = True


@contextmanager
def open_store(path: Path) -> Iterator[RecordStore]:
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx") or path.is_dir():
        raise InputError(f"{path}: records are a file of JSON Lines; name one such as records.jsonl")
    real = path.resolve()  # every name for the file shares one lock and one journal
    real.parent.mkdir(parents=True, exist_ok=True)
    try:
        # The lock's file stays: were it deleted, two later runs could each lock a file of that name.
        lock = filelock.FileLock(real.with_name(f".{real.name}.lock")).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{path} is in use by another modi command; wait for it to end") from None
    with lock, _open_journal(real) as journal:
        store = RecordStore(path, journal)
        if path.is_symlink() and _journal_path(path).exists():  # earlier versions kept it beside the link
            with _open_journal(path) as stray:
                store.recover(stray)
                store.save()
                stray.truncate(0)
        try:
            yield store
        finally:
            store.save()


def _journal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.journal")


@contextmanager
def _open_journal(path: Path) -> Iterator[BinaryIO]:
    journal_path = _journal_path(path)
    try:
        if path.exists():  # the journal of a private file is private
            journal_path.touch(path.stat().st_mode | 0o600)
        with journal_path.open("a+b") as journal:
            yield journal
    finally:
        if journal_path.exists() and not journal_path.stat().st_size:
            journal_path.unlink()


def records_by_id(path: Path) -> dict[str, Record]:
    records: dict[str, Record] = {}
    for record in read_records(path):
        if records.setdefault(record.id, record) is not record:
            raise InputError(f"{path}: two records have the id {record.id!r}; give each its own")
    return records
