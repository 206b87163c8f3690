"""Each file and sheet is read on its own terms, and a plan's cells go back to their model."""

import csv
import json
from pathlib import Path

import pytest

from modi.errors import InputError
from tests.test_tables import workbook

HEADER = ["prompt", "question", "score"]


@pytest.fixture
def read(modi_eval):
    """Each model's number of scores and their mean. The last reply's warnings are in `read.warnings`."""

    def read(arguments):
        result = json.loads(modi_eval(f"estimate {arguments} --method mean --json").stdout)
        models = result.get("models", {"": result})
        read.warnings = " ".join(text for model in models.values() for text in model["warnings"])
        return {
            name: (sum(prompt["observed"] for prompt in model["prompts"]), round(model["mean"], 3))
            for name, model in models.items()
        }

    return read


def rows(*marks, first=0):
    return [["a", f"q{at}", mark] for at, mark in enumerate(marks, first)]


def save(name, *table):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(table)


def test_a_scale_for_all_files_spares_one_that_is_on_0_to_1(read):
    save("x.csv", HEADER, *rows(1, 0, 1, 1))
    save("y.csv", HEADER, *rows(100, 0, 0, 100))
    with pytest.raises(InputError, match=r"y.csv, line 2: .* --for y.csv:scale=LOW,HIGH"):
        read("x.csv y.csv")
    assert read("x.csv y.csv --scale 0 100") == {"x": (4, 0.75), "y": (4, 0.5)}
    assert "x.csv: no mark is over 1" in read.warnings
    assert read("x.csv y.csv --for y.csv:scale=0,100") == {"x": (4, 0.75), "y": (4, 0.5)}


@pytest.mark.parametrize("given", ["--scale 1 5", "--for y.csv:scale=1,5"])
def test_marks_that_fit_two_scales_are_asked_about(read, given):
    save("x.csv", HEADER, *rows(1, 1))
    save("y.csv", HEADER, *rows(5, 3))
    with pytest.raises(InputError, match="may be on 0 to 1, or low ones on 1 to 5"):
        read(f"x.csv y.csv {given}")
    assert read(f"x.csv y.csv {given} --for x.csv:scale=1,5") == {"x": (2, 0), "y": (2, 0.75)}


def test_marks_in_half_of_a_shared_scale_are_pointed_out(read):
    save("x.csv", HEADER, *rows(*[1, 5] * 10))
    save("y.csv", HEADER, *rows(10, 1))
    read("x.csv y.csv --scale 1 10")
    assert "x.csv: marks of only 1 to 5 were read on 1 to 10" in read.warnings


def test_percentages_and_verdicts_need_no_scale(read):
    save("x.csv", HEADER, *rows("50%", "true", 30))
    assert read("x.csv --scale 0 100") == {"": (3, 0.6)}


@pytest.mark.parametrize(
    ("marks", "offered"),
    [
        ((0, 100), [(0, 100)]),
        ((1, 7), [(1, 10), (0, 10), (1, 7)]),
        ((-3, 2), [(-3, 2)]),
        ((0, 250), [(0, 250)]),
    ],
)
def test_only_scales_that_fit_are_offered(read, marks, offered):
    save("x.csv", HEADER, *rows(*marks))
    with pytest.raises(InputError) as raised:
        read("x.csv")
    assert raised.value.details["choices"] == offered


def test_named_columns_hold_for_the_files_that_have_them(read):
    save("x.csv", HEADER, *rows(1, 1))
    save("y.csv", ["variant", "sample_no", "ok"], *rows(1, 0))
    save("z.csv", ["Vorlage", "Frage", "Punkte"], *rows(0, 0))
    named = "--column prompt=variant --column question=sample_no --column score=ok"
    own = "--for z.csv:columns.prompt=Vorlage --for z.csv:columns.question=Frage"
    assert read(f"x.csv y.csv z.csv {named} {own}") == {"x": (2, 1), "y": (2, 0.5), "z": (2, 0)}
    with pytest.raises(InputError, match="has no column 'engine'"):
        read(f"x.csv y.csv {named} --column model=engine")
    with pytest.raises(InputError, match=r"--for names 'w.csv', which is not among the files"):
        read("x.csv --for w.csv:scale=1,5")


def test_a_metric_holds_for_the_files_that_name_theirs(read):
    save("x.csv", ["prompt", "question", "f1", "em"], ["a", 1, 0.5, 0])
    save("y.csv", HEADER, ["a", 1, 1])
    save("z.csv", ["prompt", "question", "em"], ["a", 1, 0])
    assert read("x.csv y.csv --metric f1") == {"x": (1, 0.5), "y": (1, 1)}
    with pytest.raises(InputError, match=r"z.csv has no metric 'f1'"):
        read("x.csv z.csv --metric f1")
    assert read("x.csv z.csv --metric f1 --for z.csv:metric=em") == {"x": (1, 0.5), "z": (1, 0)}
    assert "different metrics: f1 for x, em for z" in read.warnings


