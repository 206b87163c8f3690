import json

import pytest

from modi.data.records import Record, read_records, write_records
from modi.errors import InputError

GOOD = {"id": "a", "prompt": "Hi", "candidates": [{"model": "m", "text": "Hello", "score": 1.0}]}


def file_of(tmp_path, *lines):
    path = tmp_path / "records.jsonl"
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return path


@pytest.mark.parametrize("name", ["records.jsonl", "records.jsonl.gz"])
def test_records_come_back_as_written_with_unknown_keys(tmp_path, name):
    records = [Record(**GOOD, team="search"), Record(id="b", prompt="two\u2028lines\n日本語")]
    write_records(tmp_path / name, records)
    assert list(read_records(tmp_path / name)) == records
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = file_of(tmp_path, GOOD)
    with pytest.raises(InputError, match="cannot read"):
        write_records(path, read_records(tmp_path / "missing.jsonl"))
    assert list(read_records(path)) == [Record(**GOOD)]


def test_a_byte_order_mark_and_blank_lines_are_skipped(tmp_path):
    path = file_of(tmp_path, "\ufeff" + json.dumps(GOOD) + "\r", "", GOOD | {"id": 7, "reference": {"a": 1}})
    assert [(r.id, r.reference) for r in read_records(path)] == [("a", None), ("7", '{"a": 1}')]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "b", ', "not valid JSON"),
        ("[1]", "a record is one JSON object"),
        ({"id": "b"}, "give exactly one of prompt and messages"),
        (
            GOOD | {"candidates": [{"model": "m", "text": "", "score": float("nan")}]},
            r"candidates\[0\].score",
        ),
        (GOOD | {"candidates": GOOD["candidates"] * 2}, "candidates: 'm' answers twice"),
    ],
)
def test_a_malformed_record_is_named_by_its_line(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"records.jsonl, line 3: {cause}"):
        list(read_records(file_of(tmp_path, GOOD, "", line)))


def test_a_cut_off_gzip_file_is_an_error(tmp_path):
    path = tmp_path / "records.jsonl.gz"
    write_records(path, [Record(**GOOD)])
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match="cannot read"):
        list(read_records(path))


def test_mixinstruct_lines_load_with_their_bartscore(tmp_path):
    candidate = {"model": "vicuna", "decoding_method": "top_p_sampling", "text": "Hallo"}
    candidate["scores"] = {"bleu": 3.0, "bartscore": -2.5}
    line = {"id": "itwgpt4/12", "instruction": "Translate.", "input": "Hello", "output": "Hallo!"}
    (record,) = read_records(file_of(tmp_path, line | {"candidates": [candidate], "cmp_results": "null"}))
    assert (record.prompt, record.reference) == ("Translate.\nHello", "Hallo!")
    assert (record.metric, record.source, record.candidates[0].score) == ("bartscore", "itwgpt4", -2.5)


def test_a_private_file_that_replaces_a_public_one_is_private(tmp_path):
    (path := tmp_path / "export.jsonl").touch()
    path.chmod(0o644)
    write_records(path, [], mode=0o600)
    write_records(path, [])
    assert path.stat().st_mode & 0o777 == 0o600
