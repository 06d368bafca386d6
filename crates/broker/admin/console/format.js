const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number = 0) => whole.format(number);
export const compact = (number) => short.format(number);
export const rate = (number = 0) => `${(number < 100 ? tenths : whole).format(number)}/s`;
export const plural = (number, noun, nouns = `${noun}s`) => `${count(number)} ${number === 1 ? noun : nouns}`;

// Every time is in the browser's zone, and says so.
const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short" };
const times = new Intl.DateTimeFormat("en-GB", TIME);
const dates = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric", ...TIME });

export const clock = (time) => times.format(new Date(time));
export const moment = (time) => dates.format(new Date(time));
/** The broker's sentences have their times in UTC */
export const prose = (text) => text.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, moment);

/** A name or a key, with a sign for each space that could not be seen or counted */
export const exact = (text) =>
  text
    .replace(/^ +| +$| {2,}/g, (spaces) => "␣".repeat(spaces.length))
    .replace(/[^\S ]/g, (space) => `\\u{${space.codePointAt(0).toString(16)}}`);

export function bytes(number) {
  const power = Math.min(Math.floor(Math.log2(Math.max(number, 1)) / 10), 5);
  return `${tenths.format(number / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** In its two largest units */
export function duration(millis) {
  const seconds = Math.max(Math.floor(millis / 1000), 0);
  const parts = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60];
  const words = parts.map((part, index) => `${Math.floor(part)} ${["d", "h", "min", "s"][index]}`);
  const first = parts.findIndex((part) => part >= 1);
  return first < 0 ? "0 s" : words.slice(first, first + 2).join(" ");
}

export const value = (it) => (typeof it === "string" ? exact(it) : JSON.stringify(it));

/** Indents text that is JSON. It moves only white space, where parsing would round large numbers */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"(?:\\.|[^"\\])*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return ++depth && token + newline();
    if (token === "}" || token === "]") return depth-- && newline() + token;
    return token === "," ? `,${newline()}` : token === ":" ? ": " : token.trim();
  });
}
