// The latest requests. Each opens to its bill.
import { callQuietly } from "../api.js";
import { billCard } from "../ask/bill.js";
import { savingOf } from "../ask/saving.js";
import { fill, html } from "../dom.js";
import * as format from "../format.js";
import { badge, button, card, loading, problem, table } from "../parts.js";
import { retryable } from "../remedies.js";
import { targetText } from "../units.js";

const OUTCOMES = {
  no_answer: ["no answer", "bad"],
  error: ["error", "bad"],
  refused: ["refused by the model's server", "bad"],
  rate_limited: ["rate limited", "caution"],
  cancelled: ["stopped", "caution"],
  planned: ["plan only"],
  captured: ["capture"],
};

export function requestsCard(firstPage, pageBefore, unit, models) {
  const [list, footer] = [html("ul.requests"), html("div")];
  function add({ requests, next }) {
    const items = requests.map((request) => item(request, unit, models));
    const hadFocus = footer.contains(document.activeElement);
    list.append(...items);
    const more = ({ target }) => {
      target.onclick = null; // a double click must not add the page twice
      pageBefore(next).then(add, (error) => fill(footer, problem(error, moreButton())));
    };
    const moreButton = () => Object.assign(button("Older requests"), { onclick: more });
    fill(footer, next && moreButton());
    if (hadFocus) items[0]?.querySelector("summary").focus();
  }
  add(firstPage);
  return firstPage.requests.length > 0 && card("Requests", "The latest first, of any period", list, footer);
}

function item(request, unit, models) {
  const { outcome } = request;
  const body = html("div.columns");
  const load = () => {
    fill(body, loading("Fetching the bill…"));
    callQuietly(`requests/${request.record_id}`).then(
      ({ bill }) => fill(body, callsCard(request, bill, unit), billCard(bill, savingOf(bill))),
      (error) => fill(body, retryable(error, load)),
    );
  };
  return html(
    "li",
    html(
      "details",
      { ontoggle: () => body.hasChildNodes() || load() },
      html(
        "summary",
        html("time.note", { datetime: request.time }, format.moment(request.time)),
        html(
          "span",
          html("bdi", request.key),
          request.user && html("span.note", " for ", html("bdi", request.user)),
        ),
        html(
          "span",
          request.model,
          " ",
          outcome !== "answered" && badge(...(OUTCOMES[outcome] ?? [outcome])),
        ),
        html("strong.number", format.cost(request[unit], unit)),
      ),
      body,
    ),
  );
}

function callsCard(request, bill, unit) {
  const purposes = { fusion: "fusion", self_check: "self-check" };
  const about = (call) => [
    purposes[call.purpose] ?? `stage ${call.stage}`,
    call.status !== "ok" && call.status,
  ];
  const columns = [
    {
      title: "Model",
      cell: (call) => [call.model, html("div.note", about(call).filter(Boolean).join(", "))],
    },
    {
      title: "Confidence",
      kind: "number optional",
      cell: ({ score }) => (score == null ? format.NONE : format.share(score)),
    },
    {
      title: "Tokens in, out",
      kind: "number",
      cell: (call) => `${format.whole(call.prompt_tokens)}, ${format.whole(call.completion_tokens)}`,
    },
    { title: "Used", kind: "number", cell: ({ used }) => format.cost(used[unit], unit) },
  ];
  const facts = [
    `Asked for ${request.asked_for} at ${request.route}`,
    request.target && `Target: ${targetText(request.target)}`,
    request.score != null && `Feedback: ${format.share(request.score)}`,
    `Record ${request.record_id}`,
  ];
  return card(
    "Calls",
    format.seconds(request.seconds),
    bill.candidates.length ? table("Calls", columns, bill.candidates) : html("p.note", "No model was asked."),
    html(
      "ul.facts",
      facts.filter(Boolean).map((fact) => html("li", fact)),
    ),
  );
}
