"""Every page on a phone and on a desktop; search; and what readers copy."""

import importlib.metadata
import io
import json
import re
import unicodedata
from itertools import groupby

import numpy as np
import pytest
from driving import PAGES, ROOT, url_of
from fontTools import ttLib
from matplotlib.image import imread

_SMALLEST_LABEL = """const labels = [...document.querySelectorAll(".figure :is(text, tspan)")];
return Math.min(99, ...labels
    .filter((text) => text.getBoundingClientRect().width && !text.children.length)
    .map((text) => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(
        text.getScreenCTM().a, text.getScreenCTM().b) / (text.matches("tspan") ? 0.7 : 1)))"""
_BROKEN_NAMES = """return [...document.querySelectorAll("table code")]
    .filter((code) => /^\\w+$/.test(code.textContent) && code.getClientRects().length > 1)
    .map((code) => code.textContent)"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_all_of_a_page_can_be_read_at_any_width(page, browser):
    text = page.read_text(encoding="utf-8")
    browser.open(url_of(page))
    browser.run("document.querySelectorAll('details').forEach((box) => box.open = true)")
    formulas = browser.all("article .formula:not(.widget *, .column *)")
    assert len(formulas) == text.count("$`") + text.count("```math")
    assert "\\" not in "".join(formulas)  # a command shown as text
    assert browser.all("[mathvariant]:not([mathvariant=normal])") == []  # Chromium ignores it
    assert len(browser.all(".figure")) >= text.count("from pages import figure")
    for width in (360, 390, 1280):
        browser.resize(width)
        assert browser.clipped() == []
        assert browser.run(_BROKEN_NAMES) == []
        assert browser.run(_SMALLEST_LABEL) >= 9.5
        shown = browser.all(".figure svg", "e.getBoundingClientRect().width > 0")
        assert sum(shown) == len(browser.all(".figure"))


def test_a_formula_that_cannot_wrap_is_noticed(browser):
    browser.open("learn/softmax/")
    browser.run("document.querySelector('div.formula mi').textContent = 'long'.repeat(20)")
    assert browser.clipped()


def ink(browser, element):
    """Which of the element's pixels are dark."""
    browser.run("arguments[0].scrollIntoView({block: 'center'})", element)
    return imread(io.BytesIO(element.screenshot_as_png))[..., 0] < 0.5


@pytest.mark.parametrize("page", ["autodiff", "layers"])
def test_an_accent_stands_clear_above_its_letter(page, browser):
    browser.open(f"learn/{page}/", 1280)
    accent = browser.find("math .accent")
    browser.run("arguments[0].closest('math').style.fontSize = '60px'", accent)
    is_inked = ink(browser, accent).any(1)
    bands = [len(list(rows)) for _, rows in groupby(np.trim_zeros(is_inked))]
    assert len(bands) == 3  # the accent, a gap, the letter
    assert bands[1] >= 4


def test_bold_letters_are_upright_and_in_the_sites_font(browser):
    browser.open("learn/gauss-newton/", 1280)
    bold = [unicodedata.lookup(f"MATHEMATICAL BOLD {n}") for n in ("CAPITAL J", "SMALL G")]
    assert set(bold) < set(browser.all("mi"))
    glyphs = ttLib.TTFont(ROOT / "site" / "assets" / "math.woff").getBestCmap()
    assert {ord(letter) for letter in "".join(browser.all("mi"))} <= set(glyphs)


def test_a_root_sign_stands_clear_of_its_letter(browser):
    browser.open("learn/error-bars/", 1280)
    browser.run("document.querySelectorAll('details').forEach((box) => box.open = true)")
    root = browser.find("msqrt")
    assert root.get_attribute("textContent") == "n"
    browser.run("arguments[0].style.padding = '4px'", root)
    rows = ink(browser, root).sum(1)
    bar = rows.argmax()
    assert max(rows[bar + 1 : bar + 4]) <= 2  # only the sign's own stroke is just beneath it


@pytest.mark.parametrize(
    ("page", "labels"),
    [
        ("matrices", ["row", "unit of layer 2", "entry"]),
        ("layers", ["batch normalisation", "delta"]),
        ("error-bars", ["error bars", "fits", "rows"]),
    ],
)
def test_a_figures_colours_are_labelled(page, labels, browser):
    browser.open(f"learn/{page}/")
    assert [label for label in labels if label not in browser.text(".figure .narrow text")] == []


