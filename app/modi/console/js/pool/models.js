// Each model's size, price, health and recent use.
import { html } from "../dom.js";
import * as format from "../format.js";
import { badge, card, table } from "../parts.js";
import { commonUnit } from "../units.js";

const TONES = { healthy: "good", loading: "caution", failing: "bad" };

const withNote = (main, note) => html("div", main, note && html("div.note", note));

function placeOf(model) {
  if (model.in_process) return "in this process";
  return model.replicas > 1 ? `${model.healthy_replicas} of ${model.replicas} replicas up` : "remote";
}

export function modelsCard({ models, baseline_model: baseline }) {
  const mostCalls = Math.max(1, ...models.map(({ recent }) => recent.calls));
  const unitOf = (model) => (model.recent.usd ? "usd" : (commonUnit([model]) ?? "usd"));
  const columns = [
    {
      title: "Model",
      cell: (model) => [
        withNote(model.name, placeOf(model) + (model.name === baseline ? ", baseline" : "")),
        model.problem && html("div.note.failure", model.problem),
      ],
    },
    { title: "Health", cell: ({ health }) => badge(health, TONES[health]) },
    {
      title: "Size",
      kind: "number",
      cell: ({ params, context }) =>
        withNote(
          params ? format.compact(params) : format.NONE,
          context && `${format.compact(context)} context`,
        ),
    },
    {
      title: "Price",
      kind: "number",
      cell: ({ usd_per_million: price }) =>
        price ? withNote(`${format.usd(price.output)} out`, `${format.usd(price.input)} in`) : format.NONE,
    },
    {
      title: "Calls",
      kind: "usage",
      cell: ({ recent: { calls, final_answers: numChosen, failures } }) =>
        withNote(
          html(
            "div.meter",
            { "aria-hidden": "true" },
            calls > 0 && html("i.stage-0", { "--share": calls / mostCalls }),
          ),
          `${format.count(calls, "call")}, ${format.whole(numChosen)} chosen, ${format.whole(failures)} failed`,
        ),
    },
    {
      title: "Used",
      kind: "number",
      cell: (model) =>
        model.recent.calls ? format.cost(model.recent[unitOf(model)], unitOf(model)) : format.NONE,
    },
    {
      title: "Mean time",
      kind: "number",
      cell: ({ recent }) => (recent.calls ? format.seconds(recent.mean_seconds) : format.NONE),
    },
  ];
  return card(
    "Models",
    "Prices are per million tokens. Use covers the recent requests.",
    html("div.models", table("Models", columns, models)),
  );
}
