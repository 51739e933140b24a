// The value of a sum as steps.js writes it, such as 0.5·(1 − 0.5), by recursive descent.

import { ACTIVATIONS, add } from "./delta-rule.js";
import { plainMinus } from "./numbers.js";

const { abs, exp, log, max, sign } = Math;
const FUNCTIONS = { abs, exp, ln: log, max, sign };
for (const [name, [f, slope]] of Object.entries(ACTIVATIONS))
  Object.assign(FUNCTIONS, { [name]: f, [`${name}′`]: (z) => slope(z, f(z)) });

// From the loosest to the tightest.
const OPERATORS = [
  { ">": (p, q) => Number(p > q), "≥": (p, q) => Number(p >= q) },
  { "+": add, "-": (p, q) => add(p, -q) },
  { "·": (p, q) => p * q, "/": (p, q) => p / q },
];

export function calculate(text) {
  const tokens = plainMinus(text).match(/[\d.]+(?:e-?\d+)?|[a-z_]+′?|\S/gi);
  const skip = (token) => tokens[0] === token && tokens.shift();

  function expression(level = 0) {
    if (level === OPERATORS.length) return skip("-") ? -expression(level) : power();
    let value = expression(level + 1);
    while (tokens[0] in OPERATORS[level])
      value = OPERATORS[level][tokens.shift()](value, expression(level + 1));
    return value;
  }

  function power() {
    const f = tokens[0] in FUNCTIONS ? FUNCTIONS[tokens.shift()] : Number;
    const value = skip("(") || skip("[") ? f(...toClosingBracket()) : Number(tokens.shift());
    return skip("²") ? value ** 2 : value;
  }

  function toClosingBracket() {
    const values = [expression()];
    while (tokens.shift() === ",") values.push(expression());
    return values;
  }

  return expression();
}
