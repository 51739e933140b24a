// What the widgets share: making elements, and fitting them to the page.

const SPACES = { svg: "http://www.w3.org/2000/svg", math: "http://www.w3.org/1998/Math/MathML" };

// Children that are text stay text: nothing here parses HTML.
function maker(space) {
  return (tag, attributes = {}, ...children) => {
    const made = space ? document.createElementNS(space, tag) : document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (typeof value === "function") made.addEventListener(name.slice(2), value);
      else if (value !== false) made.setAttribute(name, value);
    }
    made.append(...children.flat().filter((child) => child !== false));
    return made;
  };
}
export const [html, svg, mathml] = [maker(), maker(SPACES.svg), maker(SPACES.math)];

export const button = (text, onclick) => html("button", { type: "button", onclick }, text);

export function menu(name, choices) {
  return html(
    "select",
    { name },
    choices.map((choice) => html("option", {}, choice)),
  );
}

// A control with its label, and a place for a message about it.
export function field(label, control, hint = "") {
  const id = `field-${control.name}`;
  Object.assign(control, { id, autocomplete: "off", spellcheck: false });
  control.setAttribute("aria-describedby", `${id}-hint ${id}-problem`);
  return html(
    "div",
    { class: "field" },
    html("label", { for: id }, label),
    control,
    html("small", { id: `${id}-hint` }, hint),
    html("small", { id: `${id}-problem`, class: "problem", role: "alert" }),
  );
}

// Show each message beside the field of its name, and clear the others.
export function showProblems(form, problems) {
  for (const control of form.querySelectorAll(".field [name]")) {
    const [message, place] = [problems[control.name] ?? "", control.parentNode.lastChild];
    control.setAttribute("aria-invalid", Boolean(message));
    if (place.textContent !== message) place.textContent = message;
  }
}

// Call `draw` with the element's width, now and whenever that changes.
export function onWidth(element, draw) {
  let width = 0;
  new ResizeObserver(() => {
    if (element.clientWidth && element.clientWidth !== width) {
      width = element.clientWidth;
      requestAnimationFrame(draw);
    }
  }).observe(element);
}
