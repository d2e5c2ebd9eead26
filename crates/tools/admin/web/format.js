// Numbers, times and errors, as people read them.

export const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/** @param {number} value */
const rounded = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : value < 100 ? 1 : 0 });

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.max(0, Math.floor(Math.log2(bytes) / 10));
  return `${rounded(bytes / 1024 ** power)} ${UNITS[power]}`;
}

/** @param {number} value */
export const count = (value) => Math.round(value).toLocaleString("en");

/** @param {number} value */
export const perSecond = (value) => `${value < 1000 ? rounded(value) : `${rounded(value / 1000)}k`}/s`;

/** @param {number} value */
export const milliseconds = (value) => `${rounded(value)} ms`;

/**
 * @param {number} value
 * @param {string} noun
 */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/**
 * Rounded down, so that 100% means all.
 * @param {number} part
 * @param {number} whole
 */
export const percent = (part, whole) => `${whole ? Math.floor((1000 * part) / whole) / 10 : 0}%`;

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** @param {string | number} when A timestamp, or seconds since 1970. */
export function time(when) {
  const date = new Date(typeof when === "number" ? when * 1000 : when);
  return date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/**
 * Only a plain word gets a capital, so that a name such as osd.3 stays as it is typed.
 * @param {string} text
 */
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]*:? )/, (letter) => letter.toUpperCase());

/** @param {unknown} error */
export const reason = (error) => sentence(error instanceof Error ? error.message : String(error));
