// The pieces that every view is made of.
import { html } from "./dom.js";

export const button = (label, onclick) => html("button", { type: "button", onclick }, label);

export const badge = (text, tone = "plain") => html(`span.badge.${tone}`, text);

export const card = (title, aside, ...content) =>
  html(
    "section.card",
    { "aria-label": title },
    html("div.heading", html("h2", title), aside && html("span.note", aside)),
    content,
  );

export const empty = (title, text) => html("div.empty", html("strong", title), html("p", text));

export const loading = (text) => html("p.loading", text);

export const problem = (error, ...remedies) =>
  html("div.notice.error", { role: "alert" }, html("p", error.message), remedies);

const MAX_WARNINGS_SHOWN = 8;

export function warnings(texts) {
  const rest = texts.slice(MAX_WARNINGS_SHOWN).map((text) => html("p", text));
  return (
    texts.length > 0 &&
    html(
      "ul.notice.warning",
      { "aria-label": "Warnings" },
      texts.slice(0, MAX_WARNINGS_SHOWN).map((text) => html("li", text)),
      rest.length > 0 && html("li", html("details", html("summary", `${rest.length} more`), rest)),
    )
  );
}

/** Headline figures, each `[label, value, note]`. */
export const figures = (...items) =>
  html(
    "dl.figures",
    items
      .filter(Boolean)
      .map(([label, value, note]) =>
        html("div", html("dt", label), html("dd.value", value), note && html("dd.note", note)),
      ),
  );

/**
 * Columns are `{title, cell(row, index), kind}`; `kind` is a class, and the first column heads each row.
 * On a narrow screen, columns of the kind `optional` move under that heading.
 */
export function table(label, allColumns, rows) {
  const columns = allColumns.filter(Boolean);
  const optional = columns.filter(({ kind }) => kind?.includes("optional"));
  const moved = (row, index) =>
    optional.map((column) => html("small.narrow-only", `${column.title}: `, column.cell(row, index)));
  const cell = (row, index) => (column, at) =>
    html(
      at ? "td" : "th",
      { scope: !at && "row", class: column.kind, "data-title": column.title },
      column.cell(row, index),
      !at && moved(row, index),
    );
  return html(
    "table",
    { "aria-label": label },
    html(
      "thead",
      html(
        "tr",
        columns.map(({ title, kind }) => html("th", { scope: "col", class: kind }, title)),
      ),
    ),
    html(
      "tbody",
      rows.map((row, index) => html("tr", columns.map(cell(row, index)))),
    ),
  );
}

export const legend = (entries) =>
  html(
    "ul.legend",
    Object.entries(entries).map(([kind, text]) => html("li", html(`i.key.${kind}`), text)),
  );
