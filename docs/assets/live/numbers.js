// Numbers as people type them, and as the widgets show them.

// A message for whoever filled in a field.
export class BadField extends Error {}

const DECIMAL = String.raw`(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?`;
const NUMBER = new RegExp(`^([-+]?${DECIMAL})(?:/(${DECIMAL}))?$`, "i");

export const plainMinus = (text) => text.replace(/[−–]/g, "-");

export function quote(text) {
  return `“${text.length > 20 ? `${text.slice(0, 20)}…` : text}”`;
}

export function readNumber(text) {
  const [, top, bottom = 1] = NUMBER.exec(plainMinus(text.trim())) ?? [];
  if (Number.isFinite(top / bottom)) return top / bottom;
  if (!text.trim()) throw new BadField("Type a number.");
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
  if (/\d,\d+[ \t]+[-−]?\d/.test(text))
    throw new BadField("Write decimals with a point: 0.5, not 0,5.");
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

// Whether a typed answer is right, and what to say. `digits` is how many the worksheet shows.
export function mark(text, right, digits) {
  const typed = readNumber(text);
  const near = (wanted, share) => Math.abs(typed - wanted) <= share * Math.abs(wanted) + 1e-14;
  if (near(right, 10 ** (1 - digits))) return [true, "Right."];
  const given = text.replace(/e.*/i, "").replace(/\D/g, "").replace(/^0+/, "").length;
  if (given && !text.includes("/") && typed === Number(right.toPrecision(Math.min(given, 17)))) {
    if (given >= 3) return [true, `Right, to ${given} digits.`];
    return [false, "That may be it, rounded. Give at least three significant digits."];
  }
  if (near(right, 0.01)) return [false, "Close, but not right. Did you round along the way?"];
  if (near(-right, 0.01)) return [false, "Not right: the size is, but the sign is not."];
  if (near(2 * right, 0.01)) return [false, "Not right: it is twice the answer."];
  if (near(right / 2, 0.01)) return [false, "Not right: it is half the answer."];
  return [false, "Not right. Try again."];
}
