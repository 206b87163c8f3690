// Usage: what was spent and saved, whether quality holds, why a key is refused, and which requests were dear.
import { callQuietly, newestOnly } from "../api.js";
import { announce, byId, fill, html } from "../dom.js";
import * as format from "../format.js";
import { empty, figures, loading } from "../parts.js";
import { retryable } from "../remedies.js";
import { commonUnit, savingFigure } from "../units.js";
import { refreshPool } from "../watch.js";
import { autopilotCard, qualityFigure } from "./autopilot.js";
import { modelsCard, teamsCard } from "./breakdown.js";
import { dailyCard } from "./daily.js";
import { currentFilter, forgetNames, form, offer, readAddress, withQuery, writeAddress } from "./filters.js";
import { keysCard, refusedNotice } from "./keys.js";
import { hideRequests, showRequests } from "./requests.js";

const TYPING_PAUSE_MS = 300;
const NO_DATABASE =
  "Add “database: modi.db” to the pool file and restart the service. Each request's bill is kept from then on.";
const FIRST_REQUEST =
  "Try a prompt in Ask, or point an OpenAI client at this address with the model “modi”: ";
const [panel, trouble] = ["usage", "usage-trouble"].map(byId);
const newest = newestOnly();
let pool, unit, isLoaded, searchTimer;

// The report is read when the view opens, not at every poll: a redraw would close the bills that are open.
export const usageView = {
  open() {
    isLoaded = false;
    readAddress();
  },
  show(fresh) {
    pool = fresh;
    fill(trouble);
    if (!isLoaded) load();
  },
  fail(error) {
    if (error.status === 401) clear();
    if (!trouble.textContent.startsWith(error.message)) fill(trouble, retryable(error, refreshPool));
  },
  forgetKey(isFirst) {
    clear();
    fill(trouble);
    if (!isFirst) forgetNames();
  },
};

function clear() {
  newest();
  [isLoaded, form.hidden] = [false, true];
  fill(panel);
  hideRequests();
}

async function load() {
  if (!pool.admin && form.elements.team.value) offer("team", [], ""); // from an admin's link
  writeAddress();
  const [signal, filter] = [newest(), currentFilter()];
  const get = (route, changes) => callQuietly(withQuery(route, { ...filter, ...changes }), undefined, signal);
  isLoaded = panel.ariaBusy = true;
  if (!panel.querySelector(".figures"))
    fill(panel, html("div.card.placeholder", loading("Loading the usage…")));
  try {
    const reports = await Promise.all([
      get("usage", { by: "day" }),
      get("usage", { by: "key", key: "" }),
      get("usage", { by: "model" }),
      get("keys", { key: "", workload: "" }),
      get("autopilot", { workload: "" }),
      get("quality"),
    ]);
    if (signal.aborted) return;
    draw(filter, ...reports);
    showRequests(unit);
    form.hidden = false;
    announce("The report is ready.");
  } catch (error) {
    if (signal.aborted) return;
    form.hidden = error.details?.code === "no_database";
    fill(
      panel,
      form.hidden ? html("div.card", empty("Nothing is stored", NO_DATABASE)) : retryable(error, load),
    );
    hideRequests();
  }
  panel.ariaBusy = false;
}

function draw(filter, days, teams, models, { keys }, autopilot, quality) {
  // The period's own amounts decide, so that a model with no price does not hide what was paid.
  unit =
    days.total.usd || days.total.saved_usd
      ? "usd"
      : days.total.flops
        ? "flops"
        : (commonUnit(pool.models) ?? "usd");
  // A team's saving is net of its samples, but their cost is in the total only where all teams are shown.
  const isOneTeam = Boolean(filter.key) || !pool.admin;
  const paid = (row) => row[unit] + (isOneTeam ? row[`sampling_${unit}`] : 0);
  const isChosen = (name) => !filter.key || name === filter.key;
  const chosenKeys = keys.filter(({ name }) => isChosen(name));
  offer("team", [...teams.rows.map(({ key }) => key), ...keys.map(({ name }) => name)]);
  offer(
    "workload",
    autopilot.workloads.map(({ workload }) => workload),
  );
  fill(
    panel,
    refusedNotice(chosenKeys),
    headline(days.total, paid(days.total), models.rows, quality, autopilot),
    days.rows.length === 0
      ? html("div.card", empty("No requests in this period", FIRST_REQUEST + new URL("v1", location).href))
      : [
          dailyCard(days, unit, paid),
          html(
            "div.columns.halves",
            teamsCard(
              teams.rows.filter(({ key }) => isChosen(key)),
              unit,
              filter,
            ),
            modelsCard(models.rows, unit),
          ),
        ],
    autopilotCard(autopilot, filter.workload, unit),
    keysCard(chosenKeys),
  );
}

function headline(total, paid, modelRows, quality, autopilot) {
  const amount = (name) => format.cost(total[`${name}_${unit}`], unit);
  const unpriced = unit === "usd" ? modelRows.filter(({ calls, usd, flops }) => calls && flops && !usd) : [];
  const unpricedFlops = unpriced.reduce((sum, { flops }) => sum + flops, 0);
  const [label, saved, comparison] = savingFigure(paid, total[`saved_${unit}`], unit, "the baseline model");
  const lines = (...texts) => texts.filter(Boolean).map((text) => html("div", text));
  return figures(
    [
      "Spent",
      format.cost(total[unit], unit),
      lines(
        `${format.compact(total.prompt_tokens + total.completion_tokens)} tokens`,
        unpricedFlops && `And ${format.flops(unpricedFlops)} on models with no price`,
      ),
    ],
    [
      label,
      saved,
      lines(
        comparison,
        total.cache_hits && `${amount("cache_saved")} saved by the response cache`,
        total[`sampling_${unit}`] && `After ${amount("sampling")} for samples`,
      ),
    ],
    [
      "Requests",
      format.whole(total.requests),
      lines(
        format.count(total.calls, "call"),
        total.cache_hits && `${format.whole(total.cache_hits)} answered from the cache`,
      ),
    ],
    qualityFigure(quality, autopilot.mode),
  );
}

form.addEventListener("change", ({ target }) => {
  if (target.type === "date") form.elements.period.value = "";
  if (target.name === "team") form.elements.workload.value = "";
  if (form.elements.period.value || form.checkValidity()) load();
});
form.addEventListener("submit", (event) => event.preventDefault());
byId("usage-refresh").addEventListener(
  "click",
  () => (form.elements.period.value || form.reportValidity()) && load(),
);
byId("requests-card").addEventListener("input", ({ target }) => {
  writeAddress();
  clearTimeout(searchTimer);
  searchTimer = setTimeout(
    () => isLoaded && showRequests(unit),
    target.name === "search" ? TYPING_PAUSE_MS : 0,
  );
});
