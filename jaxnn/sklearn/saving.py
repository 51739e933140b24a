"""A fitted estimator as one safetensors file: arrays as tensors, and the rest as JSON."""

import json
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxnn import storage
from jaxnn.activations import Activation
from jaxnn.parameters import blank_params, check_params, named_leaves
from jaxnn.sklearn.ensemble import Ensemble
from jaxnn.sklearn.intervals import ErrorModel
from jaxnn.sklearn.upgrade import from_format_2
from jaxnn.storage.files import PathLike
from jaxnn.tables.columns import Column
from jaxnn.tables.encoding import Encoder
from jaxnn.tables.reader import TableReader
from jaxnn.tables.statistics import LevelStatistics

# Under these names in the file. Those that an estimator lacks are left out.
_ATTRIBUTES = (
    *("n_features_in_", "feature_names_in_", "n_outputs_", "n_members_", "_seed"),
    *("classes_", "_multilabel", "target_shift_", "target_scale_", "_target_range"),
    *("loss_curve_", "n_iter_", "best_epoch_", "validation_losses_", "validation_scores_"),
)


def save(path: PathLike, estimator: Any) -> None:
    settings = estimator.get_params()
    if not isinstance(settings["activation"], str):
        del settings["activation"]  # the network's description has it
    if isinstance(settings["random_state"], np.random.RandomState):
        settings["random_state"] = None
    fitted = {name: getattr(estimator, name) for name in _ATTRIBUTES if hasattr(estimator, name)}
    reader = estimator._reader
    description = {
        "kind": _kind(estimator),
        "settings": {name: _plain(value) for name, value in settings.items()},
        "fitted": {name: _plain(value) for name, value in fitted.items()},
        "names": reader.names and [_plain_name(name) for name in reader.names],
        "columns": reader.columns,
    }
    parts = {"members": estimator._ensemble.stacked, "picks": estimator._ensemble.picks}
    parts |= {"encoder": reader.encoder, "statistics": reader.statistics}
    tensors = named_leaves(parts | {"errors": getattr(estimator, "_errors", None)})
    storage.write_file(path, estimator.net_, tensors, {"estimator": json.dumps(description)})


def load(path: PathLike, cls: type, custom: Sequence[Activation]) -> Any:
    metadata, tensors = storage.read_file(path)
    if "estimator" not in metadata:
        raise ValueError(f"{os.fspath(path)} holds no estimator. Open it with jaxnn.load.")
    estimator = cls()
    estimator.net_ = net = storage.read_network(path, metadata, custom)
    try:
        description = json.loads(metadata["estimator"])
        if (kind := description["kind"]) == _kind(estimator):
            if "picks" not in tensors:
                from_format_2(description, tensors)
            _restore(estimator, description, tensors)
            check_params(net, estimator.params_[0])
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise storage.damaged(path, repr(error)) from error
    if kind != _kind(estimator):
        raise ValueError(f"{os.fspath(path)} holds a {kind}, so {cls.__name__} cannot open it.")
    return estimator


def _restore(estimator: Any, description: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
    settings = {name: _revive(value) for name, value in description["settings"].items()}
    estimator.set_params(**{"activation": estimator.net_.activation} | settings)
    for name in description["fitted"].keys() & set(_ATTRIBUTES):
        setattr(estimator, name, _revive(description["fitted"][name]))

    def part(name: str, kind: Any) -> Any:
        return kind(*(tensors[f"{name}.{field}"] for field in kind._fields))

    estimator._reader = TableReader(
        description["names"],
        [Column(kind, tuple(levels), *rest) for kind, levels, *rest in description["columns"]],
        part("statistics", LevelStatistics),
        part("encoder", Encoder),
    )
    structure = blank_params(estimator.net_)
    leaves = [tensors[f"members.{name}"] for name in named_leaves(structure)]
    stacked = jax.device_put(jax.tree.unflatten(jax.tree.structure(structure), leaves))
    estimator._ensemble, estimator._states = Ensemble(stacked, tensors["picks"]), None
    if _kind(estimator) == "regressor":
        estimator._errors = part("errors", ErrorModel) if "errors.scores" in tensors else None


def _kind(estimator: Any) -> str:
    return estimator.__sklearn_tags__().estimator_type


def _plain_name(name: Any) -> Any:
    return name if type(name) is int else str(name)  # columns are matched by their names' text


def _plain(value: Any) -> Any:
    """As JSON values, with a tag on whatever JSON would not give back as it was."""
    if isinstance(value, np.ndarray):
        cells = value.astype("i8") if value.dtype.kind in "mM" else value
        dtype = "T" if value.dtype.kind == "T" else value.dtype.str
        return {"array": _plain(cells.tolist()), "dtype": dtype}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"scalar": _plain(np.array([value]))}
    if isinstance(value, dict):
        return {"pairs": [_plain(list(pair)) for pair in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": _plain(list(value))}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, range):
        return _plain(tuple(value))
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (str, bool, int, float):
        return value
    raise ValueError(
        f"A file cannot hold {value!r}, a {type(value).__name__}. Use labels and settings that "
        "are numbers or text, or pickle the estimator."
    )


def _revive(value: Any) -> Any:
    if isinstance(value, list):
        return [_revive(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "bytes" in value:
        return bytes.fromhex(value["bytes"])
    if "scalar" in value:
        return _revive(value["scalar"])[0]
    if "array" in value and value["dtype"] == "|O":  # NumPy would unpack labels that are tuples
        return np.fromiter(_revive(value["array"]), object)
    if "array" in value:
        return np.array(_revive(value["array"]), value["dtype"])
    return dict(_revive(value["pairs"])) if "pairs" in value else tuple(_revive(value["tuple"]))
