"""One pass over the data before training: check every value, count, and measure the columns."""

from dataclasses import dataclass

import numpy as np

from jaxnn.checks.batches import check_some_weight
from jaxnn.training.chunks import Layout
from jaxnn.training.sources import Source
from jaxnn.training.team import Team

_SAMPLE_ROWS, _SAMPLE_NUMBERS = 1024, 2**18  # at least one of the two, and at most twice as many


class Columns:
    """Each column's weighted mean, variance and range, gathered a block at a time in float64."""

    def __init__(self) -> None:
        self.weight = 0.0
        self._picked: list[np.ndarray] = []
        self._rate, self._rng = 1.0, np.random.default_rng(0)

    @property
    def sample(self) -> np.ndarray:
        """Some of the rows, each as likely as any other."""
        return np.concatenate(self._picked)

    def _pick(self, block: np.ndarray) -> None:
        def thinned(rows: np.ndarray, rate: float) -> np.ndarray:
            return rows[self._rng.choice(len(rows), self._rng.binomial(len(rows), rate), False)]

        self._picked.append(thinned(block, self._rate))
        most = 2 * max(64, min(_SAMPLE_ROWS, _SAMPLE_NUMBERS // block.shape[1]))
        while sum(map(len, self._picked)) > most:
            self._picked, self._rate = [thinned(self.sample, 0.5)], self._rate / 2

    def add(self, block: np.ndarray, weight: np.ndarray | None) -> None:
        if weight is not None:
            block, weight = block[weight > 0], weight[weight > 0].astype(np.float64)
        if len(block) == 0:
            return
        self._pick(block)
        if block.shape[1] < 64:  # NumPy reduces slowly across short rows
            block = np.asfortranarray(block)
        if not self.weight:
            # Sums are taken about one of the rows, so that a huge offset costs no precision.
            self._origin = self.low = self.high = block[0].astype(np.float64)
            self._sum, self._squares = np.zeros((2, block.shape[1]))
            self.dtype = block.dtype
        centred = block - self._origin
        weighted = centred if weight is None else centred * weight[:, None]
        self.weight += len(block) if weight is None else weight.sum()
        self._sum += np.einsum("ij->j", weighted)
        self._squares += np.einsum("ij,ij->j", weighted, centred)
        self.low = np.minimum(self.low, block.min(0))
        self.high = np.maximum(self.high, block.max(0))

    def merge(self, other: "Columns") -> None:
        """Add what another process measured."""
        if not (self.weight and other.weight):
            vars(self).update(vars(other) if other.weight else {})
            return
        self._picked = self._picked + other._picked
        gap = other._origin - self._origin
        self._squares += other._squares + 2 * gap * other._sum + other.weight * gap**2
        self._sum += other._sum + other.weight * gap
        self.weight += other.weight
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sum / self.weight

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self._squares / self.weight - (self._sum / self.weight) ** 2, 0)


@dataclass
class Survey:
    """What the pass found. `x` and `y` stay empty unless they were asked for."""

    rows_by_process: tuple[int, ...]
    batches: int  # of the process that has most
    largest_batch: int  # over all processes
    largest_target: float
    total_weight: float
    weighted: bool
    labels: bool
    x: Columns
    y: Columns

    @property
    def rows(self) -> int:
        return sum(self.rows_by_process)

    def layout(self, batch_size: int, dtype: np.dtype, team: Team) -> Layout:
        mean_weight = self.total_weight / self.rows if self.weighted else None
        return Layout(self.rows_by_process, team.index, batch_size, dtype, self.labels, mean_weight)


def take_survey(source: Source, *, measure_x: bool, measure_y: bool) -> Survey:
    """Survey this process's rows."""
    x, y, sizes, kinds = Columns(), Columns(), [], set()
    largest_target, total_weight, weighted = 0.0, 0.0, False
    for batch in source.checked_batches():
        sizes.append(len(batch.x))
        kinds.add(batch.y.ndim == 1)
        labels = _one_kind(kinds)
        largest_target = max(largest_target, float(batch.y.max()), -float(batch.y.min()))
        total_weight += sizes[-1] if batch.weight is None else batch.weight.sum(dtype=np.float64)
        weighted |= batch.weight is not None
        if measure_x:
            x.add(batch.x, batch.weight)
        if measure_y and not labels:
            y.add(batch.y, batch.weight)
    return Survey(
        (sum(sizes),), len(sizes), max(sizes), largest_target, total_weight, weighted, labels, x, y
    )


def merged(surveys: list[Survey]) -> Survey:
    """One survey of all the processes' rows."""
    x, y = Columns(), Columns()
    for survey in surveys:
        x.merge(survey.x)
        y.merge(survey.y)
    check_some_weight(total_weight := sum(survey.total_weight for survey in surveys))
    return Survey(
        rows_by_process=tuple(survey.rows for survey in surveys),
        batches=max(survey.batches for survey in surveys),
        largest_batch=sum(survey.largest_batch for survey in surveys),
        largest_target=max(survey.largest_target for survey in surveys),
        total_weight=total_weight,
        weighted=any(survey.weighted for survey in surveys),
        labels=_one_kind({survey.labels for survey in surveys}),
        x=x,
        y=y,
    )


def _one_kind(are_labels: set[bool]) -> bool:
    if len(are_labels) > 1:
        raise ValueError("Some batches have class labels and others probabilities. Pick one.")
    return True in are_labels
