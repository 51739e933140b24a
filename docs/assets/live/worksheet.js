// The worksheet: a form for a problem, its steps, and the address that holds both.

import { followAddress, isSharedLink, writeAddress } from "./address.js";
import { LOSSES } from "./delta-rule.js";
import { reader } from "./numbers.js";
import { button, field, html, menu, showProblems } from "./page.js";
import { count, HIDDEN, OUTPUT, PRESETS, readProblem, readSizes, toPython } from "./problem.js";
import { Stepper } from "./stepper.js";

const line = (name) => html("input", { name, autocapitalize: "off" });
const lines = (name) => html("textarea", { name, autocapitalize: "off", wrap: "off" });

const layers = html("div", { class: "layers" });
const form = html(
  "form",
  {
    oninput: edit,
    onchange: (event) => event.target.options && edit(),
    onsubmit: (event) => event.preventDefault(),
  },
  html(
    "div",
    { class: "fields" },
    field("Sizes", line("sizes"), "inputs, hidden layers, outputs"),
    field("Loss", menu("loss", Object.keys(LOSSES))),
    field("Inputs", lines("x"), "a line for each row"),
    field("Targets", lines("y"), "a line for each row"),
  ),
  layers,
  html(
    "div",
    { class: "fields" },
    field("Learning rate", line("rate")),
    field("Updates", line("updates"), "the first is written out"),
    field("Digits shown", line("digits")),
  ),
);
const presets = Object.entries(PRESETS).map(([name, fields]) => button(name, () => open(fields)));
const ownButton = button("Your own", () => open(own));
const stepper = new Stepper(() => save());
const notice = html("p", { class: "problem", role: "status" });
const copied = html("output", { class: "right" });
const python = html("pre", { hidden: "" });
const tools = html(
  "div",
  {},
  html(
    "div",
    { class: "controls" },
    button("Copy a link to this problem", () => copy(save())),
    button("Show it in Python", () => copy(python.textContent, true)),
    copied,
  ),
  python,
);

const controls = () => [...form.querySelectorAll("[name]")];
const typed = () => Object.fromEntries(controls().map(({ name, value }) => [name, value]));
const putAside = {}; // what was typed in layers that are gone, in case they come back
let own = null; // the latest problem that was not one of the examples

// One group of fields a layer. While the sizes cannot be read, the groups stay as they are.
function layOut(fields) {
  const sizes = reader(fields).take("sizes", readSizes);
  if (!sizes || layers.dataset.sizes === String(sizes)) return;
  layers.dataset.sizes = sizes;
  Object.assign(putAside, fields);
  const groups = sizes.slice(1).map((width, before) => {
    const [l, isLast] = [before + 1, before === sizes.length - 2];
    const shape = `${count(sizes[before], "line")} (from) of ${count(width, "number")} (to)`;
    return html(
      "fieldset",
      {},
      html("legend", {}, `Layer ${l}${isLast ? ", the output" : ""}`),
      field("Activation", menu(`f${l}`, isLast ? OUTPUT : HIDDEN)),
      field("Weights", lines(`w${l}`), shape),
      field("Biases", line(`b${l}`), `${count(width, "number")}, or empty for none`),
    );
  });
  layers.replaceChildren(...groups);
  for (const control of layers.querySelectorAll("[name]"))
    control.value = putAside[control.name] ?? control.value;
}

function update(place, marks) {
  layOut(typed());
  const fields = typed();
  const { problem, problems } = readProblem(fields);
  showProblems(form, problems);
  for (const area of form.querySelectorAll("textarea"))
    area.rows = Math.min(10, Math.max(2, area.value.split("\n").length));
  const example = Object.keys(PRESETS).find((title) =>
    Object.entries(PRESETS[title]).every(([name, text]) => fields[name] === text),
  );
  for (const preset of presets) preset.setAttribute("aria-pressed", preset.textContent === example);
  if (!example) own = fields;
  ownButton.hidden = !example || !own;
  stepper.element.hidden = tools.hidden = !problem;
  notice.textContent = problem
    ? ""
    : "Mend the marked fields above, and the steps will appear here.";
  copied.textContent = "";
  if (!problem) return;
  const steps = stepper.show(problem, place, marks);
  python.textContent = toPython(problem);
  if (steps.some((step) => step.lines.some(({ value }) => !Number.isFinite(value)))) {
    notice.textContent = "Some numbers grow too large to hold. Lower the rate, or the weights.";
  }
}

function fill(fields, place, marks) {
  Object.keys(putAside).forEach((name) => delete putAside[name]);
  layOut(
    fields.sizes && reader(fields).take("sizes", readSizes) ? fields : Object.values(PRESETS)[0],
  );
  for (const control of controls())
    control.value = fields[control.name] ?? control.options?.[0].value ?? "";
  update(place, marks);
}

function open(fields) {
  fill(fields, { ...stepper.state, step: 1 });
  save({ isNewEntry: true });
}

function edit() {
  update(stepper.state);
  save();
}

function save(options) {
  writeAddress({ ...typed(), ...stepper.state }, { unshared: stepper.marks, ...options });
  return location.href;
}

async function copy(text, isPython = false) {
  if (isPython) python.hidden = false;
  try {
    await navigator.clipboard.writeText(text);
    copied.textContent = "Copied.";
  } catch {
    copied.textContent = isPython ? "Copy it from below." : "Copy it from the address bar."; // no clipboard over plain HTTP
  }
}

document
  .getElementById("sheet")
  .replaceChildren(
    html("div", { class: "controls", role: "group", "aria-label": "Examples" }, presets, ownButton),
    form,
    notice,
    stepper.element,
    tools,
  );
followAddress((address, marks) => {
  const given = { updates: "1", digits: "7", ...address };
  fill("sizes" in address ? given : Object.values(PRESETS)[0], address, marks);
});
if (isSharedLink("sizes") && !stepper.element.hidden) stepper.scrollIntoView();
