"""Completes the reference's docstrings with what the code and the guides say already."""

import copy
import posixpath
import re
from fnmatch import fnmatchcase
from typing import Any

import griffe
from pages import DOCS, table
from reading import SECTIONS, title

# The tables of the rules behind the defaults, and the words that introduce a rule.
_RULES = {
    "fit": ("guides/training.md", "The default recipe", "By default"),
    "sklearn.MLPClassifier": ("guides/tables.md", 'The rules behind "auto"', '`"auto"` means'),
}
_RETURNED = {"Self": "The estimator.", "Axes": "The axes that it drew on."}


class CompleteDocstrings(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **details: Any) -> None:
        listed = re.findall(r"(?m)^::: jaxnn\.(\S+)", (DOCS / "reference.md").read_text("utf-8"))
        for name, where in _RULES.items():
            _add_rules(pkg[name], *where)
        _copy_shared(pkg["sklearn.MLPClassifier"], pkg["sklearn.MLPRegressor"])
        # By docstring, since the estimators inherit some methods and so share theirs.
        entries = {item.docstring: (name, item) for name, item in _entries(pkg, listed).items()}
        classes = {pkg[name].name: name for name in listed if pkg[name].is_class}
        for name, item in entries.values():
            _add_returns(item, pkg, classes)
            _add_reading(item, name)
            _drop_repeated_defaults(item)
            _link_names(item, listed, classes)


def _entries(pkg: griffe.Module, listed: list[str]) -> dict[str, griffe.Object]:
    """The listed objects, and the classes' public methods."""
    entries = {name: pkg[name] for name in listed}
    for name in listed:
        for key, member in pkg[name].all_members.items() if pkg[name].is_class else ():
            if member.is_function and member.docstring and not key.startswith("_"):
                entries[f"{name}.{key}"] = member
    return entries


def _items(item: griffe.Object, kind: str) -> list[Any]:
    """The docstring's own list of its parameters, attributes or returns."""
    return next((section.value for section in item.docstring.parsed if section.kind == kind), [])


def _add_rules(item: griffe.Object, page: str, heading: str, lead: str) -> None:
    """Give each argument its default's rule from the guide."""
    rules = {name.split()[0]: [*row.values()][1] for name, row in table(page, heading).items()}
    for argument in _items(item, "parameters"):
        if rule := rules.get(argument.name):
            rule = re.sub(r"\]\((.*?)\)", lambda m: f"]({_from_root(page, m[1])})", rule)
            argument.description += f" {lead}: {rule}."


def _from_root(page: str, link: str) -> str:
    return page + link if link.startswith("#") else posixpath.normpath(f"{page}/../{link}")


def _copy_shared(classifier: griffe.Class, regressor: griffe.Class) -> None:
    """The regressor's docstring refers to the classifier's for all that they share."""
    arguments, order = _items(regressor, "parameters"), [p.name for p in regressor.parameters]
    known = {each.name: each for each in _items(classifier, "parameters") + arguments}
    arguments[:] = [copy.copy(known[name]) for name in order if name != "self"]
    shared = (each for each in _items(classifier, "attributes") if each.name != "classes_")
    _items(regressor, "attributes")[:0] = map(copy.copy, shared)
    text = regressor.docstring.parsed[0]
    text.value = re.sub(r"(?s)\n\nThe other arguments.*?(?=\n\n|$)", "", text.value)


def _add_returns(item: griffe.Object, pkg: griffe.Module, classes: dict[str, str]) -> None:
    """Where the docstring has no Returns, give the annotation's type, and its class's summary."""
    if not item.is_function or _items(item, "returns") or str(item.returns) == "None":
        return
    description = _RETURNED.get(str(item.returns), "As described above.")
    if name := classes.get(str(item.returns)):
        description = re.split(r"(?<=\.)\s", pkg[name].docstring.value)[0]
    returned = griffe.DocstringReturn("", annotation=item.returns, description=description)
    sections = item.docstring.parsed
    place = sum(section.kind not in ("raises", "examples") for section in sections)
    sections.insert(place, griffe.DocstringSectionReturns([returned]))


def _add_reading(item: griffe.Object, name: str) -> None:
    links = [
        f"[{title(section)}]({section})"
        for section, patterns in SECTIONS.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns.split())
    ]
    if links:
        text = f"Read more in {'; '.join(links)}."
        item.docstring.parsed.insert(1, griffe.DocstringSectionText(text))


def _drop_repeated_defaults(item: griffe.Object) -> None:
    """A default that the text spells out needs no "default: None" beside it."""
    for argument in _items(item, "parameters"):
        if "By default" in argument.description:
            argument.value = None


def _link_names(item: griffe.Object, listed: list[str], classes: dict[str, str]) -> None:
    """Link the classes that the text names, and the functions whose arguments it refers to."""
    reference = re.compile(rf"([Aa]s in|are those of) `({'|'.join(listed)})`")

    def linked(text: str) -> str:
        for short, name in classes.items():
            text = re.sub(rf"(?<!\[)`(jaxnn\.)?{short}`", rf"[\g<0>][jaxnn.{name}]", text)
        return reference.sub(r"\1 [`\2`][jaxnn.\2]", text)

    for section in item.docstring.parsed:
        if section.kind == "text":
            section.value = linked(section.value)
        elif section.kind != "examples":
            for each in section.value:
                each.description = linked(each.description)
