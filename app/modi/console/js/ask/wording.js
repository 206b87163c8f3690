// The service writes for programmers. This puts its messages in the page's own words and units.
import { ApiError } from "../api.js";
import { short } from "../format.js";
import { fieldText, inFieldUnit } from "./budget.js";

const NUMBER = String.raw`(\d+(?:\.\d+)?(?:e[+-]\d+)?)`;
const AMOUNT = new RegExp(String.raw`${NUMBER} (flops|usd)\b(?: \(fraction ${NUMBER}\))?`, "g");
// An error starts with the field that it is about.
const FIELDS = {
  body: "",
  prompt: "The prompt: ",
  budget: "Budget: ",
  target: "Target: ",
  preset: "Preset: ",
  policy: "Policy: ",
  fuser: "Fuser: ",
  max_tokens: "Max tokens: ",
  timeout_s: "Time limit: ",
};
const WORDS = {
  max_tokens: "“Max tokens”",
  max_answer_tokens: "The service's default length",
  min_gain: "the preset's own rule",
  max_budget: "limit",
  timeout_s: "“Time limit”",
  "`params`": "size",
  "in usd": "in USD",
  "in flops or a fraction": "in TFLOPs or % of pool",
};
const WORD = new RegExp(Object.keys(WORDS).join("|"), "g");

export const reworded = (message) =>
  message
    .replace(/^([a-z_]+)[\w.]*: (.)/, (whole, field, next) =>
      field in FIELDS ? FIELDS[field] + (FIELDS[field] ? next : next.toUpperCase()) : whole,
    )
    .replace(AMOUNT, (_, amount, unit, fraction) =>
      fieldText(inFieldUnit({ [unit]: Number(amount), fraction: fraction && Number(fraction) })),
    )
    .replace(/([\d.]+) of the baseline/, (_, share) => `${short(share * 100)}% of the baseline`)
    .replace(WORD, (word) => WORDS[word]);

/** The least budget that a refused request needs, in the field's unit where it can be. */
export const leastBudget = ({ unit, minimum, minimum_fraction: fraction }) =>
  inFieldUnit({ [unit]: minimum, fraction });

export const isOverKeyLimit = ({ message }) => message.includes("max_budget");

export function inPageWords(error) {
  const details = error.details ?? { message: error.message };
  let message = reworded(details.message);
  if (details.code === "budget_too_small") {
    const least = fieldText(leastBudget(details));
    message = isOverKeyLimit(details)
      ? `This request needs at least ${least}, which is more than your API key allows. Shorten the prompt, or use another key.`
      : `This budget is too small: the request needs at least ${least}.`;
  }
  return new ApiError({ ...details, message }, error.status);
}
