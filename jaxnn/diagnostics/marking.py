"""Gradients that were worked out elsewhere, marked against the right ones, with the likely slip."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxnn.activations import softmax
from jaxnn.checks.arrays import as_array
from jaxnn.diagnostics.tracing import LayerTrace
from jaxnn.layers import Layer
from jaxnn.network import MLP
from jaxnn.parameters import Params, named_leaves

_TOLERANCE = 1e-4  # as a share of an array's largest entry; float32 arithmetic stays within it
_ROUNDING = 5e-3  # the most that rounding to three significant digits changes
_LOOSE = 0.02  # how well a slip must explain the numbers


class Mark(NamedTuple):
    """One array of gradients. Its error is the largest difference over the largest right entry."""

    name: str
    error: float
    slip: str | None  # what seems to have gone wrong, or None if the array is right

    @property
    def ok(self) -> bool:
        return self.slip is None


def mark(
    net: MLP, params: Params, x: np.ndarray, layers: list[LayerTrace], grads: Any
) -> tuple[Mark, ...]:
    """A mark for each array that was given. `layers` is the trace of `params` on the rows `x`."""
    right = named_leaves(Params(tuple(Layer(t.grad_w, t.grad_b, t.grad_norm) for t in layers)))
    given = _read(grads, right, len(layers))
    largest = max(abs(array).max() for array in right.values())
    half_unit = _half_unit(np.concatenate([array.ravel() for array in given.values()]))
    floor = max(1e-7 * largest, 1e-12, half_unit if half_unit <= _ROUNDING * largest else 0)
    marks = []
    for name, mine in given.items():
        theirs, number = right[name], int(name.split(".")[1])
        is_turned = mine.shape != theirs.shape
        gaps = abs((mine.T if is_turned else mine) - theirs)
        allowed = floor + _TOLERANCE * abs(theirs).max()
        slip = None
        if is_turned or not (gaps <= allowed + _own_rounding(mine)).all():
            candidates = _mistaken(net, params, x, layers, number, name.rpartition(".")[2])
            slip = _slip(mine, theirs, candidates, _factors(len(x), net.sizes[-1]))
        marks.append(Mark(name, float(gaps.max() / max(abs(theirs).max(), floor)), slip))
    return tuple(marks)


def _read(grads: Any, right: dict[str, np.ndarray], depth: int) -> dict[str, np.ndarray]:
    """The given arrays by name, each in the right shape or in the transposed one."""
    if isinstance(grads, Params):
        grads = named_leaves(grads)
    elif isinstance(grads, list | tuple) and len(grads) == depth:
        pairs = [entry if _is_pair(entry) else (entry, None) for entry in grads]
        grads = {
            f"layers.{number}.{letter}": array
            for number, pair in enumerate(pairs)
            for letter, array in zip("wb", pair, strict=False)
        }
    if not isinstance(grads, Mapping):
        raise ValueError(
            f"grads must be like params, or a list of {depth} entries: for each layer its grad_w, "
            "its (grad_w, grad_b), or None."
        )
    given = {}
    for name, array in grads.items():
        if array is None or ".running." in str(name):
            continue
        if name not in right:
            raise ValueError(f"grads has {name}, but the network has only {', '.join(right)}.")
        mine, shape = as_array(f"grads ({name})", array).astype(np.float64), right[name].shape
        is_vector = mine.ndim < 2 or len(shape) < 2
        if is_vector and mine.squeeze().shape == right[name].squeeze().shape:
            mine = mine.reshape(shape)
        if shape not in (mine.shape, mine.T.shape):
            raise ValueError(f"In grads, {name} has the shape {mine.shape}, but needs {shape}.")
        given[name] = mine
    if not given:
        raise ValueError("grads holds no arrays, so there is nothing to mark.")
    return given


def _is_pair(entry: object) -> bool:
    """Whether it is `(grad_w, grad_b)`, and not a matrix of two rows."""
    if isinstance(entry, Layer):
        return True
    if not isinstance(entry, list | tuple) or len(entry) != 2:
        return False
    w, b = (None if part is None else np.shape(np.array(part, dtype=object)) for part in entry)
    return w != b or (w is not None and len(w) == 2)


def _half_unit(numbers: np.ndarray) -> float:
    """How far the numbers may have moved, if all were rounded to the same decimal place."""
    places = (d for d in range(12) if _is_whole(numbers * 10**d).all())
    return 0.5 * 10.0 ** -next(places, 99)


def _own_rounding(numbers: np.ndarray) -> np.ndarray:
    """The same for each number, if it has just three or four significant digits."""
    slack = np.zeros_like(numbers)
    with np.errstate(all="ignore"):
        for digits in (4, 3):  # from five on, the tolerance covers it
            unit = 10.0 ** (np.floor(np.log10(abs(numbers))) + 1 - digits)
            slack = np.where(_is_whole(numbers / unit), unit / 2, slack)
    return slack


def _is_whole(numbers: np.ndarray) -> np.ndarray:
    return np.isclose(numbers, numbers.round(), rtol=1e-7, atol=0)  # they may have been float32


def _mistaken(
    net: MLP, params: Params, x: np.ndarray, layers: list[LayerTrace], number: int, letter: str
) -> Iterator[tuple[str, Any]]:
    """What each of the usual mistakes in one layer's delta rule would give."""
    if letter not in ("w", "b"):
        return
    here, f = layers[number], net.plan[number].activation
    a_prev = layers[number - 1].a if number else x

    def gradient(delta: Any) -> Any:
        return a_prev.T @ delta if letter == "w" else delta.sum(0)

    if letter == "w" and number:
        yield "it has z from the layer before, where a belongs", layers[number - 1].z.T @ here.delta
    if f is softmax:
        return
    slope = np.asarray(f.derivative(here.z))
    if number + 1 < len(layers):
        delta_next, w_next = layers[number + 1].delta, params.layers[number + 1].w
        grad_a = delta_next @ w_next.T
        if w_next.shape[0] == w_next.shape[1]:
            untransposed = gradient(delta_next @ w_next * slope)
            yield "a transpose is missing: deltas go back through w.T, not w", untransposed
    else:
        grad_a = here.delta / np.where(slope == 0, np.inf, slope)
    yield "the activation's slope f′(z) is left out", gradient(grad_a)
    yield (
        "the activation's slope f′(z) is multiplied in once too often",
        gradient(here.delta * slope),
    )
    at_a = np.asarray(f.derivative(here.a))
    yield "the activation's slope is taken at a, not at z", gradient(grad_a * at_a)


