// What /route says that the request would do.
import { callQuietly, newestOnly } from "../api.js";
import { announce, byId, fill, html } from "../dom.js";
import * as format from "../format.js";
import { button, empty, legend, loading, problem, table, warnings } from "../parts.js";
import { retryable } from "../remedies.js";
import { setBudget } from "./budget.js";
import { costPlot } from "./cost_plot.js";
import { inPageWords, isOverKeyLimit, leastBudget, reworded } from "./wording.js";

const ROLES = { first: "Asked", later: "May be asked", unused: "Not in the plan" };
const MIX_NOTE = "The target lies between these plans, so requests like this one are shared among them.";
const MAX_NAMES = 12;
const panel = byId("plan");
const newest = newestOnly();

export function showNoPlan(...content) {
  newest();
  byId("plan-source").textContent = "";
  panel.ariaBusy = false;
  fill(panel, html("div.placeholder", content));
}

export const showHint = (
  title = "Type a prompt",
  text = "The plot will show which models it would go to. No model is asked until you run it.",
) => showNoPlan(empty(title, text));

export async function showPlan(request) {
  if (!panel.querySelector(".plot, .error")) showNoPlan(loading("Predicting…"));
  const signal = newest();
  panel.ariaBusy = true;
  try {
    render(await callQuietly("route", request, signal));
    panel.ariaBusy = false;
  } catch (error) {
    if (!signal.aborted) showNoPlan(refusal(error, request));
  }
}

function refusal(error, request) {
  if (error.status !== 422) return retryable(inPageWords(error), () => showPlan(request));
  const useLeast = () => {
    setBudget(leastBudget(error.details));
    byId("budget-slider").focus();
  };
  const canPay = error.details.minimum > 0 && !isOverKeyLimit(error.details);
  return problem(inPageWords(error), canPay && button("Use the smallest budget", useLeast));
}

function render(route) {
  const { unit } = route.budget;
  const mix = route.mix?.length > 1 ? route.mix : [];
  const models = route.models.map((forecast) => describe(forecast, route, mix));
  const mixLine = ({ share, models: names }) => {
    const cost = models.reduce((sum, each) => sum + (names.includes(each.name) ? each.cost : 0), 0);
    return line(`${format.share(share)} ask`, names.join(", "), `about ${format.cost(cost, unit)}`);
  };
  const columns = [
    { title: "Model", cell: (model) => model.name },
    { title: "Quality", kind: "number", cell: (model) => format.share(model.quality) },
    { title: "Tokens", kind: "number optional", cell: (model) => format.whole(model.numTokens) },
    { title: "Cost", kind: "number", cell: (model) => format.cost(model.cost, unit) },
    { title: "Plan", cell: (model) => model.fate },
  ];
  const open = panel.querySelector("details")?.open;
  byId("plan-source").textContent =
    route.predictor === "router" ? "Predicted by the router" : "From the pool's priors";
  fill(
    panel,
    costPlot(models, route.budget),
    legend(ROLES),
    html(
      "ol.stages",
      { "aria-label": "Stages" },
      mix.length ? mix.map(mixLine) : stageLine("Asks", route.stages.slice(0, 1), unit),
      stageLine("If in doubt", route.stages.slice(1), unit),
      route.fusion_cost[unit] > 0 &&
        line("Fusion", "If the answers need merging", `up to ${format.cost(route.fusion_cost[unit], unit)}`),
    ),
    mix.length > 0 && html("p.note", MIX_NOTE),
    warnings(route.warnings.map(reworded)),
    html(
      "details",
      { open },
      html("summary", "Every model's figures"),
      table("Predictions", columns, models),
    ),
  );
  const asked = mix.map((each) => each.models.join(", ")).join(" or ");
  announce(`This request asks ${asked || (route.stages[0] ? namesIn(route.stages[0]) : "no model")}.`);
}

function describe(forecast, { stages, budget }, mix) {
  const { model: name, predicted_quality: quality, expected_tokens: numTokens, skipped } = forecast;
  const stage = stages.find(({ calls }) => calls.some(({ model }) => model === name));
  const numPlans = mix.filter(({ models }) => models.includes(name)).length;
  const isCertain = mix.length ? numPlans === mix.length : stage && !stage.conditional;
  const role = isCertain ? "first" : stage || numPlans ? "later" : "unused";
  const cost = forecast.expected_cost[budget.unit];
  const fate = skipped ? `Skipped: ${reworded(skipped)}` : ROLES[role];
  const summary = `${name}: quality ${format.share(quality)} for ${format.cost(cost, budget.unit)}. ${fate}.`;
  return { name, quality, numTokens, cost, role, fate, summary };
}

function namesIn({ calls }) {
  const names = calls.slice(0, MAX_NAMES).map(({ model }) => model);
  return names.join(", ") + (calls.length > MAX_NAMES ? ` and ${calls.length - MAX_NAMES} more` : "");
}

const line = (title, what, cost) =>
  html("li", html("span.note", title), html("strong", what), html("span.note", cost));

function stageLine(title, stages, unit) {
  const expected = stages
    .flatMap(({ calls }) => calls)
    .reduce((sum, each) => sum + each.expected_cost[unit], 0);
  return (
    stages.length > 0 &&
    line(title, stages.map(namesIn).join(", then "), `about ${format.cost(expected, unit)}`)
  );
}
