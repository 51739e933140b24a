import jax
import numpy as np
import pytest
from support import error, random_data, random_params

import jaxnn
from jaxnn import MLP
from jaxnn.checks.batches import Batch
from jaxnn.diagnostics.differences import _nudge_each

NET = MLP((3, 4, 2), activation="tanh")


@pytest.mark.parametrize(("method", "order"), [("forward", 1), ("central", 2)])
def test_error_shrinks_with_the_step(method, order, x64, rng):
    arguments = (NET, random_params(NET, rng, np.float64), *random_data(NET, rng, 5))
    true = jaxnn.backprop(*arguments)[1]
    coarse, fine = (
        error(jaxnn.finite_differences(*arguments, step=h, method=method), true)
        for h in (1e-2, 1e-3)
    )
    assert coarse / fine == pytest.approx(10**order, rel=0.1)


def test_float32_is_evaluated_in_float64_outside_jit(rng):
    arguments = (NET, random_params(NET, rng), *random_data(NET, rng, 5))
    grads = jaxnn.finite_differences(*arguments, step=1e-7, method="central")
    assert grads.layers[0].w.dtype == np.float32
    assert error(grads, jaxnn.backprop(*arguments)[1]) < 1e-6
    assert not jax.config.jax_enable_x64


def test_under_jit(rng):
    net, params, x, y = arguments = (NET, random_params(NET, rng), *random_data(NET, rng, 5))
    true = jaxnn.backprop(*arguments)[1]
    compiled = jax.jit(jaxnn.finite_differences, static_argnames="method")
    assert error(compiled(*arguments, step=1e-2, method="central"), true) < 1e-3
    closed_over = jax.jit(lambda: jaxnn.finite_differences(net, params, x, y, method="central"))
    assert error(closed_over(), true) < 1e-6


def test_memory_is_bounded(rng):
    net = MLP((100, 200, 100))  # a copy of the weights for each weight would take 6 GB
    arguments = (net, random_params(net, rng), Batch(*random_data(net, rng, 50)), None, 1e-4)
    program = _nudge_each.lower(*arguments, central=True, dtype=np.float32).compile()
    assert program.memory_analysis().temp_size_in_bytes < 50e6


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((2, 2), {"method": "backward"}, "forward, central"),
        ((2, 2), {"step": 0}, "step must be"),
        ((2000, 2000), {}, "limit is 1e"),
    ],
)
def test_refusals(sizes, options, message, rng):
    net = MLP(sizes)
    with pytest.raises(ValueError, match=message):
        jaxnn.finite_differences(net, random_params(net, rng), *random_data(net, rng, 1), **options)
