"""A network's arrays, and the ways to make them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike
from jaxtyping import PyTree

from jaxnn.checks.arguments import by_name, float_dtype
from jaxnn.checks.arrays import NumArray, as_array
from jaxnn.checks.forks import check_not_forked
from jaxnn.layers import Layer
from jaxnn.network import MLP
from jaxnn.normalisation import Running
from jaxnn.randomness import Seed, checked_key, random_bits, typed_key

MANY_WEIGHTS = 2**19  # from here on, the host takes milliseconds for each pass over them
# Each initialiser is uniform around zero. They differ in their variance.
VARIANCES: dict[str, Callable[[int, int], float]] = {
    "glorot": lambda inputs, outputs: 2 / (inputs + outputs),
    "he": lambda inputs, outputs: 2 / inputs,
    "lecun": lambda inputs, outputs: 1 / inputs,
    "uniform": lambda inputs, outputs: 1 / (3 * inputs),  # between ±1 / sqrt(inputs)
}


class Params(NamedTuple):
    """A network's parameters, or their gradients: a plain pytree.

    Attributes:
        layers: One `Layer` for each pair of neighbouring sizes, from the input to the output.
    """

    layers: tuple[Layer, ...]


def init(
    net: MLP,
    key: Array | int,
    *,
    initializer: str | Initializer | None = None,
    dtype: DTypeLike = np.float32,
) -> Params:
    """Draw random weights. Biases start at zero.

    Args:
        net: The network.
        key: A JAX random key, or an integer seed.
        initializer: `"glorot"`, `"he"`, `"lecun"`, `"uniform"` or one of `jax.nn.initializers`.
            By default He's before `relu`, its smooth relatives and `sin`, LeCun's before `selu`,
            and Glorot's before the rest.
        dtype: float32, or float64 in JAX's x64 mode. All computation follows it.

    Examples:
        >>> import jax, jaxnn
        >>> params = jaxnn.init(jaxnn.MLP((2, 3, 1)), jax.random.key(0))
        >>> [leaf.shape for leaf in jax.tree.leaves(params)]
        [(2, 3), (3,), (3, 1), (1,)]
    """
    check_network(net)
    return jax.device_put(draw_params(net, checked_key(key), initializer, float_dtype(dtype)))


def draw_params(
    net: MLP, key: NumArray | Seed, initializer: str | Initializer | None, dtype: np.dtype
) -> Params:
    """`init` without its checks. Few weights are drawn in NumPy, which has nothing to compile."""
    draw = _draw_on_device if net.weight_count >= MANY_WEIGHTS else _draw
    return draw(net, key, initializer, dtype)


def _draw(
    net: MLP, key: NumArray | Seed, initializer: str | Initializer | None, dtype: np.dtype
) -> Params:
    # Residual layers add up. Starting each one small keeps the sum the same size at any depth.
    residual_scale = 1 / max(1, sum(plan.residual for plan in net.plan))
    layers = []
    for plan in net.plan:
        way = plan.activation.initializer if initializer is None else initializer
        w = _draw_weights(way, key, plan.number, (plan.inputs, plan.outputs), dtype)
        layer = plan.blank(dtype, net.bias)._replace(w=w)
        if plan.residual and layer.norm is None:
            layer = layer._replace(w=w * residual_scale)
        layers.append(layer)
    return Params(tuple(layers))


_draw_on_device = jax.jit(_draw, static_argnames=("initializer", "dtype"))


def from_weights(
    net: MLP,
    weights: Sequence[Any],
    biases: Sequence[Any] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Params:
    """Build parameters from your own numbers.

    Args:
        net: The network.
        weights: One matrix for each layer, shaped (inputs, outputs).
        biases: One vector for each layer, and `None` for a layer that has no bias.
            If left out, the biases are zero.
        dtype: By default float64 if the weights are float64 (or lists) and JAX's x64 mode is
            on, and otherwise float32.

    Examples:
        >>> import jaxnn
        >>> net = jaxnn.MLP((2, 1))
        >>> params = jaxnn.from_weights(net, [[[2.0], [3.0]]], [[1.0]])
        >>> print(jaxnn.forward(net, params, [[1.0, 1.0]]))
        [[6.]]
    """
    check_network(net)
    for name, given in (("weights", weights), ("biases", biases)):
        if given is not None and len(given) != len(net.plan):
            raise ValueError(
                f"{name} has {len(given)} entries, but the sizes {net.sizes} need "
                f"{len(net.plan)}: one for each layer."
            )
    matrices = [as_array(f"weights[{i}]", w) for i, w in enumerate(weights)]
    if dtype is None:
        dtype = jax.dtypes.canonicalize_dtype(
            np.result_type(np.float32, *(w.dtype for w in matrices))
        )
    dtype = float_dtype(dtype)
    layers = []
    for i, (plan, w) in enumerate(zip(net.plan, matrices, strict=True)):
        layer = plan.blank(dtype, net.bias)._replace(w=w.astype(dtype))
        if biases is not None and biases[i] is not None:
            layer = layer._replace(b=as_array(f"biases[{i}]", biases[i]).astype(dtype))
        layers.append(layer)
    params = Params(tuple(layers))
    check_params(net, params)
    return jax.device_put(params)


def decay_mask(params: Params) -> Params:
    """Mark the weights True, and biases, gains and statistics False.

    Examples:
        >>> import jaxnn, optax
        >>> optimizer = optax.adamw(1e-3, weight_decay=0.05, mask=jaxnn.decay_mask)
    """
    spared = jax.tree.map(lambda _: False, params)
    return Params(tuple(layer._replace(w=True) for layer in spared.layers))


def blank_params(net: MLP, dtype: DTypeLike = np.float32) -> Params:
    """The structure and shapes that the network's parameters must have."""
    return Params(tuple(plan.blank(dtype, net.bias) for plan in net.plan))


