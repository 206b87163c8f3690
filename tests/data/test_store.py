import pytest

from modi.data.records import Record, read_records, record_line
from modi.data.store import open_store
from modi.errors import InputError


@pytest.fixture
def real(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data" / "records.jsonl"


@pytest.fixture
def link(tmp_path, real):
    (tmp_path / "latest.jsonl").symlink_to(real)
    return tmp_path / "latest.jsonl"


def test_a_file_has_one_writer_under_all_of_its_names(tmp_path, real, link):
    (tmp_path / "folder").symlink_to(real.parent)
    names = [real, link, tmp_path / "folder" / real.name]
    for first in names:
        for second in names:
            with open_store(first), pytest.raises(InputError, match="in use"), open_store(second):
                pass


def test_every_run_locks_the_same_file(real):
    with open_store(real):
        (lock,) = real.parent.glob(".*.lock")
        held = lock.stat().st_ino
    assert lock.stat().st_ino == held


def test_a_journal_is_found_beside_the_file_and_beside_its_link(real, link):
    for path in (real, link):
        line = record_line(Record(id=path.name, prompt="Hi"))
        path.with_name(f"{path.name}.journal").write_bytes(line + b'{"id": "torn')
    with open_store(link):
        pass
    assert {record.id for record in read_records(real)} == {real.name, link.name}
    assert link.is_symlink() and not list(link.parent.rglob("*.journal"))


@pytest.mark.parametrize(("name", "target"), [("a.jsonl.gz", "b.jsonl"), ("a.jsonl", "b.jsonl.gz")])
def test_what_is_written_through_a_link_is_read_through_it(tmp_path, name, target):
    (link := tmp_path / name).symlink_to(tmp_path / target)
    with open_store(link) as store:
        store.update(Record(id="a", prompt="Hi"))
    assert [record.id for record in read_records(link)] == ["a"]
