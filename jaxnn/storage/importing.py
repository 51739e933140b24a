"""Networks that were trained in PyTorch or scikit-learn."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxnn.forward_pass import forward
from jaxnn.layers import Layer
from jaxnn.losses import Loss
from jaxnn.network import MLP
from jaxnn.normalisation import EPSILON, Norm, Running
from jaxnn.parameters import Params, from_weights
from jaxnn.runtime.devices import using_float64

if TYPE_CHECKING:
    from torch import Tensor, nn


_LOSS_AFTER = {"softmax": "cross_entropy", "sigmoid": "binary_cross_entropy", "exp": "poisson"}
_FROM_SKLEARN = {"identity": "linear", "logistic": "sigmoid"}  # the other names are the same
_ORDER = ("linear", "norm", "activation", "dropout")


def from_sklearn(mlp: Any) -> tuple[MLP, Params]:
    """Copy a fitted scikit-learn `MLPClassifier` or `MLPRegressor`.

    A classifier's outputs are the probabilities of its `classes_`, in order. With two classes
    there is one output, as in scikit-learn: the probability of the second.

    Returns:
        The network and its parameters, in float32 unless JAX's x64 mode is on.
    """
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.utils.validation import check_is_fitted

    if not isinstance(mlp, MLPClassifier | MLPRegressor):
        raise TypeError(
            "from_sklearn takes an MLPClassifier or MLPRegressor from sklearn.neural_network, not "
            f"this {type(mlp).__name__}. Of a Pipeline, give pipeline[-1], and apply "
            "pipeline[:-1].transform to the inputs."
        )
    check_is_fitted(mlp)
    activation, output = (_FROM_SKLEARN.get(f, f) for f in (mlp.activation, mlp.out_activation_))
    sizes = len(mlp.coefs_[0]), *map(len, mlp.intercepts_)
    net = MLP(sizes, activation=activation, loss=_LOSS_AFTER.get(output, "mse"))
    return net, from_weights(net, mlp.coefs_, mlp.intercepts_)


def from_torch(sequential: Any, *, loss: str | Loss | None = None) -> tuple[MLP, Params]:
    """Copy a `torch.nn.Sequential`. At inference the copy computes what its `eval()` mode does.

    Each `Linear` may be followed by a `BatchNorm1d` or `LayerNorm`, then an activation that jaxnn
    has built in, then a `Dropout`. After a `Flatten` at the start, give the copy flat rows.
    The copy is checked against the module on a few rows, and the module is left as it is.

    Args:
        sequential: The network. It may hold further `Sequential`s.
        loss: The copy's loss. By default `"cross_entropy"` after a `Softmax`,
            `"binary_cross_entropy"` after a `Sigmoid`, and otherwise `"mse"`. For a classifier
            that ends in logits, give its loss: the copy then outputs probabilities, and
            `forward(..., logits=True)` matches the original.

    Returns:
        The network and its parameters. They are float64 only if PyTorch's are and JAX's x64 mode
        is on.
    """
    from torch import nn

    if not isinstance(sequential, nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Sequential, not {type(sequential).__name__}.")
    module = _in_float64(sequential)
    x = _trial_rows(len(_blocks(module)[0].w))
    wanted = _run(module, x)  # first, since weight_norm and pruning set the weights in a hook
    *hidden, last = blocks = _blocks(module)
    if last.norm or last.dropout:
        raise ValueError("The last Linear has a normalisation or dropout, which has no twin here.")
    if len(norms := {block.norm for block in hidden} or {None}) > 1:
        raise ValueError(
            "The hidden layers differ in their normalisation, which has no twin here: all must "
            "have BatchNorm1d, or all LayerNorm, or all none."
        )
    net = MLP(
        (len(blocks[0].w), *(block.w.shape[1] for block in blocks)),
        activation=_one_if_equal([block.activation for block in hidden], "relu"),
        output=None if last.activation == "linear" and loss else last.activation,
        loss=loss or _LOSS_AFTER.get(last.activation, "mse"),
        bias=any("b" in block.arrays or "shift" in block.arrays for block in blocks),
        dropout=_one_if_equal([block.dropout for block in hidden], 0),
        norm=norms.pop(),
    )
    params = Params(tuple(block.as_layer(net.bias) for block in blocks))
    with using_float64():
        found = forward(net, _cast(params, np.float64), x, logits=last.activation == "linear")
    _check_same(np.asarray(found), wanted)
    is_double = any(tensor.element_size() == 8 for tensor in sequential.parameters())
    dtype = jax.dtypes.canonicalize_dtype(np.float64 if is_double else np.float32)
    return net, jax.device_put(_cast(params, dtype))


def _cast(params: Params, dtype: DTypeLike) -> Params:
    return jax.tree.map(lambda leaf: np.array(leaf, dtype), params)


def _in_float64(module: nn.Module) -> nn.Module:
    """A copy in inference mode, since even reading a weight can change a module."""
    import torch

    # What a hook has computed is tied to its graph, and deepcopy would refuse it.
    held = (value for part in module.modules() for value in vars(part).values())
    detached = {id(t): t.detach().clone() for t in held if torch.is_tensor(t) and not t.is_leaf}
    return copy.deepcopy(module, detached).cpu().double().eval()


def _trial_rows(inputs: int) -> np.ndarray:
    """Of many sizes, so that a hook which clips its inputs shows too."""
    return np.random.default_rng(0).normal(size=(32, inputs)) * np.logspace(-3, 5, 32)[:, None]


def _run(module: nn.Module, x: np.ndarray) -> np.ndarray:
    import torch

    try:
        with torch.no_grad():
            return module(torch.tensor(x)).numpy()
    except Exception as error:
        raise ValueError(
            f"from_torch checks its copy on a few rows, and the module failed on them: {error!r}"
        ) from error


def _check_same(found: np.ndarray, wanted: np.ndarray) -> None:
    tolerance = 1e-6 * abs(found).max(1, keepdims=True) + 1e-12
    if found.shape != wanted.shape or not (abs(found - wanted) <= tolerance).all():
        raise ValueError(
            "This module computes something other than its layers do, so a copy would be wrong. "
            "Remove its forward hooks, or look for NaN in its weights."
        )


@dataclass
class _Block:
    """A `Linear` and the modules after it."""

    w: np.ndarray
    arrays: dict[str, Any] = field(default_factory=dict)
    norm: str | None = None
    epsilon: float = EPSILON
    activation: str = "linear"
    dropout: float = 0.0

    def as_layer(self, bias: bool) -> Layer:
        zeros, get = np.zeros(self.w.shape[1]), self.arrays.get
        # Normalising z with another epsilon is normalising a multiple of z with ours.
        scale = (EPSILON / self.epsilon) ** 0.5
        w, b = scale * self.w, scale * get("b", zeros) if bias else None
        norm = Norm(get("gain", zeros + 1), get("shift", zeros) if bias else None, None)
        if self.norm != "batch":
            return Layer(w, b, norm if self.norm else None)
        # Here the mean takes the place of the bias.
        mean, variance = scale * (get("mean") - get("b", zeros)), scale**2 * get("variance")
        running = Running._make([mean, variance, 1])  # PyTorch does not count the rows
        return Layer(w, None, norm._replace(running=running))


def _blocks(sequential: nn.Module) -> list[_Block]:
    blocks: list[_Block] = []
    previous = len(_ORDER)  # so that only a Linear can come first
    for module in _modules(sequential):
        if _is(module, "Identity") or (_is(module, "Flatten") and not blocks):
            continue
        if _is(module, "Dropout") and not module.p:
            continue
        role = _role(module)
        if role == "linear":
            blocks.append(_Block(_numbers(w=module.weight)["w"].T, _numbers(b=module.bias)))
            if len(blocks) > 1 and blocks[-2].w.shape[1] != module.in_features:
                raise ValueError(f"{module} does not fit the {blocks[-2].w.shape[1]} units before.")
        elif _ORDER.index(role) <= previous:
            raise ValueError(
                f"{module} has no twin in this place. A layer here is a Linear, then any "
                "normalisation, then one activation, then any dropout."
            )
        elif role == "norm":
            blocks[-1].norm = "layer" if _is(module, "LayerNorm") else "batch"
            blocks[-1].epsilon = module.eps
            blocks[-1].arrays |= _numbers(
                gain=module.weight,
                shift=module.bias,
                mean=getattr(module, "running_mean", None),
                variance=getattr(module, "running_var", None),
            )
        elif role == "activation":
            blocks[-1].activation = _activation(module)
        else:
            blocks[-1].dropout = module.p
        previous = _ORDER.index(role)
    if not blocks:
        raise ValueError("This network has no Linear layer.")
    return blocks


def _modules(module: nn.Module) -> Iterator[nn.Module]:
    if _is(module, "Sequential"):
        for child in module:
            yield from _modules(child)
    else:
        yield module


def _is(module: nn.Module, name: str) -> bool:
    """A subclass counts, unless it computes something else."""
    from torch import nn

    kind = getattr(nn, name)
    return isinstance(module, kind) and type(module).forward is kind.forward


def _role(module: nn.Module) -> str:
    if _is(module, "Linear"):
        return "linear"
    if _is(module, "BatchNorm1d") and module.track_running_stats:
        return "norm"
    if _is(module, "LayerNorm") and len(module.normalized_shape) == 1:
        return "norm"
    if _is(module, "Dropout"):
        return "dropout"
    _activation(module)  # which refuses anything else
    return "activation"


# Each module, the settings that it must have, and its twin.
_ACTIVATIONS: list[tuple[str, Mapping[str, object], str]] = [
    *((name, {}, name.lower()) for name in ("ReLU", "Tanh", "Sigmoid", "SELU", "SiLU", "Mish")),
    *(("Softmax", {"dim": dim}, "softmax") for dim in (None, 1, -1)),
    ("LeakyReLU", {"negative_slope": 0.01}, "leaky_relu"),
    ("ELU", {"alpha": 1}, "elu"),
    ("Softplus", {"beta": 1, "threshold": 20}, "softplus"),
    ("GELU", {"approximate": "tanh"}, "gelu"),
    ("GELU", {"approximate": "none"}, "gelu_exact"),
]


def _activation(module: nn.Module) -> str:
    for name, settings, twin in _ACTIVATIONS:
        if _is(module, name) and all(getattr(module, k) == v for k, v in settings.items()):
            return twin
    known = ", ".join(dict.fromkeys(name for name, _, _ in _ACTIVATIONS))
    raise ValueError(
        f"{type(module).__name__}({module.extra_repr()}) has no twin here. from_torch reads a "
        f"Sequential of Linear, BatchNorm1d, LayerNorm, Dropout and, with their default constants, "
        f"{known}. For other networks, pass the weights to jaxnn.from_weights."
    )


def _numbers(**tensors: Tensor | None) -> dict[str, np.ndarray]:
    """Those that exist, in NumPy."""
    return {name: each.numpy(force=True) for name, each in tensors.items() if each is not None}


def _one_if_equal[T](values: list[T], default: T) -> list[T] | T:
    return values if len(set(values)) > 1 else next(iter(values), default)