@pytest.mark.parametrize("width", [360, 1280])
def test_the_home_page_says_it_all_in_one_screen(width, browser):
    browser.open("", width)
    bottoms = browser.all(
        ".hero :is(.figure, a)", "[e.textContent, e.getBoundingClientRect().bottom]"
    )
    assert {"Guides", "Reference"} < {text for text, _ in bottoms}
    uses = browser.all(".headlines i", "e.textContent")
    assert uses == ["Learn backpropagation", "Train emulators", "Fit tables"]
    assert max(bottom for _, bottom in bottoms) < 640


def first_result(browser, query):
    """Search, and return the first result's links: its page, then its best sections."""
    box, first = browser.find("[name=query]"), ".md-search-result__item:first-child > a"
    box.click()
    box.clear()
    box.send_keys(query)
    words = query.lower().split()
    browser.wait(lambda: all(word in browser.text(f"{first} mark").lower() for word in words))
    browser.settle()
    return [link.removeprefix(browser.address) for link in browser.all(first, "e.href")]


def test_search_puts_the_answer_first(browser):
    browser.open("", 1280)
    for query, answer in {
        "dropout": "guides/regularisation/",
        "fit": "reference/#jaxnn.fit",
        "regularization": "guides/regularisation/",
        "MLP": "reference/#jaxnn.MLP",
        "cuda": "guides/devices/",
        "imbalanced": "guides/training/#imbalanced-classes",
        "softmax": "learn/softmax/",
        "decay_mask": "reference/#jaxnn.decay_mask",
        "gradient descent": "learn/descent/",
        "delta rule": "learn/delta-rule/",
    }.items():
        assert answer in first_result(browser, query)[:2], query
        assert not re.search(r"\\[a-z]{3}", browser.text(".md-search-result"))  # LaTeX


@pytest.mark.parametrize(
    ("query", "section"),
    [
        ("uncertainty", "guides/tables/#intervals"),
        ("confidence", "guides/tables/#intervals"),
        ("classification", "guides/tables/#targets"),
        ("L2", "guides/regularisation/#weight-decay"),
        ("weight decay", "guides/regularisation/#weight-decay"),
        ("reproducible", "guides/training/#reproducible-results"),
        ("pipeline", "guides/tables/#pipelines"),
        ("GridSearchCV", "guides/tables/#pipelines"),
        ("learning_rate", "guides/training/#settings"),
        ("class_weight", "guides/training/#imbalanced-classes"),
    ],
)
def test_a_word_of_the_field_leads_to_the_heading_that_has_it(query, section, browser):
    browser.open("", 1280)
    assert first_result(browser, query)[1] == section
    browser.open(section)
    assert query.lower() in browser.text(":target").lower()


def test_examples_copy_without_their_prompts(browser):
    browser.open("reference/", 1280)
    browser.run(
        "addEventListener('copy', (e) => window.copied = document.activeElement.value, true)"
    )
    browser.click(browser.find(".highlight:has(.go) button"))
    copied = browser.wait(lambda: browser.run("return window.copied"))
    assert ">>>" not in copied
    names = {}
    exec(copied, names)
    assert names["net"].sizes == (784, 256, 128, 10)


def test_the_gpu_install_line_needs_no_checkout(browser):
    browser.open("guides/devices/")
    line = browser.all("#one-gpu-or-tpu ~ .install code")[0].strip()
    pattern = rf'pip install {browser.address}(\S+) "jax\[(\w+)\]"'
    wheel, extra = re.fullmatch(pattern, line).groups()
    assert (ROOT / "site" / wheel).is_file()
    assert extra in importlib.metadata.metadata("jax").get_all("Provides-Extra")


def test_install_lines_and_notebooks_name_the_address_that_served_them(browser):
    browser.open("learn/forward/")
    line = browser.text(".install code").strip()
    assert re.fullmatch(rf"pip install {browser.address}jaxnn-\S+\.whl matplotlib", line)
    browser.press("Download this page as a notebook")
    path = browser.downloads / "forward.ipynb"
    browser.wait(lambda: path.exists() and path.stat().st_size)
    assert json.loads(path.read_text(encoding="utf-8"))["cells"][0]["source"] == [f"%{line}"]
