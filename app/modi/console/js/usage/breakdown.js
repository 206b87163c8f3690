// Spending and savings by team and by model, the dearest first, and the download for finance.
import { fetchFile } from "../api.js";
import { download, fill, html } from "../dom.js";
import * as format from "../format.js";
import { card, problem } from "../parts.js";
import { teamName, withQuery } from "./filters.js";
import { searchable } from "./searchable.js";

const GROUPS = {
  key: "team",
  "key,model": "team and model",
  "day,key": "day and team",
  "key,workload": "team and workload",
  "key,user": "team and user",
};

export const teamsCard = (rows, unit, filter) =>
  card(
    "By team",
    rows.some((row) => row[`sampling_${unit}`]) && "A saving is net of the team's samples",
    listing("By team", ["Team", "Requests"], (row) => teamName(row.key), rows, unit),
    downloadForm(filter),
  );

export const modelsCard = (rows, unit) =>
  card(
    "By model",
    "A saving goes to the model whose answer was returned",
    listing("By model", ["Model", "Answers"], (row) => row.model, rows, unit),
  );

function listing(label, [noun, counted], nameOf, rows, unit) {
  const sorted = rows.toSorted((a, b) => b[unit] - a[unit] || b.flops - a.flops);
  const meter = (row) =>
    html(
      "div.meter",
      { "aria-hidden": "true" },
      row[unit] > 0 && html("i.stage-0", { "--share": row[unit] / sorted[0][unit] }),
    );
  const amount = (title, name) => ({
    title,
    kind: "number",
    cell: (row) => format.cost(row[`${name}_${unit}`], unit),
  });
  const columns = [
    { title: noun, cell: (row) => [html("bdi", nameOf(row)), meter(row)] },
    { title: counted, kind: "number optional", cell: (row) => format.whole(row.requests) },
    { title: "Spent", kind: "number", cell: (row) => format.spend(row, unit) },
    rows.some((row) => row.key && row[`sampling_${unit}`]) && {
      ...amount("Samples", "sampling"),
      kind: "number optional",
    },
    amount("Saved", "saved"),
    rows.some((row) => row.cache_hits) && {
      ...amount("By cache", "cache_saved"),
      kind: "number optional",
    },
  ];
  return searchable(label, columns, sorted, nameOf);
}

function downloadForm(filter) {
  const groups = Object.entries(GROUPS).filter(([by]) => !(filter.workload && by.includes("user")));
  const by = html(
    "select",
    groups.map(([value, text]) => html("option", { value }, text)),
  );
  const status = html("div.stack");
  function onsubmit(event) {
    event.preventDefault();
    fill(status);
    const route = withQuery("usage", { ...filter, by: by.value, format: "csv" });
    fetchFile(route, `modi-usage-${filter.since}-to-${filter.until}.csv`).then(download, (error) =>
      fill(status, problem(error)),
    );
  }
  return [
    html(
      "form.download",
      { onsubmit },
      html("label.field", "A row for each", by),
      html("button", "Download CSV"),
    ),
    status,
  ];
}
