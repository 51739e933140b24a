"""Recognising a data set again, so that a checkpoint never answers for other rows or labels."""

import hashlib
import zlib
from collections import Counter

import numpy as np

from jaxnn.data.dataset import Dataset
from jaxnn.data.sources import Loader
from jaxnn.storage.models import Json

_ARRAYS = ("x", "y", "sample_weight")
_COLUMNS = 32  # of x, whose moments are kept
_STANDARD_ERRORS = 8  # chance moves no moment this far


def take(data: Dataset) -> Json:
    """Hashes of the values as the network reads them.

    "rows" is a sum over the rows, so neither a loader's shuffling nor the way that processes share
    them changes it. Where the rows do have one order, each array is hashed in that order too.
    A loader may augment its rows, so it also gets hashes of its parts, and moments.
    """
    source, processes = data.source, data.devices.processes
    sums: Counter[str] = Counter()
    digests: dict[str, hashlib._Hash] = {}
    moments = np.zeros(())
    classifies = source.net.objective.targets == "classes"
    for batch in source.checked_batches():
        named = zip(_ARRAYS, batch, strict=True)
        arrays = {name: np.ascontiguousarray(a, source.dtype) for name, a in named if a is not None}
        sums["rows"] += _sum_of_hashes(np.hstack([a.reshape(len(a), -1) for a in arrays.values()]))
        if isinstance(source, Loader):
            for name, array in arrays.items():
                sums[f"{name} by row"] += _sum_of_hashes(array)
                sums[f"{name} by batch"] += zlib.crc32(array.data)
            moments = moments + _moment_sums(
                arrays["x"], arrays["y"], batch.y.ndim == 1 and classifies
            )
        elif processes.size == 1:
            for name, array in arrays.items():
                digests.setdefault(name, hashlib.sha256()).update(array.data)
    all_sums, all_moments = zip(*processes.share((sums, moments)), strict=True)
    found: Json = {name: digest.hexdigest() for name, digest in digests.items()}
    found |= {name: str(total) for name, total in sum(all_sums, Counter()).items()}
    if isinstance(source, Loader):
        found |= {"processes": processes.size, "moments": _means_and_errors(np.sum(all_moments, 0))}
    return found


def differences(data: Dataset | None, saved: Json, ours: Json) -> list[str]:
    """The parts in which `data`, whose fingerprint is `ours`, is not what was saved."""
    if data is None:
        return ["there is none now"] if saved else []
    if "x" in saved and "x" in ours:
        return [name for name in _ARRAYS if saved.get(name) != ours.get(name)]
    if saved.get("rows") == ours["rows"]:
        return []
    could_vary = isinstance(data.source, Loader) and saved and "x" not in saved
    if not could_vary or (again := take(data))["rows"] == ours["rows"]:
        return ["rows"]
    # The loader augments its rows at random. Compare the hashes that are stable, and the moments.
    if "moments" not in saved:  # format 2
        return []
    ways = ["row", "batch"] if saved["processes"] == ours["processes"] else ["row"]
    parts = [
        name
        for name in _ARRAYS
        if any(saved.get(k := f"{name} by {way}") != ours.get(k) == again.get(k) for way in ways)
    ]
    (then, then_error), (now, error), (next_pass, _) = (
        np.array(each["moments"]) for each in (saved, ours, again)
    )
    chance = _STANDARD_ERRORS * np.maximum(then_error, error) + 3 * abs(now - next_pass)
    has_moved = (abs(then - now) > chance + 1e-6 * abs(now)).any()
    return parts or (["the averages of x and y, or how they go together"] if has_moved else [])


def _sum_of_hashes(array: np.ndarray) -> int:
    return sum(zlib.crc32(row.data) for row in array.reshape(len(array), -1))


def _moment_sums(x: np.ndarray, y: np.ndarray, labels: bool) -> np.ndarray:
    """Sufficient statistics for the means of x, y and their covariance, and for their errors."""
    x = x[:, :: -(-x.shape[1] // _COLUMNS)].astype(np.float64)
    # Project y on to one fixed direction. A label gives what its one-hot vector would.
    y = y.reshape(len(y), -1).astype(np.float64)
    y = np.cos(y) if labels else y @ np.cos(np.arange(y.shape[1]))[:, None]
    terms = np.hstack([x, y, (x - x.mean(0)) * (y - y.mean())])
    total, rows = terms.sum(0), len(terms)
    return np.array(np.broadcast_arrays(1, rows, total, (terms**2).sum(0), total**2 / rows))


def _means_and_errors(sums: np.ndarray) -> list[list[float]]:
    """The means and their standard errors, from the total of `_moment_sums` over the batches."""
    batches, rows, total, row_squares, batch_squares = sums
    mean = total / rows
    # A loader may draw its noise for each row or for each batch. Allow for the larger error.
    by_row = (row_squares - rows * mean**2) / rows
    by_batch = (batch_squares - rows * mean**2) / np.maximum(batches - 1, 1)
    return [mean.tolist(), np.sqrt(np.maximum(by_row, by_batch).clip(0) / rows).tolist()]
