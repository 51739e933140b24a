"""The derivations' text, against their symbols, listings and outputs. Build the site first."""

import html
import re

import pytest
from driving import PAGES, ROOT, url_of

TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES if page.parent.name == "learn"}
NUMBERS = {page: found[1] for page, text in TEXTS.items() if (found := re.match(r"# (\d+)", text))}
each_page = pytest.mark.parametrize("page", NUMBERS, ids=lambda page: page.stem)

_GREEK = r"\\(?:beta|gamma|[dD]elta|varepsilon|eta|theta|kappa|lambda|mu|nu|pi|rho|sigma|tau|ell)\b"
_SYMBOL = re.compile(rf"(\\math(?:bf|rm){{\w}}|{_GREEK}|[a-zA-Z])|\\[a-z]+", re.IGNORECASE)


def symbols(text):
    """The letters in the text's formulas. A bold one is not its plain namesake."""
    formulas = " ".join(re.findall(r"(?s)(?:\$`|```math)(.*?)`", text))
    formulas = re.sub(r"\\(text|operatorname|begin|end)\{.*?\}", "", formulas)
    return set(_SYMBOL.findall(formulas)) - {""}


def built(page):
    return (ROOT / "site" / url_of(page) / "index.html").read_text(encoding="utf-8")


def plain(markup):
    return html.unescape(re.sub("<[^>]+>", "", markup))


@each_page
def test_notation_has_each_symbol_for_that_page(page):
    _, common, *sections = TEXTS[page.with_name("notation.md")].split("\n## ")
    own = [section for section in sections if f"#page-{NUMBERS[page]} }}" in section]
    listed = " ".join(re.findall(r"(?m)^\|(.*?)\|", "\n".join([common, *own])))
    assert symbols(TEXTS[page]) - symbols(listed) == set()


@each_page
def test_the_listing_holds_the_names_that_its_text_explains(page):
    section = built(page).partition('<h2 id="the-source"')[2].partition("<h2")[0]
    listing = plain(" ".join(re.findall(r"(?s)<pre.*?</pre>", section)))
    prose = re.sub(r"(?s)<pre.*?</pre>", "", section)
    names = re.findall(r"<code>([\w.]+)</code>", prose)
    assert listing
    assert [name for name in names if name not in listing] == []


@each_page
def test_every_line_of_output_has_a_label(page):
    outputs = re.findall(r'(?s)<div class="result">.*?<code>(.*?)</code>', built(page))
    lines = plain("".join(outputs)).splitlines()
    assert lines
    assert [line for line in lines if not re.search("[a-z]{2}", line)] == []
