import csv
import io
import json
import re

import openpyxl
import pytest
from playwright.sync_api import expect

from tests.console.common import MARKUP, PHONE, press, region, rows_of, scrolls_sideways

RANKING = "Prompts, best first"
CARD = "Prompts"


def as_csv(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def drop(page, files):
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, text] of Object.entries(files)) transfer.items.add(new File([text], name));
            return transfer;
        }""",
        files,
    )
    page.locator("#drop").dispatch_event("drop", {"dataTransfer": transfer})


def test_the_example_says_that_it_is_simulated_and_shows_what_the_api_said(visit):
    page = visit("evaluate", color_scheme="dark", **PHONE)
    with page.expect_response("**/eval/estimate") as answered:
        press(page, "Load the example")
    estimate = answered.value.json()
    expect(page.get_by_text("Simulated data")).to_be_visible()
    expect(page.locator(".plot .band")).to_be_visible()
    name, *figures = rows_of(page, "Quantiles")[2]
    shown = [float(figure) / 100 for figure in re.findall(r"[\d.]+", " ".join(figures))]
    median = estimate["quantiles"][2]
    assert name == "Median"
    assert shown == pytest.approx([median["value"], median["low"], median["high"]], abs=0.00051)
    expect(page.get_by_text("The curve's ends lie beyond those in the table")).to_be_visible()
    press(page, "Show all 24")
    ranked = sorted(estimate["prompts"], key=lambda prompt: -prompt["estimate"])
    assert [row[0].split()[1] for row in rows_of(page, RANKING)] == [prompt["id"] for prompt in ranked]
    assert not scrolls_sideways(page)
    page.get_by_role("combobox", name="Method").select_option("mean")
    expect(region(page, "Accuracy over prompts")).to_contain_text("Method: mean")
    expect(page.locator(".plot .band")).to_have_count(0)


def test_an_ambiguous_file_lets_the_user_choose(visit):
    page = visit("evaluate")
    text = "prompt;question;style;truth\na;1;5;1\na;2;4;2\nb;1;1;3\nb;2;2;5\n"
    page.locator("#files").set_input_files(
        {"name": "marks.csv", "mimeType": "text/csv", "buffer": text.encode()}
    )
    expect(page.get_by_role("alert")).to_contain_text("marks.csv mixes metrics")
    press(page, "style")
    press(page, "1 to 5")
    assert [row[:2] for row in rows_of(page, RANKING)] == [["1 a", "87.5%"], ["2 b", "12.5%"]]
    page.get_by_text("How to read the files").click()
    page.get_by_role("combobox", name="Metric").select_option("truth")
    press(page, "1 to 5")  # The scale of one metric is not taken for another's.
    expect(region(page, CARD).locator("tbody tr").first).to_contain_text("75.0%")
    drop(page, {"bad.csv": "prompt,question,score\na,1,maybe\n"})
    expect(page.get_by_role("alert")).to_contain_text("bad.csv, line 2: 'maybe' is not a number")


def test_ids_stay_text_on_the_page_and_in_the_next_cells_which_can_be_dropped_back(visit):
    guarded = {
        MARKUP: f"\t{MARKUP}",
        "=1+1": "'=1+1",
        "007": "\t007",
        "MAR1": "\tMAR1",
        "-{question}": "'-{question}",
        '{question}, "é"': '{question}, "é"',
    }
    scores = as_csv(("prompt", "q1", "q2"), *((name, 1, "") for name in guarded))
    page = visit("evaluate")
    drop(page, {"scores.csv": scores})
    expect(region(page, CARD)).to_contain_text(MARKUP)
    assert page.locator("main script, main img").count() == 0
    with page.expect_download() as saved:
        press(page, "Download CSV")
    header, *cells = csv.reader(io.StringIO(saved.value.path().read_text("utf-8-sig")))
    assert sorted(cells) == sorted(["scores", name, "q2", ""] for name in guarded.values())

    drop(page, {"scores.csv": scores, "next.csv": as_csv(header, *([*cell[:3], 0] for cell in cells))})
    estimates = page.get_by_role("table", name=RANKING).locator("tbody tr > :nth-child(2)")
    expect(estimates).to_have_text(["50.0%"] * len(guarded))
    assert {row[0][2:] for row in rows_of(page, RANKING)} == set(guarded)


def test_models_are_compared_and_each_can_be_seen_in_full(visit):
    page = visit("evaluate", **PHONE)
    drop(page, {"x.csv": "prompt,q1,q2\na,1,1\nb,1,0\n", "y.csv": "prompt,q1,q2\na,1,0\nb,0,0\n"})
    assert rows_of(page, "Differences") == [["x against y paired on 4 cells", "+50.0 +50.0 to +50.0", "100%"]]
    expect(page.locator(".verdict")).to_contain_text("x is the better model: it is 50.0 points ahead of y")
    page.get_by_role("combobox", name="One model in full").select_option("y")
    assert [row[:2] for row in rows_of(page, RANKING)] == [
        ["1 a 100% chance best · 2 scored", "50.0%"],
        ["2 b 0% chance best · 2 scored", "0.0%"],
    ]
    page.get_by_role("combobox", name="Compare with").select_option("b")
    expect(region(page, CARD)).to_contain_text("+50.0")
    assert not scrolls_sideways(page)


def test_on_a_phone_a_question_is_in_view_and_prompts_can_be_found_sorted_and_read(visit):
    page, long_name = visit("evaluate", **PHONE), f"{'start ' * 20}middle{' end' * 30}"
    drop(page, {"own.csv": as_csv(("style", "item", "match"), ("b", 1, 0), ("a", 1, 0.5), (long_name, 1, 1))})
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("alert")).not_to_contain_text("`")
    press(page, "style")
    expect(page.locator(".figures")).to_contain_text("Worst promptb")
    region(page, CARD).get_by_role("button", name="start").press("Enter")
    expect(region(page, CARD).get_by_role("table")).to_contain_text(long_name)
    page.get_by_role("combobox", name="Order").select_option("worst first")
    assert rows_of(page, "Prompts, worst first")[0][0].startswith("3 b ")
    page.get_by_role("searchbox", name="Search").fill("MIDDLE")
    expect(page.get_by_role("table", name="Prompts, worst first").locator("tbody tr")).to_have_count(1)
    assert not scrolls_sideways(page)


def test_a_corrected_file_is_read_afresh(visit, tmp_path):
    page, path = visit("evaluate"), tmp_path / "s.csv"
    path.write_text("prompt,question,score\na,1,maybe\n")
    page.locator("#files").set_input_files(path)
    expect(page.get_by_role("alert")).to_contain_text("not a number")
    path.write_text("prompt,question,score\na,1,1\nb,2,0\n")
    with page.expect_file_chooser() as chooser:
        press(page, "Choose the corrected files")
    chooser.value.set_files(path)
    expect(page.get_by_role("list", name="Warnings")).to_contain_text("set “Questions in all”")


def long_table(header, marks, first=0):
    """Two prompts, which take turns on the questions."""
    rows = (["ab"[at % 2], f"q{at // 2}", *cells] for at, cells in enumerate(zip(*marks, strict=True), first))
    return as_csv(*filter(None, [header.split()]), *rows)


def two_sheets():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for title, text in (("one", FIRST.replace("score", "score,notes")), ("two", NEXT)):
        sheet = book.create_sheet(title)
        for row in csv.reader(text.splitlines()):
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


def subject_log(*doc_ids):
    return "\n".join(json.dumps({"doc_id": n, "doc_hash": n, "metrics": ["acc"], "acc": 1}) for n in doc_ids)


ONES = [1, 1, 1, 0]
FIRST, NEXT = long_table("prompt question score", [ONES]), long_table("prompt question score", [[0, 0]], 4)
MERGE = "They are parts of one evaluation"
# The files, the buttons to press, and each model's mean accuracy.
WAYS = {
    "sheets merged": ([("b.xlsx", two_sheets())], ["Merge the sheets, as one evaluation"], ["50.0%"]),
    "sheets compared": ([("b.xlsx", two_sheets())], ["Compare the sheets, as models"], ["75.0%", "0.0%"]),
    "sheets beside a file": (
        [("b.xlsx", two_sheets()), ("x.csv", FIRST)],
        ["Merge the sheets, as one evaluation"],
        ["50.0%", "75.0%"],
    ),
    "a scale each": (
        [("x.csv", FIRST), ("y.csv", long_table("prompt question score", [[100, 0, 0, 0]]))],
        ["0 to 100"],
        ["75.0%", "25.0%"],
    ),
    "columns each": (
        [
            ("x.csv", FIRST),
            *((name, long_table("variant sample_no ok", [ONES])) for name in ("y.csv", "z.csv")),
        ],
        ["sample_no", "variant"],
        ["75.0%"] * 3,
    ),
    "own columns and a plan": (
        [("x.csv", long_table("Vorlage Frage Punkte", [ONES])), ("next.csv", NEXT)],
        ["Frage", "Vorlage", MERGE],
        ["50.0%"],
    ),
    "two metrics and a plan": (
        [("x.csv", long_table("prompt question f1 em", [[0.5] * 4, ONES])), ("next.csv", NEXT)],
        ["em", MERGE],
        ["50.0%"],
    ),
    "two models and a plan": (
        [
            ("x.csv", FIRST),
            ("y.csv", FIRST),
            ("next.csv", "model,prompt,question,score\nx,a,q2,0\nx,b,q2,0\n"),
        ],
        [],
        ["50.0%", "75.0%"],
    ),
    "no header": (
        [("x.csv", long_table("", [ONES]))],
        ["Its columns are prompt, question, score"],
        ["75.0%"],
    ),
    "a matrix with no header": (
        [("x.csv", "a,1,1,,,\nb,,,1,0,\n")],
        ["It is a matrix, with a row for each prompt"],
        ["75.0%"],
    ),
    "subjects": (
        [("samples_birds.jsonl", subject_log(0, 1)), ("samples_seas.jsonl", subject_log(2, 3))],
        ["Each task is a subtask"],
        ["100.0%"],
    ),
    "one name twice": ([("results.csv", FIRST), ("results.csv", NEXT)], [], ["75.0%", "0.0%"]),
    "a file that is not scores": (
        [("x.csv", FIRST), ("package.json", '{"name":"x","version":"1.0"}')],
        ["Leave out package.json"],
        ["75.0%"],
    ),
}


def open_files(visit, files, **look):
    page = visit("evaluate", **look)
    page.locator("#method [name=method]").evaluate("select => { select.value = 'mean'; }")
    give(page, files)
    return page


def give(page, files):
    encoded = [(name, each if isinstance(each, bytes) else each.encode()) for name, each in files]
    page.locator("#files").set_input_files(
        [{"name": name, "mimeType": "text/plain", "buffer": content} for name, content in encoded]
    )


def answer(page, label):
    """By the keyboard."""
    page.locator("#estimate").get_by_role("button", name=label, exact=True).press("Enter")
    expect(page.locator("#estimate")).to_have_attribute("aria-busy", "false")


@pytest.mark.parametrize("name", WAYS)
def test_the_buttons_alone_lead_to_the_right_result(visit, name):
    files, labels, means = WAYS[name]
    page = open_files(visit, files, **PHONE)
    for label in labels:
        answer(page, label)
        assert not scrolls_sideways(page)
        assert page.locator("#estimate").evaluate("panel => panel.contains(document.activeElement)")
    if len(means) > 1:
        assert [row[1] for row in rows_of(page, "Models")] == means
    else:
        expect(page.locator(".figures")).to_contain_text(f"Mean accuracy{means[0]}")
        expect(page.get_by_role("table", name="Models")).to_have_count(0)


@pytest.mark.parametrize(
    "name", ["sheets beside a file", "own columns and a plan", "two metrics and a plan", "no header"]
)
def test_no_question_comes_twice_and_every_answer_leads_on(visit, name):
    files, finished = WAYS[name][0], []
    page, paths = open_files(visit, files), [()]
    while paths:
        path, asked = paths.pop(), []
        if path:
            give(page, files)
        alert = page.get_by_role("alert")
        for label in path:
            asked.append(alert.inner_text())
            answer(page, label)
        expect(page.locator("#estimate")).to_have_attribute("aria-busy", "false")
        if not alert.count():
            finished.append(path)
            continue
        assert alert.inner_text() not in asked
        assert "`" not in alert.inner_text() and "--" not in alert.inner_text()
        labels = alert.get_by_role("button").all_inner_texts()
        assert bool(path) == ("Undo the last answer" in labels)
        onward = [label for label in labels if not label.startswith(("Undo", "Choose the corrected"))]
        assert onward or "first row is the header" in path[0], (path, alert.inner_text())
        paths += [(*path, label) for label in onward]
    assert finished


def test_an_answer_can_be_taken_back_and_a_file_can_be_given_to_a_model(visit):
    marks = long_table("prompt question score", [[5, 5]], 4)
    page = open_files(visit, [("x.csv", long_table("prompt question score", [ONES * 6])), ("y.csv", marks)])
    offered = page.get_by_role("alert").get_by_role("button")
    expect(offered).to_have_text(["1 to 5", "0 to 5", "1 to 10", "0 to 10", "Leave out y.csv"])
    answer(page, "0 to 10")
    assert [row[1] for row in rows_of(page, "Models")] == ["75.0%", "50.0%"]
    page.get_by_text("How to read the files").click()
    press(page, "Ask again")
    answer(page, "0 to 5")
    assert [row[1] for row in rows_of(page, "Models")] == ["75.0%", "100.0%"]
    page.get_by_label("Model in y.csv").fill("z")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_contain_text("z is 25.0 points ahead of x")
    expect(page.get_by_label("Model in y.csv")).to_be_focused()


def test_compare_with_keeps_the_focus_the_search_and_the_order_and_long_names_differ(visit):
    names = [f"{'start ' * 20}{a}{' and so on' * 9} {b}{' end' * 30}" for a in ("cold", "warm") for b in "XY"]
    page = open_files(visit, [("x.csv", as_csv(("prompt", "q1", "q2"), *((name, 1, 0) for name in names)))])
    shown = [row[0][2:] for row in rows_of(page, RANKING)]
    assert len(set(shown)) == 4 and "cold" in shown[0] and " X " in shown[0]
    compare_with = page.get_by_role("combobox", name="Compare with")
    assert len(set(compare_with.locator("option").all_inner_texts())) == 5
    page.get_by_role("searchbox", name="Search").fill("warm")
    page.get_by_role("combobox", name="Order").select_option("worst first")
    compare_with.press("ArrowDown")
    expect(region(page, CARD)).to_contain_text("Points ahead")
    expect(compare_with).to_be_focused()
    expect(page.get_by_role("searchbox", name="Search")).to_have_value("warm")
    assert len(rows_of(page, "Prompts, worst first")) == 2
