// Numbers as people type them, and as the widgets show them.

// A message for whoever filled in a field.
export class BadField extends Error {}

const DECIMAL = String.raw`(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?`;
const NUMBER = new RegExp(`^([-+]?${DECIMAL})(?:/(${DECIMAL}))?$`, "i");

export const plainMinus = (text) => text.replace(/[−–]/g, "-");

export function quote(text) {
  return `“${text.length > 20 ? `${text.slice(0, 20)}…` : text}”`;
}

// Whether a comma may be part of a number, as in 0,5 or 1,000.5, instead of parting two.
const hasDoubtfulComma = (word) =>
  word.includes(",") &&
  (NUMBER.test(plainMinus(word).replaceAll(",", ".")) ||
    /^[-+]?\d{1,3}(,\d{3})+(\.\d*)?$|,0\d/.test(plainMinus(word)));

export function readNumber(text) {
  const [, top, bottom = 1] = NUMBER.exec(plainMinus(text.trim())) ?? [];
  if (Number.isFinite(top / bottom)) return top / bottom;
  if (!text.trim()) throw new BadField("Type a number.");
  if (hasDoubtfulComma(text.trim()))
    throw new BadField("Write decimals with a point, and thousands with no comma: 0.5 or 1000.");
  throw new BadField(`${quote(text)} is not a number. Write it like −0.5, 1/3 or 2e-4.`);
}

export function readWhole(text, least, most) {
  const value = readNumber(text);
  if (Number.isInteger(value) && value >= least && value <= most) return value;
  throw new BadField(`Give a whole number from ${least} to ${most.toLocaleString("en")}.`);
}

export function readRate(text) {
  const value = readNumber(text);
  if (value < 0) throw new BadField("The rate cannot be negative.");
  return value;
}

export function readChoice(text, choices) {
  if (choices.includes(text)) return text;
  throw new BadField(text ? `${quote(text)} is not one of the choices.` : "Choose one.");
}

// Rows end at a new line, a semicolon or a closing bracket, so Python's lists can be pasted in.
export function readRows(text) {
  const unlisted = text.replace(/[[(]-?\d+,(0|[1-9]\d*)[\])]/g, " "); // [1,2] is plainly a pair
  const doubtful = unlisted.split(/,?(?:[\s;()[\]]|$)/).find(hasDoubtfulComma);
  if (doubtful) {
    throw new BadField(
      `The comma in ${quote(doubtful)} can be read two ways. ` +
        "Write decimals with a point, and put a space between numbers.",
    );
  }
  const rows = text.split(/[\n;\])]/).map((row) => row.split(/[\s,[(]+/).filter(Boolean));
  return rows.filter((row) => row.length).map((row) => row.map(readNumber));
}

// Call `read` on each named field that is asked for, and collect the messages.
export function reader(fields) {
  const problems = {};
  function take(name, read, ...rest) {
    try {
      return read(fields[name] ?? "", ...rest);
    } catch (error) {
      if (!(error instanceof BadField)) throw error;
      problems[name] = error.message;
    }
  }
  return { take, problems };
}

export function format(value, digits) {
  const rounded = Number(value.toPrecision(digits));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 10 ** digits);
  return (isPlain ? String(rounded) : rounded.toExponential().replace("+", "")).replaceAll(
    "-",
    "−",
  );
}
