"""Ways to draw a layer's first weights. Each is uniform around zero; they differ in variance."""

from jax.nn import initializers
from jax.nn.initializers import Initializer

from jaxnn.arguments import by_name

BUILT_IN: dict[str, Initializer] = {
    "glorot": initializers.glorot_uniform(),  # 2 / (inputs + outputs)
    "he": initializers.he_uniform(),  # 2 / inputs
    "lecun": initializers.lecun_uniform(),  # 1 / inputs
    # Between ±1 / sqrt(inputs). JAX's own `uniform` draws positive weights only.
    "uniform": initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
}


def get(initializer: str | Initializer) -> Initializer:
    """Return the initialiser of that name, or a function `(key, shape, dtype)` as it is."""
    return initializer if callable(initializer) else by_name("initializer", initializer, BUILT_IN)
