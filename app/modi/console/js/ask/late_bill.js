// The bill of a request whose stream ended before the bill came.
import { callQuietly } from "../api.js";
import { html } from "../dom.js";
import * as format from "../format.js";
import { card } from "../parts.js";

// The service has to notice the hang-up and settle first.
const PAUSES_MS = [100, 300, 800, 1800];

/** By the request's own id. Throws if the service cannot be reached, or has none yet. */
export async function fetchBill(requestId) {
  let failure;
  for (const pause of PAUSES_MS) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    try {
      return (await callQuietly(`requests/${requestId}`, undefined, AbortSignal.timeout(5000))).bill;
    } catch (error) {
      failure = error;
    }
  }
  throw failure;
}

/** A request that never reached the service and one that it has yet to settle both give 404. */
export function noBillCard({ status }) {
  const cause =
    status === 404 ? "The service has no bill for this request so far" : "The bill could not be fetched";
  return card("Bill", null, html("p", `${cause}, so it is not known whether a model was asked.`));
}

/** Without the service's word: what the stream had told of the calls that ended and those under way. */
export function partialBillCard(stages, ended, unit) {
  const total = (amounts) => amounts.reduce((sum, each) => sum + each[unit], 0);
  const open = stages.flatMap(({ stage, calls }) => calls.map((call) => ({ ...call, stage })));
  for (const { model, stage } of ended.filter(({ purpose }) => purpose === "answer")) {
    const at = open.findIndex((call) => call.model === model && call.stage === stage);
    if (at >= 0) open.splice(at, 1);
  }
  const [known, most] = [total(ended.map(({ used }) => used)), total(open.map((call) => call.max_cost))];
  return card(
    "Bill",
    "As far as this page saw",
    html(
      "p.spent",
      html("strong", format.cost(known, unit)),
      ` for ${format.count(ended.length, "call")} that ended`,
    ),
    open.length > 0 &&
      html("p", `Up to ${format.cost(most, unit)} more for ${format.count(open.length, "call")} under way.`),
    html(
      "p.note",
      "The service gave no final bill. Its log has that, with the router's and the fuser's shares.",
    ),
  );
}
