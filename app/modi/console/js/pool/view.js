// Pool: the service's models and router, kept fresh while the view is open.
import { byId, fill, html } from "../dom.js";
import * as format from "../format.js";
import { figures, loading } from "../parts.js";
import { retryable } from "../remedies.js";
import { budgetText, commonUnit, savingFigure } from "../units.js";
import { refreshPool } from "../watch.js";
import { modelsCard } from "./models.js";
import { routerCard } from "./router.js";

const [panel, trouble] = ["pool-status", "pool-trouble"].map(byId);
// Drawing the same thing again would lose a selection, and a screen reader's place.
let shownPool, shownTrouble, lastPool, heardAt;

export const poolView = {
  show(pool) {
    [lastPool, heardAt, shownTrouble] = [pool, new Date(), null];
    fill(trouble);
    draw(pool);
  },
  fail(error) {
    if (error.status === 401) lastPool = null;
    // What the service last said of the models' health may no longer be true.
    draw(
      lastPool && { ...lastPool, models: lastPool.models.map((model) => ({ ...model, health: "unknown" })) },
    );
    if (shownTrouble === error.message) return;
    shownTrouble = error.message;
    const age = lastPool && `These figures are from ${heardAt.toLocaleTimeString()}. The page keeps trying.`;
    fill(trouble, retryable(error, refreshPool), age && html("p.note", age));
  },
  forgetKey() {
    shownPool = shownTrouble = lastPool = undefined;
    fill(trouble);
    fill(panel, html("div.card.placeholder", loading("Loading the pool…")));
  },
};

function draw(pool = null) {
  if (shownPool === JSON.stringify(pool)) return;
  shownPool = JSON.stringify(pool);
  fill(panel, pool && [headline(pool), modelsCard(pool), routerCard(pool)]);
}

function headline(pool) {
  const { models, recent_used: used, recent_saved: saved, max_budget: most, presets } = pool;
  const numHealthy = models.filter(({ health }) => health === "healthy").length;
  const isKnown = models[0].health !== "unknown";
  const unit = used.usd || saved.usd ? "usd" : (commonUnit(models) ?? "flops");
  const units = commonUnit(models) === unit ? [unit] : ["usd", "flops"];
  const spent = units.map((each) => format.cost(used[each], each)).join(" and ");
  const [label, amount, comparison] = savingFigure(used[unit], saved[unit], unit, pool.baseline_model);
  return figures(
    ["Healthy models", isKnown ? `${numHealthy} of ${models.length}` : "Unknown", `modi ${pool.version}`],
    ["Recent requests", format.whole(pool.recent_requests), `They used ${spent}`],
    [label, amount, comparison + (pool.autopilot ? ", before autopilot's samples" : "")],
    [
      "Default budget",
      pool.has_default_budget ? budgetText(pool.default_budget) : "Whole answers",
      most
        ? `Your key allows at most ${budgetText(most)}`
        : presets.length > 0 && format.count(presets.length, "preset"),
    ],
  );
}

poolView.forgetKey();
