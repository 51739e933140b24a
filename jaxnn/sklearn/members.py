"""Which rows each member of an ensemble trains on, and which it is scored on."""

import math
from typing import NamedTuple

import numpy as np

from jaxnn.checks.batches import Batch
from jaxnn.network import MLP
from jaxnn.tables.encoding import Encoded
from jaxnn.training.datasets import Dataset
from jaxnn.training.devices import Devices
from jaxnn.training.sources import Table
from jaxnn.training.survey import take_survey

RESIDENT_BYTES = 2**31  # larger inputs are encoded afresh each epoch, a chunk at a time
_FLOAT = np.dtype(np.float32)


class Share(NamedTuple):
    """One member's rows."""

    training: Dataset
    scored: Dataset | None = None
    held_out: Batch | None = None  # the same rows as `scored`, on the host


def share_out(
    net: MLP, batch: Batch, members: int, folds: list[np.ndarray], validation: Batch | None
) -> list[Share]:
    """Score each member on `validation`, or else on its fold, if there are folds."""
    rows = _Rows(net, batch)
    if validation is None and folds:
        everything = np.arange(len(batch.x))
        return [
            Share(rows.part(np.delete(everything, fold)), rows.part(fold), _take(batch, fold))
            for fold in folds
        ]
    training = rows.part(None)
    scored = None if validation is None else _Rows(net, validation).part(None)
    return [Share(training.view(), scored, validation) for _ in range(members)]


class _Rows:
    """Data that has been checked already. All its parts share one copy on the device."""

    def __init__(self, net: MLP, batch: Batch) -> None:
        self.devices, size = Devices(None), math.prod(batch.x.shape) * _FLOAT.itemsize
        streamed = size > RESIDENT_BYTES or not self.devices.can_hold(size)
        self.table = Table(net, _FLOAT, batch, None, streamed)
        no_inputs = batch._replace(x=np.empty((len(batch.x), 0)))  # the survey needs none
        self.targets = Table(net, _FLOAT, no_inputs, None, streamed=False)

    def part(self, rows: np.ndarray | None) -> Dataset:
        survey = take_survey(self.targets.view(rows), measure_x=False, measure_y=True)
        return Dataset(self.table.view(rows), survey, self.devices)


def _take(batch: Batch, rows: np.ndarray) -> Batch:
    x = Encoded(batch.x.encoder, batch.x.matrix[rows])
    return Batch(x, batch.y[rows], None if batch.weight is None else batch.weight[rows])
