// For every page: the site's real address in what readers copy, and tables that fit the screen.
(() => {
  const root = new URL("..", document.currentScript.src).href;
  const WHEEL = /(https?:\/\/\S+\/)jaxnn-[^/\s]+\.whl/;

  for (const code of document.querySelectorAll(".install code")) {
    code.textContent = code.textContent.replace(WHEEL, (wheel, built) =>
      wheel.replace(built, root),
    );
  }

  document.addEventListener("click", async (event) => {
    const link = event.target.closest('a[download][href$=".ipynb"]');
    if (!link) return;
    event.preventDefault();
    const text = await (await fetch(link.href)).text();
    const notebook = new Blob([text.replaceAll(WHEEL.exec(text)[1], root)], {
      type: "application/x-ipynb+json",
    });
    const download = link.pathname.split("/").pop();
    Object.assign(document.createElement("a"), {
      href: URL.createObjectURL(notebook),
      download,
    }).click();
  });

  // A table that is too wide becomes a list of cards, each cell under its column's name.
  const tables = [...document.querySelectorAll("article table:not([class])")];
  for (const table of tables) {
    const names = [...table.querySelectorAll("th")];
    for (const cell of table.querySelectorAll("td")) {
      const name = Object.assign(document.createElement("small"), { className: "column" });
      name.append(...names[cell.cellIndex].cloneNode(true).childNodes);
      cell.toggleAttribute("data-empty", !cell.textContent.trim());
      cell.prepend(name);
    }
  }
  function fit(table) {
    table.removeAttribute("data-cards");
    const isCramped = (cell) => cell.clientWidth < 110 && cell.innerText.length > 45; // a word a line
    const isTooWide =
      table.scrollWidth > table.clientWidth ||
      table.offsetWidth > table.closest("article").clientWidth;
    table.toggleAttribute(
      "data-cards",
      isTooWide || [...table.querySelectorAll("td")].some(isCramped),
    );
  }
  const fitAll = () => tables.forEach(fit);
  fitAll();
  document.fonts.ready.then(fitAll);
  for (const type of ["load", "resize", "toggle"]) addEventListener(type, fitAll, true);
})();
