// Shows one step at a time. jaxnn wrote every number when the site was built.
(() => {
  const widget = document.getElementById("step-through");
  if (!widget) return;
  const slider = widget.querySelector("input");
  const steps = [...widget.querySelectorAll(".step")];

  function show(wanted) {
    slider.value = wanted; // the slider keeps it in range
    const now = slider.valueAsNumber;
    const lit = steps[now].dataset.lit.split(" ");
    widget.dataset.direction = steps[now].dataset.direction;
    slider.setAttribute("aria-valuetext", steps[now].firstChild.textContent);
    steps.forEach((step, number) => (step.hidden = number !== now));
    for (const part of widget.querySelectorAll("[data-part]")) {
      part.classList.toggle("lit", lit.includes(part.dataset.part));
    }
    for (const value of widget.querySelectorAll("[data-from]")) {
      value.style.visibility = Number(value.dataset.from) <= now ? "visible" : "hidden";
    }
  }

  slider.addEventListener("input", () => show(slider.value));
  for (const button of widget.querySelectorAll("button")) {
    button.addEventListener("click", () => show(slider.valueAsNumber + Number(button.dataset.move)));
    button.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (move) show(slider.valueAsNumber + move);
    });
  }
  show(0);
})();
