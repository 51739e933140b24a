// The explorer: its fields, and one run of training at a time.

import { followAddress, writeAddress } from "./address.js";
import { advise } from "./advice.js";
import { deltaChart, drawBoundary, lossChart } from "./charts.js";
import { FIELDS, readSettings } from "./experiment.js";
import { format } from "./numbers.js";
import { button, field, html, menu, onWidth, showProblems } from "./page.js";

const EPOCHS = 200; // then it pauses

const fields = Object.entries(FIELDS).map(([name, [label, , choices]]) =>
  field(label, Array.isArray(choices) ? menu(name, choices) : html("input", { name })),
);
const form = html(
  "form",
  { class: "fields", onchange: () => change(), onsubmit: (event) => event.preventDefault() },
  fields,
);
const typed = () => Object.fromEntries([...form.elements].map(({ name, value }) => [name, value]));

// Two buttons, not a toggle: a click first leaves the field, which may itself start a run.
const train = button("Train", () => runTo(run.asked < run.end ? run.end : run.end + EPOCHS));
const pause = button("Pause", () => runTo(run.asked));
const [status, advice] = [
  html("span", { class: "status" }),
  html("p", { class: "advice", role: "status" }),
];
const canvas = html("canvas", {
  width: 600,
  height: 600,
  role: "img",
  "aria-label": "The rows, over the regions that the network gives to each class",
});
const [losses, deltas] = [html("div", { class: "losses" }), html("div", { class: "deltas" })];
const key = (...entries) =>
  html(
    "p",
    { class: "key" },
    entries.map(([kind, text]) => html("span", { class: kind }, text)),
  );
const heading = (text) => html("p", { class: "title" }, html("strong", {}, text));
const results = html(
  "div",
  {},
  html(
    "div",
    { class: "controls" },
    train,
    pause,
    button("One epoch", () => runTo(run.asked + 1)),
    button("Start again", () => start(0)),
    status,
  ),
  advice,
  html(
    "div",
    { class: "panels" },
    html(
      "div",
      {},
      canvas,
      key(["zero", "class 0"], ["one", "class 1"], ["", "Shading is what the network says."]),
    ),
    html(
      "div",
      {},
      heading("Loss"),
      losses,
      key(
        ["current", "this run"],
        ["previous", "the run before"],
        ["overshoot", "a step overshot, and raised its batch’s loss"],
      ),
      heading("Size of the deltas"),
      deltas,
    ),
  ),
);

// `asked` epochs have been asked of the worker. It is asked for more, one at a time, up to `target`.
let run = { losses: [] };
const isPlaying = () => run.asked < run.target;

function start(target) {
  run.worker?.terminate();
  const { settings, problems } = readSettings(typed());
  showProblems(form, problems);
  results.hidden = Object.keys(problems).length > 0;
  if (results.hidden) return;
  const worker = new Worker(new URL("training.js", import.meta.url), { type: "module" });
  const previous = run.losses.length > 1 ? run.losses : (run.previous ?? []);
  run = {
    worker,
    previous,
    losses: [],
    overshoots: [],
    asked: 0,
    target,
    end: EPOCHS,
    isWaiting: true,
  };
  worker.onmessage = ({ data: frame }) => {
    if (run.worker !== worker) return;
    Object.assign(run, { frame, first: run.first ?? frame, isWaiting: false });
    run.losses.push(frame.loss);
    run.overshoots.push(frame.overshoot);
    requestAnimationFrame(() => runTo(run.target));
  };
  worker.postMessage(settings);
  draw();
}

function runTo(target) {
  const isLost = run.frame && !Number.isFinite(run.frame.loss);
  run.target = isLost ? run.asked : target;
  run.end = Math.max(run.end, target);
  if (isPlaying() && !run.isWaiting) {
    Object.assign(run, { asked: run.asked + 1, isWaiting: true });
    run.worker.postMessage(null);
  }
  draw();
}

function draw() {
  train.setAttribute("aria-pressed", isPlaying());
  pause.setAttribute("aria-pressed", !isPlaying());
  status.textContent = run.frame ? describe(run.frame) : "Starting…";
  // Advice waits for the run to rest. From one epoch to the next it would come and go.
  const message = isPlaying() || run.isWaiting ? "" : advise(run);
  if (advice.textContent !== message) advice.textContent = message;
  drawBoundary(canvas, run.frame ?? { outputs: [], points: [] });
  losses.replaceChildren(lossChart(losses.clientWidth, run));
  deltas.replaceChildren(deltaChart(deltas.clientWidth, run.frame?.deltas ?? []));
}

function describe({ loss, right }) {
  const shown = Number.isFinite(loss) ? format(loss, 3) : "too large to hold";
  return `Epoch ${run.losses.length - 1}: loss ${shown}, ${Math.round(100 * right)}% right`;
}

function change(options) {
  writeAddress(typed(), options);
  start(EPOCHS);
}

function fill(given) {
  for (const control of form.elements)
    control.value = given[control.name] ?? FIELDS[control.name][1];
}

// The page's suggestions are links. Following one in place keeps the run before, to compare with.
for (const link of document.querySelectorAll('article a[href^="?"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    fill(Object.fromEntries(new URLSearchParams(link.search)));
    change({ isNewEntry: true });
    form.scrollIntoView();
  });
}

document.getElementById("explorer").replaceChildren(form, results);
onWidth(losses, draw);
followAddress((address) => {
  fill(address);
  start(matchMedia("(prefers-reduced-motion: reduce)").matches ? 0 : EPOCHS);
});
