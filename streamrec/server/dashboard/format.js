// Numbers and times as text.

export function number(value) {
  const isWhole = Number.isInteger(value) || Math.abs(value) >= 100;
  const three = { minimumSignificantDigits: 3, maximumSignificantDigits: 3 };
  const digits = isWhole ? { maximumFractionDigits: 0 } : three;
  const isTiny = !isWhole && Math.abs(value) < 1e-4;
  return value.toLocaleString("en", { ...digits, notation: isTiny ? "scientific" : "standard" });
}

/** As it was given, without the noise of its floating-point form. */
export const exact = (value) => Number(value.toPrecision(6));

export const percent = (share) => `${number(exact(100 * share))}%`;

export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function bytes(size) {
  const power = Math.min(Math.max(Math.floor(Math.log10(size) / 3), 0), 4);
  return `${number(size / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** The time of day for today, and the date for any other day. */
export function when(seconds) {
  if (!seconds) return "undated";
  const moment = new Date(1000 * seconds);
  return moment.toDateString() === new Date().toDateString()
    ? moment.toLocaleTimeString("en-GB")
    : moment.toLocaleDateString("en-GB", { dateStyle: "medium" });
}
