// The Ask form: turns it into a request, previews that as it changes, and runs or copies it.
import { byId, fill, html } from "../dom.js";
import { retryable } from "../remedies.js";
import { refreshPool } from "../watch.js";
import { currentBudget, fitBudgetTo, setBudget } from "./budget.js";
import { showHint, showNoPlan, showPlan } from "./plan.js";
import { clearRun, run } from "./run.js";
import { copySnippet } from "./snippets.js";
import { clearTarget, currentTarget, describeTarget } from "./target.js";

// A preview runs the router, so it waits for a pause.
const PAUSE_MS = { typing: 400, sliding: 80 };

const [form, prompt, runButton] = ["ask-form", "prompt", "run-button"].map(byId);
let previewTimer, running, pool, planBasis;

function currentRequest() {
  const options = [...byId("ask-options").querySelectorAll("[name]")]
    .filter(({ value }) => value)
    .map(({ name, type, value }) => [name, type === "number" ? Number(value) : value]);
  return {
    prompt: prompt.value,
    budget: currentBudget(),
    target: currentTarget(),
    ...Object.fromEntries(options),
    models: form.elements.models.value ? [form.elements.models.value] : undefined,
  };
}

function preview(pauseMs = 0) {
  prompt.setCustomValidity(prompt.value.trim() ? "" : "Type a prompt first.");
  if (pool) describeTarget(pool, currentPreset(), currentRequest());
  clearTimeout(previewTimer);
  previewTimer = setTimeout(() => {
    const invalid = form.querySelector("input:invalid");
    if (!prompt.value.trim()) showHint();
    else if (invalid)
      showHint(
        `Check “${(invalid.ariaLabel ?? invalid.labels[0].textContent).trim()}”`,
        invalid.validationMessage,
      );
    else showPlan(currentRequest());
  }, pauseMs);
}

export const askView = {
  show(fresh) {
    pool = fresh;
    // Only what a plan rests on: use changes with every request, and a preview runs the router.
    const { recent_requests, recent_used, recent_saved, models, ...settings } = pool;
    const basis = JSON.stringify([settings, models.map(({ recent, ...model }) => model)]);
    if (basis === planBasis) return;
    planBasis = basis;
    offerAllowed();
    offer("policy", pool.policies);
    offer("fuser", pool.fusers, (name) => name === "gen-fuser" && !pool.gen_fuser);
    fitBudgetTo(pool, currentPreset());
    preview();
  },
  fail(error) {
    if (planBasis === error.message) return;
    planBasis = error.message;
    showNoPlan(retryable(error, refreshPool));
  },
  forgetKey() {
    planBasis = undefined;
    clearTimeout(previewTimer);
    showHint();
    clearRun();
    for (const name of ["models", "preset"]) offer(name, []);
  },
};

/** Only what the key may ask for. If that is not `modi`, the first of it is chosen. */
function offerAllowed() {
  const { models, preset } = form.elements;
  const isAllowed = (name) => pool.allowed.includes(name);
  offer("models", pool.models.map(({ name }) => name).filter(isAllowed));
  offer("preset", pool.presets.filter(isAllowed));
  const [hasPresets, mustChoose] = [preset.length > 1, !isAllowed("modi")];
  models.options[0].disabled = mustChoose && !hasPresets;
  preset.options[0].disabled = mustChoose && models.length === 1;
  if (mustChoose && !models.value && !preset.value) (hasPresets ? preset : models).selectedIndex = 1;
}

function offer(field, names, isDisabled = () => false) {
  const select = form.elements[field];
  const chosen = names.includes(select.value) ? select.value : "";
  const options = names.map((value) => html("option", { value, disabled: isDisabled(value) }, value));
  fill(select, select.options[0], options).value = chosen;
}

const currentPreset = () => pool?.preset_options[form.elements.preset.value] ?? {};

// On a phone the options would push the plot away from the slider.
byId("ask-details").open = matchMedia("(min-width: 861px)").matches;

form.elements.preset.addEventListener("input", () => {
  // What a request names would override the preset that was just chosen.
  if (currentPreset().budget) setBudget();
  if (currentPreset().target) clearTarget();
  if (currentPreset().models) form.elements.models.value = "";
  fitBudgetTo(pool, currentPreset());
});

for (const select of [form.elements.models, form.elements.preset]) {
  select.addEventListener("input", offerAllowed);
}

form.addEventListener("input", ({ target }) =>
  preview(target.matches("textarea, [type=number]") ? PAUSE_MS.typing : PAUSE_MS.sliding),
);

form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches("textarea, input")) return;
  // Enter alone in a number field would press Run, and spend.
  if (event.target !== prompt || event.ctrlKey || event.metaKey) event.preventDefault();
  if (event.ctrlKey || event.metaKey) form.requestSubmit();
});

runButton.addEventListener("click", (event) => {
  if (!running) return;
  event.preventDefault();
  // The second click of a double click is not a wish to stop.
  if (event.detail < 2) running.abort();
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return;
  running = new AbortController();
  runButton.textContent = "Stop";
  await run(currentRequest(), running, () => pool?.models ?? []);
  running = null;
  runButton.textContent = "Run";
  refreshPool();
});

for (const sample of byId("samples").querySelectorAll("button")) {
  sample.addEventListener("click", () => {
    prompt.value = sample.value;
    preview();
  });
}

for (const copy of form.querySelectorAll("[data-language]")) {
  copy.addEventListener(
    "click",
    () => form.reportValidity() && copySnippet(copy.dataset.language, currentRequest()),
  );
}

preview();
