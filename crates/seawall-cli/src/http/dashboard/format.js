// Figures as people read them. NaN is a figure that there is nothing to compute from.

/** @typedef {(value: number) => string} Format */

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {(format: Format) => Format} */
const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");

/** @type {(units: string[], least: number) => Format} */
const inThousands = (units, least) => (value) => {
  const power = Math.min(Math.floor(Math.log10(Math.max(value / least, 1)) / 3), units.length - 1);
  return value ? `${digits.format(value / least / 1000 ** power)} ${units[power]}` : "0";
};

export const count = orDash(whole.format);
/** @type {(value: number, one: string, many?: string) => string} */
export const counted = (value, one, many = `${one}s`) =>
  `${count(value)} ${Math.round(value) === 1 ? one : many}`;
export const short = orDash(compact.format);
// Rounded down, so that only everything is 100 %.
export const percent = orDash((share) => `${Math.floor(share * 1000 + 1e-9) / 10} %`);
export const bytes = orDash(inThousands(["B", "KB", "MB", "GB"], 1));
export const seconds = orDash((value) =>
  value < 1000 ? inThousands(["µs", "ms", "s"], 1e-6)(value) : `${whole.format(value / 60)} min`,
);
