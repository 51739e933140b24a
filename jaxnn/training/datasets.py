"""A data set: this process's rows, what is known about all the rows, and where they go."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxnn.network import MLP
from jaxnn.training.chunks import Layout, Schedule
from jaxnn.training.devices import Devices
from jaxnn.training.sources import Chunks, Loader, Names, Source, open_source
from jaxnn.training.survey import Survey, merged, take_survey


@dataclass(frozen=True)
class Dataset:
    source: Source
    survey: Survey
    devices: Devices

    def view(self) -> "Dataset":
        """The same data, for a run with an order of its own."""
        return replace(self, source=self.source.view())

    def layout(self, batch_size: int) -> Layout:
        return self.survey.layout(batch_size, self.source.dtype, self.devices.team)

    def chunks(self, layout: Layout, schedule: Schedule, epochs: range) -> Chunks:
        return self.source.chunks(layout, schedule, epochs, self.devices)


def open_dataset(
    net: MLP,
    dtype: np.dtype,
    devices: Devices,
    parts: tuple[Any, ...],
    names: Names,
    *,
    measure_x: bool = False,
    measure_y: bool = False,
) -> Dataset:
    """Check and survey `(x, y, sample_weight)` or `(loader,)`, in every process."""
    source = open_source(net, dtype, devices, names, *parts)
    survey = take_survey(source, measure_x=measure_x, measure_y=measure_y)
    found = devices.team.share((survey, isinstance(source, Loader), source.streamed))
    surveys, are_loaders, are_streamed = zip(*found, strict=True)
    if len(set(are_loaders)) > 1:
        raise ValueError("Some processes gave a loader and others arrays. Give all the same kind.")
    source.streamed = any(are_streamed)  # all must cut an epoch into the same chunks
    return Dataset(source, merged(list(surveys)), devices)
