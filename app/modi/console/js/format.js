// Numbers as people read them.

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const PREFIXES = ["", "k", "M", "G", "T", "P", "E"];

export const NONE = "–";
export const whole = formatter({ maximumFractionDigits: 0 });
export const short = formatter({ maximumSignificantDigits: 3 });
/** For a field: every digit, and never an exponent. */
export const plain = formatter({ maximumSignificantDigits: 12, useGrouping: false });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent", minimumFractionDigits: 1 });
export const roughPercent = formatter({ style: "percent" });
const cents = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const usd = (amount) =>
  `$${amount < 1 ? short(amount).replace(/\.\d$/, "$&0") : cents(amount).replace(/\.00$/, "")}`;
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const seconds = (time) => (time < 0.9995 ? `${whole(time * 1000)} ms` : `${time.toFixed(1)} s`);

/** A share in whole percent, which never rounds to none or all. */
export function share(value) {
  if (value > 0 && value < 0.01) return "<1%";
  return value > 0.99 && value < 1 ? ">99%" : roughPercent(value);
}

export function flops(amount, unit = "FLOPs") {
  const rounded = Number(amount.toPrecision(3));
  const power = Math.floor(Math.log10(Math.max(rounded, 1)) / 3);
  if (power >= PREFIXES.length) return `${rounded.toExponential()}\u00a0${unit}`;
  return `${short(rounded / 1000 ** power)}\u00a0${PREFIXES[power]}${unit}`;
}

export const cost = (amount, unit) =>
  (amount < 0 ? "−" : "") + (unit === "usd" ? usd : flops)(Math.abs(amount));

/** `{usd, flops}` in that unit, or in FLOPs if it has no price. */
export const spend = (amounts, unit) =>
  amounts[unit] || !amounts.flops ? cost(amounts[unit], unit) : flops(amounts.flops);

/** With the year and the time zone, for a time that someone waits for. */
export const deadline = (time) =>
  new Date(time).toLocaleString("en", {
    year: "numeric",
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
    timeZoneName: "short",
  });

export const points = (share) => (Math.round(share * 1000) / 10 + 0).toFixed(1).replace("-", "−");

export const moment = (time) =>
  new Date(time).toLocaleString("en", {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hourCycle: "h23",
  });

export const interval = (range, format = percent) =>
  range?.low == null ? null : `${format(range.low)} to ${format(range.high)}`;
