// A worksheet's problem: from the text of its fields to a network, and on to Python.

import { ACTIVATIONS, LOSSES } from "./delta-rule.js";
import {
  BadField,
  plainMinus,
  readChoice,
  reader,
  readRate,
  readRows,
  readWhole,
} from "./numbers.js";

export const HIDDEN = Object.keys(ACTIVATIONS);
export const OUTPUT = [...HIDDEN, "softmax"];
const [MAX_UNITS, MAX_LAYERS, MAX_UPDATES] = [10, 6, 10000];
const [MAX_WEIGHTS, MAX_ROWS] = [200, 10]; // as in jaxnn.explain

const ONE_UPDATE = { updates: "1", digits: "7" };
// prettier-ignore
export const PRESETS = {
  "2-3-1 by hand": {
    ...ONE_UPDATE, sizes: "2 3 1", loss: "mse", x: "1 1", y: "0", rate: "0.1",
    f1: "sigmoid", w1: "0.8 0.4 0.3\n0.2 0.9 0.5", b1: "",
    f2: "linear", w2: "0.3\n0.5\n0.9", b2: "",
  },
  "A hundred steps": {
    ...ONE_UPDATE, sizes: "2 3 1", loss: "mse", x: "1 1", y: "0", rate: "0.01", updates: "100",
    f1: "sigmoid", w1: "-0.0053 -0.582 -0.2723\n0.3793 -0.5204 0.1896", b1: "-0.014 0.5607 -0.0628",
    f2: "linear", w2: "0.1528\n-0.1745\n-0.1135", b2: "-0.5516",
  },
  "Mazur’s 2-2-2": {
    ...ONE_UPDATE, sizes: "2 2 2", loss: "half_sse", x: "0.05 0.1", y: "0.01 0.99", rate: "0.5",
    f1: "sigmoid", w1: "0.15 0.25\n0.2 0.3", b1: "0.35 0.35",
    f2: "sigmoid", w2: "0.4 0.5\n0.45 0.55", b2: "0.6 0.6",
  },
  "The delta rule’s 3-4-2": {
    ...ONE_UPDATE, sizes: "3 4 2", loss: "half_sse", x: "1 0.5 -1", y: "1 0", rate: "0.5",
    f1: "sigmoid", w1: "-1.2 -0.7 -0.5 -0.3\n0.9 0.1 -0.7 -0.9\n0.2 0.4 -0.7 -0.1", b1: "0.9 -1.3 -0.7 0.6",
    f2: "sigmoid", w2: "1.8 1.3\n-1.2 -0.7\n0.6 -2.2\n0 2", b2: "-2.3 0.4",
  },
  "Softmax, two rows": {
    ...ONE_UPDATE, sizes: "2 2 3", loss: "cross_entropy", x: "1 2\n-1 0.5", y: "0 1 0\n0 0 1", rate: "0.1",
    f1: "relu", w1: "0.5 -0.4\n0.3 0.1", b1: "0.1 0",
    f2: "softmax", w2: "0.2 -0.3 0.6\n0.7 0.1 -0.5", b2: "0 0.1 0",
  },
};

export const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;

export function readSizes(text) {
  const sizes = plainMinus(text)
    .split(/[\s,()[\]-]+/)
    .filter(Boolean)
    .map(Number);
  if (sizes.length < 2 || sizes.length > MAX_LAYERS + 1 || !sizes.every(Number.isInteger)) {
    throw new BadField(
      `Give 2 to ${MAX_LAYERS + 1} whole numbers, from inputs to outputs, like 2 3 1.`,
    );
  }
  if (sizes.some((size) => size < 1 || size > MAX_UNITS)) {
    throw new BadField(`A layer has from 1 to ${MAX_UNITS} units here.`);
  }
  const weights = sizes.slice(1).reduce((total, size, l) => total + size * sizes[l], 0);
  if (weights > MAX_WEIGHTS)
    throw new BadField(`That makes ${weights} weights, and the most is ${MAX_WEIGHTS}.`);
  return sizes;
}

function readMatrix(text, height, width) {
  const rows = readRows(text);
  const has = (lines, numbers) =>
    rows.length === lines && rows.every((row) => row.length === numbers);
  if (has(height, width)) return rows;
  if (has(width, height) && width === 1) return rows[0].map((value) => [value]); // only one way to read it
  if (has(width, height) && height === 1) return [rows.flat()];
  const advice = has(width, height)
    ? " These are the other way round: swap lines and columns."
    : "";
  throw new BadField(`Give ${count(height, "line")} of ${count(width, "number")}.${advice}`);
}

