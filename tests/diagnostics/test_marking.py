"""`check_gradients(grads=)`, on the gradients of a student's own NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from support import networks, random_data, random_params

import jaxnn
from jaxnn import MLP

NET = MLP((2, 3, 3, 2), activation="sigmoid", output="sigmoid", loss="half_sse")
RNG = np.random.default_rng(0)
WEIGHTS = [RNG.normal(size=shape).round(1) for shape in ((2, 3), (3, 3), (3, 2))]
X, Y = RNG.normal(size=(5, 2)), RNG.random((5, 2))


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def student(slip=None):
    """Each layer's (grad_w, grad_b), with at most one mistake."""
    zs, a, grads = [X], [X], []
    for w in WEIGHTS:
        zs.append(a[-1] @ w)
        a.append(sigmoid(zs[-1]))
    grad_a = (a[-1] - Y) / 5 * {"sign": -1, "sum": 5, "half": 2, "odd": 1.7}.get(slip, 1)
    for i in (2, 1, 0):
        out = sigmoid(a[i + 1]) if slip == "at a" and i == 1 else a[i + 1]
        delta = grad_a if slip == "no slope" and i < 2 else grad_a * out * (1 - out)
        grad_w = (zs if slip == "z" else a)[i].T @ delta
        grads.insert(0, (grad_w.T if slip == f"turn {i}" else grad_w, delta.sum(0)))
        grad_a = delta @ (WEIGHTS[i] if slip == "no .T" and i == 1 else WEIGHTS[i].T)
    return grads


def check(grads):
    return jaxnn.check_gradients(NET, jaxnn.from_weights(NET, WEIGHTS), X, Y, grads=grads)


def each(function, grads):
    return [tuple(np.vectorize(function)(array).tolist() for array in pair) for pair in grads]


@pytest.mark.parametrize(
    "grads",
    [
        student(),
        jaxnn.from_weights(NET, *zip(*student(), strict=True)),
        each(lambda v: float(f"{v:.3g}"), student()),
        jaxnn.from_weights(NET, *zip(*each(lambda v: float(f"{v:.3g}"), student()), strict=True)),
        each(lambda v: round(v, 5), student()),
        [(w, b[None]) for w, b in student()],
    ],
    ids=[
        "pairs",
        "params",
        "three digits",
        "the same in float32",
        "five places",
        "a row of biases",
    ],
)
def test_right_gradients_pass(grads):
    report = check(grads)
    assert (report.ok, report.layer, report.verdict) == (True, None, "Your gradients are right.")
    assert len(report.marks) == 6


@pytest.mark.parametrize(
    ("slip", "layer", "words"),
    [
        ("sign", 2, "the sign is wrong"),
        ("sum", 2, "factor of 5: the loss is a mean over the rows"),
        ("half", 2, "factor of 2: check"),
        ("odd", 2, "factor of 1.7."),
        ("turn 0", 0, "transposed"),
        ("turn 1", 1, "transposed"),
        ("no .T", 0, "a transpose is missing"),
        ("no slope", 1, "f′(z) is left out"),
        ("at a", 1, "taken at a, not at z"),
        ("z", 2, "z from the layer before"),
    ],
)
@pytest.mark.parametrize("digits", [3, 17])
def test_names_the_first_wrong_layer_and_the_slip(slip, layer, words, digits):
    report = check(each(lambda v: float(f"{v:.{digits}g}"), student(slip)))
    assert (report.ok, report.layer) == (False, layer)
    assert f"params.layers[{layer}]" in report.verdict
    assert words in str(report)


def test_the_textbooks_convention_is_two_slips():
    verdict = check([-w.T for w, _ in student()]).verdict
    assert "transposed" in verdict
    assert "sign" in verdict


@pytest.mark.parametrize(
    ("change", "words"),
    [(0.5, "entry [1, 2] is"), (0.002, "rounded along the way"), (np.nan, "NaN")],
)
def test_one_wrong_entry(change, words):
    grads = student()
    grads[1][0][1, 2] += change * abs(grads[1][0]).max()
    report = check(grads)
    assert [row.name for row in report.marks if not row.ok] == ["layers.1.w"]
    assert words in report.verdict


@pytest.mark.parametrize("rounded", [lambda v: float(f"{v:.1g}"), lambda v: 0.0])
def test_a_rough_guess_does_not_pass_as_rounding(rounded):
    assert not check(each(rounded, student())).ok


def test_says_what_was_not_given():
    report = check([None, None, student()[2][0].tolist()])
    assert report.ok
    assert "Not given: layers.0.w, layers.0.b, layers.1.w, layers.1.b, layers.2.b" in str(report)


@pytest.mark.parametrize(
    ("grads", "message"),
    [
        (student()[:2], "a list of 3 entries"),
        ([None] * 3, "nothing to mark"),
        ([np.ones((4, 4)), None, None], r"layers.0.w has the shape \(4, 4\), but needs \(2, 3\)"),
        ({"W1": 1}, "has only layers.0.w"),
    ],
)
def test_bad_grads_are_refused(grads, message):
    with pytest.raises(ValueError, match=message):
        check(grads)


def test_on_a_kink_the_slope_is_the_librarys():
    net = MLP((1, 1, 1), bias=False)
    params = jaxnn.from_weights(net, [[[0]], [[1]]])
    assert jaxnn.check_gradients(net, params, [[1]], [1], grads=[0, 0]).ok


@settings(max_examples=4)
@given(networks())
def test_float32_backprop_passes_on_random_networks(net):
    rng = np.random.default_rng(0)
    arguments = (net, random_params(net, rng), *random_data(net, rng, 5))
    options = {"key": 1, "sample_weight": [1, 2, 0, 1, 1]}
    grads = jaxnn.backprop(*arguments, **options)[1]
    assert jaxnn.check_gradients(*arguments, grads=grads, **options).ok
