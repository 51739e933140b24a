"""Random problems and comparisons that several test modules share."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import strategies as st

import jaxnn
from jaxnn import MLP, activations
from jaxnn.parameters import blank_params, named_leaves

TOLERANCE = {np.float32: 1e-4, np.float64: 1e-10}
ANY_OUTPUT = ["mse", "half_sse", "mae", "huber", "quantile"]
PAIRS = [
    *itertools.product(activations.OUTPUT, ANY_OUTPUT),
    ("sigmoid", "binary_cross_entropy"),
    ("softmax", "cross_entropy"),
    ("exp", "poisson"),
    ("softplus", "poisson"),
]
SGD = optax.sgd(1.0)


@st.composite
def networks(draw):
    hidden = draw(st.lists(st.sampled_from([3, 4]), max_size=4))
    output, loss = draw(st.sampled_from(PAIRS[-4:]) | st.sampled_from(PAIRS))
    return MLP(
        (draw(st.integers(1, 5)), *hidden, draw(st.integers(1 + (output == "softmax"), 4))),
        activation=[draw(st.sampled_from(list(activations.HIDDEN))) for _ in hidden],
        output=output,
        loss=loss,
        bias=draw(st.booleans()),
        dropout=[draw(st.sampled_from([0, 0.25])) for _ in hidden],
        norm=draw(st.sampled_from([None, None, "layer", "batch"])),
        residual=any(a == b for a, b in itertools.pairwise(hidden)) and draw(st.booleans()),
        label_smoothing=draw(st.sampled_from([0, 0.1])) if "entropy" in loss else 0,
    )


def random_params(net, rng, dtype=np.float32):
    """Every leaf random, so that no zero bias or unit gain hides a slip. Compiles nothing."""

    def draw(path, leaf):
        if path[-1].name in ("variance", "rows", "gain"):
            return rng.uniform(0.5, 1.5, leaf.shape).astype(dtype)
        return (rng.normal(size=leaf.shape) / np.sqrt(len(leaf))).astype(dtype)

    return jax.tree.map_with_path(draw, blank_params(net))


def random_data(net, rng, rows):
    x, shape = rng.normal(size=(rows, net.sizes[0])), (rows, net.sizes[-1])
    y = {
        "values": lambda: rng.normal(size=shape),
        "classes": lambda: rng.integers(shape[1], size=rows),
        "probabilities": lambda: rng.uniform(size=shape).round(1),
        "counts": lambda: rng.poisson(2, size=shape),
    }[net.objective.targets]()
    return x, y


def blobs(rows=200, seed=0):
    """Three overlapping classes in four dimensions."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    return (rng.normal(size=(rows, 4)) + 2 * np.eye(4)[y]).astype(np.float32), y


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def error(tree, reference, floor=1e-3):
    """The largest difference over the reference's largest entry. NaN fails any bound."""
    assert jax.tree.structure(tree) == jax.tree.structure(reference)
    return abs(flat(tree) - flat(reference)).max() / max(abs(flat(reference)).max(), floor)


@jax.jit
def _both_ways(net, params, x, y, options):
    autodiff = jax.value_and_grad(jaxnn.loss, argnums=1)
    return jaxnn.backprop(net, params, x, y, **options), autodiff(net, params, x, y, **options)


def autodiff_error(net, params, x, y, **options):
    """How far the delta rule is from `jax.grad`."""
    (value, grads), (true_value, true_grads) = _both_ways(net, params, x, y, options)
    assert {leaf.dtype for leaf in jax.tree.leaves(grads)} == {params.layers[0].w.dtype}
    return np.max([error(value, true_value), error(grads, true_grads)])


def by_weights(jacobian):
    """Autodiff's Jacobian by the parameters as one matrix, without the running statistics."""
    leaves = [leaf for name, leaf in named_leaves(jacobian).items() if "running" not in name]
    return np.concatenate([np.reshape(leaf, (np.prod(leaf.shape[:2]), -1)) for leaf in leaves], 1)


def assert_same(result, other):
    """Two results of `fit` agree bit for bit."""
    np.testing.assert_array_equal(flat(result.params), flat(other.params))
    assert (result.history, result.epoch) == (other.history, other.epoch)


def assert_close(result, other, tolerance=1e-5):
    """Two results of `fit` agree but for rounding."""
    assert result.epoch == other.epoch
    assert error(result.params, other.params) < tolerance
    assert error(result.history, other.history) < tolerance


SUM = jaxnn.Loss("sum", lambda a, y: a.sum(-1), lambda a, y: jnp.ones_like(a))


def shares_of_rows(rows, store=np.asarray, **options):
    """How much each row has counted: row i moves weight i alone, by its share of its batch."""
    net = MLP((rows, 1), loss=SUM, bias=False)
    start = jaxnn.from_weights(net, [np.zeros((rows, 1))])
    result = jaxnn.fit(
        net, store(np.eye(rows)), np.zeros(rows), params=start, optimizer=SGD, **options
    )
    return -flat(result.params)


def onnx_session(model):
    runtime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for Python 3.15")
    return runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
