// The result by subtask, and by the factors in which the templates differ.
import { html } from "../dom.js";
import * as format from "../format.js";
import { badge, card, table } from "../parts.js";
import { change, figure, namer } from "./cells.js";

export function subtasksCard({ subtasks, macro_average: macro, mean, mean_interval: interval }) {
  if (!subtasks.length) return null;
  const rows = [
    ...subtasks,
    { id: "All, each question alike", mean: { value: mean, ...interval } },
    { id: "All, each subtask alike", mean: macro.mean },
  ];
  const nameOf = namer(rows.map(({ id }) => id));
  const columns = [
    { title: "Subtask", cell: ({ id }) => nameOf(id) },
    { title: "Mean accuracy", kind: "number", cell: (row) => figure(row.mean) },
    { title: "Questions", kind: "number quiet", cell: (row) => row.num_questions && format.whole(row.num_questions) },
  ];
  return card("Subtasks", null, table("Subtasks", columns, rows));
}

export function factorsCard({ factors }) {
  if (!factors.length) return null;
  const rows = factors.flatMap((factor) => factor.choices.map((choice, at) => ({ ...choice, of: at ? null : factor })));
  const nameOf = namer(rows.map(({ choice }) => choice));
  const columns = [
    { title: "Factor", cell: ({ of }) => of && html("span", html("bdi.whole-name", of.factor.replaceAll("_", " ")), " ", of.matters && badge("matters")) },
    { title: "Choice", cell: ({ choice }) => nameOf(choice) },
    { title: "Points gained", kind: "number", cell: ({ effect }) => change(effect) },
  ];
  return card("Factors", "Each choice, in place of the baseline's", table("Factors", columns, rows));
}
