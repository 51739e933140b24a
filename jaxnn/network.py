"""The description of a network: its sizes and functions, with no arrays."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any

import jax

from jaxnn import activations, losses
from jaxnn.activations import Activation
from jaxnn.checks.arguments import by_name, flag, is_several, number, positive_integer
from jaxnn.layers import LayerPlan
from jaxnn.losses import Loss

MAX_WEIGHTS = 2**32  # 17 GB in float32, and several times that to train
MAX_LAYERS = 1000  # each layer is compiled on its own

ActivationLike = str | Activation | Callable[..., jax.Array]


@jax.tree_util.register_static
@dataclass(frozen=True)
class MLP:
    """A feed-forward network. It is frozen and hashable, and passes through `jax.jit` as it is.

    Args:
        sizes: The number of units in each layer, from the input to the output.
        activation: The hidden layers' activation: one for all, or one for each. Give a name
            (`"linear"`, `"sigmoid"`, `"tanh"`, `"relu"`, `"leaky_relu"`, `"elu"`, `"selu"`,
            `"gelu"`, `"gelu_exact"`, `"silu"`, `"softplus"`, `"mish"` or `"sin"`), an
            `Activation`, or a function such as `jax.nn.relu`.
        output: The last layer's activation: any of those, `"softmax"` or `"exp"`. `None` means
            softmax for `"cross_entropy"`, sigmoid for `"binary_cross_entropy"`, exp for
            `"poisson"`, and linear for the other built-in losses.
        loss: The loss that training minimises: a name (`"mse"`, `"half_sse"`, `"mae"`, `"huber"`,
            `"quantile"`, `"poisson"`, `"binary_cross_entropy"` or `"cross_entropy"`), a `Loss`,
            or a function as in `Loss`.
        bias: Whether layers have biases, and normalisations a shift.
        dropout: The share of hidden units dropped in training: one for all layers, or one each.
        norm: `"layer"` or `"batch"` normalises each hidden layer before its activation.
        residual: Whether a hidden layer adds the previous hidden layer's output to its own,
            wherever the two are equally wide.
        label_smoothing: The share of each target that is spread evenly over the classes.
        precision: How float32 matrices are multiplied. `"default"` follows JAX: TF32 on a recent
            GPU, and one bfloat16 pass on a TPU. `"highest"` is full float32 everywhere.
            `"bfloat16"` rounds both factors to bfloat16, and keeps all else in float32.
            The first layer's product is always exact, since raw inputs need all their digits.
            So are all of `predict`'s and `jacobian`'s, unless this is `"bfloat16"`.

    Examples:
        >>> import jaxnn
        >>> net = jaxnn.MLP((784, 256, 128, 10), loss="cross_entropy")
        >>> [layer.activation.name for layer in net.plan]
        ['relu', 'relu', 'softmax']
    """

    sizes: Sequence[int]
    _: KW_ONLY
    activation: ActivationLike | Sequence[ActivationLike] = "relu"
    output: ActivationLike | None = None
    loss: str | Loss | Callable[..., jax.Array] = "mse"
    bias: bool = True
    dropout: float | Sequence[float] = 0.0
    norm: str | None = None
    residual: bool = False
    label_smoothing: float = 0.0
    precision: str = "default"

    def __post_init__(self) -> None:
        # Plain tuples, names and numbers, so that equal networks are equal and hash alike.
        tidy = {
            "sizes": _checked_sizes(self.sizes),
            "activation": _each(self.activation, partial(_tidy, activations.get)),
            "output": _tidy(partial(activations.get, output=True), self.output),
            "loss": _tidy(losses.get, self.loss),
            "bias": flag("bias", self.bias),
            "dropout": _each(self.dropout, lambda p: number("dropout", p, zero=True, below=1)),
            "residual": flag("residual", self.residual),
            "label_smoothing": number("label_smoothing", self.label_smoothing, zero=True, below=1),
        }
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        self._check_that_settings_agree()

    @cached_property
    def objective(self) -> Loss:
        """The loss, in the form that suits the output activation."""
        return losses.get(self.loss, self.output)

    @cached_property
    def plan(self) -> tuple[LayerPlan, ...]:
        """One entry for each layer of weights."""
        sizes, count = self.sizes, len(self.sizes) - 2
        functions = _per_layer("activation", _each(self.activation, activations.get), count)
        rates = _per_layer("dropout", self.dropout, count)
        # Raw inputs such as 40.71 and 40.72 differ only in the digits that rounding would drop.
        precisions = ("highest", *[self.precision] * count)
        hidden = [
            LayerPlan(
                i,
                sizes[i],
                sizes[i + 1],
                functions[i],
                bias=self.bias and self.norm != "batch",  # subtracting the mean would cancel it
                precision=precisions[i],
                norm=self.norm,
                dropout=rates[i],
                residual=self.residual and i > 0 and sizes[i] == sizes[i + 1],
            )
            for i in range(count)
        ]
        natural = self.objective.output  # this also refuses an output that the loss cannot follow
        output = natural if self.output is None else self.output
        output = activations.get(output, output=True)
        return (*hidden, LayerPlan(count, sizes[-2], sizes[-1], output, self.bias, precisions[-1]))

    @cached_property
    def has_training_mode(self) -> bool:
        """Whether a key changes what the network computes."""
        return any(layer.dropout or layer.norm == "batch" for layer in self.plan)

    @cached_property
    def weight_count(self) -> int:
        """The number of entries in all the `w` matrices."""
        return sum(layer.inputs * layer.outputs for layer in self.plan)

    def __getstate__(self) -> dict[str, Any]:
        # Leave out the cached properties: JAX's functions come back from pickle as copies.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def _check_that_settings_agree(self) -> None:
        if self.output is not None:
            activations.get(self.output, output=True)
        if self.norm is not None:
            by_name("norm", self.norm, dict.fromkeys(("layer", "batch")))
        by_name("precision", self.precision, dict.fromkeys(("default", "highest", "bfloat16")))
        *hidden, last = self.plan
        if any(layer.activation is activations.softmax for layer in hidden):
            raise ValueError("softmax can only be the output activation.")
        if last.outputs == 1 and last.activation is activations.softmax:
            raise ValueError(
                "Softmax over one output is always 1, so nothing could be learnt. Give "
                "'cross_entropy' one output a class, or use loss='binary_cross_entropy'."
            )
        if self.label_smoothing and not self.objective.classifies:
            raise ValueError(
                "label_smoothing needs the loss 'cross_entropy' or 'binary_cross_entropy', "
                f"not {self.objective.name!r}."
            )
        if self.residual and not any(layer.residual for layer in hidden):
            raise ValueError(
                "residual=True needs two neighbouring hidden layers of equal width, "
                f"and the sizes {self.sizes} have none."
            )
        if any(layer.norm == "layer" and layer.outputs == 1 for layer in hidden):
            raise ValueError("norm='layer' turns a layer of one unit into a constant. Widen it.")
        if self.weight_count > MAX_WEIGHTS:
            raise ValueError(
                f"The sizes {self.sizes} need {self.weight_count:,} weights, and the limit is "
                f"{MAX_WEIGHTS:,}. Use narrower layers."
            )


@jax.tree_util.register_static
@dataclass(frozen=True, kw_only=True)
class TrainingMLP(MLP):
    """A network as one call of `fit` runs it.

    Attributes:
        centred: Whether the inputs are centred, so that the first product may round too.
        frozen: The layers that no step changes.
        fixed_statistics: The layers whose batch normalisation stays in inference mode.
    """

    centred: bool = False
    frozen: tuple[int, ...] = ()
    fixed_statistics: tuple[int, ...] = ()

    @classmethod
    def like(cls, net: MLP, **settings: Any) -> TrainingMLP:
        return cls(**net.__getstate__(), **settings)

    @cached_property
    def plan(self) -> tuple[LayerPlan, ...]:
        return tuple(
            layer._replace(
                precision=self.precision if self.centred else layer.precision,
                frozen=layer.number in self.frozen,
                fixed_statistics=layer.number in self.fixed_statistics,
            )
            for layer in super().plan
        )


def _each(value: Any, convert: Callable[..., object]) -> Any:
    return tuple(map(convert, value)) if is_several(value) else convert(value)


def _per_layer(name: str, value: Any, count: int) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        return (value,) * count
    if len(value) != count:
        raise ValueError(
            f"{name} has {len(value)} entries, but the network has {count} hidden layers. "
            "Give one value, or one for each hidden layer."
        )
    return value


def _tidy(get: Callable[[Any], Any], value: Any) -> Any:
    """A built-in activation or loss as its name, and a bare function as an object."""
    value = get(value) if callable(value) else value
    built_in = activations.OUTPUT if isinstance(value, Activation) else losses.BUILT_IN
    is_built_in = isinstance(value, Activation | Loss) and built_in.get(value.name) == value
    return value.name if is_built_in else value


def _checked_sizes(sizes: Any) -> tuple[int, ...]:
    if not is_several(sizes) or len(sizes := tuple(sizes)) < 2:
        raise ValueError(
            "sizes must run from the number of inputs to the number of outputs, such as "
            f"(4, 16, 3) or (4, 3), not {sizes!r}."
        )
    if len(sizes) - 1 > MAX_LAYERS:
        raise ValueError(f"sizes has {len(sizes) - 1:,} layers, and the limit is {MAX_LAYERS:,}.")
    return tuple(positive_integer(f"sizes[{i}]", size) for i, size in enumerate(sizes))
