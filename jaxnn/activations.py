"""Activation functions, each beside its derivative.

The functions are those of `jax.nn`. At a kink, the derivative is the one that JAX picks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxnn.autodiff import Autodiff, complete, name_of
from jaxnn.checks.arguments import by_name


@dataclass(frozen=True)
class Activation:
    """A function that acts on each unit alone, with its derivative.

    Attributes:
        name: What to call it in messages and saved files.
        function: `a = f(z)`, element by element.
        derivative: `f'(z)`, element by element. It receives `z`, not `a`. If it is left out,
            autodiff differentiates this one function, and the delta rule does the rest.
        initializer: The initialiser that suits the layer feeding it.

    Examples:
        >>> import jax.numpy as jnp, jaxnn
        >>> arctan = jaxnn.Activation("arctan", jnp.arctan, lambda z: 1 / (1 + z**2))
        >>> net = jaxnn.MLP((1, 16, 1), activation=arctan)
    """

    name: str
    function: Callable[[Array], Array]
    derivative: Callable[[Array], Array] = None  # type: ignore[assignment]
    initializer: str = "glorot"

    def __post_init__(self) -> None:
        complete(self)

    def backward(self, z: Array, grad_a: Array) -> Array:
        """The chain rule: turn dL/da into dL/dz."""
        if isinstance(self.derivative, Autodiff):  # right even if the function mixes a row's units
            return self.derivative(z, upstream=grad_a)
        return grad_a * self.derivative(z)


def _identity(z: Array) -> Array:
    return z


linear = Activation("linear", _identity, jnp.ones_like)
exp = Activation("exp", jnp.exp, jnp.exp)
sin = Activation("sin", jnp.sin, jnp.cos, "he")  # the variance that a SIREN's layers have
softplus = Activation("softplus", jax.nn.softplus, jax.nn.sigmoid, "he")


def _sigmoid_derivative(z: Array) -> Array:
    a = jax.nn.sigmoid(z)
    return a * (1 - a)


sigmoid = Activation("sigmoid", jax.nn.sigmoid, _sigmoid_derivative)


def _tanh_derivative(z: Array) -> Array:
    a = jnp.tanh(z)
    return (1 - a) * (1 + a)  # 1 - a², with less rounding near a = ±1


tanh = Activation("tanh", jnp.tanh, _tanh_derivative)


def _relu_derivative(z: Array) -> Array:
    return (z > 0).astype(z.dtype)


relu = Activation("relu", jax.nn.relu, _relu_derivative, "he")


def _leaky_relu_derivative(z: Array) -> Array:
    return jnp.where(z >= 0, jnp.ones_like(z), 0.01)


leaky_relu = Activation("leaky_relu", jax.nn.leaky_relu, _leaky_relu_derivative, "he")


def _elu_derivative(z: Array) -> Array:
    return jnp.exp(jnp.minimum(z, 0))  # e^z on the left, e^0 = 1 on the right


elu = Activation("elu", jax.nn.elu, _elu_derivative, "he")


def _selu_derivative(z: Array) -> Array:
    scale, alpha = 1.0507009873554805, 1.6732632423543772
    return scale * jnp.where(z > 0, 1, alpha * _elu_derivative(z))


selu = Activation("selu", jax.nn.selu, _selu_derivative, "lecun")


def _gelu_derivative(z: Array) -> Array:
    # jax.nn.gelu is the tanh form: z * (1 + tanh(inner)) / 2.
    c, k = math.sqrt(2 / math.pi), 0.044715
    inner = c * (z + k * z**3)
    inner_derivative = c * (1 + 3 * k * z**2)
    return (1 + jnp.tanh(inner) + z * _tanh_derivative(inner) * inner_derivative) / 2


gelu = Activation("gelu", jax.nn.gelu, _gelu_derivative, "he")


def _gelu_exact(z: Array) -> Array:
    return jax.nn.gelu(z, approximate=False)


def _gelu_exact_derivative(z: Array) -> Array:
    # The product rule on z * Phi(z), where Phi is the normal distribution function.
    return jax.lax.erfc(-z / math.sqrt(2)) / 2 + z * jnp.exp(-z * z / 2) / math.sqrt(2 * math.pi)


gelu_exact = Activation("gelu_exact", _gelu_exact, _gelu_exact_derivative, "he")


def _silu_derivative(z: Array) -> Array:
    # The product rule on z * sigmoid(z).
    return jax.nn.sigmoid(z) + z * _sigmoid_derivative(z)


silu = Activation("silu", jax.nn.silu, _silu_derivative, "he")


def _mish_derivative(z: Array) -> Array:
    # The product rule on z * tanh(softplus(z)).
    inner = jax.nn.softplus(z)
    return jnp.tanh(inner) + z * _tanh_derivative(inner) * jax.nn.sigmoid(z)


mish = Activation("mish", jax.nn.mish, _mish_derivative, "he")


def _softmax(z: Array) -> Array:
    # The shift changes no value. It keeps autodiff accurate when one output is nearly 1.
    return jax.nn.softmax(z - z.max(-1, keepdims=True))


def _softmax_jacobian(z: Array) -> Array:
    # Each output depends on the whole row: da_i/dz_j = a_i * ([i = j] - a_j).
    a = jax.nn.softmax(z)
    return jnp.vectorize(lambda a: jnp.diag(a) - jnp.outer(a, a), signature="(k)->(k,k)")(a)


class _Softmax(Activation):
    def backward(self, z: Array, grad_a: Array) -> Array:
        # grad_a times the Jacobian, without building a matrix for each row.
        a = jax.nn.softmax(z)
        # A constant taken from grad_a changes nothing. This one avoids subtracting two nearly
        # equal numbers when one output is nearly 1.
        g = grad_a - jnp.take_along_axis(grad_a, z.argmax(-1, keepdims=True), -1)
        return a * (g - (g * a).sum(-1, keepdims=True))


softmax: Activation = _Softmax("softmax", _softmax, _softmax_jacobian)

HIDDEN = {
    f.name: f
    for f in (
        linear,
        sigmoid,
        tanh,
        relu,
        leaky_relu,
        elu,
        selu,
        gelu,
        gelu_exact,
        silu,
        softplus,
        mish,
        sin,
    )
}
OUTPUT = HIDDEN | {"softmax": softmax, "exp": exp}


def from_function(function: Callable[..., Array], *, output: bool = False) -> Activation:
    """The function's built-in twin, or else the function with a derivative from autodiff."""
    twins = [(f.function, f) for f in (OUTPUT if output else HIDDEN).values()]
    twins += [(jax.nn.identity, linear), (jax.nn.softmax, softmax)]
    if isinstance(function, partial) and function.func is jax.nn.gelu:
        return gelu if function.keywords.get("approximate", True) else gelu_exact
    twin = next((twin for known, twin in twins if known is function), None)
    return twin or Activation(name_of(function), function)


def get(activation: object, *, output: bool = False) -> Activation:
    """Return the activation of that name or function, or a user's own as it is."""
    if isinstance(activation, Activation):
        return activation
    if callable(activation):
        return from_function(activation, output=output)
    if output:
        return by_name("output activation", activation, OUTPUT)
    return by_name("hidden activation", activation, HIDDEN)
