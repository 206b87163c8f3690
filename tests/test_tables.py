import zipfile

import openpyxl
import pyarrow.parquet
import pytest

from modi.errors import InputError
from modi.tables import Layout, checked_number, guarded, read_table, unguarded

SPELLINGS = {
    "clean.csv": "prompt,score\na,0.5\nb,\n",
    "semicolons.csv": "prompt;score\na;0,5\nb;\n",
    "tabs.TSV": "prompt\tscore\r\na\t0.5\r\nb\t\r\n",
    "title.csv": "\ufeffResults, week 3,\n,\nPROMPT ,Score\na,0.5\n  \n,\nb,n/a\n",
    "excel.csv": "sep=;\nscore;prompt;\n50%;a;\n;b;\n",
    "spaced.csv": '"prompt", "score"\n"a", "5e-1"\n"b", ""\n',
    "fenced.csv": "```csv\nprompt,score\na,0.5\nb,\n```\n",
    "lines.jsonl": '{"Prompt": "a", "score": 0.5}\n\n{"prompt": "b", "score": null}\n',
    "list.json": '[{"prompt": "a", "score": "0.5"},\n {"prompt": "b"}]',
}


def write(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(path)
    return path


def pairs(table):
    return [(row.text("prompt"), checked_number(row.get("score"), row.place)) for row in table.rows]


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_of_a_table_reads_the_same(tmp_path, name):
    table = read_table(write(tmp_path, name, SPELLINGS[name]), ["prompt"])
    assert pairs(table) == [("a", 0.5), ("b", None)]


def test_a_workbook_is_read_from_the_sheet_that_has_the_data(tmp_path):
    data = [["Results"], [], [None, "Prompt", "Score"], [None, 1.0, 0.5], [None, "b"]]
    table = read_table(workbook(tmp_path / "a.xlsx", notes=[["Read me"]], data=data), ["prompt"])
    assert pairs(table) == [("1", 0.5), ("b", None)]
    assert table.rows[0].place.endswith("a.xlsx, row 4")
    assert "the sheet 'notes' was left out" in table.warnings[0]


def test_sheets_with_the_same_columns_are_ambiguous_until_one_is_named(tmp_path):
    header = ["prompt", "score"]
    path = workbook(tmp_path / "a.xlsx", first=[header, ["a", 1]], second=[[*header, "notes"], ["b", 0]])
    with pytest.raises(InputError, match="first, second"):
        read_table(path)
    assert pairs(read_table(path, layout=Layout(sheet="second"))) == [("b", 0)]


def test_a_header_with_an_empty_corner_is_found_under_a_title(tmp_path):
    table = read_table(write(tmp_path, "a.csv", "Scores;;\n;q1;q2\na;0,5;0,25\n"))
    assert table.columns == ["column 1", "q1", "q2"]
    assert checked_number(table.rows[0].get("q2"), "") == 0.25


def test_text_is_kept_exactly_however_long(tmp_path):
    text = " two\nlines; " + "long, " * 50_000
    table = read_table(write(tmp_path, "a.csv", f'id,prompt\n1,"{text}"\n2,next\n'), ["prompt"])
    assert table.rows[0].text("prompt") == text
    assert table.rows[1].place.endswith("line 4")


def test_a_single_column_keeps_its_commas(tmp_path):
    table = read_table(write(tmp_path, "a.csv", "prompt\nHello, world\nOne; two\n"), ["prompt"])
    assert [row.text("prompt") for row in table.rows] == ["Hello, world", "One; two"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "prompt,score\n", "no rows"),
        ("a.csv", "prompt,score\na,1\nb,0,5\n", "line 3: 3 cells"),
        ("a.csv", 'prompt,score\n"a,1\nb,0\n', "line 2: a quote"),
        ("a.csv", "prompt,Prompt\na,b\n", "two columns are named 'prompt'"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": }\n', "line 2: not valid JSON"),
        ("a.jsonl", '{"prompt": "a"}\n7\n', "line 2: expected an object"),
        ("a.xlsx", "not a workbook", "as a workbook"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write(tmp_path, name, text), ["prompt"]).find("prompt")


@pytest.mark.parametrize("cell", ["1,234", "inf", "#DIV/0!", "about 1", [1]])
def test_a_doubtful_number_is_never_guessed(cell):
    with pytest.raises(InputError, match="line 2"):
        checked_number(cell, "line 2")


def test_a_comma_marks_decimals_where_a_thousand_is_out_of_range():
    assert [checked_number(cell, "", at_most=10) for cell in ("1,000", "7,500")] == [1, 7.5]


def test_parquet_and_rows_wrapped_in_an_object_read_as_any_table(tmp_path):
    rows = [{"prompt": "a", "score": 0.5}, {"prompt": "b", "score": None}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    wrapped = write(tmp_path, "a.json", '{"v": 1, "rows": [{"prompt": "a", "score": 0.5}, {"prompt": "b"}]}')
    for path in (tmp_path / "a.parquet", wrapped):
        assert pairs(read_table(path, ["prompt"])) == [("a", 0.5), ("b", None)]
    with pytest.raises(InputError, match="as Parquet"):
        read_table(write(tmp_path, "b.parquet", "prompt,score"))


def test_a_given_header_makes_the_first_row_data(tmp_path):
    table = read_table(write(tmp_path, "a.csv", "a;0,5\nb;\n"), layout=Layout(header=["prompt", "score"]))
    assert pairs(table) == [("a", 0.5), ("b", None)]


def test_a_picture_is_called_one(tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n")
    with pytest.raises(InputError, match="is a picture, not a table"):
        read_table(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('<row r="99999999999"/>', "goes past row 1,048,576"),
        ('<row r="2"><c r="ZZZ2"><v>1</v></c></row>', "or column 16,384"),
        ("".join(f'<row r="{n}"><c r="XFD{n}"/></row>' for n in range(2, 1500)), "over 20,000,000 cells"),
    ],
    ids=["rows", "columns", "cells"],
)
def test_a_small_workbook_that_declares_a_vast_sheet_is_refused(tmp_path, rows, message):
    with zipfile.ZipFile(workbook(tmp_path / "a.xlsx", data=[["prompt"]])) as plain:
        parts = {name: plain.read(name) for name in plain.namelist()}
    with zipfile.ZipFile(tmp_path / "b.xlsx", "w") as vast:
        for name, content in parts.items():
            vast.writestr(name, content.replace(b"</row></sheetData>", f"</row>{rows}</sheetData>".encode()))
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "b.xlsx")


@pytest.mark.parametrize("text", ["=1+1", "  =1+1", "＠SUM(A1)", "\tx", "-x"])
def test_what_a_spreadsheet_would_run_is_written_as_text_and_read_back(text):
    assert (guarded(text), unguarded(guarded(text))) == (f"'{text}", text)


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("a;=1+1", "a;'=1+1"),
        ('a\r\n "@x\t+y', "a\r\n' \"@x\t'+y"),
        ("Reply\n'+' or '-'", "Reply\n''+' or '-'"),
        ("'=x", "''=x"),
        ("a - b; c=d\n'e'", "a - b; c=d\n'e'"),
    ],
)
def test_a_formula_is_guarded_wherever_a_spreadsheet_may_split_the_text(text, written):
    assert guarded(text, throughout=True) == written


@pytest.mark.parametrize("prompt", ["Rules:\n- be brief\n+ be kind", "Reply\n'+' or '-'"])
def test_a_prompts_own_lines_are_written_and_read_as_they_are(prompt):
    assert guarded(prompt) == unguarded(prompt) == prompt
