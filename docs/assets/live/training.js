// The explorer's training, in a worker so that a large network never freezes the page.
// The first message holds the settings. Each message is answered with a frame, and each later one runs an epoch.

import { descend, forward, LOSSES, trace } from "./delta-rule.js";
import { DATA, GRID, VARIANCES } from "./experiment.js";

// Seeded numbers from 0 to 1 (Park and Miller's generator), so that an address gives one picture.
function generator(seed) {
  let state = seed;
  const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
  for (let i = 0; i < 3; i++) random(); // the first few are small for a small seed
  return random;
}

const ROWS = 200;
const range = (length) => [...Array(length).keys()];
const centres = range(GRID).map((i) => (2 * i + 1) / GRID - 1);
const grid = centres.flatMap((y) => centres.map((x) => [x, -y]));

function* train({ data, depth, width, activation, initialiser, rate, batch, seed }) {
  const [forData, random] = [generator(1), generator(seed)];
  const ys = range(ROWS).map((r) => [r % 2]);
  const points = ys.map(([label], r) => DATA[data](label, r / ROWS, () => 2 * forData() - 1));
  const scaled = (point) => point.map((value) => 2 * value); // to a variance near 1
  const [xs, sizes] = [points.map(scaled), [2, ...range(depth).map(() => width), 1]];
  const layers = sizes.slice(1).map((outputs, l) => {
    const limit = Math.sqrt(3 * VARIANCES[initialiser](sizes[l], outputs));
    const w = range(sizes[l]).map(() => range(outputs).map(() => limit * (2 * random() - 1)));
    return { w, b: range(outputs).map(() => 0), activation: l < depth ? activation : "sigmoid" };
  });
  let net = { layers, loss: "binary_cross_entropy" };
  let overshoot = 0; // if steps of this epoch raised their own batch's loss by a fifth, the highest it got

  for (;;) {
    const { rows, loss } = trace(net, xs, ys);
    const meanSquare = (l) =>
      rows.reduce((total, seen) => seen[l].delta.reduce((t, d) => t + d * d, total), 0) /
      (ROWS * sizes[l + 1]);
    yield {
      loss,
      overshoot,
      right: rows.filter((seen, r) => Math.round(seen.at(-1).a[0]) === ys[r][0]).length / ROWS,
      deltas: layers.map((_, l) => Math.sqrt(meanSquare(l))),
      outputs: grid.map((point) => forward(net, scaled(point)).at(-1).a[0]),
      points: points.map((point, r) => [...point, ys[r][0]]),
    };
    const order = range(ROWS)
      .map((r) => [random(), r])
      .sort(([p], [q]) => p - q)
      .map(([, r]) => r);
    overshoot = 0;
    for (let first = 0; first < ROWS; first += batch) {
      const taken = order.slice(first, first + batch);
      const before = trace(
        net,
        taken.map((r) => xs[r]),
        taken.map((r) => ys[r]),
      );
      net = descend(net, before.grads, rate);
      const after =
        taken.reduce(
          (total, r) => total + LOSSES[net.loss].value(forward(net, xs[r]).at(-1), ys[r]),
          0,
        ) / taken.length;
      if (after > 1.2 * before.loss) overshoot = Math.max(overshoot, after);
    }
  }
}

let run;
onmessage = ({ data: settings }) => {
  run ??= train(settings);
  postMessage(run.next().value);
};
