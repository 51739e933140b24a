import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from support import flat, networks, random_data, random_params
from test_worked_examples import MAZUR, MAZUR_AFTER, NET, START, X, Y

import jaxnn
from jaxnn import MLP, losses


def lines(explanation):
    return [line for section in explanation.sections for line in section.lines]


def printed(explanation, prefix):
    return [line.result for line in lines(explanation) if line.symbol.startswith(prefix)]


def rounded(values):
    return [f"{value:.7g}".replace("-", "−") for value in flat(values)]


def test_the_hand_pass(dtype):
    net = MLP((2, 3, 1), activation="sigmoid", bias=False)
    params = jaxnn.from_weights(net, [[[0.8, 0.4, 0.3], [0.2, 0.9, 0.5]], [[0.3], [0.5], [0.9]]])
    sheet = jaxnn.explain(net, params, X, Y)
    assert printed(sheet, "z1") == ["1", "1.3", "0.8"]
    assert printed(sheet, "a") == rounded([0.7310585786, 0.785834983, 0.6899744811, 1.2332120981])
    assert printed(sheet, "L") == ["1.520812"]
    assert printed(sheet, "∂L/∂w1") == rounded([0.1454785288, 0.2075475767, 0.4748328462] * 2)
    assert printed(sheet, "∂L/∂w2") == rounded([1.8031005672, 1.9382024164, 1.701769755])
    assert "z1[2] = x[1]·w1[1,2] + x[2]·w1[2,2] = 1·0.4 + 1·0.9 = 1.3" in str(sheet)


def test_the_first_of_the_hundred_steps(x64):
    params = jaxnn.from_weights(NET, *START)
    sheet, grads = (
        jaxnn.explain(NET, params, X, Y, 0.01),
        jax.grad(jaxnn.loss, 1)(NET, params, X, Y),
    )
    assert printed(sheet, "L") == ["0.3345501"]
    assert printed(sheet, "new") == rounded(flat(params) - 0.01 * flat(grads))


def test_the_mazur_step(x64):
    net, weights, biases, x, y = MAZUR
    sheet = jaxnn.explain(net, jaxnn.from_weights(net, weights, biases), x, y, learning_rate=0.5)
    assert printed(sheet, "a2") == rounded([0.7513650696, 0.7729284653])
    assert printed(sheet, "L") == ["0.2983711"]
    assert printed(sheet, "new") == rounded(MAZUR_AFTER)


@pytest.mark.parametrize(
    ("net", "weights", "x", "y", "zeros"),
    [
        (MLP((3, 1, 1)), [[[0.1], [0.2], [-0.3]], [[1]]], [[1, 1, 1]], [1], ["z1[1]", "f′(z1[1])"]),
        (MLP((2, 1), loss="mae"), [[[0.1], [0.2]]], [[1, 1]], [0.3], ["L", "δ1[1]"]),
        (MLP((1, 1, 3)), [[[1]], [[0.1, 0.2, -0.3]]], [[1]], [[-0.9, -0.8, -1.3]], ["δ1[1]"]),
        (MLP((1, 1)), [[[0]]], [[1]] * 3, [0.1, 0.7, -0.8], ["∂L/∂w1[1,1]", "∂L/∂b1[1]"]),
        (MLP((1, 1), loss="half_sse"), [[[0.3]]], [[1]], [-2.7], ["new w1[1,1]"]),
        (
            MLP((1, 3, 1), norm="layer"),
            [[[0.1, 0.4, 0.7]], [[1], [1], [1]]],
            [[1]],
            [0],
            ["ẑ1[2]", "u1[2]", "f′(u1[2])"],
        ),
        (MLP((1, 3, 1), norm="layer"), [[[0.1, 0.2, -0.3]], [[1]] * 3], [[1]], [0], ["μ1[1]"]),
        (
            MLP((1, 1, 1, 1), activation="linear", residual=True),
            [[[0.1 + 0.2]], [[-0.3 / (0.1 + 0.2)]], [[1]]],
            [[1]],
            [1],
            ["a2[1]"],
        ),
    ],
    ids=["relu", "mae", "delta", "gradient", "update", "norm", "mean", "residual"],
)
def test_a_sum_that_cancels_is_zero_as_by_hand(net, weights, x, y, zeros, x64):
    sheet = jaxnn.explain(net, jaxnn.from_weights(net, weights), x, y)
    assert [printed(sheet, symbol) for symbol in zeros] == [["0"]] * len(zeros)


