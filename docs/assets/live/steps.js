// A problem as a list of steps, each with its sums written out. Every value comes from delta-rule.js.
//
// A line is {id, symbol, value, formula, numbers}. Symbols are written as in jaxnn.explain:
// w2[3,1] is entry 3, 1 of layer 2's weights.

import { descend, LOSSES, trace } from "./delta-rule.js";
import { format } from "./numbers.js";

// How each activation and its slope are written. Any other goes by its name.
const WRITTEN = {
  linear: (put, z) => [put`${z}`, put``],
  sigmoid: (put, z, a) => [put`1/(1 + exp(−${z}))`, put`${a}·(1 − ${a})`],
  tanh: (put, z, a) => [put`tanh(${z})`, put`1 − ${a}²`],
  relu: (put, z) => [put`max(0, ${z})`, put`[${z} > 0]`],
  leaky_relu: (put, z) => [put`max(0.01·${z}, ${z})`, put`max(0.01, [${z} ≥ 0])`],
  softplus: (put, z) => [put`ln(1 + exp(${z}))`, put`1/(1 + exp(−${z}))`],
};

// For each loss: one output's term, what is done with the terms' sum, and the slope by one output.
const WRITTEN_LOSSES = {
  mse: (put, a, y) => ({ term: put`(${a} − ${y})²`, slope: put`2·(${a} − ${y})`, isMean: true }),
  half_sse: (put, a, y) => ({ term: put`(${a} − ${y})²/2`, slope: put`(${a} − ${y})` }),
  mae: (put, a, y) => ({
    term: put`abs(${a} − ${y})`,
    slope: put`sign(${a} − ${y})`,
    isMean: true,
  }),
  binary_cross_entropy: (put, a, y) => ({
    term: put`${y}·ln(${a}) + (1 − ${y})·ln(1 − ${a})`,
    slope: put`(${a} − ${y})`,
    isMean: true,
    isNegated: true,
  }),
  cross_entropy: (put, a, y) => ({
    term: put`${y}·ln(${a})`,
    slope: put`(${a} − ${y})`,
    isNegated: true,
  }),
};

// Units are named by layer and place, or, with `byNode`, numbered straight through from 1.
function naming({ sizes, xs }, byNode) {
  const node = (l, j) => sizes.slice(0, l).reduce((total, size) => total + size, j + 1);
  const row = (r) => (xs.length > 1 && r !== undefined ? `${r + 1},` : "");
  if (byNode) {
    return {
      label: node,
      unit: (l, j) => `node ${node(l, j)}`,
      of: (letter, l, j) => `${letter}[${node(l, j)}]`,
      weight: (l, i, j) => `w[${node(l - 1, i)}${node(l, j)}]`,
    };
  }
  return {
    label: (l, j) => j + 1,
    unit: (l, j) => `layer ${l}, unit ${j + 1}`,
    of: (letter, l, j, r) =>
      `${l ? letter : "x"}${l && letter !== "y" ? l : ""}[${row(r)}${j + 1}]`,
    weight: (l, i, j) => `w${l}[${i + 1},${j + 1}]`,
  };
}

class Writer {
  constructor(problem, names) {
    Object.assign(this, problem, { names, found: trace(problem.net, problem.xs, problem.ys) });
    this.depth = this.net.layers.length;
    this.next = descend(this.net, this.found.grads, this.rate);
  }

  // A template that is filled in twice: with its parts' symbols, and with their numbers.
  put = (texts, ...parts) => {
    const fill = (show) => texts.reduce((done, text, i) => done + show(parts[i - 1]) + text);
    const number = ({ value }) => {
      const text = format(value, this.digits);
      return /^−|e/.test(text) ? `(${text})` : text;
    };
    return {
      formula: fill((part) => part.symbol ?? part.formula ?? part),
      numbers: fill((part) => (part.symbol ? number(part) : (part.numbers ?? part))).replace(
        /\((\([^()]*\))\)/g,
        "$1",
      ),
    };
  };

  sum = (terms) => terms.reduce((total, term) => this.put`${total} + ${term}`);
  over = (sum, divisor) => (divisor > 1 ? this.put`${sum}/${divisor}` : sum);
  units = (l) => [...Array(this.sizes[l]).keys()];
  rows = () => [...this.xs.keys()];

