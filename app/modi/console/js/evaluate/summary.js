// The distribution of accuracy over prompts: its headline figures, its plot and its quantiles.
import { html, svg } from "../dom.js";
import * as format from "../format.js";
import { points } from "../format.js";
import { card, figures, legend, table } from "../parts.js";
import { axes, plot } from "../plot/frame.js";
import { linear, shareRange } from "../plot/scales.js";
import { namer, seriesClass } from "./cells.js";

const MAX_HEADLINE_CHARACTERS = 24;
const ENDS_NOTE =
  "The curve's ends lie beyond those in the table of prompts. Some prompt is probably that good, or that " +
  "poor; but while it is unsure which, each prompt's own estimate stays nearer the mean.";
export const intervalName = ({ level }) => `${format.roughPercent(level)} interval`;

export function headline(estimate) {
  const { prompts, mean, spread, num_questions: numQuestions } = estimate;
  const best = prompts.reduce((a, b) => ((b.p_best ?? b.estimate) > (a.p_best ?? a.estimate) ? b : a));
  const worst = prompts.reduce((a, b) => (b.estimate < a.estimate ? b : a));
  const numScored = prompts.reduce((sum, { observed }) => sum + observed, 0);
  const size = `${format.count(prompts.length, "prompt")} × ${format.count(numQuestions, "question")}`;
  const nameOf = namer(
    prompts.map(({ id }) => id),
    MAX_HEADLINE_CHARACTERS,
  );
  return figures(
    ["Mean accuracy", format.percent(mean), format.interval(estimate.mean_interval)],
    ["Spread (s.d.)", `${points(spread)} points`, format.interval(estimate.spread_interval, points)],
    ["Likeliest best prompt", nameOf(best.id), best.p_best != null && `${format.share(best.p_best)} chance`],
    ["Worst prompt", nameOf(worst.id), format.percent(worst.estimate)],
    ["Cells scored", format.whole(numScored), `of ${size}`],
  );
}

/** A curve and a band for each estimate. */
export function distributionPlot(description, estimates) {
  const values = estimates.flatMap(({ distribution, band }) => [
    distribution,
    band?.low ?? [],
    band?.high ?? [],
  ]);
  return plot(description, (area) => {
    const x = linear([0, 1], [area.left, area.right - 4]);
    const y = linear(shareRange(values.flat(), 0.01), [area.bottom, area.top]);
    // A lone prompt is every quantile.
    const curve = (scores) =>
      (scores.length > 1 ? scores : [...scores, ...scores]).map((value, at, all) => [
        x(at / (all.length - 1)),
        y(value),
      ]);
    return [
      axes(
        area,
        { scale: x, format: format.roughPercent, title: "Prompts, from worst to best" },
        { scale: y, format: format.roughPercent, title: "Accuracy" },
      ),
      estimates.map(({ distribution, band, quantiles }, at) =>
        svg(
          `g.${seriesClass(at)}`,
          band &&
            svg("polygon.band", { points: [...curve(band.high), ...curve(band.low).reverse()].join(" ") }),
          svg("polyline.curve", { points: curve(distribution).join(" ") }),
          estimates.length === 1 &&
            quantiles.map(({ q, value }) => svg("circle.dot.later", { cx: x(q), cy: y(value), r: 4 })),
        ),
      ),
    ];
  });
}

export function distributionCard(estimate) {
  const { distribution, band, prompts } = estimate;
  const [worst, best] = [distribution[0], distribution.at(-1)].map(format.percent);
  const description = `Accuracy runs from ${worst} for the worst prompt to ${best} for the best.`;
  const keys = { curve: "Estimate", ...(band && { band: intervalName(estimate) }), later: "Quantiles" };
  const own = prompts.map((prompt) => prompt.estimate);
  const isWider = distribution.at(-1) - distribution[0] > Math.max(...own) - Math.min(...own) + 0.001;
  const note =
    estimate.target === "new_prompts" ? "The curve is of further prompts like these." : isWider && ENDS_NOTE;
  const section = card(
    "Accuracy over prompts",
    `Method: ${estimate.method}`,
    distributionPlot(description, [estimate]),
    legend(keys),
    note && html("p.note", note),
  );
  section.classList.add("distribution");
  return section;
}

export function quantilesCard(estimate) {
  const columns = [
    { title: "Quantile", cell: ({ q }) => (q === 0.5 ? "Median" : `${format.short(q * 100)}%`) },
    { title: "Accuracy", kind: "number", cell: ({ value }) => format.percent(value) },
    estimate.band && {
      title: intervalName(estimate),
      kind: "number quiet",
      cell: (row) => format.interval(row),
    },
  ];
  return card("Quantiles", null, table("Quantiles", columns, estimate.quantiles));
}
