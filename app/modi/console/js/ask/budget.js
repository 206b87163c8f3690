// The budget's controls. The typed amount is the budget; with none, the service's default holds.
import { byId } from "../dom.js";
import * as format from "../format.js";
import { budgetText, commonUnit, soleEntry } from "../units.js";

// The slider's stops, in percent of asking every model.
const STOPS = [
  0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 35, 40, 50, 60, 70, 80, 100, 125, 150, 200,
];
// What one typed unit is worth in the API's unit.
const WORTH = { fraction: 0.01, flops: 1e12, usd: 1 };
// A typical exchange, used only to give the slider a useful range in FLOPs and money.
const TYPICAL_TOKENS = { input: 50, output: 256 };

const [amount, unit, slider] = ["amount", "unit", "slider"].map((name) => byId(`budget-${name}`));
const round = (value, digits) => Number(value.toPrecision(digits));
let wholePool = { fraction: 1 };
let limits = {}; // `preset`, `usual` and `most`: the budgets of the preset, the default and the key's cap
let wasSlid, isJustTyped, isUnitChosen, shownUnit;

export const currentBudget = () =>
  amount.value ? { [unit.value]: round(amount.valueAsNumber * WORTH[unit.value], 12) } : undefined;

/** With no budget, the default holds again. */
export function setBudget(budget) {
  if (budget) {
    const [name, value] = soleEntry(budget);
    [unit.value, amount.value] = [name, format.plain(value / WORTH[name])];
  } else amount.value = "";
  shownUnit = unit.value;
  amount.dispatchEvent(new Event("input", { bubbles: true }));
}

/** Of the ways to give one amount, such as `{flops, fraction}`, the one in the field's unit if it is there. */
export function inFieldUnit(amounts) {
  const [name, value] = amounts[unit.value] ? [unit.value, amounts[unit.value]] : soleEntry(amounts);
  return { [name]: value };
}

export function fieldText(budget) {
  const [name, value] = soleEntry(budget);
  return name === "flops" ? `${format.short(value / WORTH.flops)} TFLOPs` : budgetText(budget);
}

export function fitBudgetTo(pool, preset) {
  const { input, output } = TYPICAL_TOKENS;
  const total = (costOf) => pool.models.reduce((sum, model) => sum + costOf(model), 0);
  const flops = total(({ params }) => 2 * params * (input + output));
  const usd = total(({ usd_per_million: price }) =>
    price ? price.input * input + price.output * output : NaN,
  );
  wholePool = { fraction: flops && 1, flops, usd: usd / 1e6 };
  limits = {
    preset: preset.budget,
    usual: pool.has_default_budget && pool.default_budget,
    most: pool.max_budget,
  };
  for (const option of unit.options) option.disabled = !wholePool[option.value];
  if (!isUnitChosen && !amount.value) unit.value = commonUnit(pool.models) === "usd" ? "usd" : "fraction";
  shownUnit = unit.value;
  if (!wasSlid) placeSlider();
  describe();
}

function placeSlider() {
  const budget = currentBudget() ?? limits.preset ?? limits.usual;
  const [name, value] = budget ? soleEntry(budget) : ["fraction", STOPS.at(-1) / 100];
  const distances = STOPS.map((stop) => Math.abs(Math.log((stop * wholePool[name]) / (100 * value))));
  slider.value = budget ? Math.max(0, distances.indexOf(Math.min(...distances))) : slider.max;
}

function followSlider() {
  const value = ((STOPS[slider.value] / 100) * wholePool[unit.value]) / WORTH[unit.value];
  amount.value = format.plain(round(value, unit.value === "fraction" ? 3 : 2));
  [wasSlid, isJustTyped] = [true, false];
  describe();
}

function describe() {
  const { preset, usual, most } = limits;
  const inherited = preset
    ? `The preset sets ${fieldText(preset)}.`
    : `By default, ${usual ? fieldText(usual) : "room for whole answers"}.`;
  const own = preset
    ? `It replaces the preset's ${fieldText(preset)}.`
    : unit.value === "fraction" && "100% pays for asking every model.";
  const cap = most && `Your API key allows at most ${fieldText(most)} a request, whatever is set here.`;
  byId("budget-hint").textContent = ["A hard cap.", amount.value ? own : inherited, cap]
    .filter(Boolean)
    .join(" ");
  byId("budget-reset").hidden = !amount.value;
  amount.setCustomValidity(amount.valueAsNumber <= 0 ? "Give an amount above zero, or leave it empty." : "");
  slider.ariaValueText = amount.value ? `${amount.value} ${unit.selectedOptions[0].text}` : "default";
  slider.classList.toggle("unset", !amount.value);
  slider.style.setProperty("--share", slider.value / slider.max);
}

function followAmount() {
  wasSlid = false;
  placeSlider();
  describe();
}

slider.max = STOPS.length - 1;
followAmount();
amount.addEventListener("input", ({ isTrusted }) => {
  isJustTyped = isTrusted;
  followAmount();
});
amount.form.addEventListener("submit", () => (isJustTyped = false));
slider.addEventListener("input", followSlider);
unit.addEventListener("input", () => {
  isUnitChosen = true;
  // An amount that was just typed is meant for the new unit. Any other is converted: 50% is not $50.
  if (amount.value && !isJustTyped) {
    const share = (amount.valueAsNumber * WORTH[shownUnit]) / wholePool[shownUnit];
    const converted = (share * wholePool[unit.value]) / WORTH[unit.value];
    amount.value = Number.isFinite(converted) ? format.plain(round(converted, 3)) : "";
  }
  [shownUnit, isJustTyped] = [unit.value, false];
  followAmount();
});
byId("budget-reset").addEventListener("click", () => {
  setBudget();
  amount.focus();
});
