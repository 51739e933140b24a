// The explorer's three pictures.

import { GRID } from "./experiment.js";
import { svg } from "./page.js";

const COLOURS = [
  [31, 119, 180],
  [255, 127, 14],
];
const [HEIGHT, LEFT, TOP, BOTTOM] = [150, 46, 8, 116]; // pixels

export function drawBoundary(canvas, { outputs, points }) {
  const image = new ImageData(GRID, GRID);
  outputs.forEach((a, i) =>
    image.data.set([...COLOURS[a > 0.5 ? 1 : 0], 256 * Math.abs(a - 0.5)], 4 * i),
  );
  const small = new OffscreenCanvas(GRID, GRID);
  small.getContext("2d").putImageData(image, 0, 0);
  const [pen, half] = [canvas.getContext("2d"), canvas.width / 2];
  pen.clearRect(0, 0, 2 * half, 2 * half);
  pen.drawImage(small, 0, 0, 2 * half, 2 * half);
  pen.strokeStyle = "white";
  for (const [x, y, label] of points) {
    pen.beginPath();
    pen.arc(half * (1 + x), half * (1 - y), 7, 0, 2 * Math.PI);
    pen.fillStyle = `rgb(${COLOURS[label]})`;
    pen.fill();
    pen.stroke();
  }
}

// A logarithmic axis of whole powers of ten that holds all the values. `draw` receives a function from value to y.
function chart(width, across, values, draw) {
  const powers = values.map(Math.log10).filter(Number.isFinite);
  const [low, high] = [Math.floor(Math.min(...powers)), Math.ceil(Math.max(...powers))];
  const y = (value) => {
    const power = Number.isNaN(value) ? high : Math.min(high, Math.max(low, Math.log10(value)));
    return BOTTOM - ((BOTTOM - TOP) * (power - low)) / (high - low);
  };
  const parts = [svg("text", { x: (LEFT + width) / 2, y: HEIGHT - 8 }, across)];
  for (let power = high; power >= low; power -= Math.ceil((high - low) / 5)) {
    const [at, label] = [
      y(10 ** power),
      Math.abs(power) < 4 ? 10 ** power : `1e${power}`.replace("-", "−"),
    ];
    parts.push(
      svg("line", { x1: LEFT, x2: width, y1: at, y2: at }),
      svg("text", { x: LEFT / 2 - 2, y: at }, label),
    );
  }
  return svg("svg", { width, height: HEIGHT, "aria-hidden": true }, parts, draw(y));
}

const tick = (x, label) => svg("text", { x, y: BOTTOM + 11 }, label);

export function lossChart(width, { losses, previous, overshoots, end }) {
  const last = Math.max(end, previous.length - 1);
  const spikes = overshoots.map((loss) => Math.min(loss, 99)); // one of 1e18 would flatten the rest
  const x = (epoch) => LEFT + 4 + ((width - LEFT - 20) * epoch) / last;
  return chart(width, "epoch", [0.11, 0.9, ...losses, ...previous, ...spikes], (y) => [
    ...spikes.map(
      (top, at) =>
        top > 0 &&
        svg("line", { class: "overshoot", x1: x(at), x2: x(at), y1: y(losses[at]), y2: y(top) }),
    ),
    ...Object.entries({ previous, current: losses }).map(([kind, curve]) =>
      svg("polyline", {
        class: kind,
        points: curve.map((loss, epoch) => `${x(epoch)},${y(loss)}`).join(" "),
      }),
    ),
    ...[0, Math.round(last / 2), last].map((epoch) => tick(x(epoch), epoch)),
  ]);
}

export function deltaChart(width, deltas) {
  const step = (width - LEFT) / deltas.length;
  return chart(
    width,
    "layer, from the first to the output",
    [2e-6, 9e-3, ...deltas.map((size) => size / 2), ...deltas],
    (y) =>
      deltas.flatMap((size, l) => [
        size === 0 && step > 12 && svg("text", { x: LEFT + step * (l + 0.5), y: BOTTOM - 9 }, "0"),
        svg("rect", {
          x: LEFT + step * (l + 0.15),
          width: step * 0.7,
          y: y(size),
          height: BOTTOM - y(size),
        }),
        l % Math.ceil(18 / step) === 0 && tick(LEFT + step * (l + 0.5), l + 1),
      ]),
  );
}
