"""The built site in headless Chromium, served from loopback with every other request refused."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").rglob("*.md"))
CHROMIUM = shutil.which("chromium")

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")


@pytest.fixture(scope="module")
def address():
    handler = partial(SimpleHTTPRequestHandler, directory=ROOT / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, address):
    """A page as narrow as a phone. It must end with no error and no outside request."""
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    page = browser.new_page(base_url=address, viewport={"width": 375, "height": 800})
    page.route(lambda url: not url.startswith(address), refuse)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    yield page
    page.close()
    assert faults == []


@pytest.mark.parametrize("source", PAGES, ids=lambda source: source.stem)
def test_every_page_shows_its_formulas_and_figures(source, page):
    text = source.read_text(encoding="utf-8")
    name = source.relative_to(ROOT / "docs").with_suffix("").as_posix()
    page.goto("" if name == "index" else f"{name}/", wait_until="networkidle")
    page.evaluate("document.querySelectorAll('details').forEach(box => box.open = true)")
    formulas = page.locator("article math:not(.widget *):visible semantics > :first-child")
    assert formulas.count() == text.count("$`") + text.count("```math")
    assert "\\" not in "".join(formulas.all_text_contents())  # a command shown as text
    assert page.locator(".figure svg:visible").count() == text.count("from pages import figure")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_step_through(page):
    page.goto("learn/delta-rule/")
    title, widget = page.locator(".step:visible strong"), page.locator("#step-through")
    assert title.inner_text() == "Forward: node 4"
    assert widget.locator("[data-from]:visible").count() == 1
    widget.get_by_text("Back", exact=True).click()
    widget.get_by_text("Next", exact=True).click()
    assert title.inner_text() == "Forward: node 5"
    for key in ["Enter", "Space", "ArrowRight", "ArrowLeft", "Shift+Tab", *["ArrowRight"] * 6]:
        page.keyboard.press(key)
    assert title.inner_text() == "Backward: the delta of node 4"
    lit = widget.locator(".lit").evaluate_all("parts => parts.map(part => part.dataset.part)")
    assert lit == ["48", "49", "4"]
    # The page's own check prints this delta too, from plain loops.
    assert "0.01532" in page.locator(".step:visible").inner_text()
    assert "delta 4 = -0.01532" in page.locator("article").inner_text()
    page.keyboard.press("End")
    assert title.inner_text() == "Update: the weights into node 7"


def test_explorer(page):
    page.goto("learn/explorer/")
    widget = page.locator("#explorer")
    status, slider, canvas = (widget.locator(name) for name in ("output", "input", "canvas"))
    pictures = [canvas.evaluate("canvas => canvas.toDataURL()")]
    assert status.inner_text().startswith("Epoch 60")
    slider.click()  # in the middle
    assert status.inner_text().startswith(("Epoch 28", "Epoch 32"))
    page.keyboard.press("Home")
    assert status.inner_text().startswith("Epoch 0")
    pictures.append(canvas.evaluate("canvas => canvas.toDataURL()"))
    assert widget.locator(".deltas rect").count() == 4
    widget.get_by_label("Hidden layers").press("ArrowDown")
    assert widget.locator(".deltas rect").count() == 7
    widget.get_by_label("Data").select_option("moons")
    pictures.append(canvas.evaluate("canvas => canvas.toDataURL()"))
    assert len(set(pictures)) == 3
    widget.get_by_text("Play").click()
    page.wait_for_function("document.querySelector('#explorer input').value == 60")
