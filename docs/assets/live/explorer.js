// The explorer: its fields, and one run of training at a time.

import { deltaChart, drawBoundary, lossChart } from "./charts.js";
import { FIELDS, readSettings } from "./experiment.js";
import { format } from "./numbers.js";
import {
  button,
  field,
  html,
  menu,
  onWidth,
  readAddress,
  showProblems,
  writeAddress,
} from "./page.js";

const EPOCHS = 200; // then it pauses

const fields = Object.entries(FIELDS).map(([name, [label, , choices]]) =>
  field(label, Array.isArray(choices) ? menu(name, choices) : html("input", { name })),
);
const form = html(
  "form",
  { class: "fields", onchange: change, onsubmit: (event) => event.preventDefault() },
  fields,
);
const typed = () => Object.fromEntries([...form.elements].map(({ name, value }) => [name, value]));

const play = button("Pause", () =>
  isPlaying() ? runTo(run.asked) : runTo(run.asked < run.end ? run.end : run.end + EPOCHS),
);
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
    play,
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
    Object.assign(run, { frame, isWaiting: false });
    run.losses.push(frame.loss);
    run.overshoots.push(frame.overshoot);
    requestAnimationFrame(() => runTo(run.target));
  };
  worker.postMessage(settings);
  status.textContent = "Starting…";
  advice.textContent = "";
}

function runTo(target) {
  const isLost = run.frame && !Number.isFinite(run.frame.loss);
  run.target = isLost ? run.asked : target;
  run.end = Math.max(run.end, target);
  if (isPlaying() && !run.isWaiting) {
    Object.assign(run, { asked: run.asked + 1, isWaiting: true });
    run.worker.postMessage(null);
  }
  play.textContent = isPlaying() ? "Pause" : "Train";
  draw();
}

function draw() {
  if (!run.frame) return;
  const { loss, right } = run.frame;
  const shown = Number.isFinite(loss) ? format(loss, 3) : "too large to hold";
  status.textContent = `Epoch ${run.losses.length - 1}: loss ${shown}, ${Math.round(100 * right)}% right`;
  const message = diagnose(run);
  if (advice.textContent !== message) advice.textContent = message;
  drawBoundary(canvas, run.frame);
  losses.replaceChildren(lossChart(losses.clientWidth, run));
  deltas.replaceChildren(deltaChart(deltas.clientWidth, run.frame.deltas));
}

// What a run that is not learning looks like, in words.
function diagnose({ losses: curve, overshoots, frame: { loss, right, deltas: sizes } }) {
  if (!Number.isFinite(loss)) return "The loss blew up: the rate is far too high.";
  if (curve.length < 30 || right > 0.9) return "";
  if (Math.min(...curve.slice(0, -20)) - Math.min(...curve) > 0.01) return "";
  if (Math.max(...overshoots) > curve[0])
    return "Steps overshoot, and raise the loss: the rate is too high.";
  if (sizes[0] <= sizes.at(-1) / 1000)
    return "The loss hardly moves: almost nothing reaches the first layer’s deltas.";
  return "The loss hardly moves: the rate is too low, or the network too simple.";
}

function change() {
  writeAddress(typed());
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
    change();
    form.scrollIntoView();
  });
}

document.getElementById("explorer").replaceChildren(form, results);
fill(readAddress());
onWidth(losses, draw);
start(matchMedia("(prefers-reduced-motion: reduce)").matches ? 0 : EPOCHS);
