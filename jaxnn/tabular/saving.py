"""A fitted estimator as one safetensors file: arrays as tensors, and the rest as JSON."""

import json
import os
from collections.abc import Hashable, Sequence
from dataclasses import astuple
from typing import Any

import jax
import numpy as np

from jaxnn import storage
from jaxnn.activations import Activation
from jaxnn.network import MLP
from jaxnn.parameters import blank_params, check_params, named_leaves
from jaxnn.runtime import members
from jaxnn.storage.files import PathLike
from jaxnn.storage.models import Json
from jaxnn.tabular import cells
from jaxnn.tabular.classification import Classes
from jaxnn.tabular.columns import Column
from jaxnn.tabular.encoding import HUGE, Encoder, runs
from jaxnn.tabular.ensemble import Ensemble
from jaxnn.tabular.folds import Seen
from jaxnn.tabular.forecasting import Backtest, Forecast, Line
from jaxnn.tabular.model import History, Model
from jaxnn.tabular.preprocessing import Preprocessor
from jaxnn.tabular.regression import ErrorModel, Values
from jaxnn.tabular.target_encoding import TargetEncoding
from jaxnn.tabular.text import TextModel

# What the file calls the fields of `Classes`, and those of `Values` after its loss.
_CLASSES, _VALUES = (
    ("classes_", "_multilabel"),
    ("target_shift_", "target_scale_", "_target_range", "_rows", "_margin"),
)


def save(path: PathLike, model: Model, settings: dict[str, object]) -> None:
    """`settings` are the estimator's parameters."""
    if not isinstance(settings["activation"], str):  # the network's description has it
        settings = {name: value for name, value in settings.items() if name != "activation"}
    if isinstance(settings["random_state"], np.random.RandomState):
        settings = settings | {"random_state": None}
    names, columns, coding, text, encoder = model.preprocessor
    classifies = isinstance(model.targets, Classes)
    targets = (_CLASSES, model.targets) if classifies else (_VALUES, model.targets[1:])
    fitted = {f"{name}_": value for name, value in model.history._asdict().items()}
    fitted |= {"_seed": model.seed, **dict(zip(*targets, strict=True))}
    description: Json = {
        "kind": "classifier" if classifies else "regressor",
        "settings": {name: _plain(value) for name, value in settings.items()},
        "fitted": {name: _plain(value) for name, value in fitted.items()},
        "names": names and [_plain_name(name) for name in names],
        "columns": list(map(astuple, columns)),
    }
    net, stacked, selected = model.ensemble
    parts = {"members": stacked, "picks": selected, "encoder": encoder, "statistics": coding}
    parts |= {"errors": model.errors, "text": text, "seen": model.seen, "forecast": model.forecast}
    tensors = named_leaves(parts)
    storage.write_file(path, net, tensors, {"estimator": json.dumps(description)})


def load(
    path: PathLike, kind: str, custom: Sequence[Activation]
) -> tuple[Model, dict[str, object]]:
    """The model of a "classifier" or a "regressor", and the estimator's parameters."""
    metadata, tensors = storage.read_file(path)
    if "estimator" not in metadata:
        raise ValueError(f"{os.fspath(path)} holds no estimator. Open it with jaxnn.load.")
    net = storage.read_network(path, metadata, custom)
    try:
        description = json.loads(metadata["estimator"])
        if "picks" not in tensors:
            _from_format_2(description, tensors)
        if int(metadata["format_version"]) < 4:
            _from_format_3(description, tensors)
        # A file from before the dates' Fourier terms has no sines.
        tensors.setdefault("encoder.is_sine", np.zeros_like(tensors["encoder.frequency"]))
        model, held = _restore(net, description, tensors), description["kind"]
        settings = {name: _revive(value) for name, value in description["settings"].items()}
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise storage.damaged(path, repr(error)) from error
    if held != kind:
        raise ValueError(f"{os.fspath(path)} holds a {held}, so a {kind} cannot open it.")
    return model, {"activation": net.activation} | settings


