import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import random_data, random_params

import jaxnn
from jaxnn import MLP, plot


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_loss_curves(ax):
    history = {"loss": [100, 10, 1], "val_loss": [90, 20, 30], "val_r2": [0, 1, 0]}
    assert plot.loss_curves(jaxnn.FitResult(None, history, 2), ax=ax) is ax
    assert legend(ax) == ["training", "validation"]
    assert ax.lines[1].get_xydata().tolist() == [[1, 90], [2, 20], [3, 30]]
    assert ax.get_yscale() == "log"


def test_negative_losses_stay_visible_on_a_new_axes():
    plt.switch_backend("agg")
    ax = plot.loss_curves({"loss": [100, -1]})
    plt.close(ax.figure)
    assert ax.get_yscale() == "linear"


def test_network(ax):
    net = MLP((2, 1))
    assert plot.network(net, jaxnn.from_weights(net, [[[2], [-3]]], [[7]]), [5, 4], ax=ax) is ax
    assert sorted(text.get_text() for text in ax.texts) == ["-3", "2", "4", "5", "5", "b = 7"]


def test_activation(ax):
    assert plot.activation("tanh", ax=ax) is ax
    (z, a), (_, slope) = (line.get_data() for line in ax.lines)
    assert_allclose([a, slope], [np.tanh(z), 1 - np.tanh(z) ** 2], atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "w"), [("cross_entropy", [[0, 1], [0, 0]]), ("binary_cross_entropy", [[1], [0]])]
)
def test_decision_boundary(loss, w, ax):
    net, x = MLP((2, len(w[0])), loss=loss), [[-1, 5], [3, 9]]
    assert plot.decision_boundary(net, jaxnn.from_weights(net, [w]), x, [0, 1], ax=ax) is ax
    left, first, right, second = ax.collections
    assert left.get_paths()[0].vertices[:, 0].max() == pytest.approx(0, abs=0.02)
    assert right.get_paths()[0].vertices[:, 0].min() == pytest.approx(0, abs=0.02)
    assert [*first.get_offsets().tolist(), *second.get_offsets().tolist()] == x


def test_deltas(ax, rng):
    net = MLP((3, 4, 4, 2))
    arguments = (net, random_params(net, rng), *random_data(net, rng, 5))
    assert plot.deltas(*arguments, ax=ax) is ax
    true = [np.sqrt(np.mean(step.delta**2)) for step in jaxnn.trace(*arguments)]
    assert_allclose(ax.lines[0].get_ydata(), true, rtol=1e-5)


def test_users_text_stays_text(ax, rng):
    name = r"_$\frac$"  # as mathematics, this would fail when the figure is drawn
    net = MLP((2, 2, 1), activation=jaxnn.Activation(name, jnp.sin, jnp.cos))
    params, frame = random_params(net, rng), pd.DataFrame({name: [0, 1], 7: [1, 0]})
    plot.network(net, params, ax=ax)
    plot.activation(net.activation, ax=ax)
    plot.loss_curves({name: [2, 1]}, ax=ax)
    plot.deltas(net, params, frame, [0, 1], label=name, ax=ax)
    plot.decision_boundary(net, params, frame, [0, 1], ax=ax)
    assert legend(ax) == [name, "derivative", name, name]
    assert (ax.get_xlabel(), ax.get_ylabel()) == (name, "7")


def test_refusals(ax, rng):
    wide = MLP((100, 2))
    params, (x, y) = random_params(wide, rng), random_data(wide, rng, 3)
    with pytest.raises(ValueError, match="up to 64 units"):
        plot.network(wide, params, ax=ax)
    with pytest.raises(ValueError, match="2 inputs, not 100"):
        plot.decision_boundary(wide, params, x, y, ax=ax)
    with pytest.raises(ValueError, match="whole row"):
        plot.activation("softmax", ax=ax)