@pytest.mark.parametrize("header", [[*HEADER, "notes"], ["Prompt", "Item", "Correct"]])
def test_sheets_are_compared_merged_or_chosen_but_never_dropped(read, header):
    workbook("b.xlsx", one=[header, *rows(1, 1, 1)], two=[HEADER, *rows(0, first=3)], about=[["Read me"]])
    with pytest.raises(InputError, match="several sheets: 'one', 'two'"):
        read("b.xlsx")
    assert read("b.xlsx --sheet *") == {"one": (3, 1), "two": (1, 0)}
    assert read("b.xlsx --merge") == {"": (4, 0.75)}
    assert "the sheet 'about' was left out" in read.warnings
    assert read("b.xlsx --sheet Two") == {"": (1, 0)}


def test_a_plan_does_not_merge_sheets_unasked(modi_eval):
    workbook("b.xlsx", one=[HEADER, *rows(1, 1)], two=[HEADER, *rows(0, first=3)])
    with pytest.raises(InputError, match="several sheets"):
        modi_eval("plan b.xlsx --cells 1")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,q1,0\na,q2,1\nb,q1,1\nb,q2,1\n", "--header prompt,question,score"),
        ("1;7;0\n1;8;1\n2;7;1\n2;8;1\n", "--header prompt,question,score"),
        ("a,q1,FAIL\na,q2,PASS\nb,q1,PASS\nb,q2,PASS\n", "--header prompt,question,score"),
        ("Run 3\na,q1,0\na,q2,1\nb,q1,1\nb,q2,1\n", "--header prompt,question,score"),
        ("a,0,1,\nb,1,,1\n", "--rows prompts"),
        ("q1,0,1\nq2,1,1\n", "--rows questions"),
        ("0,1\n1,1\n", "--rows prompts"),
    ],
)
def test_a_file_with_no_header_is_called_one_and_loses_no_row(read, text, options):
    Path("x.csv").write_text(text)
    with pytest.raises(InputError, match="seems to have no header"):
        read("x.csv")
    assert read(f"x.csv {options}") == {"": (4, 0.75)}


@pytest.mark.parametrize(
    ("header", "options"),
    [(",0,1", ""), ("style,1,2", ""), ("style,205,101", ""), ("style,1,0", "--header first-row")],
)
def test_a_header_may_number_its_questions(read, header, options):
    Path("x.csv").write_text(f"{header}\na,0,1\nb,1,1\n")
    assert read(f"x.csv {options}") == {"": (4, 0.75)}


def test_rows_of_data_above_the_header_are_pointed_out(read):
    save("x.csv", *rows(0), HEADER, *rows(1, first=1))
    assert read("x.csv") == {"": (1, 1)}
    assert "above the header, from line 1" in read.warnings


@pytest.mark.parametrize("column", ["score", "result"])
@pytest.mark.parametrize("words", ["PASS FAIL", "Yes no", "passed failed", "correct incorrect"])
def test_verdicts_in_words_are_1_and_0(read, column, words):
    right, wrong = words.split()
    save("x.csv", ["prompt", "question", column], *rows(right, wrong, right, right))
    assert read("x.csv") == {"": (4, 0.75)}


def test_yes_and_no_beside_numbers_are_not_scores(read):
    save("x.csv", ["prompt", "q1", "q2", "checked"], ["a", 1, 0, "yes"])
    assert read("x.csv") == {"": (2, 0.5)}
    save("x.csv", HEADER, *rows(1, "failed"))
    with pytest.raises(InputError, match="may mean a failed call"):
        read("x.csv")


@pytest.mark.parametrize("text", ['{"name": "x", "version": "1.0"}', '[{"name": "x", "version": "1.0"}]'])
def test_json_that_is_not_scores_gives_no_result(read, text):
    Path("x.json").write_text(text)
    with pytest.raises(InputError, match=r"holds no scores|has no column question"):
        read("x.json")


@pytest.mark.parametrize("pair", [("be\tbrief", "be brief"), ("a\nb", "a\nb\n"), ("Q: {q}", "Q: {q}\t")])
def test_ids_that_differ_by_a_stray_tab_or_newline_are_pointed_out(read, pair):
    save("x.csv", HEADER, *([name, 1, 1] for name in pair))
    read("x.csv")
    assert f"{pair[0]!r} and {pair[1]!r} were taken to be different" in read.warnings


