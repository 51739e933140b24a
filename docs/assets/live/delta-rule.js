// The delta rule, for the worksheet and the explorer. A browser test holds it to jaxnn.trace.
// A network is {layers: [{w, b, activation}], loss}. w[i][j] runs from unit i to unit j, and b may be null.

const { abs, exp, expm1, log, log1p, max, sign, sqrt, tanh } = Math;

// p + q, with rounding error flushed to zero as in jaxnn.explain. In binary, 0.1 + 0.2 - 0.3 leaves
// 5.6e-17, which is on the wrong side of a ReLU's kink.
export const add = (p, q) => (abs(p + q) < 1e-12 * abs(p) ? 0 : p + q);
const subtract = (p, q) => add(p, -q);
const sum = (values) => values.reduce(add, 0);

const sigmoid = (z) => 1 / (1 + exp(-z));
const softplus = (z) => max(z, 0) + log1p(exp(-abs(z)));
const elu = (z) => (z > 0 ? z : expm1(z));
const [SCALE, ALPHA] = [1.0507009873554805, 1.6732632423543772]; // selu's
const [C, K] = [sqrt(2 / Math.PI), 0.044715]; // gelu's
const geluGate = (z) => tanh(C * (z + K * z ** 3));

// Each is the function and its slope. The slope receives z and a.
export const ACTIVATIONS = {
  sigmoid: [sigmoid, (z, a) => a * (1 - a)],
  tanh: [tanh, (z, a) => 1 - a * a],
  relu: [(z) => max(0, z), (z) => (z > 0 ? 1 : 0)],
  linear: [(z) => z, () => 1],
  leaky_relu: [(z) => (z >= 0 ? z : 0.01 * z), (z) => (z >= 0 ? 1 : 0.01)],
  softplus: [softplus, sigmoid],
  elu: [elu, (z) => (z > 0 ? 1 : exp(z))],
  selu: [(z) => SCALE * (z > 0 ? z : ALPHA * elu(z)), (z) => SCALE * (z > 0 ? 1 : ALPHA * exp(z))],
  silu: [(z) => z * sigmoid(z), (z) => sigmoid(z) * (1 + z * sigmoid(-z))],
  gelu: [
    (z) => (z * (1 + geluGate(z))) / 2,
    (z) => (1 + geluGate(z) + z * (1 - geluGate(z) ** 2) * C * (1 + 3 * K * z * z)) / 2,
  ],
  mish: [
    (z) => z * tanh(softplus(z)),
    (z) => tanh(softplus(z)) + z * (1 - tanh(softplus(z)) ** 2) * sigmoid(z),
  ],
};

function logSoftmax(z) {
  const top = max(...z); // taken out so that nothing overflows
  const logSum = log(sum(z.map((value) => exp(value - top))));
  return z.map((value) => value - top - logSum);
}

// One row's loss, and its slope by one of K outputs. A loss that names its `output` has that
// activation's slope cancelled already, so its slope is by z.
export const LOSSES = {
  mse: {
    value: ({ a }, y) => sum(y.map((t, k) => subtract(a[k], t) ** 2)) / y.length,
    slope: (a, y, K) => (2 * subtract(a, y)) / K,
  },
  half_sse: {
    value: ({ a }, y) => sum(y.map((t, k) => subtract(a[k], t) ** 2)) / 2,
    slope: subtract,
  },
  mae: {
    value: ({ a }, y) => sum(y.map((t, k) => abs(subtract(a[k], t)))) / y.length,
    slope: (a, y, K) => sign(subtract(a, y)) / K,
  },
  binary_cross_entropy: {
    value: ({ z }, y) => sum(y.map((t, k) => softplus(z[k]) - t * z[k])) / y.length,
    slope: (a, y, K) => subtract(a, y) / K,
    output: "sigmoid",
  },
  cross_entropy: {
    value: ({ z }, y) => -sum(logSoftmax(z).map((logA, k) => y[k] * logA)),
    slope: subtract,
    output: "softmax",
  },
};

// One row's way forward: each layer's {input, z, a}.
export function forward({ layers }, x) {
  let input = x;
  return layers.map(({ w, b, activation }) => {
    const z = b ? [...b] : w[0].map(() => 0);
    for (let i = 0; i < input.length; i++) {
      for (let j = 0; j < z.length; j++) z[j] = add(z[j], input[i] * w[i][j]);
    }
    const a = activation === "softmax" ? logSoftmax(z).map(exp) : z.map(ACTIVATIONS[activation][0]);
    const seen = { input, z, a };
    input = a;
    return seen;
  });
}

// One row's way back. Each layer's record gains gradA (dL/da), slope (f') and delta (dL/dz).
function backward({ layers, loss }, seen, y, share) {
  let gradA = seen.at(-1).a.map((a, k) => share * LOSSES[loss].slope(a, y[k], y.length));
  for (let l = layers.length - 1; l >= 0; l--) {
    const [{ w, activation }, here] = [layers[l], seen[l]];
    here.gradA = gradA;
    if (l === layers.length - 1 && LOSSES[loss].output) {
      here.delta = gradA;
    } else if (activation === "softmax") {
      const mean = dot(gradA, here.a);
      here.delta = here.a.map((a, j) => a * subtract(gradA[j], mean));
    } else {
      here.slope = here.z.map((z, j) => ACTIVATIONS[activation][1](z, here.a[j]));
      here.delta = here.slope.map((slope, j) => gradA[j] * slope);
    }
    gradA = w.map((leaving) => dot(here.delta, leaving));
  }
}

function dot(u, v) {
  let total = 0;
  for (let i = 0; i < u.length; i++) total = add(total, u[i] * v[i]);
  return total;
}

// All that a batch gives: rows[r][l] as above, each row's loss, their mean, and grads[l] = {w, b}.
export function trace(net, xs, ys) {
  const rows = xs.map((x) => forward(net, x));
  const losses = rows.map((seen, r) => LOSSES[net.loss].value(seen.at(-1), ys[r]));
  const zeros = (row) => row.map(() => 0);
  const grads = net.layers.map(({ w }) => ({ w: w.map(zeros), b: zeros(w[0]) }));
  rows.forEach((seen, r) => {
    backward(net, seen, ys[r], 1 / xs.length);
    seen.forEach(({ input, delta }, l) => {
      const { w, b } = grads[l];
      for (let j = 0; j < delta.length; j++) b[j] = add(b[j], delta[j]);
      for (let i = 0; i < input.length; i++) {
        for (let j = 0; j < delta.length; j++) w[i][j] = add(w[i][j], input[i] * delta[j]);
      }
    });
  });
  return { rows, losses, loss: sum(losses) / xs.length, grads };
}

// The network after one step of gradient descent.
export function descend(net, grads, rate) {
  const move = (values, slopes) => values.map((value, j) => subtract(value, rate * slopes[j]));
  const layers = net.layers.map(({ w, b, activation }, l) => ({
    w: w.map((leaving, i) => move(leaving, grads[l].w[i])),
    b: b && move(b, grads[l].b),
    activation,
  }));
  return { ...net, layers };
}
