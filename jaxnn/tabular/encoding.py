"""The network's inputs, from a matrix of numbers and category codes.

They are robustly scaled and softly clipped numbers, a periodic embedding (cosines) of their ranks,
flags for missing values, one-hot codes, and whitened principal components.
docs/learn/embeddings.md explains the choices. Nothing here is trained.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from jaxnn.checks.arrays import NumArray
from jaxnn.checks.batches import Batch
from jaxnn.tabular.frames import Matrix, dense

SOFT_LIMIT = 3.0  # of a scaled number
COMPONENT_LIMIT = 4.0
COSINE_SIZE = 0.6  # cosine k is multiplied by this over the root of k
HUGE = 1e12  # a bound on scaled numbers, whose square does not overflow float32


class Encoder(NamedTuple):
    """The fitted feature transform, as arrays.

    A scaled number is `(x - median) / spread`, and the fields below those two are in its units.
    """

    numeric: np.ndarray  # which of the matrix's columns are numbers
    coded: np.ndarray  # and which are categories' codes
    median: np.ndarray
    spread: np.ndarray
    low: np.ndarray  # a number is clipped to low and high
    high: np.ndarray
    embedded: np.ndarray  # which of the numbers have a periodic embedding
    knots: np.ndarray  # (knots, embedded): values in rising order, the last repeated
    ranks: np.ndarray  # the knots' quantiles, between 0 and 1
    cosine_of: np.ndarray  # for each cosine, which of the embedded numbers it reads
    frequency: np.ndarray  # in half turns
    is_sine: np.ndarray  # for each cosine; 1 delays it by a quarter turn, which makes it a sine
    flagged: np.ndarray  # which of the numbers had missing values
    one_hot_of: np.ndarray  # for each one-hot input, which of the codes it reads
    level: np.ndarray
    centre: np.ndarray  # of the clipped numbers
    whitening: np.ndarray  # (numbers, components)
    mean: np.ndarray  # of each input, to subtract
    factor: np.ndarray  # for each input; zero for a constant one, and for padding
    deviation: np.ndarray  # of each finished input

    def encode(self, matrix: Matrix) -> np.ndarray:
        """Turn a few rows of `columns.read`'s matrix into inputs, on the host."""
        return self.expand(self.scale(matrix))

    def scale(self, matrix: Matrix) -> np.ndarray:
        """The scaled numbers, then the codes. Only this step needs float64."""
        matrix, count = dense(matrix), len(self.numeric)
        scaled = np.empty((len(matrix), count + len(self.coded)), np.float32)
        numbers = matrix if count == matrix.shape[1] else matrix[:, self.numeric]
        with np.errstate(over="ignore"):
            np.divide(numbers - self.median, self.spread, scaled[:, :count])
        scaled[:, count:] = matrix[:, self.coded]
        return scaled

    def expand(self, scaled: NumArray, xp: ModuleType = np) -> Any:
        """The inputs. With `jax.numpy` as `xp`, this runs on the device."""
        # With a row for each column until the end, every operation runs along whole rows.
        numbers, codes = scaled.T[: len(self.low)], scaled.T[len(self.low) :]
        is_missing = xp.isnan(numbers)
        t = _clip(xp.where(is_missing, 0, numbers), self.low[:, None], self.high[:, None], xp)
        clipped = soft_clip(t, SOFT_LIMIT, xp)
        rank = xp.where(is_missing[self.embedded], 0.5, self._rank(t[self.embedded], xp))
        # BLAS rounds one row differently from many, which a product in float64 hides.
        centred = (clipped - self.centre[:, None]).astype(float if xp is np else np.float32)
        parts: list[NumArray] = [
            clipped,
            _cos_pi(self.frequency[:, None] * rank[self.cosine_of] - self.is_sine[:, None] / 2, xp),
            is_missing[self.flagged],
            codes[self.one_hot_of] == self.level[:, None],
            soft_clip((self.whitening.T @ centred).astype(np.float32), COMPONENT_LIMIT, xp),
        ]
        padding = xp.zeros((len(self.mean) - sum(self.widths), len(scaled)), np.float32)
        inputs = xp.concatenate([*parts, padding])
        inputs -= self.mean[:, None]
        inputs *= self.factor[:, None]
        return inputs.T

    def _rank(self, t: NumArray, xp: ModuleType) -> NumArray:
        """The quantile transform: linear interpolation as a sum of ramps, which needs no search."""
        start, stop = self.knots[:-1, :, None], self.knots[1:, :, None]
        ramps = _clip(t[None], start, stop, xp) - start
        return self.ranks[0, :, None] + (ramps * self.slopes(xp)[..., None]).sum(0)

    def slopes(self, xp: ModuleType = np) -> np.ndarray:
        """The quantile transform's slope between each two knots."""
        rise, run = self.ranks[1:] - self.ranks[:-1], self.knots[1:] - self.knots[:-1]
        return rise / xp.maximum(run, 1e-30)

    @property
    def widths(self) -> tuple[int, ...]:
        """How many inputs there are of each kind, in `expand`'s order."""
        kinds = self.numeric, self.frequency, self.flagged, self.level, self.whitening.T
        return tuple(map(len, kinds))

    @property
    def is_cyclic(self) -> np.ndarray:
        """Which cosines are a date's cyclic encoding: the sine and cosine of a phase's one turn."""
        return (self.frequency == 2) & np.isin(self.cosine_of, self.cosine_of[self.is_sine > 0])

    def sources(self) -> np.ndarray:
        """For each input, the index of its source column. Each component counts as a column."""
        numbers, codes, components = len(self.numeric), len(self.coded), self.widths[-1]
        parts = np.arange(numbers), self.embedded[self.cosine_of], self.flagged
        others = numbers + self.one_hot_of, numbers + codes + np.arange(components)
        return self.padded(*parts, *others).astype(np.int32)

    def padded(self, *kinds: ArrayLike) -> np.ndarray:
        """Broadcast a value, or an array, for each kind of input into one zero-padded vector."""
        parts = [np.broadcast_to(*pair) for pair in zip(kinds, self.widths, strict=True)]
        return np.pad(np.concatenate(parts), (0, len(self.mean) - sum(self.widths)))

    def used_columns(self) -> set[int]:
        varying = self.numeric[self.factor[: len(self.numeric)] > 0]
        return set(np.concatenate([varying, self.numeric[self.flagged], self.coded]).tolist())


