// Downloads the cells that /eval/plan would evaluate next.
import { call } from "../api.js";
import { download, fill, html } from "../dom.js";
import * as format from "../format.js";
import { card, loading, problem, warnings } from "../parts.js";

const GOALS = { distribution: "the distribution", best: "the best prompt" };
const UNNAMED = "(unnamed)";
const UNNAMED_ADVICE =
  "A plan needs the name of every prompt and question. Give each a row or a column in the file, even an empty one.";

const BYTE_ORDER_MARK = "\ufeff"; // without it, Excel does not read UTF-8
const FORMULA = /^[=+\-@\t\r]/;
// What a spreadsheet may take for a number, a date or a truth value, such as 007, 1/2, MAR1 or true.
const VALUE = /^(\P{L}|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d)/iu;
// The readers keep a template's leading spaces, and no spreadsheet takes a template for a value.
const TEMPLATE = /[{\n]/;

/** An id in a form that survives a spreadsheet, and that the service's readers get back. */
function cell(id) {
  if (typeof id === "number") return id;
  const guard = FORMULA.test(id) ? "'" : VALUE.test(id) && !TEMPLATE.test(id) ? "\t" : "";
  return `"${guard}${id.replaceAll('"', '""')}"`;
}

/** A score file to fill in. It names the model, so that its scores are merged back into that one. */
function csvOf(cells, model) {
  const rows = cells.map(({ prompt, question }) => `${cell(model)},${cell(prompt)},${cell(question)},\r\n`);
  return `${BYTE_ORDER_MARK}model,prompt,question,score\r\n${rows.join("")}`;
}

const kept = { count: 200, goal: "distribution" }; // what the user chose, which outlasts a new estimate

export function nextCellsCard(scores, model) {
  if ([...scores.prompts, ...scores.questions].some((id) => String(id).startsWith(UNNAMED))) {
    return card("What to evaluate next", null, html("p.note", UNNAMED_ADVICE));
  }
  // A dropped file may be a whole request for an estimate, and a plan refuses that request's own fields.
  const { method, target, quantiles, level, baseline, ...evaluation } = scores;
  const count = html("input", { type: "number", min: 1, value: kept.count, required: true, "data-key": "cells" });
  const goal = html(
    "select",
    { "data-key": "goal" },
    Object.entries(GOALS).map(([value, text]) => html("option", { value, selected: value === kept.goal }, text)),
  );
  const status = html("div.stack", { role: "status" });

  async function onsubmit(event) {
    event.preventDefault();
    fill(status, loading("Planning…"));
    try {
      const plan = await call("eval/plan", { ...evaluation, cells: count.valueAsNumber, goal: goal.value });
      if (plan.cells.length) download(new File([csvOf(plan.cells, model)], "next-cells.csv", { type: "text/csv" }));
      const next = `Saved ${format.count(plan.cells.length, "cell")}. Fill in their scores, then drop that file here together with the others.`;
      fill(
        status,
        html("p.note", plan.cells.length ? next : "No cell is left to evaluate."),
        warnings(plan.warnings),
      );
    } catch (error) {
      fill(status, problem(error));
    }
  }

  return card(
    "What to evaluate next",
    null,
    html(
      "form.next-cells",
      { onsubmit, oninput: () => Object.assign(kept, { count: count.value, goal: goal.value }) },
      html("label.field", "Cells", count),
      html("label.field", "To learn", goal),
      html("button", "Download CSV"),
    ),
    status,
  );
}
