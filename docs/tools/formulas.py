"""LaTeX to MathML that wraps on a phone. It is a Markdown extension, for $`x`$ and ```math.

KaTeX parses each formula while the site is built, so a misspelt one fails the build. No browser
breaks a line inside <math>, so each is cut into pieces, in boxes that say where to break first.
"""

import importlib.metadata
import re
import unicodedata
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring, tostring

from fontTools import subset, ttLib
from markdown import Extension, Markdown
from markdown.inlinepatterns import InlineProcessor
from markdown_katex_rs.extension import tex2html
from pymdownx.superfences import SuperFencesException

INLINE = r"\$`(.+?)`\$"
_RELATIONS, _SIGNS, _TIMES = set("=≈←→≤≥<>∝⇒"), set("+−±"), set("×⋅⊙")
_OPENING, _CLOSING = set("([{"), set(")]}")
_ACCENTS = {"ˉ": "¯", "^": "ˆ", "~": "˜"}
_SCRIPTS = ("msub", "msup", "msubsup")
_CHARACTERS = (
    "20-17f,2c6-2dc,391-3f5,2010-2063,2100-214f,"  # letters, accents and punctuation
    "2190-2195,21d2,2200-22ff,239b-23ad,27e8-27e9,"  # arrows, operators and brackets
    "1d400-1d467,1d6e2-1d71b"  # bold and italic letters
)


