"""The delta rule, checked against `jax.grad` and against central differences."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxnn.checks.arguments import check_concrete
from jaxnn.checks.batches import Batch, as_batch
from jaxnn.delta_rule import forward_and_back
from jaxnn.diagnostics.differences import for_each_direction
from jaxnn.diagnostics.marking import Mark, mark
from jaxnn.diagnostics.tracing import trace
from jaxnn.forward_pass import (
    loss_arguments,
    run_layers,
    total_loss,
    training_key,
    weighted_loss,
    with_mean_weights,
)
from jaxnn.layers import LayerCache
from jaxnn.network import MLP
from jaxnn.parameters import Params, as_params, named_leaves
from jaxnn.runtime.devices import using_float64

TOLERANCE = 1e-5
_STEP = 1e-6  # as a share of an array's largest entry
_NUDGING_WORK = 10**9  # multiplications; beyond this, only a sample of each array is nudged
_JUMP = 1e-3  # a slope that changes by more than this during a nudge has passed a kink


class Comparison(NamedTuple):
    """One array of parameters. An error is the largest difference over the largest entry."""

    name: str
    size: int
    autodiff_error: float
    nudging_error: float
    nudged: int  # how many entries `nudging_error` covers

    @property
    def ok(self) -> bool:
        return self.autodiff_error < TOLERANCE and self.nudging_error < TOLERANCE


@dataclass(frozen=True, repr=False)
class GradientReport:
    """The outcome of `check_gradients`. It prints as a table.

    Attributes:
        ok: Whether every error is below 1e-5, and any `grads` are right.
        layer: If not, the index in `params.layers` at which the fault enters the backward pass.
        verdict: The same in words, naming the function to mend or the likely slip.
        comparisons: For each array of parameters: its `name`, `size`, `autodiff_error` and
            `nudging_error`, and how many entries were `nudged`.
        marks: For each array in `grads`: its `name`, its `error`, whether it is `ok`, and if not,
            the likely `slip`.
    """

    ok: bool
    layer: int | None
    verdict: str
    comparisons: tuple[Comparison, ...]
    marks: tuple[Mark, ...] = ()

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        width = max(len(row.name) for row in self.comparisons)
        if self.marks:
            lines = [f"{'gradient':{width}}    error"]
            lines += [
                f"{row.name:{width}}  {row.error:7.1e}  {'ok' if row.ok else 'WRONG'}"
                for row in self.marks
            ]
            return "\n".join([*lines, self.verdict])
        lines = [f"{'parameter':{width}}  vs jax.grad  vs nudging  {'nudged':>14}"]
        lines += [
            f"{row.name:{width}}  {row.autodiff_error:11.1e}  {row.nudging_error:10.1e}  "
            f"{f'{row.nudged} of {row.size}':>14}  {'ok' if row.ok else 'WRONG'}"
            for row in self.comparisons
        ]
        return "\n".join([*lines, self.verdict])


def check_gradients(
    net: MLP,
    params: Params,
    x: Any,
    y: Any,
    *,
    grads: Any = None,
    sample_weight: Any = None,
    key: Array | int | None = None,
) -> GradientReport:
    """Compare `backprop` with `jax.grad` and with central differences, in float64.

    Every entry is compared with `jax.grad`. In a large network, only a sample of each array is
    nudged. A nudge that crosses a kink says nothing about the slope, and is left out. If a unit
    sits exactly on a kink, where there is no one right slope, the check moves slightly off it.

    Args:
        net: The network.
        params: Its parameters.
        x: As in `loss`.
        y: As in `loss`.
        grads: Gradients of your own, to be marked. Give them like `params`, or as a list with each
            layer's `grad_w`, its `(grad_w, grad_b)`, or `None` to leave it out. Numbers may be
            rounded to three significant digits.
        sample_weight: As in `loss`.
        key: As in `forward`.

    Examples:
        >>> import jax.numpy as jnp, jaxnn
        >>> wrong = jaxnn.Activation("sine", jnp.sin, lambda z: -jnp.cos(z))
        >>> net = jaxnn.MLP((2, 3, 3, 1), activation=["tanh", wrong])
        >>> report = jaxnn.check_gradients(net, jaxnn.init(net, 0), [[1.0, 2.0]], [0.5])
        >>> report.ok, report.layer
        (False, 1)
        >>> net = jaxnn.MLP((2, 1), loss="half_sse", bias=False)
        >>> params = jaxnn.from_weights(net, [[[1], [1]]])
        >>> print(jaxnn.check_gradients(net, params, [[1, 2]], [0], grads=[[-3, -6]]).marks[0].slip)
        the sign is wrong: a gradient points uphill, and the update subtracts it
    """
    params = as_params(net, params)
    batch, key = as_batch(net, x, y, sample_weight), training_key(net, key)
    check_concrete("check_gradients", (params, batch, key))
    rng = np.random.default_rng(0)
    with using_float64():
        params = optax.tree.cast(jax.device_get(params), np.float64)
        batch = with_mean_weights(params, jax.device_get(batch))
        found = jax.device_get(_differentiate(net, params, batch, key))
        if not np.isfinite(found.value):
            raise ValueError(f"The loss is {found.value}. Look for NaN in x, y and params.")
        marks: tuple[Mark, ...] = ()
        if grads is not None:  # at the parameters as given, even on a kink
            layers = jax.device_get(
                trace(net, params, *batch[:2], sample_weight=batch.weight, key=key)
            )
            marks = mark(net, params, np.asarray(batch.x, np.float64), layers, grads)
        if found.on_kink and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found.rule)):
            params = jax.tree.map(lambda a: a + 1e-3 * _scale(a) * rng.random(a.shape), params)
            found = jax.device_get(_differentiate(net, params, batch, key))
        comparisons = _compare(net, params, batch, key, found, rng)
    wrong = [int(row.name.split(".")[1]) for row in comparisons if not row.ok]
    if not wrong and marks:
        return _marked(comparisons, marks)
    if not wrong:
        return GradientReport(True, None, "The gradients are right.", comparisons)
    layer = max(wrong)  # the backward pass carries a fault to every layer before it
    suspect = f"activation {net.plan[layer].activation.name!r}"
    if layer == len(net.plan) - 1 and (found.output_is_right or net.objective.from_logits):
        suspect = f"loss {net.objective.name!r}"
    verdict = f"The fault enters at params.layers[{layer}]: check the derivative of the {suspect}."
    return GradientReport(False, layer, verdict, comparisons)


def _marked(comparisons: tuple[Comparison, ...], marks: tuple[Mark, ...]) -> GradientReport:
    wrong = [(int(row.name.split(".")[1]), row) for row in marks if not row.ok]
    if not wrong:
        given = {row.name for row in marks}
        missing = ", ".join(row.name for row in comparisons if row.name not in given)
        verdict = "Your gradients are right." + (f" Not given: {missing}." if missing else "")
        return GradientReport(True, None, verdict, comparisons, marks)
    layer, row = max(wrong, key=lambda found: found[0])  # the backward pass meets it first
    verdict = (
        f"Going backwards, the first slip is in params.layers[{layer}].\nIn {row.name}, {row.slip}."
    )
    return GradientReport(False, layer, verdict, comparisons, marks)


class _Found(NamedTuple):
    value: Array
    rule: Params
    autodiff: Params
    on_kink: Array
    output_is_right: Array


@jax.jit
def _differentiate(net: MLP, params: Params, batch: Batch, key: Array | None) -> _Found:
    outcome = forward_and_back(net, params, batch, key)
    left, right = (_slopes(net, outcome.caches, batch.y, shift) for shift in (-1e-9, 1e-9))
    output, z = net.plan[-1].activation, outcome.caches[-1].z
    probe = jnp.broadcast_to(jnp.arange(1.0, z.shape[1] + 1), z.shape)
    return _Found(
        outcome.value,
        outcome.grads,
        jax.grad(weighted_loss, argnums=1)(net, params, batch, key),
        _jumps(left, right),
        jnp.allclose(output.backward(z, probe), jax.vjp(output.function, z)[1](probe)[0]),
    )


def _slopes(net: MLP, caches: list[LayerCache], y: Array, shift: float = 0) -> list[Array]:
    """Every slope that the backward pass multiplies by, a little to one side."""
    outputs, *rest = loss_arguments(net, caches[-1], y)
    return [net.objective.derivative(outputs + shift, *rest)] + [
        plan.activation.backward(seen.u + shift, jnp.ones_like(seen.u))
        for plan, seen in zip(net.plan, caches, strict=True)
    ]


def _jumps(left: list[Array], right: list[Array]) -> Array:
    gaps = [
        abs(a - b).max() > _JUMP * jnp.maximum(abs(a).max(), 1e-3)
        for a, b in zip(left, right, strict=True)
    ]
    return jnp.stack(gaps).any()


@jax.jit
def _nudge(
    net: MLP, params: Params, batch: Batch, key: Array | None, indices: Array, steps: Array
) -> tuple[Array, Array]:
    """The central difference at each index, and whether it crossed a kink."""
    flat, unflatten = ravel_pytree(params)

    def visit(point: Array) -> tuple[Array, list[Array]]:
        caches = run_layers(net, unflatten(point), batch.x, key, batch.weight)
        value = total_loss(net, caches[-1], batch.y, batch.weight)
        return value, _slopes(net, caches, batch.y)

    def difference(direction: Array) -> tuple[Array, Array]:
        (low, left), (high, right) = (
            visit(flat - direction * steps),
            visit(flat + direction * steps),
        )
        return (high - low) / (2 * direction @ steps), _jumps(left, right)

    return for_each_direction(difference, indices, flat, net, batch)


def _scale(array: np.ndarray) -> float:
    return max(abs(array).max(), 1e-2)


def _compare(
    net: MLP,
    params: Params,
    batch: Batch,
    key: Array | None,
    found: _Found,
    rng: np.random.Generator,
) -> tuple[Comparison, ...]:
    arrays = named_leaves(params)
    sizes = [array.size for array in arrays.values()]
    owner = np.repeat(list(range(len(sizes))), sizes)  # which array each entry belongs to
    steps = np.array([_STEP * _scale(array) for array in arrays.values()])
    most = max(4, _NUDGING_WORK // (len(owner) * len(batch.x) * len(sizes)))
    learnt = {i: name for i, name in enumerate(arrays) if ".running." not in name}
    picked = np.concatenate([rng.permutation(np.flatnonzero(owner == i))[:most] for i in learnt])
    nudged, kinked = jax.device_get(_nudge(net, params, batch, key, picked, steps[owner]))
    rule, autodiff = (
        np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(grads)])
        for grads in (found.rule, found.autodiff)
    )

    comparisons = []
    for i, name in learnt.items():
        mine, usable = owner == i, (owner[picked] == i) & ~kinked
        # The floors keep rounding from looking like an error where a gradient is nearly zero.
        largest = max(abs(autodiff[mine]).max(), 1e-8 * abs(autodiff).max(), 1e-8)
        rounding = 64 * np.finfo(np.float64).eps * max(abs(float(found.value)), 1) / steps[i]
        autodiff_error = abs(rule - autodiff)[mine].max() / largest
        gaps = abs(rule[picked] - nudged)[usable]
        nudging_error = gaps.max(initial=0) / max(largest, rounding / TOLERANCE)
        errors = float(autodiff_error), float(nudging_error)
        comparisons.append(Comparison(name, sizes[i], *errors, nudged=int(usable.sum())))
    return tuple(comparisons)
