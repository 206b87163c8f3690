// Whether quality holds: in all, and for each workload with its state and its net saving.
import { html } from "../dom.js";
import * as format from "../format.js";
import { badge, card } from "../parts.js";
import { teamName } from "./filters.js";
import { searchable } from "./searchable.js";

const STATES = {
  learning: ["learning", "plain"],
  baseline: ["on the baseline", "plain"],
  shadow: ["shadow", "plain"],
  routing: ["routing", "good"],
  fallen_back: ["back on the baseline", "caution"],
};
const OFF =
  "It is off. With “autopilot: {}” in the pool file, modi samples requests, learns where cheaper models do as " +
  "well, and keeps checking that they do. Samples are stored with their text.";

export function qualityFigure(
  { samples, unjudged, agreement, low, high, target, below_target: isBelow, feedback },
  mode,
) {
  const notes = [
    agreement != null && `${format.interval({ low, high })}, on ${format.count(samples, "sample")}`,
    target != null && `Target ${format.percent(target)}`,
    unjudged > 0 && `${format.whole(unjudged)}${samples ? " more" : ""} sampled, and not judged`,
    !samples &&
      !unjudged &&
      (mode === "off" ? "Not measured: autopilot is off" : "No samples in this period"),
    feedback.samples > 0 &&
      `Feedback ${format.percent(feedback.mean)}, from ${format.count(feedback.samples, "score")}`,
  ];
  const warning = isBelow
    ? badge("below target now", "bad")
    : unjudged > samples && badge("mostly unchecked", "caution");
  return [
    "As good as the baseline",
    [agreement == null ? format.NONE : format.percent(agreement), " ", warning],
    notes.filter(Boolean).map((note) => html("div", note)),
  ];
}

export function autopilotCard({ mode, busy, judge, workloads }, chosen, unit) {
  const rows = workloads.filter(({ workload }) => !chosen || workload === chosen);
  if (!rows.length)
    return card("Autopilot", null, html("p.note", mode === "off" ? OFF : "No workload has been seen yet."));
  const nameOf = ({ key, workload }) => `${teamName(key)} · ${workload}`;
  const columns = [
    {
      title: "Workload",
      cell: (row) => [
        html("bdi", nameOf(row)),
        " ",
        badge(...(STATES[row.state] ?? [row.state])),
        html("div.note", row.reason),
      ],
    },
    {
      title: "Requests",
      kind: "number optional",
      cell: (row) => withNote(format.whole(row.requests), format.count(row.samples, "sample")),
    },
    { title: "Points lost", kind: "number optional", cell: loss },
    {
      title: "Net saving",
      kind: "number",
      cell: (row) =>
        withNote(
          format.cost(row.saved[unit], unit),
          row.cost != null &&
            `${format.share(Math.abs(1 - row.cost))} ${row.cost > 1 ? "dearer" : "cheaper"}`,
          row.would_save && `would save ${format.cost(row.would_save[unit], unit)}`,
        ),
    },
  ];
  const about = [
    busy && badge("at work"),
    `States and losses are as of now, with 95% intervals${judge ? `, judged by ${judge}` : ""}. Savings are of the period`,
  ];
  return card(
    "Autopilot",
    about,
    searchable(
      "Workloads",
      columns,
      rows.toSorted((a, b) => b.used[unit] - a.used[unit]),
      nameOf,
    ),
  );
}

const withNote = (main, ...notes) =>
  html(
    "span.noted",
    main,
    notes.filter(Boolean).map((note) => html("span.note", note)),
  );

const loss = (row) =>
  withNote(
    row.loss == null ? format.NONE : format.points(row.loss),
    format.interval({ low: row.loss_low, high: row.loss_high }, format.points),
    row.allowed_loss != null && `${format.points(row.allowed_loss)} allowed`,
  );
