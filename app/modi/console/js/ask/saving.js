// What a reply saved against asking the baseline model alone.
import * as format from "../format.js";

// Below this share of the baseline's cost, a difference is rounding or the router's own work.
const NEGLIGIBLE = 0.005;

/** `{headline, tone, sentence}`; null if nothing was answered, or no unit covers the models involved. */
export function savingOf(bill) {
  const { baseline, candidates, used } = bill;
  if (!baseline) return null;
  // The bill's own amounts decide the unit, since the pool may have changed since.
  const covers = (unit) =>
    baseline.cost[unit] > 0 &&
    candidates.every((call) => call.used[unit] || !(call.used.usd || call.used.flops));
  const unit = ["usd", "flops"].find(covers);
  if (!unit) return null;
  const [alone, saved] = [baseline.cost[unit], baseline.saved[unit]];
  const [amount, share] = [format.cost(Math.abs(saved), unit), Math.abs(saved) / alone];
  const say = (headline, tone, ending) => ({
    headline,
    tone,
    sentence: `${baseline.model} alone would cost ${format.cost(alone, unit)}${ending}.`,
  });
  if (bill.cached) return say("from the cache", "good", `; the response cache answered, and saved ${amount}`);
  if (share >= NEGLIGIBLE && saved > 0)
    return say(`saved ${format.share(share)}`, "good", `, so this saved ${amount}`);
  if (share >= NEGLIGIBLE)
    return say(`${format.share(share)} dearer`, "caution", `; this cost ${amount} more`);
  const isCheaper = 1 - used[unit] / alone >= NEGLIGIBLE;
  return say(
    "no saving",
    "plain",
    isCheaper ? `, but ${whyNoSaving(bill)} counts as no saving` : ", which is about the same",
  );
}

function whyNoSaving({ finish_reason: finishReason, notices }) {
  if (finishReason === "length") return "a cut answer";
  // A stored bill has only the codes.
  const wasForced = notices.some((notice) => (notice.code ?? notice) === "baseline_unavailable");
  return wasForced ? "a request that kept it from answering" : "a model that was named";
}