def test_a_small_sum_is_not_taken_for_rounding_error(x64):
    net = MLP((2, 2, 1))
    params = jaxnn.from_weights(net, [[[1e-30, 1], [2e-30, -0.999999999]], [[1], [1]]])
    sheet = jaxnn.explain(net, params, [[1, 1]], [1], digits=4)
    assert printed(sheet, "z1") == ["3e-30", "1e-09"]
    assert printed(sheet, "f′(z1") == ["1", "1"]


def calculate(numbers):
    def huber(error, delta):
        return error**2 / 2 if abs(error) <= delta else delta * (abs(error) - delta / 2)

    python = numbers.replace("·", "*").replace("−", "-").replace("²", "**2")
    return eval(python, vars(math) | {"ln": math.log, "sign": np.sign, "huber": huber})


@settings(max_examples=20)
@given(networks())
@example(MLP((2, 3, 3, 2), norm="layer", dropout=0.3, residual=True, loss=losses.huber(0.5)))
@example(MLP((2, 3, 2), norm="batch", output="softmax", loss=losses.quantile(0.2)))
@example(MLP((2, 2), output="exp", loss="mae"))
@example(MLP((2, 2), output="softplus", loss="poisson"))
@example(MLP((2, 2), output="tanh", loss="half_sse"))
def test_a_calculator_agrees_with_every_line(net):
    rng = np.random.default_rng(0)
    params, data = random_params(net, rng), random_data(net, rng, 3)
    for (x, y), options in [
        (data, {"key": 0, "sample_weight": [1, 2, 5]}),
        ([a[:1] for a in data], {}),
    ]:
        known = {}
        for line in lines(jaxnn.explain(net, params, x, y, digits=15, **options)):
            known[line.symbol] = result = calculate(line.result)
            if line.numbers and not re.match(r"f′?\(", line.numbers):
                assert calculate(line.numbers) == pytest.approx(result, rel=1e-8, abs=1e-11), line
            # Nothing that has to be worked out is used before its own line.
            used = re.findall(r"(?<!∂)(?:∂L/∂\w|\b[zauhδẑμσ])\d+\[[\d,]+\]", line.formula)
            assert set(used) <= set(known), line


def test_users_own_functions_and_their_names_stay_text(rng):
    name = "<b>$x$</b> *"
    own_loss = jaxnn.Loss(name, lambda a, y: (a * y).sum(-1), lambda a, y: y)
    net = MLP((1, 2, 1), activation=jaxnn.Activation(name, jnp.sin, jnp.cos), loss=own_loss)
    sheet = jaxnn.explain(net, random_params(net, rng), [[1e-7], [2]], [3, 4])
    assert f"The loss ({name})" in str(sheet)
    assert printed(sheet, "∂L/∂a2") == ["1.5", "2"]
    markdown = sheet._repr_markdown_()
    assert not re.search(r"<b>|\$x| \*", markdown)
    assert r"z^{(1)}_{1,1} &= x_{1,1} \cdot w^{(1)}_{1,1} + b^{(1)}_{1}" in markdown
    assert r"(1{\times}10^{-7})" in markdown


@pytest.mark.parametrize(("sizes", "rows"), [((20, 20), 1), ((2, 2), 11)])
def test_the_limit(sizes, rows, rng):
    net = MLP(sizes)
    with pytest.raises(ValueError, match="up to 200 weights and 10 rows"):
        jaxnn.explain(net, random_params(net, rng), *random_data(net, rng, rows))
