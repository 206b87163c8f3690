// The Usage view's filters. They live in the address, so that a reload or a link shows the same report.
import { byId, fill, html } from "../dom.js";

const DAY_MS = 86_400_000;
const DEFAULTS = { period: "30", team: "", workload: "", search: "", sort: "latest" };
// What `/usage` and `/keys` call spending and requests that are no team's.
const OTHERS = { "(capture)": "Autopilot", anonymous: "No known key" };
export const form = byId("usage-form");
const fields = form.elements;

export const teamName = (key) => (Object.hasOwn(OTHERS, key) ? OTHERS[key] : key);

export function readAddress() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.replace(/^[^?]*/, "")));
  const values = { ...DEFAULTS, ...(given.since && given.until && { period: "" }), ...given };
  for (const name of ["team", "workload"]) offer(name, [], values[name]);
  for (const name of [...Object.keys(DEFAULTS), "since", "until"]) {
    fields[name].value = values[name] ?? "";
    if (fields[name].selectedIndex < 0) fields[name].value = DEFAULTS[name];
  }
  if (!fields.period.value && !form.checkValidity()) fields.period.value = DEFAULTS.period;
  writeAddress();
}

export function writeAddress() {
  if (fields.period.value) [fields.since.value, fields.until.value] = datesOf(fields.period.value);
  const names = Object.keys(DEFAULTS).filter((name) => fields[name].value !== DEFAULTS[name]);
  const entries = [...names, ...(fields.period.value ? [] : ["since", "until"])]
    .map((name) => [name, fields[name].value])
    .filter(([, value]) => value);
  const address = `#usage${entries.length ? "?" : ""}${new URLSearchParams(entries)}`;
  document.querySelector('nav a[href^="#usage"]').setAttribute("href", address);
  if (location.hash.startsWith("#usage")) history.replaceState(null, "", address);
}

/** The service's days are in UTC. */
function datesOf(period) {
  const now = new Date();
  const firstOf = (monthsAgo) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - monthsAgo);
  const named = { month: [firstOf(0), now], "last-month": [firstOf(1), firstOf(0) - DAY_MS] };
  return (named[period] ?? [now - (period - 1) * DAY_MS, now]).map((day) =>
    new Date(day).toISOString().slice(0, 10),
  );
}

/** In the API's words. */
export const currentFilter = () => ({
  since: fields.since.value,
  until: fields.until.value,
  key: fields.team.value,
  workload: fields.workload.value,
});

/** The list stays hidden while there is nothing to choose. */
export function offer(name, values, chosen = fields[name].value) {
  const all = [...new Set([chosen, ...values])].filter(Boolean).sort();
  const options = all.map((value) => html("option", { value }, name === "team" ? teamName(value) : value));
  fill(fields[name], fields[name].options[0], options).value = chosen;
  fields[name].parentElement.hidden = all.length < 2 && !chosen;
}

/** The names of teams, workloads and users are one key's to see. */
export function forgetNames() {
  for (const name of ["team", "workload"]) offer(name, [], "");
  fields.search.value = "";
  writeAddress();
}

export const withQuery = (route, query) =>
  `${route}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;
