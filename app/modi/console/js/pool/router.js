// The router's validation figures.
import { html } from "../dom.js";
import * as format from "../format.js";
import { badge, card, empty, table } from "../parts.js";

const exact = (value) => value.toFixed(3);

export function routerCard({ router, autopilot, baseline_model: baseline }) {
  if (!router) {
    const advice = autopilot
      ? "Autopilot learns one for each workload. Usage shows how far it is."
      : `By default ${baseline} answers every request, and nothing is saved. Make one with “modi tune”.`;
    return card("Router", null, empty("No router is set", advice));
  }
  const { encoder, metric, validation } = router;
  const about =
    (encoder
      ? `${encoder} (${router.fine_tuned ? "fine-tuned" : "frozen"}), `
      : "It reads only the answers, and was ") +
    `trained on ${format.count(router.num_records, "record")}${metric ? ` scored by ${metric}` : ""}. ` +
    `These figures come from ${format.count(validation.num_records, "held-out record")}.`;
  return card(
    "Router",
    validation.beats_constant
      ? badge("beats a constant guess", "good")
      : badge("no clear gain on a constant guess", "caution"),
    html("p.note", about),
    html("div.columns.validation", qualities(validation), errors(validation)),
  );
}

function qualities(validation) {
  const rows = [
    ["Always the best model", validation.constant_quality, "constant"],
    ["The model predicted to be best", validation.routed_quality, "stage-0"],
    ["The answer scored highest, of all", validation.selected_quality, "stage-0"],
    ["The best answer, with hindsight", validation.oracle_quality, "constant"],
  ];
  const meter = ([, value, colour]) =>
    html("div.meter", { "aria-hidden": "true" }, html(`i.${colour}`, { "--share": value }));
  const columns = [
    { title: "Choosing", cell: ([name]) => name },
    {
      title: "Mean quality, 0 to 1",
      kind: "number",
      cell: (row) => html("div.measured", meter(row), exact(row[1])),
    },
  ];
  return table("Quality of each way to choose", columns, rows);
}

function errors(validation) {
  const rows = [
    ["Error in quality (RMS)", exact(validation.quality_error)],
    ["Error of a constant guess", exact(validation.constant_error)],
    ["Lengths within the predicted 90th percentile", format.percent(validation.length_coverage)],
  ];
  const columns = [
    { title: "Predicting", cell: ([name]) => name },
    { title: "Figure", kind: "number", cell: ([, figure]) => figure },
  ];
  return table("Accuracy of the predictions", columns, rows);
}