def _restore(net: MLP, description: Json, tensors: dict[str, np.ndarray]) -> Model:
    def fitted(names: Sequence[str]) -> list[Any]:
        return [_revive(description["fitted"][name]) for name in names]

    def arrays(part: str, names: Sequence[str]) -> list[np.ndarray]:
        return [tensors[f"{part}.{name}"] for name in names]

    def optional[T](part: str, kind: type[T]) -> T | None:
        names = kind._fields  # type: ignore[attr-defined]
        return kind(*arrays(part, names)) if f"{part}.{names[0]}" in tensors else None

    def ensemble(members_part: str, selected: str) -> Ensemble:
        blank = blank_params(net)
        leaves = arrays(members_part, list(named_leaves(blank)))
        stacked = jax.tree.unflatten(jax.tree.structure(blank), leaves)
        check_params(net, members.take(stacked, 0))
        return Ensemble(net, jax.device_put(stacked), tensors[selected])

    columns = [[tuple(v) if isinstance(v, list) else v for v in c] for c in description["columns"]]
    preprocessor = Preprocessor(
        description["names"],
        [Column(*fields) for fields in columns],  # type: ignore[arg-type]
        TargetEncoding(*arrays("statistics", TargetEncoding._fields)),
        optional("text", TextModel),
        Encoder(*arrays("encoder", Encoder._fields)),
    )
    forecast = None
    if "forecast.dates" in tensors:
        forecaster = ensemble("forecast.ensemble.stacked", "forecast.ensemble.selected")
        dates, first, last = arrays("forecast", ["dates", "first", "last"])
        line, backtest = optional("forecast.line", Line), optional("forecast.backtest", Backtest)
        forecast = Forecast(forecaster, dates, first, last, line, backtest)
    classifies, (seed,) = description["kind"] == "classifier", fitted(["_seed"])
    ids, unused, is_complete = arrays("seen", Seen._fields)
    return Model(
        preprocessor,
        Classes(*fitted(_CLASSES)) if classifies else Values(net.objective, *fitted(_VALUES)),
        ensemble("members", "picks"),
        optional("errors", ErrorModel),
        History(*fitted([f"{name}_" for name in History._fields])),
        seed,
        Seen(ids, unused, bool(is_complete)),
        forecast,
    )


def _from_format_2(description: Json, tensors: dict[str, np.ndarray]) -> None:
    """Migrate version 2 in place. It had a smaller encoder, and no ensemble selection."""
    fitted = description["fitted"]
    description["names"] = fitted.get("feature_names_in_", {}).get("array")
    description["columns"] = [
        [kind, levels, None, None, None, len(levels)] for kind, levels, *_ in description["columns"]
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
        is_sine=np.zeros(len(order), np.float32),
        flagged=np.searchsorted(old["numeric"], old["gappy"]),
        one_hot_of=one_hot_of,
        level=level.astype(np.float32),
        centre=np.zeros(count, np.float32),
        whitening=np.zeros((count, 0), np.float32),
    )
    statistics, picks = TargetEncoding.blank([], 1), np.arange(fitted["n_members_"])
    tensors |= named_leaves({"encoder": encoder, "statistics": statistics, "picks": picks})


def _from_format_3(description: Json, tensors: dict[str, np.ndarray]) -> None:
    """Migrate version 3 in place. It had a European flag for formats, and no sums or `Seen`."""
    for column in description["columns"]:
        kind, _, unit, is_european, *_ = column
        if unit == cells.DURATION:
            column[3] = ["h:mm", "h:mm:ss"]
        elif is_european is None:
            column[3] = ["1234.5", "1,234.5", "1234,5"] if unit and kind == "number" else []
        elif kind == "date":
            column[3] = [cells.DAY_FIRST if is_european else cells.MONTH_FIRST]
        else:
            column[3] = ["1.234,5" if is_european else "1,234.5"]
    description["fitted"]["_rows"] = 2**40  # so many that later calls keep the targets' scale
    description["fitted"]["_margin"] = 0.5
    tensors["statistics.sums"] = np.zeros_like(tensors["statistics.table"])
    tensors |= {
        name: np.asarray(a) for name, a in named_leaves({"seen": Seen(is_complete=False)}).items()
    }


def _plain_name(name: Hashable) -> Hashable:
    return name if type(name) in (int, float) else str(name)  # columns are matched as text


def _plain(value: object) -> object:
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
    """The inverse of `_plain`."""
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
