"""The Gauss-Newton matrix G = J.T @ J, and solving with G + D for a diagonal D.

J has a row for each output of each row of data, and a column for each weight. It arrives as
factors. The algebra is LAPACK's, on the host: that is float64 whatever the device, needs no
compiling, and knows that G is symmetric.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy  # which loads its linear algebra on first use, and not while jaxnn is imported
from numpy.linalg import LinAlgError

from jaxnn.jacobians import Factors

MAX_SYSTEM = 8192  # three square matrices of this size take 1.6 GB
NUMBERS_A_BLOCK = 2**19  # of a Jacobian, so that memory does not grow with the rows

Jacobian = Sequence[Factors]


def check_size(weights: int, targets: int, user: str) -> None:
    if min(weights, targets) > MAX_SYSTEM:
        raise ValueError(
            f"{user} needs at most {MAX_SYSTEM:,} weights, or else at most {MAX_SYSTEM:,} targets "
            f"(rows times outputs), and here are {weights:,} weights and {targets:,} targets. "
            "Use narrower layers or fewer rows."
        )


def dense(jacobian: Jacobian, rows: slice = slice(None)) -> np.ndarray:
    """Multiply the factors out, into a matrix shaped (rows * outputs, weights)."""
    lines = jacobian[0].delta[rows].shape[:2]
    sizes = [a.shape[1] * delta.shape[2] for a, delta in jacobian]
    matrix = np.empty((*lines, sum(sizes)))
    for (a, delta), part in zip(jacobian, np.split(matrix, np.cumsum(sizes), 2), strict=False):
        products = part.reshape(*lines, a.shape[1], -1)  # a view
        np.einsum("ri,rkj->rkij", a[rows], delta[rows], out=products)
    return matrix.reshape(-1, sum(sizes))


def _dense_blocks(jacobian: Jacobian, weights: int) -> Iterable[np.ndarray]:
    rows, outputs, _ = jacobian[0].delta.shape
    size = max(1, max(512, NUMBERS_A_BLOCK // weights) // outputs)
    return (dense(jacobian, slice(start, start + size)) for start in range(0, rows, size))


def _cholesky(matrix: np.ndarray, diagonal: np.ndarray | float) -> np.ndarray:
    """The lower triangle L with L @ L.T = matrix + diagonal. It overwrites `matrix`."""
    matrix[np.diag_indices_from(matrix)] += diagonal
    triangle, failed = scipy.linalg.lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    if failed:
        raise LinAlgError("Rounding has left the Gauss-Newton matrix without an inverse.")
    return triangle


class WeightSystem:
    """The primal form, for fewer weights than targets: G, added up a block of rows at a time."""

    def __init__(self, blocks: Iterable[Jacobian], weights: int) -> None:
        self.lower = np.zeros((weights, weights), order="F")  # G, on and below its diagonal
        for jacobian in blocks:
            for part in _dense_blocks(jacobian, weights):
                scipy.linalg.blas.dsyrk(
                    1.0, part.T, beta=1.0, c=self.lower, lower=True, overwrite_c=True
                )

    def inverse(self, diagonal: np.ndarray) -> WeightInverse:
        return WeightInverse(_cholesky(self.lower.copy("F"), diagonal), diagonal)


class WeightInverse:
    """The inverse of G + D, as the Cholesky triangle of that sum."""

    def __init__(self, triangle: np.ndarray, diagonal: np.ndarray) -> None:
        self.triangle, self.diagonal = triangle, diagonal

    def times(self, vector: np.ndarray) -> np.ndarray:
        return scipy.linalg.lapack.dpotrs(self.triangle, vector, lower=True)[0]

    def effective(self) -> np.ndarray:
        """Each weight's share in the effective number of parameters: from 0 to 1."""
        root = scipy.linalg.lapack.dtrtri(self.triangle, lower=True)[0]
        return 1 - self.diagonal * np.einsum("ij,ij->j", root, root)

    def variance(self, jacobian: Jacobian) -> np.ndarray:
        """j @ inverse @ j, for each row j of another Jacobian."""
        parts = _dense_blocks(jacobian, len(self.diagonal))
        return np.concatenate([_solved_squares(self.triangle, part.T) for part in parts])


class RowSystem:
    """The dual (kernel) form, for fewer targets than weights. Neither J nor G is ever built."""

    def __init__(self, blocks: Iterable[Jacobian]) -> None:
        joined = [map(np.concatenate, zip(*own, strict=True)) for own in zip(*blocks, strict=True)]
        self.factors = _flat([Factors(*pair) for pair in joined])

    def inverse(self, diagonal: np.ndarray) -> RowInverse:
        return RowInverse(self.factors, diagonal)


