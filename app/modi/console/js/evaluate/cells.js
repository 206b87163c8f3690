// What the tables of an estimate have in common: names, intervals and differences.
import { html } from "../dom.js";
import * as format from "../format.js";

const MAX_CHARACTERS = 90;
export const MAX_OPTION_CHARACTERS = 32;
const CONTEXT = 8; // characters on either side of a difference
const NUM_COLOURS = 6;

export const seriesClass = (at) => `series-${at % NUM_COLOURS}`;

const signed = new Intl.NumberFormat("en", {
  signDisplay: "exceptZero",
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
}).format;
const signedPoints = (share) => signed(share * 100);

/** The letters that `isKept` by their position, with an ellipsis for each gap. */
const excerpt = (letters, isKept) =>
  letters.map((letter, at) => (isKept(at) ? letter : at === 0 || isKept(at - 1) ? "…" : "")).join("");

/** For each of some sorted names, the positions at which another first differs from it. */
function firstDifferences(sorted) {
  const shared = sorted.slice(1).map((letters, at) => {
    const found = sorted[at].findIndex((letter, i) => letter !== letters[i]);
    return found < 0 ? sorted[at].length : found;
  });
  const newLows = (lengths) =>
    lengths.reduce((lows, length) => (length >= lows.at(-1) ? lows : [...lows, length]), []);
  return sorted.map((_, at) => [...newLows(shared.slice(0, at).reverse()), ...newLows(shared.slice(at))]);
}

/** A short form of each id: its ends, or where it differs from others that have the same ends. */
export function shortNames(ids, maxCharacters) {
  const alike = new Map();
  for (const id of new Set(ids)) {
    const letters = [...String(id)];
    const ends = excerpt(letters, (at) => at < maxCharacters / 2 || at >= letters.length - maxCharacters / 2);
    alike.set(ends, [...(alike.get(ends) ?? []), id]);
  }
  return new Map(
    [...alike].flatMap(([ends, group]) => {
      if (group.length === 1) return [[group[0], ends]];
      const sorted = group.sort().map((id) => [...String(id)]);
      return firstDifferences(sorted).map((places, n) => {
        const isKept = (at) => at < CONTEXT || places.some((place) => at >= place - CONTEXT && at < place + 2 * CONTEXT);
        return [group[n], excerpt(sorted[n], isKept)];
      });
    }),
  );
}

/** Gives a function that shows one of these ids. A shortened one opens in full by a tap or the keyboard. */
export function namer(ids, maxCharacters = MAX_CHARACTERS) {
  const short = shortNames(ids, maxCharacters);
  return (id) => nameOf(String(id), short.get(id));
}

function nameOf(id, short) {
  if (short === id) return html("bdi.whole-name", id);
  const text = html("bdi", short);
  function onclick({ currentTarget: toggle }) {
    toggle.ariaExpanded = toggle.ariaExpanded !== "true";
    text.textContent = toggle.ariaExpanded === "true" ? id : short;
  }
  return html("button.whole-name", { type: "button", "aria-expanded": "false", onclick }, text);
}

/** A value with its interval under it. */
export const figure = (range, show = format.percent) =>
  html("span.figure", show(range.value), range.low != null && html("small", format.interval(range, show)));

/** A difference of two scores, in points. */
export const change = (range) => figure(range, signedPoints);

/** Draws each of these figures on one scale. */
export function barsFor(ranges) {
  const endsOf = ({ low, value, high }) => [low ?? value, value, high ?? value];
  const [least, most] = [Math.min, Math.max].map((extreme) => extreme(...ranges.flatMap(endsOf)));
  return (range) => {
    const [low, at, high] = endsOf(range).map((value) => (most > least ? (value - least) / (most - least) : 0.5));
    return html("span.range", { "--low": low, "--at": at, "--high": high });
  };
}
