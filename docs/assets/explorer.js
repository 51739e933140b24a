// Draws one moment of one run. jaxnn trained them all when the site was built.
(() => {
  const widget = document.getElementById("explorer");
  if (!widget) return;
  const find = (selector) => widget.querySelector(selector);
  const { runs, points, grid, every } = JSON.parse(find("script").textContent);
  const [slider, button, menus] = [find("input"), find("button"), [...widget.querySelectorAll("select")]];
  const COLOURS = [[31, 119, 180], [255, 127, 14]];

  function drawBoundary(frame, rows) {
    const image = new ImageData(grid, grid);
    [...atob(frame.pixels)].forEach((character, i) => {
      const lean = character.charCodeAt(0) - 127.5;
      image.data.set([...COLOURS[lean > 0 ? 1 : 0], Math.abs(lean)], 4 * i);
    });
    const small = new OffscreenCanvas(grid, grid);
    small.getContext("2d").putImageData(image, 0, 0);
    const pen = find("canvas").getContext("2d");
    const half = pen.canvas.width / 2;
    pen.clearRect(0, 0, 2 * half, 2 * half);
    pen.drawImage(small, 0, 0, 2 * half, 2 * half);
    pen.strokeStyle = "white";
    for (const [x, y, label] of rows) {
      pen.beginPath();
      pen.arc(half * (1 + x), half * (1 - y), 6, 0, 2 * Math.PI);
      pen.fillStyle = `rgb(${COLOURS[label]})`;
      pen.fill();
      pen.stroke();
    }
  }

  // A chart with a logarithmic axis from 10^low to 10^high. `draw` gets a function from power to y.
  function chart(svg, title, low, high, draw) {
    const y = (power) => 130 - (106 * (Math.min(high, Math.max(low, power)) - low)) / (high - low);
    const ticks = [low, (low + high) / 2, high].map(
      (power) => `<line x1="44" x2="296" y1="${y(power)}" y2="${y(power)}"/>
        <text x="22" y="${y(power) + 4}">1e${power}</text>`,
    );
    svg.innerHTML = `<text class="name" x="170" y="14">${title}</text>${ticks.join("")}${draw(y)}`;
  }

  function show() {
    const { frames, losses } = runs[menus.map((menu) => menu.value).join("/")];
    const epoch = slider.valueAsNumber;
    const frame = frames[epoch / every];
    find("output").textContent = `Epoch ${epoch}: loss ${losses[epoch]}, ${frame.right}% right`;
    drawBoundary(frame, points[menus[0].value]);
    chart(find(".loss"), "Loss by epoch", -5, 1, (y) => {
      const x = (at) => 48 + (240 * at) / slider.max;
      const line = losses.map((loss, at) => `${x(at)},${y(Math.log10(loss))}`).join(" ");
      return `<polyline points="${line}"/>
        <circle class="lit" cx="${x(epoch)}" cy="${y(Math.log10(losses[epoch]))}" r="4"/>
        <text x="${x(0)}" y="145">0</text><text x="${x(slider.max)}" y="145">${slider.max}</text>`;
    });
    chart(find(".deltas"), "Size of the deltas by layer", -10, -2, (y) => {
      const width = 248 / frame.deltas.length;
      const bar = (power, i) => `<rect x="${48 + width * (i + 0.15)}" width="${width * 0.7}"
        y="${y(power)}" height="${130 - y(power)}"/><text x="${48 + width * (i + 0.5)}" y="145">${i + 1}</text>`;
      return frame.deltas.map(bar).join("");
    });
  }

  let timer = null;
  function pause() {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  }
  button.addEventListener("click", () => {
    if (timer) return pause();
    if (slider.value === slider.max) slider.value = 0;
    button.textContent = "Pause";
    show();
    timer = setInterval(() => {
      slider.stepUp();
      show();
      if (slider.value === slider.max) pause();
    }, 250);
  });
  slider.addEventListener("input", pause);
  widget.addEventListener("input", show);
  show();
})();
