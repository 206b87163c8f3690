// The target's controls: what to spend on average, against the baseline model alone.
import { byId } from "../dom.js";
import { targetText } from "../units.js";

// Both kinds are typed in hundredths: a percentage of the cost, or points of quality.
const KINDS = { cost: { usual: 50, min: 0.01, max: 100_000 }, quality_loss: { usual: 1, min: 0, max: 100 } };
const [kind, value, hint] = ["kind", "value", "hint"].map((name) => byId(`target-${name}`));

export const currentTarget = () =>
  kind.value ? { [kind.value]: Number((value.valueAsNumber / 100).toPrecision(12)) } : undefined;

export function clearTarget() {
  kind.value = "";
  followKind();
}

/** `request` is the form's, and `preset` the fields that its preset sets. */
export function describeTarget(pool, preset, request) {
  hint.textContent = value.validity.valid ? hintFor(pool, preset, request) : "";
}

function hintFor(pool, preset, request) {
  const [policy, models] = [request.policy ?? preset.policy ?? "auto", request.models ?? preset.models];
  const baseline = pool.baseline_model;
  function say(opening, target) {
    if (target.cost != null || pool.router) return `${opening} ${targetText(target, baseline)}.`;
    return pool.autopilot
      ? `${baseline} answers until autopilot has shown that others give ${targetText(target, baseline)}.`
      : `There is no router to judge other models by, so ${baseline} answers and nothing is saved. “modi tune” makes one.`;
  }
  if (models?.length === 1) return `None: only ${models[0]} is asked.`;
  if (!pool.target_policies.includes(policy)) return `None: policy ${policy} takes no target.`;
  if (request.target) return say("On average,", request.target);
  if (preset.target) return say("The preset sets", preset.target);
  if (request.budget ?? preset.budget)
    return "None: with a budget alone, you get the best answer that it buys.";
  if (preset.min_gain == null && pool.default_target) return say("By default,", pool.default_target);
  const whose = preset.min_gain == null ? "pool file's" : "preset's";
  return `None: the ${whose} own rule says when a further answer is worth its cost.`;
}

/** A number never carries over: 50% of the cost is not 50 points lost. */
function followKind() {
  const { usual = "", min = 0, max = "" } = KINDS[kind.value] ?? {};
  Object.assign(value, { min, max, disabled: !kind.value, value: usual });
}

kind.addEventListener("input", followKind);
followKind();
