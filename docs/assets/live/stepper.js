// Shows a problem one step at a time: the picture, the buttons and the sums, or a quiz on them.

import { BadField, format, mark } from "./numbers.js";
import { button, html, onWidth } from "./page.js";
import { drawPicture } from "./picture.js";
import { writeSteps } from "./steps.js";
import { typeset } from "./typeset.js";

export class Stepper {
  // `onMove` is called when the reader has changed `step` or `isQuiz`.
  constructor(onMove) {
    this.onMove = onMove;
    this.picture = html("div", { class: "picture" });
    this.hint = html("small", {}, "The picture scrolls sideways.");
    this.title = html("p", { class: "title", "aria-live": "polite" });
    this.sums = html("div", { class: "sums" });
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
    const controls = [
      button("Back", () => this.move(-1)),
      this.slider,
      button("Next", () => this.move(1)),
    ];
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
      ),
    );
    onWidth(this.picture, () => this.steps && this.drawPicture());
    document.addEventListener("keydown", (event) => this.onKey(event));
  }

  get state() {
    return { step: this.slider.value, ...(this.quiz.checked && { quiz: "1" }) };
  }

  // Returns the steps, so that the caller can see what they hold.
  show(problem, { step, quiz }, byNode = false) {
    Object.assign(this, { problem, answered: new Set() }, writeSteps(problem, byNode));
    this.slider.max = this.steps.length;
    this.slider.value = Number.parseInt(step) || 1; // the slider keeps it in range
    this.quiz.checked = Boolean(quiz);
    this.draw();
    return this.steps;
  }

  move(by) {
    this.slider.value = this.slider.valueAsNumber + by;
    this.draw();
    this.onMove();
  }

  // The arrow keys work whenever the steps are on the screen and no field wants them.
  onKey(event) {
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

  isHidden = (line) => this.quiz.checked && !this.answered.has(line);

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
    const end = this.isHidden(line) ? this.question(line) : html("b", {}, `= ${result}`);
    return html(
      "div",
      { class: "sum", "data-symbol": symbol, tabindex: -1 },
      html("div", { class: "formula" }, typeset(symbol), sides, end),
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
      this.answered.add(line);
      const [old, shown] = [form.closest(".sum"), this.drawLine(line)];
      shown.append(html("output", { class: "right" }, message));
      old.replaceWith(shown);
      shown.focus();
      this.drawPicture();
    };
    const onsubmit = (event) => {
      event.preventDefault();
      try {
        const [isRight, message] = mark(input.value, line.value, this.problem.digits);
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