class Encoded:
    """The inputs of all the rows, computed only when some are asked for."""

    def __init__(self, encoder: Encoder, matrix: Matrix) -> None:
        self.encoder, self.matrix = encoder, matrix
        self.shape = matrix.shape[0], len(encoder.mean)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.encoder.encode(self.matrix[rows])


def take(rows: Batch, index: np.ndarray | slice) -> Batch:
    """Some of the rows, whose `x` is `Encoded`."""
    x = Encoded(rows.x.encoder, rows.x.matrix[index])
    return Batch(x, rows.y[index], None if rows.weight is None else rows.weight[index])


def joined(parts: list[Batch]) -> Batch:
    """Concatenate batches whose `x` is `Encoded`. Absent weights become ones."""
    matrices = [part.x.matrix for part in parts]
    matrix = sparse.vstack(matrices) if sparse.issparse(matrices[0]) else np.vstack(matrices)
    weight = np.concatenate([part.weight_or_ones for part in parts])
    return Batch(Encoded(parts[0].x.encoder, matrix), np.concatenate([p.y for p in parts]), weight)


def _clip(t: NumArray, low: NumArray, high: NumArray, xp: ModuleType) -> NumArray:
    return xp.minimum(xp.maximum(t, low), high)  # on one row, np.clip takes twice as long


def soft_clip(t: NumArray, limit: float, xp: ModuleType = np) -> Any:
    """Bend smoothly, so that nothing passes the limit."""
    return t / xp.sqrt(1 + t * t * limit**-2)


def _cos_pi(u: NumArray, xp: ModuleType) -> NumArray:
    """cos(pi * u). On a CPU, XLA's cosine takes one number at a time, and ten times as long."""
    if xp is np:
        return np.cos(np.float32(np.pi) * u)
    # Range reduction to sin(w) with |w| <= pi / 2, then its Taylor series by Horner's rule.
    w = np.pi * (0.5 - abs(u - 2 * xp.round(u / 2)))
    series = 1.0
    for k in (10, 8, 6, 4, 2):
        series = 1 - series * w * w * (1 / (k * (k + 1)))
    return w * series


def runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths laid end to end: each item's run, and its place in it."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]
