// What a request used, stage by stage, against its limit.
import { html } from "../dom.js";
import * as format from "../format.js";
import { badge, card, table } from "../parts.js";

const NUM_STAGE_COLOURS = 3;

export function billCard(bill, saving) {
  const { unit, limit, spent, used, overshoot } = bill.budget;
  const steps = stepsOf(bill);
  const total = {
    name: "Total",
    used: sum(steps),
    seconds: Math.max(
      Object.values(bill.seconds).reduce((a, b) => a + b),
      ...steps.map(({ seconds }) => seconds),
    ),
  };
  const columns = [
    { title: "Step", cell: ({ name, colour }) => [colour && html(`i.key.${colour}`), name] },
    (total.used.flops > 0 || unit === "flops") && {
      title: "Compute",
      kind: "number",
      cell: (step) => format.flops(step.used.flops),
    },
    (total.used.usd > 0 || unit === "usd") && {
      title: "Money",
      kind: "number",
      cell: (step) => format.usd(step.used.usd),
    },
    { title: "Time", kind: "number optional", cell: ({ seconds }) => format.seconds(seconds) },
  ];
  const bound = format.cost(spent, unit);
  return card(
    "Bill",
    [
      overshoot > 0 && badge(`over by ${format.cost(overshoot, unit)}`, "bad"),
      `${format.share(used / limit)} of the budget`,
    ],
    html("p.spent", html("strong", format.cost(used, unit)), ` of ${format.cost(limit, unit)}`),
    html(
      "div.meter",
      { "aria-hidden": "true" },
      steps.map(
        (step) => step.used[unit] > 0 && html(`i.${step.colour}`, { "--share": step.used[unit] / limit }),
      ),
    ),
    html("div.totalled", table("Bill by stage", columns, [...steps, total])),
    bound !== format.cost(used, unit) &&
      html(
        "p.note",
        `A call ended with no final count, so this is an estimate. The most that it can be is ${bound}.`,
      ),
    saving && html("p.note", saving.sentence),
  );
}

function sum(items) {
  const totalOf = (unit) => items.reduce((total, { used }) => total + used[unit], 0);
  return { flops: totalOf("flops"), usd: totalOf("usd") };
}

function stepsOf({ candidates, cost, seconds }) {
  const {
    answer: answers = [],
    self_check: checks,
    fusion,
  } = Object.groupBy(candidates, (each) => each.purpose);
  const step = (title, colour, calls) => ({
    name: `${title}, ${format.count(calls.length, "call")}`,
    colour,
    used: sum(calls),
    seconds: Math.max(...calls.map((each) => each.seconds)),
  });
  return [
    { name: "Router", colour: "router", used: cost.predictor, seconds: seconds.predictor },
    ...[...Map.groupBy(answers, ({ stage }) => stage)].map(([stage, calls]) =>
      step(`Stage ${stage}`, `stage-${(stage - 1) % NUM_STAGE_COLOURS}`, calls),
    ),
    ...(checks ? [step("Self-check", "self-check", checks)] : []),
    { name: "Fuser", colour: "fuser", used: fusion ? sum(fusion) : cost.fuser, seconds: seconds.fuser },
  ];
}