def with_layers(params: Params, layers: Mapping[int, Layer]) -> Params:
    """Replace the layers of these numbers."""
    return Params(tuple(layers.get(i, layer) for i, layer in enumerate(params.layers)))


def with_first_weights(params: Params, w: PyTree) -> Params:
    return with_layers(params, {0: params.layers[0]._replace(w=w)})


def running_of(params: Params) -> list[Running | None]:
    """Batch normalisation's running statistics, for each layer."""
    return [layer.norm and layer.norm.running for layer in params.layers]


def with_running(params: Params, running: Sequence[Running | None]) -> Params:
    """Replace batch normalisation's running statistics, given for each layer."""
    return Params(
        tuple(
            layer._replace(norm=layer.norm and layer.norm._replace(running=new))
            for layer, new in zip(params.layers, running, strict=True)
        )
    )


def named_leaves(tree: PyTree) -> dict[str, PyTree]:
    """Each array of a pytree under its path, such as `layers.0.w`."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def check_network(net: MLP) -> None:
    check_not_forked()  # every entry point comes through here
    if not isinstance(net, MLP):
        raise TypeError(f"net must be a jaxnn.MLP, not {type(net).__name__}.")


def dtype_of(params: Params) -> np.dtype:
    """The dtype that computation follows."""
    if not isinstance(params, Params):
        raise TypeError(
            "params must come from jaxnn.init, jaxnn.from_weights or fit(...).params, "
            f"not be a {type(params).__name__}."
        )
    return float_dtype(params.layers[0].w.dtype)


def as_params(net: MLP, params: Params) -> Params:
    """Check a pure function's first two arguments, before `jax.jit` can round float64."""
    check_network(net)
    dtype_of(params)
    if isinstance(params.layers[0].w, np.ndarray):  # JAX may read them after the call has returned
        return jax.tree.map(np.array, params)
    return params


def check_params(net: MLP, params: Params) -> None:
    """Raise an error that names the first array that does not fit the network."""
    dtype_of(params)
    given, needed = named_leaves(params), named_leaves(blank_params(net))
    for name in needed | given:
        has = f"has shape {given[name].shape}" if name in given else "is missing"
        needs = f"shape {needed[name].shape}" if name in needed else "no such array"
        if name not in given or name not in needed or given[name].shape != needed[name].shape:
            raise ValueError(
                f"params do not fit the network with sizes {net.sizes}: {name} {has}, but the "
                f"network needs {needs}. Weights are shaped (inputs, outputs)."
            )


def is_measured(layer: Layer) -> bool:
    """False while a batch normalisation still has its starting statistics."""
    running = layer.norm and layer.norm.running
    return not running or bool(np.asarray(running.rows) or np.asarray(running.mean).any())


def check_measured(params: Params, layers: Sequence[int] = ()) -> None:
    """Refuse to run these layers, or all, at inference with their starting statistics."""
    for i in layers or range(len(params.layers)):
        if not is_measured(params.layers[i]):
            raise ValueError(
                f"The batch normalisation in layer {i} has statistics that were never measured, "
                "so the outputs would be wrong. Only fit and update keep them. Measure them on "
                "the training rows: params = jaxnn.measure_batch_norm(net, params, x)."
            )


def _draw_weights(
    initializer: str | Initializer,
    key: NumArray | Seed,
    layer: int,
    shape: tuple[int, int],
    dtype: np.dtype,
) -> Any:
    """Draw a layer's weights, in the way of that name or with a function `(key, shape, dtype)`."""
    if callable(initializer):
        return _call_initializer(initializer, key, layer, shape, dtype)
    limit = np.sqrt(3 * by_name("initializer", initializer, VARIANCES)(*shape))
    is_traced = isinstance(jax.tree.leaves(key)[0], jax.core.Tracer)
    bits = random_bits(key, layer, shape, jnp.arange if is_traced else np.arange)
    return bits.view(np.int32).astype(dtype) * dtype.type(limit / 2**31)


@partial(jax.jit, static_argnames=("function", "shape", "dtype"))
def _call_initializer(
    function: Initializer, key: Array, layer: int, shape: tuple[int, ...], dtype: np.dtype
) -> Array:
    return function(jax.random.fold_in(typed_key(key), layer), shape, dtype)
