// Usage: what was spent and saved, by day, team and model; quotas; live quality; and each request's bill.
import { callQuietly, newestOnly } from "../api.js";
import { byId, fill, html } from "../dom.js";
import * as format from "../format.js";
import { empty, figures, loading } from "../parts.js";
import { retryable } from "../remedies.js";
import { commonUnit, savingFigure } from "../units.js";
import { refreshPool } from "../watch.js";
import { breakdownCard } from "./breakdown.js";
import { dailyCard } from "./daily.js";
import { qualityFigure } from "./quality.js";
import { quotasCard } from "./quotas.js";
import { requestsCard } from "./requests.js";

const DAY_MS = 86_400_000;
const NO_DATABASE = "Add “database: modi.db” to the pool file, and each request's bill is kept from then on.";
const [panel, form] = ["usage", "usage-form"].map(byId);
const newest = newestOnly();
let models, isLoaded;

// The report is read when the view opens, not at every poll: a redraw would close the bills that are open.
export const usageView = {
  open: () => (isLoaded = false),
  forgetKey() {},
  show(pool) {
    models = pool.models;
    if (!isLoaded) load();
  },
  fail(error) {
    if (!isLoaded) fill(panel, retryable(error, refreshPool));
  },
};

/** The service's days are in UTC. */
function period() {
  const [now, chosen] = [new Date(), form.elements.period.value];
  const day = (time) => new Date(time).toISOString().slice(0, 10);
  const firstOf = (monthsAgo) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - monthsAgo);
  if (chosen === "month") return { since: day(firstOf(0)), until: day(now) };
  if (chosen === "last-month") return { since: day(firstOf(1)), until: day(firstOf(0) - DAY_MS) };
  return { since: day(now - (chosen - 1) * DAY_MS), until: day(now) };
}

async function load() {
  const [signal, team] = [newest(), form.elements.team.value];
  const filter = team ? { key: team } : {};
  const get = (route, query) => callQuietly(`${route}?${new URLSearchParams(query)}`, undefined, signal);
  const usage = (by, more) => get("usage", { by, ...period(), ...more });
  isLoaded = panel.ariaBusy = true;
  if (!panel.querySelector(".figures"))
    fill(panel, html("div.card.placeholder", loading("Loading the usage…")));
  try {
    // One at a time, since a key may be allowed only one request at once.
    const days = await usage("day", filter);
    const [byTeam, byModel] = [await usage("key"), await usage("model", filter)];
    const [{ quotas }, quality] = [await get("quotas"), await get("quality")];
    const page = await get("requests", filter);
    const unit = commonUnit(models) ?? "usd";
    const ofTeam = (rows) => rows.filter(({ key }) => !team || key === team);
    offerTeams(new Set([team, ...[...byTeam.rows, ...quotas].map(({ key }) => key)].filter(Boolean)), team);
    fill(
      panel,
      headline(days.total, quality, unit),
      dailyCard(days, unit),
      html(
        "div.columns.halves",
        breakdownCard("Team", "key", ofTeam(byTeam.rows), unit),
        breakdownCard("Model", "model", byModel.rows, unit),
      ),
      quotasCard(ofTeam(quotas)),
      requestsCard(page, (before) => get("requests", { ...filter, before }), unit, models),
    );
    form.hidden = false;
  } catch (error) {
    if (signal.aborted) return;
    const hasNoDatabase = error.details?.code === "no_database";
    fill(
      panel,
      hasNoDatabase ? html("div.card", empty("Nothing is stored", NO_DATABASE)) : retryable(error, load),
    );
  }
  panel.ariaBusy = false;
}

function offerTeams(names, chosen) {
  const select = form.elements.team;
  const options = [...names].sort().map((value) => html("option", { value }, value));
  fill(select, select.options[0], options).value = chosen;
  select.parentElement.hidden = names.size < 2 && !chosen;
}

function headline(total, quality, unit) {
  const numTokens = total.prompt_tokens + total.completion_tokens;
  return figures(
    ["Spent", format.cost(total[unit], unit), `${format.compact(numTokens)} tokens`],
    savingFigure(total[unit], total[`saved_${unit}`], unit, "the baseline model"),
    ["Requests", format.whole(total.requests), format.count(total.calls, "call")],
    qualityFigure(quality),
  );
}

form.addEventListener("change", load);
byId("usage-refresh").addEventListener("click", load);
// Another key may not see the team that was chosen.
addEventListener("keychange", () => (form.elements.team.value = ""));
