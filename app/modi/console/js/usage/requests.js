// The period's requests, searched and sorted by the service. Each says what its cost went on, and opens to its bill.
import { callQuietly, newestOnly } from "../api.js";
import { billCard } from "../ask/bill.js";
import { savingOf } from "../ask/saving.js";
import { announce, byId, fill, html } from "../dom.js";
import * as format from "../format.js";
import { badge, button, card, loading, table } from "../parts.js";
import { retryable } from "../remedies.js";
import { targetText } from "../units.js";
import { currentFilter, form, teamName, withQuery } from "./filters.js";

const PAGE_SIZE = 20;
const OUTCOMES = {
  no_answer: ["no answer", "bad"],
  error: ["error", "bad"],
  refused: ["refused by the model's server", "bad"],
  rate_limited: ["rate limited", "caution"],
  cancelled: ["stopped", "caution"],
  captured: ["sample"],
};
const [section, panel] = ["requests-card", "requests"].map(byId);
const newest = newestOnly();

export function hideRequests() {
  newest();
  section.hidden = true;
  fill(panel);
}

export function showRequests(unit) {
  const [signal, { search, sort }] = [newest(), form.elements];
  const query = {
    ...currentFilter(),
    search: search.value,
    sort: sort.value === "cost" ? unit : sort.value,
    limit: PAGE_SIZE,
  };
  const [list, footer] = [html("ul.requests"), html("div")];

  async function addPage(before) {
    if (before && panel.ariaBusy === "true") return; // a double click must not add the page twice
    const hadFocus = footer.contains(document.activeElement);
    panel.ariaBusy = true;
    try {
      const { requests, next } = await callQuietly(
        withQuery("requests", { ...query, before }),
        undefined,
        signal,
      );
      const items = requests.map((request) => item(request, unit));
      list.append(...items);
      fill(
        footer,
        next && button("More requests", () => addPage(next)),
        !list.firstChild && html("p.note", "No request matches."),
      );
      if (hadFocus) items[0]?.querySelector("summary").focus();
      if (section.contains(document.activeElement))
        announce(`${format.count(list.children.length, "request")} listed.`);
    } catch (error) {
      fill(
        footer,
        retryable(error, () => addPage(before)),
      );
    }
    if (signal.aborted) return;
    if (!list.isConnected) fill(panel, list, footer);
    panel.ariaBusy = false;
  }
  section.hidden = false;
  addPage();
}

function item(request, unit) {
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
          html("bdi", teamName(request.key)),
          request.user && html("span.note", " for ", html("bdi", request.user)),
        ),
        html(
          "span",
          request.model,
          " ",
          request.cached && badge("from the cache", "good"),
          outcome !== "answered" && badge(...(OUTCOMES[outcome] ?? [outcome])),
          html("div.note", `${request.cost_reason} It took ${format.seconds(request.seconds)}.`),
        ),
        html("strong.number", format.spend(request, unit)),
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
    { title: "Used", kind: "number", cell: ({ used }) => format.spend(used, unit) },
  ];
  const facts = [
    `Asked for ${request.asked_for} at ${request.route}`,
    request.target && `Target: ${targetText(request.target)}`,
    request.score != null && `Feedback: ${format.share(request.score)}`,
    request.workload && `Workload ${request.workload}`,
    bill.notices.length > 0 && `Warnings: ${[...new Set(bill.notices)].join(", ").replaceAll("_", " ")}`,
    `Record ${request.record_id}`,
    `Request ${request.id}`,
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
