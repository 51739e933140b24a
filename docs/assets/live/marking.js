// Whether a typed answer is right, and what to say.

import { calculate } from "./calculator.js";
import { readNumber } from "./numbers.js";

const LEAST_DIGITS = 3;

// The significant digits that were typed. A whole number's last zeros may only hold its place.
function digitsIn(text) {
  if (text.includes("/")) return Infinity;
  const mantissa = text.replace(/e.*/i, "");
  const digits = mantissa.replace(/\D/g, "").replace(/^0+/, "");
  return (mantissa.includes(".") ? digits : digits.replace(/0+$/, "")).length;
}

// Whether `typed` is `value` to that many digits. A tie may be rounded either way.
function isRounding(typed, value, digits) {
  const unit = 10 ** (Math.floor(Math.log10(Math.abs(value))) + 1 - digits);
  return Number.isFinite(value) && Math.abs(typed - value) <= unit / 2 + 1e-14 * Math.abs(value);
}

// `line` is one of a step's, and `shown` is how many digits the worksheet shows.
export function mark(text, { value, numbers }, shown) {
  const [typed, given] = [readNumber(text), digitsIn(text)];
  const digits = Math.min(Math.max(given, LEAST_DIGITS), shown);
  if (isRounding(typed, value, shown)) return [true, "Right."];
  if (isRounding(typed, value, digits)) return [true, `Right, to ${digits} digits.`];
  // The reader sees only rounded numbers, so what those give is right too.
  if (numbers && isRounding(typed, calculate(numbers), digits))
    return [true, "Right, for the rounded numbers shown."];
  if (given > 0 && given < LEAST_DIGITS && isRounding(typed, value, given))
    return [false, "That may be it, rounded. Give at least three significant digits."];
  const isNear = (wanted) => Math.abs(typed / wanted - 1) <= 0.01;
  if (isNear(value)) return [false, "Close, but not right. Did you round along the way?"];
  if (isNear(-value)) return [false, "Not right: the size is, but the sign is not."];
  if (isNear(2 * value)) return [false, "Not right: it is twice the answer."];
  if (isNear(value / 2)) return [false, "Not right: it is half the answer."];
  return [false, "Not right. Try again."];
}
