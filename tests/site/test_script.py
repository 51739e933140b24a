"""The site's copy of the delta rule, and the sums written from it, against the library."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxnn

_RUN = """
const [folder, cases] = arguments;
return Promise.all(["problem", "steps"].map((name) => import(`${folder}${name}.js`))).then(
    ([{ readProblem, toPython }, { writeSteps }]) => cases.map((fields) => {
        const { problem } = readProblem(fields), { steps } = writeSteps(problem);
        const lines = steps.slice(0, -1).flatMap((step) => step.lines);
        return JSON.parse(JSON.stringify(
            { found: steps[0].found, after: steps.at(-1).net, lines, python: toPython(problem) }));
    }));
"""
HIDDEN = [
    "sigmoid",
    "tanh",
    "relu",
    "linear",
    "leaky_relu",
    "softplus",
    "elu",
    "selu",
    "silu",
    "gelu",
    "mish",
]
ENDS = [
    *(("mse", output) for output in ("linear", "softmax", "relu")),
    *(("half_sse", output) for output in ("sigmoid", "softmax")),
    *(("mae", output) for output in ("tanh", "linear")),
    *[("binary_cross_entropy", "sigmoid"), ("cross_entropy", "softmax")] * 2,
]


def random_case(seed):
    """A worksheet's fields, and the same problem for the library."""
    rng, (loss, output) = np.random.default_rng(seed), ENDS[seed]
    sizes = [
        *map(int, rng.integers(1, 5, 1 + (seed + 1) % 4)),
        int(rng.integers(1 + (output == "softmax"), 4)),
    ]
    hidden = [HIDDEN[(seed + 4 * i) % len(HIDDEN)] for i in range(len(sizes) - 2)]
    net = jaxnn.MLP(sizes, activation=hidden, output=output, loss=loss, bias=seed % 3 > 0)
    weights = [rng.normal(size=(plan.inputs, plan.outputs)) for plan in net.plan]
    biases = [rng.normal(size=plan.outputs) if net.bias else None for plan in net.plan]
    x = rng.normal(size=(1 + seed % 3, sizes[0]))
    y = rng.dirichlet(np.ones(sizes[-1]), len(x))
    fields = {"sizes": [sizes], "x": x, "y": y, "rate": [[0.3]], "updates": [[1]], "digits": [[12]]}
    for number, (w, b) in enumerate(zip(weights, biases, strict=True), 1):
        fields |= {f"w{number}": w, f"b{number}": [] if b is None else [b]}
    fields = {name: "\n".join(" ".join(map(str, r)) for r in rows) for name, rows in fields.items()}
    fields |= {f"f{number}": name for number, name in enumerate([*hidden, output], 1)}
    return fields | {"loss": loss}, (net, jaxnn.from_weights(net, weights, biases), x, y)


@pytest.fixture
def cases(browser, x64):
    browser.open("learn/worksheet/")
    fields, problems = zip(*map(random_case, range(len(ENDS))), strict=True)
    assert {name for net, *_ in problems for name in net.activation} == set(HIDDEN)
    assert browser.all("[name=f1] option") == HIDDEN
    return list(
        zip(problems, browser.run(_RUN, f"{browser.address}assets/live/", fields), strict=True)
    )


def test_the_script_agrees_with_trace_on_random_networks(cases):
    close = {"rtol": 1e-9, "atol": 1e-12}
    for problem, script in cases:
        found, before = script["found"], problem[1].layers
        assert_allclose(found["loss"], jaxnn.loss(*problem), **close)
        for i, layer in enumerate(jaxnn.trace(*problem)):
            for name in ("z", "a", "delta"):
                assert_allclose(
                    [row[i][name] for row in found["rows"]], getattr(layer, name), **close
                )
            after = script["after"]["layers"][i]
            assert_allclose(found["grads"][i]["w"], layer.grad_w, **close)
            assert_allclose(after["w"], before[i].w - 0.3 * layer.grad_w, **close)
            if layer.grad_b is None:
                assert after["b"] is None
            else:
                assert_allclose(after["b"], before[i].b - 0.3 * layer.grad_b, **close)


def test_every_written_sum_is_true(cases, browser):
    names = {"exp": math.exp, "ln": math.log, "tanh": math.tanh, "sign": np.sign}
    for name in HIDDEN:
        f = getattr(jaxnn.activations, name)
        names = {name: f.function, f"{name}_slope": f.derivative} | names
    python = str.maketrans(
        {"−": "-", "·": "*", "²": "**2", "≥": ">=", "′": "_slope", "[": "(", "]": ")"}
    )
    lines = [line for _, script in cases for line in script["lines"] if line["numbers"]]
    assert len(lines) > 500
    for line in lines:
        value = float(eval(line["numbers"].translate(python), names))
        assert value == pytest.approx(line["value"], rel=1e-7, abs=1e-9), line
    calculated = browser.call("calculator", "calculate", [[line["numbers"]] for line in lines])
    assert_allclose(calculated, [line["value"] for line in lines], rtol=1e-7, atol=1e-9)


def test_the_python_call_writes_out_the_same_numbers(cases, capsys):
    for _, script in cases[::3]:
        exec(script["python"], {})
        text = re.sub(r"\n += ", " = ", capsys.readouterr().out).replace("−", "-")
        explained = dict(re.findall(r"(?m)^  (.+?) = (?:.* = )?(\S+)$", text))
        ours = [
            line for line in script["lines"] if line["symbol"].startswith(("new", "δ", "z", "L"))
        ]
        theirs = [float(explained[line["symbol"]]) for line in ours]
        assert_allclose([line["value"] for line in ours], theirs, rtol=1e-9, atol=1e-12)
