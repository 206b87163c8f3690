// The prompts in order, each with its interval drawn on a common scale.
import { fill, html } from "../dom.js";
import * as format from "../format.js";
import { button, card, table } from "../parts.js";
import { MAX_OPTION_CHARACTERS, barsFor, change, namer, shortNames } from "./cells.js";
import { intervalName } from "./summary.js";

const NUM_SHOWN = 12;
const MISHAPS = ["cut", "unparsed", "failed"];
const numMishaps = (row) => row.cut + row.unparsed + row.failed;
const oneLine = (text) => text.replaceAll("\n", "\\n");
const ORDERS = {
  "best first": (a, b) => a.rank - b.rank,
  "worst first": (a, b) => b.rank - a.rank,
  "by name": (a, b) => String(a.id).localeCompare(String(b.id), "en", { numeric: true }),
  "most cut or failed first": (a, b) => numMishaps(b) - numMishaps(a),
};

let kept; // what the user chose, which outlasts a new estimate

export function resetRanking() {
  kept = { search: "", order: "best first", showsAll: false };
}

export function rankingCard(estimate, texts, chooseBaseline) {
  const ranked = estimate.prompts
    .map((prompt, at) => ({ ...prompt, text: texts?.[at] ?? "" }))
    .toSorted((a, b) => b.estimate - a.estimate)
    .map((prompt, at) => ({ ...prompt, value: prompt.estimate, rank: at + 1 }));
  const holder = html("div");
  const ids = estimate.prompts.map(({ id }) => id);
  const names = { id: namer(ids), text: namer(ranked.map(({ text }) => oneLine(text)), 40) };
  const search = html("input", { type: "search", value: kept.search, oninput: show, "data-key": "search" });
  const orders = Object.keys(ORDERS).slice(0, estimate.bounds ? undefined : -1);
  const order = html(
    "select",
    { onchange: show, "data-key": "order" },
    orders.map((name) => html("option", { selected: name === kept.order }, name)),
  );
  const short = shortNames(ids, MAX_OPTION_CHARACTERS);
  const baseline = html(
    "select",
    { onchange: () => chooseBaseline(ids[baseline.value]), "data-key": "baseline" },
    (estimate.baseline == null || !ids.includes("original")) && html("option", { value: "" }, "no prompt"),
    ids.map((id, at) => html("option", { value: at, selected: id === estimate.baseline }, short.get(id))),
  );
  const toggle = button("", () => {
    kept.showsAll = !kept.showsAll;
    show();
  });

  function show() {
    const { showsAll } = Object.assign(kept, { search: search.value, order: order.value });
    const wanted = search.value.trim().toLowerCase();
    const found = ranked.filter(({ id, text }) => `${id} ${text}`.toLowerCase().includes(wanted)).sort(ORDERS[order.value]);
    const rows = showsAll ? found : found.slice(0, NUM_SHOWN);
    fill(
      holder,
      rows.length ? table(`Prompts, ${order.value}`, columnsFor(rows, estimate, names), rows) : html("p.note", "No prompt has that in its name or its text."),
    );
    toggle.hidden = found.length <= NUM_SHOWN;
    toggle.ariaExpanded = showsAll;
    toggle.textContent = showsAll ? `Show the first ${NUM_SHOWN}` : `Show all ${format.whole(found.length)}`;
  }
  show();
  const controls = html(
    "div.ranking-controls",
    html("label.field", "Search", search),
    html("label.field", "Order", order),
    html("label.field", "Compare with", baseline),
  );
  const advice = estimate.band && "Where intervals overlap, the order may change with more scores";
  return card("Prompts", advice, ranked.length > 1 && controls, holder, html("div.row", toggle));
}

function columnsFor(rows, estimate, names) {
  const bar = barsFor(rows);
  const hasBaseline = estimate.baseline != null;
  const mishaps = (row) => MISHAPS.filter((kind) => row[kind]).map((kind) => `${format.whole(row[kind])} ${kind}`);
  // A narrow screen has no room for these columns, and shows them under the name.
  const optional = (row) => [
    hasBaseline && format.interval(row),
    estimate.band && `${format.share(row.p_best)} chance best`,
    `${format.whole(row.observed)} scored`,
  ];
  return [
    {
      title: "Prompt",
      cell: (row) =>
        html(
          "span.ranked",
          html("span.note", row.rank),
          html(
            "span",
            names.id(row.id),
            numMishaps(row) > 0 && html("small.mishaps", mishaps(row).join(", ")),
            row.text !== "" && row.text !== row.id && html("small.basis", names.text(oneLine(row.text))),
            html("small.basis.narrow-only", optional(row).filter(Boolean).join(" · ")),
          ),
        ),
    },
    { title: "Accuracy", kind: "number", cell: (row) => format.percent(row.estimate) },
    {
      title: estimate.band ? intervalName(estimate) : "Compared",
      kind: `interval quiet${hasBaseline ? " wide-only" : ""}`,
      cell: (row) => html("div", bar(row), estimate.band && html("span", format.interval(row))),
    },
    hasBaseline && {
      title: "Points ahead",
      kind: "number",
      cell: (row) => (row.over_baseline ? change(row.over_baseline) : "baseline"),
    },
    estimate.band && {
      title: "Chance best",
      kind: "number wide-only",
      cell: (row) => format.share(row.p_best),
    },
    { title: "Scored", kind: "number wide-only quiet", cell: (row) => format.whole(row.observed) },
  ];
}
