// What the explorer offers, and how its fields are read.

import { ACTIVATIONS } from "./delta-rule.js";
import { readChoice, reader, readRate, readWhole } from "./numbers.js";

const { cos, PI, sin } = Math;
export const GRID = 48;

// A point in the square from -1 to 1. `t` runs from 0 to 1 along the data, and `noise()` from -1 to 1.
const polar = (radius, angle) => [radius * cos(angle), radius * sin(angle)];
const blurred = (point, blur, noise) => point.map((value) => value + blur * noise());
export const DATA = {
  spiral: (label, t, noise) => blurred(polar(0.1 + 0.8 * t, 0.7 + 8 * t + PI * label), 0.03, noise),
  moons: (label, t, noise) => {
    const [x, y] = polar(0.55, PI * t);
    return blurred(label ? [x - 0.28, y - 0.14] : [0.28 - x, 0.14 - y], 0.1, noise);
  },
  circles: (label, t, noise) => blurred(polar(label ? 0.33 : 0.78, 2 * PI * t), 0.12, noise),
  xor: (label, t, noise) => blurred(polar(0.68, PI * (0.25 + label / 2 + (t < 0.5))), 0.4, noise),
};

export const VARIANCES = {
  he: (inputs) => 2 / inputs,
  glorot: (inputs, outputs) => 2 / (inputs + outputs),
  lecun: (inputs) => 1 / inputs,
  uniform: (inputs) => 1 / (3 * inputs),
  zeros: () => 0,
};

// Each field's label, first value, and either its choices or how to read it.
export const FIELDS = {
  data: ["Data", "spiral", Object.keys(DATA)],
  depth: ["Hidden layers", "3", (text) => readWhole(text, 0, 50)],
  width: ["Units a layer", "16", (text) => readWhole(text, 1, 256)],
  activation: ["Activation", "relu", Object.keys(ACTIVATIONS)],
  initialiser: ["Initialiser", "he", Object.keys(VARIANCES)],
  rate: ["Learning rate", "0.1", readRate],
  batch: ["Batch size", "10", (text) => readWhole(text, 1, 200)],
  seed: ["Seed", "1", (text) => readWhole(text, 1, 1e9)],
};

export function readSettings(fields) {
  const { take, problems } = reader(fields);
  const read = ([name, [, , how]]) => [
    name,
    Array.isArray(how) ? take(name, readChoice, how) : take(name, how),
  ];
  return { settings: Object.fromEntries(Object.entries(FIELDS).map(read)), problems };
}
