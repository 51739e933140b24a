// Shows a problem one step at a time: the picture, the buttons and the sums, or a quiz on them.

import { mark } from "./marking.js";
import { BadField, format } from "./numbers.js";
import { button, html, onWidth } from "./page.js";
import { drawPicture } from "./picture.js";
import { writeSteps } from "./steps.js";
import { typeset } from "./typeset.js";

export class Stepper {
  // `onMove` is called when the reader has changed `state` or `marks`.
  constructor(onMove) {
    this.onMove = onMove;
    this.picture = html("div", { class: "picture" });
    this.hint = html("small", {}, "The picture scrolls sideways.");
    this.title = html("p", { class: "title", "aria-live": "polite" });
    this.sums = html("div", { class: "sums" });
    this.announcer = html("span", { class: "spoken", role: "status" }); // the focus leaves a mark
    this.slider = html("input", {
      type: "range",
      min: 1,
      value: 1,
      "aria-label": "Step",
      oninput: () => this.draw(),
      onchange: onMove,
    });
    this.quiz = html("input", { type: "checkbox", onchange: () => this.move(0) });
    this.slider.autocomplete = this.quiz.autocomplete = "off";
    this.next = button("Next", (event) => {
      this.move(1);
      if (!event.detail) this.sums.querySelector("input")?.focus(); // by a key, not by a click
    });
    const controls = [button("Back", () => this.move(-1)), this.slider, this.next];
    this.element = html(
      "div",
      { class: "stepper" },
      html("div", {}, this.picture, this.hint),
      html(
        "div",
        {},
        html("div", { class: "controls" }, controls),
        html("label", { class: "tick" }, this.quiz, " Hide the answers, and mark mine"),
        this.title,
        this.sums,
        this.announcer,
      ),
    );
    onWidth(this.picture, () => this.steps && this.drawPicture());
    document.addEventListener("keydown", (event) => this.onKey(event));
  }

  get state() {
    return { step: this.slider.value, ...(this.quiz.checked && { quiz: "1" }) };
  }

  // `marks` has what was said of each answered line, by its id. Returns the steps.
  show(problem, { step, quiz }, marks = {}, byNode = false) {
    Object.assign(this, { problem, marks }, writeSteps(problem, byNode));
    this.slider.max = this.steps.length;
    this.slider.value = Number.parseInt(step) || 1; // the slider keeps it in range
    this.quiz.checked = Boolean(quiz);
    this.draw();
    return this.steps;
  }

  // The picture and the step or, if both do not fit, the step's first line and what is above it.
  async scrollIntoView() {
    await document.fonts.ready;
    this.element.scrollIntoView();
    this.sums.firstChild?.scrollIntoView({ block: "nearest" });
  }

  move(by) {
    this.slider.value = this.slider.valueAsNumber + by;
    this.draw();
    this.onMove();
  }

  // The arrow keys work whenever the steps are on the screen and no field wants them.
  onKey(event) {
    // The theme turns the page at these, and a stray answer may hold them.
    if ([".", ",", "n", "p"].includes(event.key)) event.stopPropagation();
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const isTaken = event.target.closest("textarea, select, input:not([type=checkbox])");
    const { top, bottom, height } = this.element.getBoundingClientRect();
    if (!by || isTaken || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (height && top < innerHeight && bottom > 0) {
      event.preventDefault();
      this.move(by);
    }
  }

  get step() {
    return this.steps[this.slider.value - 1];
  }

  isHidden = (line) => this.quiz.checked && !(line.id in this.marks);

  draw() {
    const { phase, title, lines } = this.step;
    this.element.dataset.phase = phase;
    this.title.replaceChildren(
      `Step ${this.slider.value} of ${this.steps.length}. `,
      html("strong", {}, title),
    );
    this.slider.setAttribute("aria-valuetext", this.title.textContent);
    this.sums.replaceChildren(...lines.map((line) => this.drawLine(line)));
    this.drawPicture();
  }

  drawPicture() {
    const [{ step, problem, label }, isResult] = [this, this.step.phase === "result"];
    const earlier = isResult
      ? []
      : this.steps.slice(0, this.slider.value - 1).flatMap(({ lines }) => lines);
    const known = new Set(
      [...earlier, ...step.lines.filter((line) => !this.isHidden(line))].map((line) => line.draws),
    );
    const isOpen = isResult && !step.lines.some(this.isHidden);
    const isKnown = (name) => known.has(name) || (isOpen && !name.startsWith("δ"));
    const width = this.picture.clientWidth;
    this.picture.replaceChildren(drawPicture(problem, step, { label, isKnown, width }));
    this.hint.hidden = this.picture.scrollWidth <= width + 1;
    const lit = this.picture.querySelector("circle.lit"); // a deep network scrolls sideways
    if (lit) this.picture.scrollLeft = lit.cx.baseVal.value - width / 2;
  }

  drawLine(line) {
    const { symbol, formula, numbers, value } = line;
    const result = format(value, this.problem.digits);
    const middle = (this.isHidden(line) ? [formula] : [formula, numbers])
      .filter(Boolean)
      .map(withoutOuterBrackets);
    const sides = middle.filter((side) => side !== result).map((side) => typeset(`= ${side}`));
    const isMarked = this.quiz.checked && !this.isHidden(line);
    const end = this.isHidden(line) ? this.question(line) : html("b", {}, `= ${result}`);
    return html(
      "div",
      { class: "sum", "data-symbol": symbol },
      html("div", { class: "formula" }, typeset(symbol), sides, end),
      isMarked && html("output", { class: "right" }, this.marks[line.id]),
    );
  }

  question(line) {
    const input = html("input", {
      "aria-label": `Your answer for ${line.symbol}`,
      autocomplete: "off",
      size: 11,
    });
    const verdict = html("output", { class: "problem" });
    const reveal = (message) => {
      this.marks[line.id] = message;
      const boxes = [...this.sums.querySelectorAll("input")];
      const following = boxes[boxes.indexOf(input) + 1] ?? boxes.find((box) => box !== input);
      form.closest(".sum").replaceWith(this.drawLine(line));
      (following ?? this.next).focus();
      this.announcer.textContent = message;
      this.drawPicture();
      this.onMove();
    };
    const onsubmit = (event) => {
      event.preventDefault();
      try {
        const [isRight, message] = mark(input.value, line, this.problem.digits);
        if (isRight) reveal(message);
        else verdict.textContent = message;
      } catch (error) {
        if (!(error instanceof BadField)) throw error;
        verdict.textContent = error.message;
      }
    };
    const form = html(
      "form",
      { onsubmit },
      "=",
      input,
      html("button", {}, "Check"),
      button("Show", () => reveal("")),
      verdict,
    );
    return form;
  }
}

const withoutOuterBrackets = (side) => side.replace(/^\(([^()]*)\)$/, "$1");
