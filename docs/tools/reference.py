"""Adds to the reference what the guides know: each default's rule, and where to read on."""

import posixpath
import re
from typing import Any

import griffe
from pages import DOCS, table

_FIT = ("guides/training.md", "The default recipe")
_ESTIMATORS = ("guides/tables.md", 'The rules behind "auto"')
_RULES = {"fit": _FIT, "MLPClassifier": _ESTIMATORS}
_FIRST_GUIDE = {
    "MLP": _FIT[0],
    "activations": _FIT[0],
    "losses": _FIT[0],
    "MLPRegressor": _ESTIMATORS[0],
}


class FromTheGuides(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **details: Any) -> None:
        guides = {
            path.relative_to(DOCS).as_posix(): path.read_text(encoding="utf-8")
            for path in sorted(DOCS.glob("guides/*.md"))
        }
        listed = re.findall(r"(?m)^::: jaxnn\.(\S+)", (DOCS / "reference.md").read_text("utf-8"))
        for name in listed:
            _add_rules(pkg[name])
            _add_links(pkg[name], guides)


def _add_rules(item: griffe.Object) -> None:
    if item.name not in _RULES:
        return
    page, heading = _RULES[item.name]
    rules = {name.split()[0]: [*row.values()][1] for name, row in table(page, heading).items()}
    lead = "By default" if item.name == "fit" else '`"auto"` means'
    for section in item.docstring.parsed:
        for argument in section.value if section.kind == "parameters" else ():
            if rule := rules.get(argument.name):
                rule = re.sub(r"\]\((.*?)\)", lambda m: f"]({_from_root(page, m[1])})", rule)
                argument.description += f" {lead}: {rule}."


def _from_root(page: str, link: str) -> str:
    return page + link if link.startswith("#") else posixpath.normpath(f"{page}/../{link}")


def _add_links(item: griffe.Object, guides: dict[str, str]) -> None:
    """Link to the guides that name it most often."""
    counts = {page: len(re.findall(rf"[`.]{item.name}\b", text)) for page, text in guides.items()}
    pages = sorted(filter(counts.get, guides), key=counts.get, reverse=True)
    if first := _FIRST_GUIDE.get(item.name) or _RULES.get(item.name, [None])[0]:
        pages = [first, *(page for page in pages if page != first)]
    titles = {page: re.search(r"(?m)^# (.*)", guides[page])[1] for page in pages[:2]}
    if links := ", ".join(f"[{title}]({page})" for page, title in titles.items()):
        item.docstring.parsed.insert(1, griffe.DocstringSectionText(f"Read more in: {links}."))
