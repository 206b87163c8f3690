// Follows one streamed /generate: the answer as it is written, candidates as they end, then the bill.
import { events } from "../api.js";
import { announce, byId, fill, html } from "../dom.js";
import { untilKeyChanges } from "../key.js";
import { button, card, loading, problem } from "../parts.js";
import { commonUnit } from "../units.js";
import { answerCard } from "./answer.js";
import { billCard } from "./bill.js";
import { Candidates } from "./candidates.js";
import { fetchBill, noBillCard, partialBillCard } from "./late_bill.js";
import { savingOf } from "./saving.js";
import { inPageWords } from "./wording.js";

const STOPPED = "Stopped. What the models had done by then is billed.";
const BROKE_OFF = "The connection ended before the answer did. What the models had done by then is billed.";
const outcome = byId("outcome");

/** `models()` gives the pool's, which are not known yet if this request is what asks for the key. */
export async function run(request, controller, models) {
  const candidates = new Candidates(byId("candidates"), () => commonUnit(models()));
  // The page names the request, so that it can find the bill even if no reply had begun.
  const seen = {
    id: `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`,
    stages: [],
    ended: [],
  };
  const streamed = html("div.output.answer", { dir: "auto" });
  const stop = button("Stop this request", () => controller.abort());
  const waiting = card(
    "Answer",
    null,
    streamed,
    html("div.heading", loading("Waiting for the models…"), stop),
  );
  const body = { ...request, stream: true };
  let sameKey = untilKeyChanges();
  show(waiting);
  announce("Running.");
  try {
    for await (const [name, data] of events("generate", body, controller.signal, seen.id)) {
      if (name === "open" && sameKey.aborted) {
        sameKey = untilKeyChanges(); // it was this request that asked for a key
        show(waiting);
      }
      if (name === "delta") streamed.append(data.text);
      if (name === "plan") {
        candidates.expect(data);
        if (seen.stages.push(data) === 1) byId("run").scrollIntoView({ block: "nearest" });
      }
      if (name === "candidate") {
        candidates.arrive(data);
        seen.ended.push(data);
      }
      if (name === "bill") {
        const saving = savingOf(data);
        candidates.settle(data);
        show(answerCard(data, saving), billCard(data, saving));
        return announce(`The answer is ready. ${data.reason}`);
      }
    }
    throw new Error(BROKE_OFF);
  } catch (error) {
    const wasRefused = Boolean(error.status);
    if (sameKey.aborted && !wasRefused) return candidates.abandon();
    const ending = controller.signal.aborted
      ? html("p.notice.warning", { role: "alert" }, STOPPED)
      : problem(inPageWords(error));
    const bill = error.details?.candidates && error.details;
    if (bill) candidates.settle(bill);
    else candidates.abandon();
    show(
      card("Answer", null, streamed, ending),
      bill ? billCard(bill) : !wasRefused && lateBillCard(seen, commonUnit(models())),
    );
  }
}

/** Comes in its own time, so that the next request need not wait for it. */
function lateBillCard(seen, unit) {
  const { id, stages, ended } = seen;
  const waiting = card("Bill", null, loading("Fetching the bill…"));
  fetchBill(id).then(
    (bill) => waiting.replaceWith(billCard(bill)),
    (error) => {
      const shown = stages.length ? partialBillCard(stages, ended, unit ?? "usd") : noBillCard(error);
      const lookAgain = () => {
        shown.replaceWith(lateBillCard(seen, unit));
        outcome.focus({ preventScroll: true });
      };
      shown.append(html("div.row", button("Look again", lookAgain)));
      waiting.replaceWith(shown);
    },
  );
  return waiting;
}

export function clearRun() {
  byId("run").hidden = true;
  fill(outcome);
  fill(byId("candidates"));
}

/** Brings the answer into view, unless the reader has gone on to the candidates. */
function show(...cards) {
  const hadFocus = outcome.contains(document.activeElement);
  byId("run").hidden = false;
  fill(outcome, cards);
  if (hadFocus) outcome.focus({ preventScroll: true });
  if (outcome.getBoundingClientRect().top > 0) outcome.scrollIntoView({ block: "nearest" });
}
