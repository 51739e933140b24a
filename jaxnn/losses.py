"""Losses, each beside its derivative.

Every function takes arrays shaped (rows, outputs). A loss returns one value a row; its
derivative returns one value for each output of each row.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.autodiff import complete, name_of
from jaxnn.checks.arguments import by_name, number
from jaxnn.checks.targets import KINDS


@dataclass(frozen=True)
class Loss:
    """A loss with its derivative.

    Attributes:
        name: What to call it in messages and saved files.
        function: `(a, y) -> (rows,)`: each row's loss. `a` is shaped (rows, outputs), and so is
            `y` if it has one number for each output. Other values or counts arrive in the shape
            that they were given in, as floats.
        derivative: `(a, y) -> (rows, outputs)`: the derivative of a row's loss by each output.
            If it is left out, autodiff differentiates this one function.
        output: The output activation that `MLP(output=None)` picks.
        from_logits: If true, both functions receive `z` instead of `a`, and the derivative is
            by `z`. The loss then works only with its own `output`.
        targets: What `y` holds: `"values"` in the units of the outputs, `"classes"`,
            `"probabilities"` or `"counts"`. Classes reach the functions as rows of probabilities.
        args: Constants that both functions receive after `y`.

    Examples:
        >>> import jax.numpy as jnp, jaxnn
        >>> cauchy = jaxnn.Loss(
        ...     "cauchy",
        ...     lambda a, y: jnp.log1p((a - y) ** 2).sum(-1),
        ...     lambda a, y: 2 * (a - y) / (1 + (a - y) ** 2),
        ... )
        >>> net = jaxnn.MLP((4, 16, 1), loss=cauchy)
    """

    name: str
    function: Callable[..., Array]
    derivative: Callable[..., Array] = None  # type: ignore[assignment]
    _: KW_ONLY
    output: str = "linear"
    from_logits: bool = False
    targets: str = "values"
    args: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        complete(self)
        by_name("kind of targets", self.targets, KINDS)

    @property
    def classifies(self) -> bool:
        return self.targets in ("classes", "probabilities")

    @property
    def is_robust(self) -> bool:
        """Whether it may pass outlying targets by. A squared error has to reach them."""
        return self.targets == "values" and self.name not in ("mse", "half_sse")

    @property
    def takes_any_shape(self) -> bool:
        """Whether `y` need not match the outputs. In every built-in loss it must."""
        is_built_in = getattr(self.function, "__module__", None) == __name__
        return self.targets in ("values", "counts") and not is_built_in


def _mse(a: Array, y: Array) -> Array:
    return ((a - y) ** 2).mean(-1)


def _mse_derivative(a: Array, y: Array) -> Array:
    return 2 * (a - y) / a.shape[-1]


mse = Loss("mse", _mse, _mse_derivative)


def _half_sse(a: Array, y: Array) -> Array:
    return ((a - y) ** 2).sum(-1) / 2


def _half_sse_derivative(a: Array, y: Array) -> Array:
    return a - y


half_sse = Loss("half_sse", _half_sse, _half_sse_derivative)


def _mae(a: Array, y: Array) -> Array:
    # |a - y|, written so that autodiff too gives an exact prediction the slope 0, not 1.
    return (jnp.sign(a - y) * (a - y)).mean(-1)


def _mae_derivative(a: Array, y: Array) -> Array:
    return jnp.sign(a - y) / a.shape[-1]


mae = Loss("mae", _mae, _mae_derivative)


def _huber(a: Array, y: Array, delta: float) -> Array:
    error = jnp.abs(a - y)
    return jnp.where(error <= delta, error**2 / 2, delta * (error - delta / 2)).mean(-1)


def _huber_derivative(a: Array, y: Array, delta: float) -> Array:
    return jnp.clip(a - y, -delta, delta) / a.shape[-1]


def huber(delta: float = 1.0) -> Loss:
    """Half the squared error up to an error of `delta`, and a straight line beyond it."""
    return Loss("huber", _huber, _huber_derivative, args=(number("delta", delta),))


def _quantile(a: Array, y: Array, q: float) -> Array:
    return (q * jax.nn.relu(y - a) + (1 - q) * jax.nn.relu(a - y)).mean(-1)


def _quantile_derivative(a: Array, y: Array, q: float) -> Array:
    return jnp.where(a < y, q, 1 - q) * jnp.sign(a - y) / a.shape[-1]


def quantile(q: float = 0.5) -> Loss:
    """The pinball loss, which is least when a share `q` of the targets lie below the output."""
    return Loss("quantile", _quantile, _quantile_derivative, args=(number("q", q, below=1),))


# The losses below take the logarithm of the output. They start from z, because a saturated
# output rounds to 0, whose logarithm is infinite.


def _binary_cross_entropy(z: Array, y: Array) -> Array:
    return -(y * jax.nn.log_sigmoid(z) + (1 - y) * jax.nn.log_sigmoid(-z)).mean(-1)


def _binary_cross_entropy_delta(z: Array, y: Array) -> Array:
    return (jax.nn.sigmoid(z) - y) / z.shape[-1]


binary_cross_entropy = Loss(
    "binary_cross_entropy",
    _binary_cross_entropy,
    _binary_cross_entropy_delta,
    output="sigmoid",
    from_logits=True,
    targets="probabilities",
)


def _cross_entropy(z: Array, y: Array) -> Array:
    return -(y * jax.nn.log_softmax(z)).sum(-1)


def _cross_entropy_delta(z: Array, y: Array) -> Array:
    return jax.nn.softmax(z) - y


cross_entropy = Loss(
    "cross_entropy",
    _cross_entropy,
    _cross_entropy_delta,
    output="softmax",
    from_logits=True,
    targets="classes",
)


def _poisson(z: Array, y: Array) -> Array:
    # a - y log a, with a = exp(z). The term log(y!) has no weights in it and is left out.
    return (jnp.exp(z) - y * z).mean(-1)


def _poisson_delta(z: Array, y: Array) -> Array:
    return (jnp.exp(z) - y) / z.shape[-1]


poisson = Loss(
    "poisson", _poisson, _poisson_delta, output="exp", from_logits=True, targets="counts"
)

_FAR_LEFT = -40.0  # from here down, log(softplus(z)) equals z even in float64


def _softplus_poisson(z: Array, y: Array) -> Array:
    near = jnp.where(z < _FAR_LEFT, _FAR_LEFT, z)
    log_a = jnp.where(z < _FAR_LEFT, z, jnp.log(jax.nn.softplus(near)))
    return (jax.nn.softplus(z) - y * log_a).mean(-1)


def _softplus_poisson_delta(z: Array, y: Array) -> Array:
    near = jnp.maximum(z, _FAR_LEFT)
    return (jax.nn.sigmoid(z) - y * jax.nn.sigmoid(near) / jax.nn.softplus(near)) / z.shape[-1]


_poisson_after_softplus = Loss(
    "poisson",
    _softplus_poisson,
    _softplus_poisson_delta,
    output="softplus",
    from_logits=True,
    targets="counts",
)

BUILT_IN = {
    loss.name: loss
    for loss in (
        mse, half_sse, binary_cross_entropy, cross_entropy, mae, huber(), quantile(), poisson
    )
}  # fmt: skip


def get(loss: str | Loss | Callable[..., Array], output: object = None) -> Loss:
    """Return the loss in the form that follows the activation `output`, if it has one."""
    if loss is huber or loss is quantile:
        raise TypeError(f"Call it to make the loss: jaxnn.losses.{name_of(loss)}(0.5).")
    if callable(loss):
        loss = Loss(name_of(loss), loss)
    if not isinstance(loss, Loss):
        loss = by_name("loss", loss, BUILT_IN)
    if output is None or not loss.from_logits:
        return loss
    forms = (loss, _poisson_after_softplus) if loss == poisson else (loss,)
    for form in forms:
        if form.output == output:
            return form
    raise ValueError(
        f"The loss {loss.name!r} needs the output {' or '.join(repr(f.output) for f in forms)}, "
        f"not {getattr(output, 'name', output)!r}. Leave output out, or choose a loss such as "
        "'mse', which follows any output."
    )
