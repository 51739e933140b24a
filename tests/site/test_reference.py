"""What the built reference must hold."""

import html
import inspect
import re
import typing

import pytest
from driving import ROOT

import jaxnn
import jaxnn.onnx
import jaxnn.plot
from jaxnn import activations, losses
from jaxnn.sklearn import MLPClassifier, MLPRegressor

SITE = ROOT / "site"


def entries():
    """The reference's HTML for each name."""
    parts = re.split(
        r'<h3 id="jaxnn\.([\w.]+)"', (SITE / "reference/index.html").read_text("utf-8")
    )
    return dict(zip(parts[1::2], map(html.unescape, parts[2::2]), strict=True))


def plain(markup):
    return " ".join(re.sub("<[^>]+>", "", markup).split())


def test_every_public_name_is_in_the_reference():
    names = list(jaxnn.__all__)
    for module in (jaxnn.plot, jaxnn.onnx):
        own = (n for n, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__)
        names += [f"{module.__name__.split('.')[1]}.{n}" for n in own if not n.startswith("_")]
    assert set(names) - set(entries()) == set()


def test_the_reference_gives_signatures_and_choices():
    entry = entries()
    text = {name: plain(markup) for name, markup in entry.items()}
    assert re.search(r"MLP\( ?sizes, \*, activation=.relu.", text["MLP"])
    assert all(f'"{name}"' in text["MLP"] for name in [*activations.OUTPUT, *losses.BUILT_IN])
    assert all(f"<code>{name}</code>" in entry["activations"] for name in activations.OUTPUT)


def described(markup):
    """The text on each argument and attribute of an entry, without its methods'."""
    items = re.findall(r"(?s)<b><code>(.*?)</code></b>(.*?)</li>", markup.split("<h4")[0])
    return {plain(name): plain(text) for name, text in items}


@pytest.mark.parametrize("estimator", [MLPClassifier, MLPRegressor])
def test_an_estimator_has_all_its_arguments_and_methods(estimator):
    name = f"sklearn.{estimator.__name__}"
    entry = entries()[name]
    assert {*estimator().get_params(), "loss_curve_"} <= set(described(entry))
    methods = {
        method
        for method, function in inspect.getmembers(estimator, inspect.isroutine)
        if not method.startswith("_") and function.__module__.startswith("jaxnn")
    }
    assert {"fit", "save", "load"} < methods
    assert methods <= set(re.findall(rf'<h4 id="jaxnn\.{name}\.(\w+)"', entry))


def test_each_default_is_stated_once():
    entry = entries()
    for name in ("epochs", "batch_size", "learning_rate", "weight_decay"):
        assert re.findall("By default|default:", described(entry["fit"])[name]) == ["By default"]
    arguments = described(entry["sklearn.MLPRegressor"])
    assert '"auto" means' in arguments["max_iter"]
    assert arguments["hidden_layer_sizes"].count("64") == 1
    assert arguments["weight_decay"].count("own") == 1


def test_a_function_says_what_it_returns_with_a_link():
    entry = entries()
    for name, function in inspect.getmembers(jaxnn, inspect.isfunction):
        returned = function.__annotations__["return"]
        if name in jaxnn.__all__ and returned is not None:
            said = entry[name].partition("Returns:")[2].partition("</ul>")[0]
            assert re.search(r"<code>", said), name
            for kind in (returned, *typing.get_args(returned)):
                if getattr(kind, "__name__", "") in jaxnn.__all__:
                    assert f'href="#jaxnn.{kind.__name__}"' in said, name


def test_each_entry_leads_to_the_guide_on_it():
    reading = {name: re.search(r"Read more in .*", text) for name, text in entries().items()}
    assert [name for name, found in reading.items() if not found] == []
    for name, page in {"save": "saving", "predict": "training", "plot.network": "looking"}.items():
        assert re.findall(r'href="\.\./guides/(\w+)', reading[name][0]) == [page]


@pytest.mark.parametrize(
    "item",
    [*(getattr(jaxnn, name) for name in jaxnn.__all__), MLPRegressor],
    ids=lambda f: f.__name__,
)
def test_arguments_that_are_said_to_be_anothers_are_so(item):
    text = " ".join((item.__doc__ or "").split())
    if claim := re.search(
        r"arguments (?:and attributes )?are those of \[?`(\w+)`(.*?)(?:\. |$)", text
    ):
        other = getattr(jaxnn, claim[1], None) or getattr(jaxnn.sklearn, claim[1])
        lacking = set(inspect.signature(other).parameters) - set(inspect.signature(item).parameters)
        assert [name for name in lacking if f"`{name}`" not in claim[2]] == []
