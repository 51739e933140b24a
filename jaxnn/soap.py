"""SOAP: Adam in the eigenbases of each layer's gradients (Vyas et al., 2024).

docs/learn/soap.md derives it. The steps are compiled. The bases are refreshed now and then in
NumPy, which has nothing to compile.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxnn.checks.arrays import NumArray
from jaxnn.layers import Layer
from jaxnn.network import MLP
from jaxnn.parameters import Params

DIRECTIONS = 24  # of each side that are eigenvectors; more cost time and gain nothing
_B2 = 0.95
_LARGEST_STEP = 2.0  # after a refresh, Adam's second moments can be too small for a moment


class Basis(NamedTuple):
    """The orthogonal matrix `Q = I - y @ w.T`, whose first columns are the leading eigenvectors.

    Each array is shaped (units, directions).
    """

    y: NumArray
    w: NumArray
    sketch: NumArray  # the first columns of the rotated gradients' recent Gram matrix


Bases = tuple[Basis, Basis]  # of a layer's inputs, and of its outputs


class SoapState(NamedTuple):
    adam: Any  # of the rotated gradients
    bases: tuple[Bases | None, ...]  # None for a frozen layer


def rotate(bases: Bases, g: NumArray) -> Any:
    """`Q_in.T @ g @ Q_out`, without forming either."""
    inputs, outputs = bases
    left = inputs.y.mT @ g
    right = g @ outputs.y - inputs.w @ (left @ outputs.y)
    return g - inputs.w @ left - right @ outputs.w.mT


def rotate_back(bases: Bases, g: NumArray) -> Any:
    inputs, outputs = (basis._replace(y=basis.w, w=basis.y) for basis in bases)  # Q's transposes
    return rotate((inputs, outputs), g)


def scale_by_soap(net: MLP, b1: ArrayLike) -> optax.GradientTransformation:
    # Along the valley's floor the gradients are tiny, so epsilon must be too.
    adam = optax.scale_by_adam(b1, _B2, eps=1e-12, nesterov=True)

    def init(params: Params) -> SoapState:
        def identity(units: int) -> Basis:
            zeros = jnp.zeros((units, min(units, DIRECTIONS)), params.layers[0].w.dtype)
            return Basis(zeros, zeros, zeros)

        bases = tuple(
            None if plan.frozen else (identity(plan.inputs + plan.bias), identity(plan.outputs))
            for plan in net.plan
        )
        rotated = Params(tuple(map(_rotated, bases, params.layers, strict=True)))
        return SoapState(adam.init(rotated), bases)

    @jax.default_matmul_precision("highest")  # TF32 would leak the steep directions into the flat
    def update(grads: Params, state: SoapState, _: object = None) -> tuple[Params, SoapState]:
        rotated = Params(tuple(map(_rotated, state.bases, grads.layers, strict=True)))
        steps, moments = adam.update(rotated, state.adam)
        steps = jax.tree.map(lambda step: step.clip(-_LARGEST_STEP, _LARGEST_STEP), steps)
        layers = tuple(map(_rotated_back, state.bases, steps.layers, grads.layers, strict=True))
        bases = tuple(map(_sketched, state.bases, rotated.layers, strict=True))
        return Params(layers), SoapState(moments, bases)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


def _rotated(bases: Bases | None, layer: Layer) -> Layer:
    """The biases join the weights, as those of one more input."""
    if bases is None:
        return layer
    g = layer.w if layer.b is None else jnp.vstack([layer.w, layer.b])
    return Layer(rotate(bases, g), None, layer.norm)


def _rotated_back(bases: Bases | None, step: Layer, like: Layer) -> Layer:
    if bases is None:
        return step
    w = rotate_back(bases, step.w)
    return step._replace(w=w) if like.b is None else step._replace(w=w[:-1], b=w[-1])


def _sketched(bases: Bases | None, rotated: Layer) -> Bases | None:
    def add(basis: Basis, g: NumArray) -> Basis:
        return basis._replace(sketch=_B2 * basis.sketch + g @ g[:DIRECTIONS].T)

    return bases and (add(bases[0], rotated.w), add(bases[1], rotated.w.T))


def refresh_steps(start: int, stop: int) -> list[int]:
    """The square numbers in that range, since the eigenvectors turn ever more slowly."""
    return [n * n for n in range(2, math.isqrt(stop) + 1) if start <= n * n < stop]


def refreshed(state: SoapState) -> SoapState:
    """With new bases, and the same momentum in their terms. The arrays may be stacked."""
    bases = tuple(old and (_next_basis(old[0]), _next_basis(old[1])) for old in state.bases)
    momentum = (
        layer._replace(w=rotate(new, rotate_back(old, layer.w))) if old and new else layer
        for layer, old, new in zip(state.adam.mu.layers, state.bases, bases, strict=True)
    )
    return SoapState(state.adam._replace(mu=Params(tuple(momentum))), bases)


def _next_basis(old: Basis) -> Basis:
    """One step of orthogonal iteration. QR always ends, and gives an orthogonal Q for any input."""
    y, w, sketch = (np.asarray(array, np.float64) for array in old)
    sketch = np.nan_to_num(sketch, posinf=0, neginf=0)
    sketch = (sketch - y @ (w.mT @ sketch)) / (abs(sketch).max((-2, -1), keepdims=True) + 1e-300)
    # Without some noise, directions that start in dead units would stay there.
    sketch += 1e-7 * np.random.default_rng(0).standard_normal(sketch.shape[-2:])
    # LAPACK gives Q as Householder reflections. Their product's compact form is `I - y @ t @ y.T`.
    packed, tau = np.linalg.qr(sketch, "raw")
    eye = np.eye(y.shape[-1])
    y, tau = np.tril(packed.mT, -1) + np.eye(*y.shape[-2:]), tau[..., None]
    t = np.linalg.solve(eye + tau * np.triu(y.mT @ y, 1), tau * eye)
    return Basis(*(array.astype(old.y.dtype) for array in (y, y @ t.mT, 0 * y)))
