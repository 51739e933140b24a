// The network at one step: its weights, and each unit's output and delta once they are known.

import { format } from "./numbers.js";
import { svg } from "./page.js";

const [RADIUS, ROW, LINE, LETTER] = [13, 88, 13, 6.2]; // pixels; LETTER is a digit's width, or more

function box({ x, y, text }) {
  const half = (LETTER * text.length) / 2 + 1;
  return { left: x - half, right: x + half, top: y - LINE / 2, bottom: y + LINE / 2 };
}
const overlap = (p, q) =>
  p.left < q.right && q.left < p.right && p.top < q.bottom && q.top < p.bottom;

// Slide each label along its edge to a free spot. Returns null if one of them has none.
function placeLabels(edges, taken) {
  const spots = [...taken];
  const labels = edges.map((edge) => {
    const { x1, y1, x2, y2, text } = edge;
    for (const t of [0.36, 0.3, 0.42, 0.64, 0.7, 0.58, 0.24, 0.76, 0.47, 0.53]) {
      const label = { x: x1 + t * (x2 - x1), y: y1 + t * (y2 - y1), text, edge };
      const isOnOther = (other) =>
        other !== edge && Math.abs(other.y1 + t * (other.y2 - other.y1) - label.y) < LINE / 3;
      if (!edges.some(isOnOther) && !spots.some((spot) => overlap(spot, box(label)))) {
        spots.push(box(label));
        return label;
      }
    }
    return null;
  });
  return labels.includes(null) ? null : labels;
}

// `isKnown` receives a name such as "a 1 0 0": the letter, layer, unit and row.
export function drawPicture({ sizes, xs, digits }, step, { label, isKnown, width }) {
  const { net, found, row, layer, lit, side, phase } = step;
  const isResult = phase === "result";
  const margin = (LETTER * (digits + 7)) / 2 - 6;
  const gap = Math.min(230, Math.max((width - 2 * margin) / (sizes.length - 1), 2 * margin + 22));
  const [wide, high] = [2 * margin + gap * (sizes.length - 1), ROW * Math.max(...sizes) + 4];
  const at = (l, j) => ({ x: margin + gap * l, y: high / 2 - 6 + ROW * (j - (sizes[l] - 1) / 2) });
  const [lines, circles, texts, taken] = [[], [], [], []];
  function write(note, kind) {
    const { left, right, top } = box(note);
    if (kind !== "name")
      texts.push(svg("rect", { x: left, y: top, width: right - left, height: LINE }));
    texts.push(svg("text", { x: note.x, y: note.y, class: kind }, note.text));
  }

  sizes.forEach((size, l) => {
    for (let j = 0; j < size; j++) {
      const [{ x, y }, seen] = [at(l, j), found.rows[row][l - 1]];
      circles.push(
        svg("circle", { cx: x, cy: y, r: RADIUS, class: l === layer && lit.includes(j) && "lit" }),
      );
      write({ x, y, text: label(l, j) }, "name");
      taken.push({ left: x - RADIUS, right: x + RADIUS, top: y - RADIUS, bottom: y + RADIUS });
      const bias = net.layers[l - 1]?.b?.[j];
      const notes = [
        [
          l ? "a" : "x",
          l ? seen.a[j] : xs[row][j],
          -RADIUS - 8,
          !l || isKnown(`a ${l} ${j} ${row}`),
        ],
        ["b", bias, RADIUS + 9, !isResult || isKnown("parameters")],
        [
          "δ",
          seen?.delta[j],
          RADIUS + 9 + (bias === undefined ? 0 : LINE),
          isKnown(`δ ${l} ${j} ${row}`),
        ],
      ];
      for (const [letter, value, drop, isShown] of notes.filter((note) => note[1] !== undefined)) {
        const note = { x, y: y + drop, text: `${letter} ${format(value, digits)}` };
        const { left, right } = box(note);
        note.x += Math.max(0, -left) - Math.max(0, right - wide);
        taken.push(box(note));
        if (isShown) write(note, { a: "output", δ: "delta" }[letter] ?? "given");
      }
    }
  });

  net.layers.forEach(({ w }, before) => {
    const edges = w.flatMap((leaving, i) =>
      leaving.map((weight, j) => {
        const [start, end] = [at(before, i), at(before + 1, j)];
        const isLit =
          side === "in"
            ? layer === before + 1 && lit.includes(j)
            : side === "out" && layer === before && lit.includes(i);
        return {
          x1: start.x,
          y1: start.y,
          x2: end.x,
          y2: end.y,
          isLit,
          text: format(weight, digits),
        };
      }),
    );
    lines.push(
      ...edges.map(({ x1, y1, x2, y2, isLit }) =>
        svg("line", { x1, y1, x2, y2, class: isLit && "lit" }),
      ),
    );
    if (isResult && !isKnown("parameters")) return;
    // If there is no room for all the weights, those of this step will do.
    const inUse = edges.filter((edge) => edge.isLit);
    const labels =
      placeLabels(edges, taken) ?? placeLabels(inUse, taken) ?? placeLabels(inUse, []) ?? [];
    labels.forEach((found) => write(found, found.edge.isLit ? "weight lit" : "weight"));
  });

  const description = `The ${sizes.join("-")} network, with its weights`;
  return svg(
    "svg",
    { width: wide, height: high, role: "img", "aria-label": description },
    lines,
    circles,
    texts,
  );
}