class RowInverse:
    """The inverse of G + D by Woodbury's identity, from the triangle of I + J @ D^-1 @ J.T.

    D must be equal along each row of a matrix of weights: for all those that leave one unit.
    """

    def __init__(self, factors: Jacobian, diagonal: np.ndarray) -> None:
        self.factors, self.diagonal = factors, diagonal
        self.spreads = [1 / matrix[:, 0] for matrix in self._matrices(diagonal)]
        self.triangle = _cholesky(self._kernel(factors).T, 1.0)

    def _matrices(self, vector: np.ndarray) -> list[np.ndarray]:
        shapes = [(a.shape[1], delta.shape[1]) for a, delta in self.factors]
        parts = np.split(vector, np.cumsum([i * j for i, j in shapes]))
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]

    def _kernel(self, other: Jacobian) -> np.ndarray:
        """The tangent kernel other @ D^-1 @ J.T: over layers, (a @ a.T) * (delta @ delta.T)."""
        kernel = np.zeros((len(other[0].a), len(self.factors[0].a)))
        for (a, delta), spread, its in zip(self.factors, self.spreads, other, strict=True):
            for start in range(0, len(kernel), 128):  # so that the two products stay in the cache
                rows = slice(start, start + 128)
                kernel[rows] += (its.a[rows] * spread) @ a.T * (its.delta[rows] @ delta.T)
        return kernel

    def times(self, vector: np.ndarray) -> np.ndarray:
        pairs = zip(self.factors, self._matrices(vector / self.diagonal), strict=True)
        forward = sum(np.einsum("rj,rj->r", a @ w, delta) for (a, delta), w in pairs)
        solved = scipy.linalg.lapack.dpotrs(self.triangle, forward, lower=True)[0][:, None]
        back = np.concatenate([(a.T @ (solved * delta)).ravel() for a, delta in self.factors])
        return (vector - back) / self.diagonal

    def effective(self) -> np.ndarray:
        """As in `WeightInverse`, but averaged over the weights that leave each unit."""
        half = scipy.linalg.lapack.dpotri(self.triangle, lower=True)[0]
        half[np.diag_indices_from(half)] /= 2  # the inverse is now half + half.T
        shares = []
        for (a, delta), spread in zip(self.factors, self.spreads, strict=True):
            sums = 2 * np.einsum("ri,ri->i", a, (half.T * (delta @ delta.T)) @ a)
            shares.append(np.repeat(sums * spread / delta.shape[1], delta.shape[1]))
        return np.concatenate(shares)

    def variance(self, jacobian: Jacobian) -> np.ndarray:
        """j @ inverse @ j, for each row j of another Jacobian."""
        other = _flat(jacobian)
        pairs = zip(other, self.spreads, strict=True)
        without_data = sum(
            (a * a) @ spread * (delta * delta).sum(1) for (a, delta), spread in pairs
        )
        return np.maximum(without_data - _solved_squares(self.triangle, self._kernel(other).T), 0)


System = WeightSystem | RowSystem
Inverse = WeightInverse | RowInverse


def gauss_newton(blocks: Iterable[Jacobian], weights: int, targets: int) -> System:
    """Whichever of the two systems is the smaller."""
    return WeightSystem(blocks, weights) if weights <= targets else RowSystem(blocks)


class Evidence(NamedTuple):
    """For each group of weights: its effective number of parameters, and its sum of squares."""

    effective: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, inverse: Inverse, groups: np.ndarray, weights: np.ndarray) -> Self:
        effective = np.maximum(np.bincount(groups, inverse.effective()), 0)
        return cls(effective, np.bincount(groups, weights**2))

    def decay(self, variance: float, prior: float = 0) -> np.ndarray:
        """MacKay's evidence update: the noise's variance, over the effective weights' mean square.

        Each group counts as having `prior` more weights, of size 1.
        """
        return variance * (self.effective + prior) / (self.squares + prior)


def _flat(jacobian: Jacobian) -> Jacobian:
    """The same factors as plain matrices, with a row for each row of J."""
    return [Factors(a.repeat(d.shape[1], 0), d.reshape(-1, d.shape[2])) for a, d in jacobian]


def _solved_squares(triangle: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The squared norm of L^-1 @ c for each column c, which it overwrites."""
    solved = scipy.linalg.blas.dtrsm(1.0, triangle, columns, lower=True, overwrite_b=True)
    return np.einsum("ij,ij->j", solved, solved)
