"""An estimator of format 2 in today's terms, such that it predicts as it did."""

from typing import Any

import numpy as np

from jaxnn.parameters import named_leaves
from jaxnn.tables.columns import Column
from jaxnn.tables.encoding import HUGE, Encoder, runs
from jaxnn.tables.statistics import LevelStatistics


def from_format_2(description: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
    """Change a file's contents in place. It had no limits, components, compact codes or picks."""
    fitted = description["fitted"]
    description["names"] = fitted.get("feature_names_in_", {}).get("array")
    description["columns"] = [
        Column(kind, levels, one_hot=len(levels)) for kind, levels, *_ in description["columns"]
    ]
    if description["kind"] == "regressor":
        ends = np.outer([-HUGE, HUGE], np.ones(fitted["n_outputs_"]))
        fitted["_target_range"] = {"array": ends.tolist(), "dtype": ends.dtype.str}
    old = {name.removeprefix("encoder."): array for name, array in tensors.items()}
    count, embedded = len(old["numeric"]), np.searchsorted(old["numeric"], old["embedded"])
    knots = (old["knots"].T - old["median"][embedded]) / old["spread"][embedded]
    (cosine_of, order), (one_hot_of, level) = runs(old["waves"]), runs(old["levels"])
    encoder = Encoder(
        **{
            k: old[k]
            for k in ("numeric", "coded", "median", "spread", "mean", "factor", "deviation")
        },
        low=np.full(count, -HUGE, np.float32),
        high=np.full(count, HUGE, np.float32),
        embedded=embedded,
        knots=knots.clip(-HUGE, HUGE).astype(np.float32),
        ranks=old["ranks"].T.astype(np.float32),
        cosine_of=cosine_of,
        frequency=(order + 1).astype(np.float32),
        flagged=np.searchsorted(old["numeric"], old["gappy"]),
        one_hot_of=one_hot_of,
        level=level.astype(np.float32),
        centre=np.zeros(count, np.float32),
        whitening=np.zeros((count, 0), np.float32),
    )
    statistics, picks = LevelStatistics.blank([], 1), np.arange(fitted["n_members_"])
    tensors |= named_leaves({"encoder": encoder, "statistics": statistics, "picks": picks})
