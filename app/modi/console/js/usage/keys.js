// Each key's standing: whether it is being refused, why and until when, and what is left of its quotas.
import { html } from "../dom.js";
import * as format from "../format.js";
import { badge, card, warnings } from "../parts.js";
import { teamName } from "./filters.js";
import { searchable } from "./searchable.js";

const NEARLY_ALL = 0.9;
// By the error's code: the cause, and what ends it.
const CAUSES = {
  unauthorized: "the key was missing, mistyped or withdrawn",
  key_expired: "the key had expired",
  model_not_allowed: "it asked for a model that it may not use",
  quota_exceeded: "a quota was used up",
  quota_busy: "requests in progress held the rest of a quota; that passes as they end",
  too_many_concurrent: "it had too many requests in progress; that passes as they end",
  budget_too_small: "the budget, or the key's max_budget, paid for no answer",
  prompt_too_long: "the prompt fitted no model",
  invalid_request: "the request was malformed",
  overloaded: "the service was full",
  not_ready: "no model could answer",
  database_unavailable: "the database was down",
};

const amountOf = (value, unit) =>
  ["usd", "flops"].includes(unit)
    ? format.cost(value, unit)
    : format.count(Math.floor(value), unit.slice(0, -1));
const quotaText = ({ limit, unit, per }) => `${amountOf(limit, unit)} per ${per}`;

function whyRefused({ refused, refused_until: until, expires, quotas }) {
  if (refused === "key_expired")
    return `It expired on ${format.deadline(expires)}, and stays refused until the pool file says otherwise.`;
  const quota = quotas.find(({ state, resets_at: at }) =>
    until ? state === "used_up" && at === until : state === "held",
  );
  if (!until)
    return `Requests in progress hold the rest of its ${quotaText(quota)}. New ones wait, or are refused, until those end.`;
  return `Its quota of ${quotaText(quota)} ${isSpent(quota) ? "is used up" : "has too little left for its last request"}. It renews on ${format.deadline(until)}.`;
}

const isSpent = ({ left, limit }) => left < 0.05 * limit;

export const refusedNotice = (keys) =>
  warnings(
    keys
      .filter(({ refused }) => refused)
      .map((key) => `${teamName(key.name)} is being refused. ${whyRefused(key)}`),
  );

function quotaLine(quota) {
  const { unit, limit, used, held, free, state } = quota;
  const share = Math.min(1, used / limit);
  const facts = [
    `${amountOf(used, unit)} used of ${quotaText(quota)}`,
    held > 0 && `${amountOf(held, unit)} held by requests in progress`,
    `${amountOf(free, unit)} left`,
    `renews ${format.deadline(quota.resets_at)}`,
  ];
  return html(
    "div.quota",
    html(
      "div.meter",
      { "aria-hidden": "true" },
      share > 0 && html(share < NEARLY_ALL ? "i.stage-0" : "i.nearly-all", { "--share": share }),
      held > 0 && html("i.constant", { "--share": held / limit }),
    ),
    html(
      "div.note",
      state === "used_up" && [badge("used up", "bad"), " "],
      facts.filter(Boolean).join(" · "),
    ),
  );
}

function details(key) {
  const limits = [
    key.expires && !key.refused && `Expires ${format.deadline(key.expires)}`,
    key.max_concurrent && `At most ${format.count(key.max_concurrent, "request")} at once`,
  ].filter(Boolean);
  return [
    key.refused && html("div.failure", whyRefused(key)),
    key.quotas.map(quotaLine),
    limits.length > 0 && html("div.note", limits.join(" · ")),
    key.refusals.map(({ code, count, latest }) =>
      html(
        "div.note",
        `${format.whole(count)} refused, last on ${format.moment(latest)}: ${CAUSES[code] ?? code}.`,
      ),
    ),
  ];
}

export function keysCard(keys) {
  const rows = keys.filter(
    (key) => key.quotas.length || key.refusals.length || key.expires || key.max_concurrent,
  );
  const name = (key) => [html("bdi", teamName(key.name)), " ", key.refused && badge("refused", "bad")];
  const columns = [{ title: "Team", cell: (key) => [name(key), details(key)] }];
  return (
    rows.length > 0 &&
    card(
      "Keys and quotas",
      "Quotas are as of now. Refusals are of the period, in any workload",
      searchable("Keys and quotas", columns, rows, (key) => teamName(key.name)),
    )
  );
}