  // The quantities. Layer 0 is the input.
  seen = (letter, key, l, j, r) => ({
    symbol: this.names.of(letter, l, j, r),
    value: l ? this.found.rows[r][l - 1][key][j] : this.xs[r][j],
  });
  z = (l, j, r) => this.seen("z", "z", l, j, r);
  a = (l, j, r) => this.seen("a", "a", l, j, r);
  delta = (l, j, r) => ({ ...this.seen("δ", "delta", l, j, r), draws: `δ ${l} ${j} ${r}` });
  gradA = (l, j, r) => this.seen("∂L/∂a", "gradA", l, j, r);
  y = (k, r) => ({ symbol: this.names.of("y", this.depth, k, r), value: this.ys[r][k] });
  w = (l, i, j, { layers } = this.net) => ({
    symbol: this.names.weight(l, i, j),
    value: layers[l - 1].w[i][j],
  });
  b = (l, j, { layers } = this.net) => ({
    symbol: this.names.of("b", l, j),
    value: layers[l - 1].b[j],
  });

  // The weights into a unit and its bias. An index of -1 stands for the bias.
  parameters = (l, j, net) => [
    ...this.units(l - 1).map((i) => [i, this.w(l, i, j, net)]),
    ...(net.layers[0].b ? [[-1, this.b(l, j, net)]] : []),
  ];

  written(l, j, r) {
    const [name, z] = [this.net.layers[l - 1].activation, this.z(l, j, r)];
    if (name === "softmax") {
      const total = this.sum(this.units(l).map((k) => this.put`exp(${this.z(l, k, r)})`));
      return [this.put`exp(${z})/(${total})`];
    }
    return (
      WRITTEN[name]?.(this.put, z, this.a(l, j, r)) ?? [
        this.put`${name}(${z})`,
        this.put`${name}′(${z})`,
      ]
    );
  }

  writtenLoss = (k, r) =>
    WRITTEN_LOSSES[this.net.loss](this.put, this.a(this.depth, k, r), this.y(k, r));

  weightedSum(l, j, r) {
    const terms = this.parameters(l, j, this.net).map(([i, p]) =>
      i < 0 ? this.put`${p}` : this.put`${this.a(l - 1, i, r)}·${p}`,
    );
    return { ...this.z(l, j, r), ...this.sum(terms) };
  }

  output = (l, j, r) => ({
    ...this.a(l, j, r),
    ...this.written(l, j, r)[0],
    draws: `a ${l} ${j} ${r}`,
  });

  loss() {
    const [n, K] = [this.xs.length, this.sizes.at(-1)];
    const lines = this.found.losses.map((value, r) => {
      const { isMean, isNegated } = this.writtenLoss(0, r);
      let total = this.sum(this.units(this.depth).map((k) => this.writtenLoss(k, r).term));
      if (isNegated || (isMean && K > 1)) total = this.put`${isNegated ? "−" : ""}(${total})`;
      return { symbol: n > 1 ? `ℓ[${r + 1}]` : "L", value, ...this.over(total, isMean ? K : 1) };
    });
    if (n === 1) return lines;
    return [
      ...lines,
      { symbol: "L", value: this.found.loss, ...this.put`(${this.sum(lines)})/${n}` },
    ];
  }

  // The loss's slope by a unit's output: from the loss itself, or from the deltas downstream.
  sentBack(l, j, r) {
    if (l < this.depth) {
      return this.sum(
        this.units(l + 1).map((k) => this.put`${this.delta(l + 1, k, r)}·${this.w(l + 1, j, k)}`),
      );
    }
    const { slope, isMean } = this.writtenLoss(j, r);
    return this.over(slope, this.xs.length * (isMean ? this.sizes[l] : 1));
  }

  isCancelled = (l) => l === this.depth && LOSSES[this.net.loss].output;
  isSoftmax = (l) => this.net.layers[l - 1].activation === "softmax";
  gradALine = (l, j, r) => ({ ...this.gradA(l, j, r), ...this.sentBack(l, j, r) });

  deltaLines(l, j, r) {
    const [delta, gradA] = [this.delta(l, j, r), this.gradA(l, j, r)];
    if (this.isCancelled(l)) return [{ ...delta, ...this.sentBack(l, j, r) }];
    if (this.isSoftmax(l)) {
      const mean = this.sum(
        this.units(l).map((k) => this.put`${this.gradA(l, k, r)}·${this.a(l, k, r)}`),
      );
      return [{ ...delta, ...this.put`${this.a(l, j, r)}·(${gradA} − (${mean}))` }];
    }
    const slope = {
      symbol: `f′(${this.z(l, j, r).symbol})`,
      value: this.found.rows[r][l - 1].slope[j],
    };
    return [
      this.gradALine(l, j, r),
      { ...slope, ...this.written(l, j, r)[1] },
      { ...delta, ...this.put`${gradA}·${slope}` },
    ];
  }