@pytest.mark.parametrize("merge", ["", "--merge"])
@pytest.mark.parametrize("files", ["x.csv y.csv next.csv", "next.csv y.csv x.csv"])
def test_a_plan_goes_back_to_its_model_and_no_other(read, modi_eval, files, merge):
    save("x.csv", HEADER, *rows(1, 1))
    save("y.csv", HEADER, *rows(0, 0, first=2))
    save("all.csv", ["id"], *([f"q{at}"] for at in range(4)))
    modi_eval("plan x.csv y.csv --model x --questions all.csv --cells 2 --out next.csv")
    header, *cells = csv.reader(Path("next.csv").read_text().splitlines())
    assert {cell[3] for cell in cells} == {"x"}
    save("next.csv", header, *(["a", f"q{at}", 0, "x"] for at in (2, 3)))
    assert read(f"{files} {merge}") == {"x": (4, 0.5), "y": (2, 0)}
    assert read(f"{files} {merge} --model y") == {"": (2, 0)}


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_plan_for_one_file_goes_back_to_it_beside_another(read, modi_eval, form):
    save("x.csv", HEADER, *rows(1, ""))
    save("y.csv", HEADER, *rows(0, 0))
    modi_eval(f"plan x.csv --cells 1 --out next.{form}")
    plan = Path(f"next.{form}")
    plan.write_text(plan.read_text().replace("q1,,", "q1,0,").replace('"q1"', '"q1", "score": 0'))
    assert read(f"x.csv y.csv {plan}") == {"x": (2, 0.5), "y": (2, 0)}


def test_two_models_and_a_plan_that_names_neither_are_not_blended(read):
    save("x.csv", HEADER, *rows(1, 1, 1))
    save("y.csv", HEADER, *rows(0, 0, 0, first=2))
    save("next.csv", HEADER, *rows(0, first=3))
    with pytest.raises(InputError, match="If they are of two models"):
        read("x.csv y.csv next.csv --merge")
    assert read("x.csv y.csv next.csv --for next.csv:model=x") == {"x": (4, 0.75), "y": (3, 0)}


def test_a_plan_for_merged_files_merges_them_again(read):
    save("x.csv", HEADER, *rows(1))
    save("y.csv", HEADER, *rows(1, first=1))
    save("next.csv", ["model", *HEADER], ["x + y", "a", "q2", 0])
    assert read("x.csv y.csv next.csv") == {"": (3, 0.667)}


def test_two_runs_of_a_named_model_are_compared_unless_merged(read):
    for name, mark in (("x.csv", 1), ("y.csv", 0)):
        save(name, ["model", *HEADER], ["m", "a", 1, mark])
    assert list(read("x.csv y.csv").values()) == [(1, 1), (1, 0)]


@pytest.mark.parametrize(("many", "one"), [("model", "provider"), ("provider", "model")])
def test_files_that_name_only_a_model_or_only_a_provider_are_merged_if_there_is_no_choice(read, many, one):
    for at, (name, column) in enumerate([("x", many), ("y", many), ("z", one)]):
        save(f"{name}.csv", [column, *HEADER], [name, "a", at, at % 2])
    for files in ("y.csv z.csv", "z.csv y.csv"):
        assert read(f"{files} --merge") == {"": (2, 0.5)}
    for files in ("x.csv y.csv z.csv", "z.csv y.csv x.csv"):
        with pytest.raises(InputError, match=r"z.csv does not say which of"):
            read(f"{files} --merge")


def test_a_providers_file_that_a_plan_continues_is_not_merged_with_another_model(read):
    save("x.csv", ["provider", *HEADER], ["p", "a", 1, 1])
    save("next.csv", ["model", *HEADER], ["x", "a", 2, 1])
    save("y.csv", ["model", *HEADER], ["m", "a", 3, 0])
    assert read("x.csv next.csv y.csv --merge") == {"x": (2, 1), "m": (1, 0)}


def test_a_plan_whose_name_fits_two_files_joins_neither_until_it_says_which(read, modi_eval):
    for folder, table in (("x", rows(1, 1)), ("y", [*rows(0, 0, first=2), ["a", "q4", ""]])):
        Path(folder).mkdir()
        save(f"{folder}/results.csv", HEADER, *table)
    plan = modi_eval("plan y/results.csv --cells 1 --format csv").stdout.replace(",,", ",0,")
    Path("next.csv").write_text(plan)
    with pytest.raises(InputError, match=r"may be 'x/results\.csv' or 'y/results\.csv'"):
        read("x/results.csv y/results.csv next.csv")
    Path("next.csv").write_text(plan.replace("results", "y/results.csv"))
    assert read("x/results.csv y/results.csv next.csv") == {"x/results.csv": (2, 1), "y/results.csv": (3, 0)}


@pytest.mark.parametrize("header", [["Variant", "Case", "OK", "why"], ["Variant", "Nr", "OK", "Took"]])
def test_a_long_table_with_its_own_names_is_not_read_as_a_matrix(read, header):
    last = "" if header[-1] == "why" else 1
    save("x.csv", header, *([prompt, number, 1, last] for prompt in "ab" for number in range(3)))
    with pytest.raises(InputError, match="--column question=NAME"):
        read("x.csv")


def test_one_files_scale_needs_both_ends(read):
    save("x.csv", HEADER, *rows(1, 5))
    with pytest.raises(InputError, match="such as 1,5, not '5'"):
        read("x.csv --for x.csv:scale=5")