function readBatch(text, width) {
  const rows = readRows(text);
  if (!rows.length || rows.some((row) => row.length !== width)) {
    throw new BadField(`Give ${count(width, "number")} on each line.`);
  }
  if (rows.length > MAX_ROWS) throw new BadField(`Give at most ${MAX_ROWS} lines.`);
  return rows;
}

function readTargets(text, width, xs, loss) {
  const rows = readBatch(text, width);
  if (xs && rows.length !== xs.length)
    throw new BadField(`Give ${count(xs.length, "line")}, as for the inputs.`);
  if (LOSSES[loss]?.output && rows.flat().some((y) => y < 0 || y > 1)) {
    throw new BadField(`${loss} needs targets from 0 to 1.`);
  }
  if (
    loss === "cross_entropy" &&
    rows.some((row) => Math.abs(row.reduce((a, b) => a + b) - 1) > 1e-6)
  ) {
    throw new BadField("cross_entropy needs each line to sum to 1, like 0 1 0.");
  }
  return rows;
}

function readOutput(text, width, loss) {
  const [activation, needed] = [readChoice(text, OUTPUT), LOSSES[loss]?.output];
  if (needed && activation !== needed) throw new BadField(`${loss} needs the output ${needed}.`);
  if (activation === "softmax" && width === 1)
    throw new BadField("softmax needs two outputs or more.");
  return activation;
}

function readBiases(text, width, isWanted) {
  if (!isWanted) return null;
  if (!text.trim()) throw new BadField("Give biases in every layer, or in none. Zeros will do.");
  return readMatrix(text, 1, width)[0];
}

// Returns {problems}, a message for each bad field, and if there are none, {problem}.
export function readProblem(fields) {
  const { take, problems } = reader(fields);
  const [sizes, loss] = [take("sizes", readSizes), take("loss", readChoice, Object.keys(LOSSES))];
  const [rate, updates] = [take("rate", readRate), take("updates", readWhole, 1, MAX_UPDATES)];
  const digits = take("digits", readWhole, 4, 12);
  if (!sizes) return { problems };
  const widths = sizes.slice(1);
  const hasBiases = widths.some((_, l) => fields[`b${l + 1}`]?.trim());
  const layers = widths.map((width, l) => ({
    w: take(`w${l + 1}`, readMatrix, sizes[l], width),
    b: take(`b${l + 1}`, readBiases, width, hasBiases),
    activation:
      l < widths.length - 1
        ? take(`f${l + 1}`, readChoice, HIDDEN)
        : take(`f${l + 1}`, readOutput, width, loss),
  }));
  const xs = take("x", readBatch, sizes[0]);
  const ys = take("y", readTargets, sizes.at(-1), xs, loss);
  if (Object.keys(problems).length) return { problems };
  return { problems, problem: { sizes, net: { layers, loss }, xs, ys, rate, updates, digits } };
}

// The call of jaxnn.explain that writes out the same first update.
export function toPython({ sizes, net: { layers, loss }, xs, ys, rate, digits }) {
  const list = (value) => JSON.stringify(value).replaceAll(",", ", ");
  const lines = (name, key) => [
    `${name} = [`,
    ...layers.map((layer) => `    ${list(layer[key])},`),
    "]",
  ];
  const activations = layers.map((layer) => layer.activation);
  const hasBiases = Boolean(layers[0].b);
  return [
    "import jaxnn",
    "",
    "net = jaxnn.MLP(",
    `    (${sizes.join(", ")}),`,
    ...(layers.length > 1 ? [`    activation=${list(activations.slice(0, -1))},`] : []),
    `    output="${activations.at(-1)}",`,
    `    loss="${loss}",`,
    ...(hasBiases ? [] : ["    bias=False,"]),
    ")",
    ...lines("weights", "w"),
    ...(hasBiases ? lines("biases", "b") : []),
    `params = jaxnn.from_weights(net, weights${hasBiases ? ", biases" : ""})`,
    `x, y = ${list(xs)}, ${list(ys)}`,
    `print(jaxnn.explain(net, params, x, y, learning_rate=${rate}, digits=${digits}))`,
  ].join("\n");
}