  updateLines(l, j) {
    const [rate, grads] = [{ symbol: "η", value: this.rate }, this.found.grads[l - 1]];
    const after = this.parameters(l, j, this.next);
    return this.parameters(l, j, this.net).flatMap(([i, p], place) => {
      const grad = { symbol: `∂L/∂${p.symbol}`, value: i < 0 ? grads.b[j] : grads.w[i][j] };
      const terms = this.rows().map((r) =>
        i < 0
          ? this.put`${this.delta(l, j, r)}`
          : this.put`${this.a(l - 1, i, r)}·${this.delta(l, j, r)}`,
      );
      return [
        { ...grad, ...this.sum(terms) },
        {
          symbol: `new ${p.symbol}`,
          value: after[place][1].value,
          ...this.put`${p} − ${rate}·${grad}`,
        },
      ];
    });
  }

  // Only the results: the parameters, the outputs and the loss.
  summary() {
    const layers = this.net.layers.map((_, l) => l + 1);
    return [
      ...this.rows().flatMap((r) =>
        this.units(this.depth).map((k) => this.output(this.depth, k, r)),
      ),
      { symbol: "L", value: this.found.loss },
      ...layers.flatMap((l) =>
        this.units(l).flatMap((j) => this.parameters(l, j, this.net).map(([, p]) => p)),
      ),
    ].map(({ symbol, value, draws }) => ({ symbol, value, draws }));
  }
}

// Each step has a phase, a title, its lines, and for the picture: the network and what it found,
// the row to show, and the units and the side of them ("in" or "out") whose edges to light.
export function writeSteps(problem, byNode = false) {
  const names = naming(problem, byNode);
  const writer = new Writer(problem, names);
  const { depth, units, rows } = writer;
  const layers = problem.net.layers.map((_, l) => l + 1);
  const steps = [];
  function add(phase, title, lines, l, lit, side, r, { net, found } = writer) {
    const where = r !== undefined && problem.xs.length > 1 ? `, row ${r + 1}` : "";
    steps.push({
      phase,
      title: title + where,
      lines: lines.map((line) => ({ ...line, id: `${steps.length} ${line.symbol}` })),
      layer: l,
      lit,
      side,
      row: r ?? 0,
      net,
      found,
    });
  }
  for (const r of rows()) {
    for (const l of layers) {
      const isJoint = writer.isSoftmax(l); // its outputs need all its sums first
      for (const j of units(l)) {
        const lines = [writer.weightedSum(l, j, r), ...(isJoint ? [] : [writer.output(l, j, r)])];
        add("forward", `Forward: ${names.unit(l, j)}`, lines, l, [j], "in", r);
      }
      if (isJoint)
        add(
          "forward",
          "Forward: softmax",
          units(l).map((j) => writer.output(l, j, r)),
          l,
          units(l),
          "",
          r,
        );
    }
  }
  add("forward", "The loss", writer.loss(), depth, units(depth));
  for (const r of rows()) {
    for (const l of layers.toReversed()) {
      if (writer.isSoftmax(l) && !writer.isCancelled(l)) {
        const lines = units(l).map((j) => writer.gradALine(l, j, r));
        add("backward", "Backward: the loss’s slopes", lines, l, units(l), "", r);
      }
      for (const j of units(l)) {
        add(
          "backward",
          `Backward: the delta of ${names.unit(l, j)}`,
          writer.deltaLines(l, j, r),
          l,
          [j],
          "out",
          r,
        );
      }
    }
  }
  for (const l of layers.toReversed()) {
    for (const j of units(l)) {
      add(
        "update",
        `Update: the weights into ${names.unit(l, j)}`,
        writer.updateLines(l, j),
        l,
        [j],
        "in",
      );
    }
  }
  let net = writer.next;
  for (let done = 1; done < problem.updates; done++) {
    net = descend(net, trace(net, problem.xs, problem.ys).grads, problem.rate);
  }
  const last = new Writer({ ...problem, net }, names);
  const title = problem.updates > 1 ? `After ${problem.updates} updates` : "After the update";
  add("result", title, last.summary(), depth, [], "", undefined, last);
  return { steps, label: names.label };
}
