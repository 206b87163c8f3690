// Each day's spending as a bar, inside the outline of what the baseline model alone would have cost.
import { html, svg } from "../dom.js";
import * as format from "../format.js";
import { card, legend, table } from "../parts.js";
import { axes, plot } from "../plot/frame.js";
import { textWidth } from "../plot/labels.js";
import { fromZero } from "../plot/scales.js";

const DAY_MS = 86_400_000;
const PIXELS_PER_TICK = 72;
const MAX_BAR_WIDTH = 48;
const dayName = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" }).format;

/** `paid(row)` is what a day's saving is net of. */
export function dailyCard({ since, until, rows }, unit, paid) {
  const first = Date.parse(since);
  const numDays = (Date.parse(until) - first) / DAY_MS + 1;
  const nameOf = (at) => dayName(first + at * DAY_MS);
  const days = rows.map((row) => ({
    at: (Date.parse(row.day) - first) / DAY_MS,
    requests: row.requests,
    spent: row[unit],
    saved: row[`saved_${unit}`],
    alone: paid(row) + row[`saved_${unit}`],
  }));
  const amount = (value) => format.cost(value, unit);
  const tick = unit === "usd" ? format.usd : (value) => format.flops(value, "");
  const most = Math.max(...days.map(({ spent, alone }) => Math.max(spent, alone)));

  const drawing = plot("Spending by day. The table that follows has the same figures.", (frame) => {
    const y = fromZero(most, [frame.bottom, frame.top]);
    const area = { ...frame, left: 8 + Math.max(...y.ticks.map((value) => textWidth(tick(value)))) };
    const slot = (area.right - area.left) / numDays;
    const stride = Math.ceil(PIXELS_PER_TICK / slot);
    const x = (at) => area.left + (at + 0.5) * slot;
    x.ticks = Array.from({ length: Math.ceil(numDays / stride) }, (_, at) => at * stride);
    const width = Math.min(0.7 * slot, MAX_BAR_WIDTH);
    const bar = (kind, at, value) =>
      svg(`rect.${kind}`, { x: x(at) - width / 2, width, y: y(value), height: area.bottom - y(value) });
    return [
      axes(
        area,
        { scale: x, format: nameOf, title: "Day, in UTC" },
        { scale: y, format: tick, title: unit === "usd" ? "USD" : "FLOPs" },
      ),
      days.map(({ at, spent, saved, alone }) =>
        svg(
          "g",
          svg("title", `${nameOf(at)}: spent ${amount(spent)}, saved ${amount(saved)}`),
          bar("spent", at, spent),
          bar("baseline", at, Math.max(0, alone)),
        ),
      ),
    ];
  });
  const columns = [
    { title: "Day", cell: ({ at }) => nameOf(at) },
    { title: "Requests", kind: "number", cell: ({ requests }) => format.whole(requests) },
    { title: "Spent", kind: "number", cell: ({ spent }) => amount(spent) },
    { title: "Saved", kind: "number", cell: ({ saved }) => amount(saved) },
  ];
  return card(
    "By day",
    null,
    drawing,
    legend({ first: "Spent", baseline: "The baseline model alone" }),
    html("details", html("summary", "Every day's figures"), table("Usage by day", columns, days)),
  );
}