def _factors(rows: int, outputs: int) -> list[tuple[float, str]]:
    """Factors that have a usual cause."""
    return [
        (rows, "the loss is a mean over the rows, not a sum"),
        (1 / rows, "it is divided by the number of rows twice"),
        (outputs, "check whether the loss is a mean over the outputs"),
        (1 / outputs, "check whether the loss is a sum over the outputs"),
        *((factor, "check the 2 from differentiating a square") for factor in (2, 0.5)),
    ]


def _slip(
    mine: np.ndarray,
    right: np.ndarray,
    candidates: Iterator[tuple[str, np.ndarray]],
    factors: list[tuple[float, str]],
) -> str:
    if not np.isfinite(mine).all():
        return "it holds NaN or infinity"
    turned = "it is transposed: w[i, j] runs from unit i to unit j"
    if mine.shape != right.shape:
        also = _scaling(mine.T, right, factors)
        return turned if _agree(mine.T, right) else f"{turned}; and {also or 'its numbers differ'}"
    place = np.unravel_index(abs(mine - right).argmax(), right.shape)
    worst = (
        f"entry {[int(i) for i in place]} is {mine[place]:.6g}, and should be {right[place]:.6g}"
    )
    if _agree(mine, right):
        return f"it is close, so perhaps numbers were rounded along the way; {worst}"
    if right.ndim == 2 and mine.shape == mine.T.shape and _agree(mine.T, right):
        return turned
    if usual := _scaling(mine, right, factors, only_usual=True):
        return usual
    for cause, result in candidates:
        if _agree(mine, result):
            return cause
    if found := _scaling(mine, right, factors):
        return found
    if mine.shape == mine.T.shape and (also := _scaling(mine.T, right, factors)):
        return f"{turned}; and {also}"
    return worst


def _agree(mine: np.ndarray, other: np.ndarray) -> bool:
    return bool(abs(mine - other).max() <= _LOOSE * abs(other).max())


def _scaling(
    mine: np.ndarray, right: np.ndarray, factors: list[tuple[float, str]], only_usual: bool = False
) -> str | None:
    """What is wrong, if `mine` is a multiple of `right`."""
    if not right.any() or not mine.any():
        return None
    ratio = np.vdot(mine, right) / np.vdot(right, right)
    if not _agree(mine, ratio * right):
        return None
    sign = "the sign is wrong: a gradient points uphill, and the update subtracts it"
    if abs(ratio + 1) <= _LOOSE:
        return sign
    causes = [(usual, cause) for usual, cause in factors if abs(abs(ratio) / usual - 1) <= _LOOSE]
    if not causes and (only_usual or np.count_nonzero(right) == 1):  # one number has some ratio
        return None
    factor = f"it is off by a factor of {causes[0][0] if causes else abs(ratio):.3g}"
    if causes:
        factor += ": " + ", or ".join(cause for _, cause in causes)
    return factor if ratio > 0 else f"the sign is wrong, and {factor}"
