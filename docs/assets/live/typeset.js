// One side of an equation, as text that wraps between terms, with its symbols in MathML.

import { html, mathml } from "./page.js";

const SYMBOL = /([a-zδℓ]\d?\[[\d,]+\]|\b[Lf]\b|η)/;

function symbol(text) {
  const [, letter, layer, indices] = /^(.)(\d?)\[?([\d,]*)/.exec(text);
  const parts = [mathml("mi", {}, letter)];
  if (indices) parts.push(mathml("mn", {}, indices));
  if (layer) parts.push(mathml("mtext", {}, `(${layer})`));
  return mathml("math", {}, mathml(["mrow", "msub", "msubsup"][parts.length - 1], {}, parts));
}

// A browser breaks inside a box only if the box is wider than a whole line. So the outer boxes are
// the terms, and those within them the factors, and then what stands in brackets.
function boxes(text) {
  const depth = (end) =>
    text.slice(0, end).split("(").length - text.slice(0, end).split(")").length;
  const places = [...text.matchAll(/ [+−×] |(?<=\))\/\(/g)].filter(({ index }) => index > 0);
  if (!places.length) return text.split(SYMBOL).map((part, i) => (i % 2 ? symbol(part) : part));
  const cost = (place) => 2 * depth(place.index) + !/[+−]/.test(place[0]);
  const least = Math.min(...places.map(cost));
  const cuts = [0, ...places.filter((place) => cost(place) === least).map(({ index }) => index)];
  return cuts.map((cut, i) => html("span", {}, boxes(text.slice(cut, cuts[i + 1]))));
}

export function typeset(text) {
  const spaced = text.replaceAll("·", " × ").replace(/(∂L\/∂\S+?\]) ×/g, "($1) ×");
  return html("span", { "data-text": text }, boxes(spaced));
}
