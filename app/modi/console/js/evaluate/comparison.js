// Several models side by side, and the difference between each two.
import { html } from "../dom.js";
import * as format from "../format.js";
import { points } from "../format.js";
import { card, table } from "../parts.js";
import { change, figure, namer, seriesClass } from "./cells.js";
import { distributionPlot, intervalName } from "./summary.js";

/** One sentence that names the better model, or says that the scores cannot tell. */
export function verdict({ models, differences }) {
  const reversed = ({ value, low, high }) => ({
    value: -value,
    low: high == null ? null : -high,
    high: -low,
  });
  const leads = differences.flatMap(({ model, other, mean }) => [
    { model, other, ...mean },
    { model: other, other: model, ...reversed(mean) },
  ]);
  const names = Object.keys(models);
  const leastBy = (key, list) => list.reduce((a, b) => (key(b) < key(a) ? b : a));
  const leadsOf = (name) => leads.filter(({ model }) => model === name);
  const leader = leastBy((name) => -Math.min(...leadsOf(name).map(({ value }) => value)), names);
  const { other, value, low, high } = leastBy((lead) => lead.low ?? lead.value, leadsOf(leader));
  const nameOf = namer(names);
  const range =
    low == null
      ? "this method has no interval"
      : `${intervalName(models[leader])} ${points(low)} to ${points(high)}`;
  const lead = [`${points(value)} points ahead of `, nameOf(other), ` (${range}).`];
  const opening =
    low > 0
      ? [html("strong", nameOf(leader), ` is the ${names.length > 2 ? "best" : "better"} model`), ": it is "]
      : [
          low != null && [html("strong", "The scores do not show which model is better"), ": "],
          nameOf(leader),
          " is ",
        ];
  return html("p.verdict", opening, lead);
}

export function comparisonCards({ models, differences }) {
  const rows = Object.entries(models);
  const nameOf = namer(Object.keys(models));
  const modelColumns = [
    {
      title: "Model",
      cell: ([name], at) => html("span", html(`i.key.curve.${seriesClass(at)}`), nameOf(name)),
    },
    {
      title: "Mean accuracy",
      kind: "number",
      cell: ([, each]) => figure({ value: each.mean, ...each.mean_interval }),
    },
    {
      title: "Spread, in points",
      kind: "number",
      cell: ([, each]) => figure({ value: each.spread, ...each.spread_interval }, points),
    },
  ];
  const differenceColumns = [
    {
      title: "Models",
      cell: ({ model, other, paired, num_cells: numCells }) =>
        html(
          "span",
          [nameOf(model), " against ", nameOf(other)],
          html("small.basis", paired ? `paired on ${format.count(numCells, "cell")}` : "not paired"),
        ),
    },
    { title: "Points ahead", kind: "number", cell: ({ mean }) => change(mean) },
    {
      title: "Chance ahead",
      kind: "number",
      cell: ({ mean }) => (mean.p_better == null ? format.NONE : format.share(mean.p_better)),
    },
  ];
  const drawing = distributionPlot(
    "Each model's accuracy over prompts. The table has the figures.",
    Object.values(models),
  );
  return html(
    "div.columns",
    card("Models over prompts", null, drawing),
    html(
      "div.stack",
      card("Models", null, table("Models", modelColumns, rows)),
      card("Differences", "In mean accuracy", table("Differences", differenceColumns, differences)),
    ),
  );
}