def write_font(path: Path) -> None:
    """MathML needs a font with a table of mathematical layout. This is a part of STIX Two Math."""
    package = importlib.metadata.distribution("ziamath")
    font = ttLib.TTFont(package.locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf"))
    options = subset.Options(layout_features=["ssty"], hinting=False, name_IDs=["*"])
    cutter = subset.Subsetter(options)
    cutter.populate(unicodes=subset.parse_unicodes(_CHARACTERS))
    cutter.subset(font)
    constants = font["MATH"].table.MathConstants
    # Or Chromium would set the index of a y lower than that of an a.
    constants.SubscriptBaselineDropMin.Value = 0
    # In thousandths of an em. With less, a root's bar fuses with the letter beneath it.
    constants.RadicalVerticalGap.Value = constants.RadicalDisplayStyleVerticalGap.Value = 220
    font.flavor = "woff"
    font.save(path)


def typeset(tex: str, *, display: bool, punctuation: str = "") -> str:
    markup = re.search(r"(?s)<semantics>(.*)<annotation", tex2html(tex, {"display-mode": display}))
    root = fromstring(f"<mrow>{markup[1]}</mrow>")
    _mend(root)
    items = _items(root)
    if not display:
        # A full stop goes into the last box, or it could be left alone on the next line.
        last = rf'\1<span class="last">\2{punctuation}</span>'
        boxes = re.sub("(.*)(<math>.*</math>)", last, _wrappable(items, display))
        return f'<span class="formula">{boxes}</span>'
    if len(items) == 1 and items[0].get("columnalign", "").startswith("right left"):
        kind, rows = "aligned", [[_items(cell) for cell in row] for row in items[0]]
    else:
        kind, rows = "plain", [[items]]
    lines = "".join(
        "<p>" + "".join(f"<span>{_wrappable(cell, display)}</span>" for cell in row) + "</p>"
        for row in rows
    )
    # Search leaves this out only as far as the first </div>, so there is none inside.
    return f'<div class="formula {kind}" data-search-exclude>{lines}</div>'


def _items(element: Element) -> list[Element]:
    """What stands side by side in a row, without the wrappers around them all."""
    while len(element) == 1 and element[0].tag in ("mrow", "mstyle"):
        if element[0].find("mo[@fence='true']") is not None or _has_own_style(element[0]):
            break
        element = element[0]
    return [item for item in element if len(item) or item.tag != "mrow"]


def _has_own_style(element: Element) -> bool:
    return "class" in element.attrib or element.get("displaystyle") == "false"


def _mend(parent: Element) -> None:
    """Rewrite what KaTeX's MathML leaves to a browser, and Chromium or Firefox sets badly."""
    for place, item in enumerate(parent):
        _mend(item)
        text = item.text or ""
        if text.startswith("\\") and item.tag == "mo":  # \cos and its like arrive as typed
            item.text, item.attrib = text[1:], {"lspace": "0.1em", "rspace": "0.17em"}
        elif item.get("mathvariant", "normal") != "normal":  # Chromium knows no other value
            item.text = "".join(_styled(letter, item.get("mathvariant")) for letter in text)
            del item.attrib["mathvariant"]
        elif item.tag == "msqrt":  # a strut, to keep the sign off short letters
            item.insert(0, Element("mspace", {"width": "0.1em", "height": "0.65em"}))
        elif text in ("∣", "∥"):  # these are relations, with a relation's spaces
            item.tag, item.text, item.attrib = "mtext", {"∣": "|", "∥": "‖"}[text], {}
        elif item.tag == "msup" and set("".join(item[1].itertext())) == {"′"}:  # raised already
            item.tag, item.attrib = "mrow", {"class": "primed"}
            item[1] = fromstring(f"<mtext>{''.join(item[1].itertext())}</mtext>")
        elif text in ("⊤", "∗", "…", "∂", "/"):  # these would get spaces that they should not have
            item.tag, item.attrib = "mtext", {}
        elif text == "≠":
            item.tag, item.attrib = "mo", {}
        elif item.get("minsize"):  # a \big bracket, boxed so that its neighbours cannot stretch it
            parent[place] = Element("mrow", {"class": "bracket"})
            parent[place].extend([item, Element("mi")])
        elif item.tag == "mover" and item[1].text in _ACCENTS:  # the style sheet lifts it
            item.set("class", "accent")
            item[1].tag, item[1].text, item[1].attrib = "mtext", _ACCENTS[item[1].text], {}
        elif text in _SIGNS and place and _is_before_an_operand(parent[place - 1]):
            item.set("form", "prefix")


def _styled(letter: str, variant: str) -> str:
    """Unicode's own character for a letter in a style such as bold."""
    name = unicodedata.name(letter).removeprefix("LATIN ").replace("LETTER ", "")
    return unicodedata.lookup(f"MATHEMATICAL {variant.upper()} {name}")


def _is_before_an_operand(item: Element) -> bool:
    return _symbol(item) in _RELATIONS | _SIGNS | _TIMES | _OPENING | {","} or _is_gap(item)


def _is_gap(item: Element) -> bool:
    return item.tag == "mspace" and item.get("width") in ("1em", "2em")


def _symbol(item: Element) -> str:
    """An operator's text, even if it is large or has a subscript."""
    while item.tag in _SCRIPTS or item.get("class") == "bracket":
        item = item[0]
    return (item.text or "") if item.tag == "mo" else ""


def _wrappable(items: list[Element], display: bool) -> str:
    """Nested boxes. A browser breaks inside a box only if the box is wider than a whole line."""
    costs, depth = [], 0  # of a break before each item
    for before, item in zip([None, *items], items, strict=False):
        symbol = _symbol(item)
        cost = None
        if before is not None and _is_gap(before):
            cost = 0
        elif symbol in _RELATIONS and not depth:
            cost = 1
        elif symbol in _SIGNS and item.get("form") != "prefix":
            cost = 2
        elif symbol in _TIMES:
            cost = 3
        elif display and before is not None and item.tag == "mfrac" and not _symbol(before):
            cost = 4
        if cost is not None and symbol and before is not None:
            item.set("form", "infix")  # or, at the start of a piece, it would lose its spaces
        costs.append(None if cost is None or (depth and not display) else 5 * depth + cost)
        depth += (symbol in _OPENING) - (symbol in _CLOSING)
    return _boxes(items, costs, display)


def _boxes(items: list[Element], costs: list[int | None], display: bool) -> str:
    cheapest = min((cost for cost in costs[1:] if cost is not None), default=None)
    if cheapest is None or (not display and len(items) < 8):
        inner = "".join(tostring(item, "unicode", short_empty_elements=False) for item in items)
        style = ' displaystyle="true"' if display else ""
        return f"<math{style}>{inner}</math>" if inner else ""
    cuts = [0, *(i for i, cost in enumerate(costs) if i and cost == cheapest), len(items)]
    pieces = (_boxes(items[a:b], costs[a:b], display) for a, b in pairwise(cuts))
    return "".join(f"<span>{piece}</span>" for piece in pieces)


def fence(source: str, *details: Any, **options: Any) -> str:
    try:
        return typeset(source, display=True)
    except Exception as error:  # superfences would swallow any other kind
        raise SuperFencesException(f"{error}, in: {source}") from error


class _Inline(InlineProcessor):
    def handleMatch(self, match: re.Match[str], data: str) -> tuple[str, int, int]:
        formula = typeset(match[1], display=False, punctuation=match[2])
        return self.md.htmlStash.store(formula), *match.span()


class Formulas(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.inlinePatterns.register(
            _Inline(INLINE + "([.,;:?)]*)", md), "formula", 200
        )  # ahead of `code`
