"""A whole estimator as an ONNX model: its columns, its members and its outputs."""

import json

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxnn.checks.arrays import column_label
from jaxnn.onnx.graph import Graph, ModelProto, add_network, check_size
from jaxnn.runtime import members
from jaxnn.sklearn.base import BaseMLP
from jaxnn.tabular.classification import Classes
from jaxnn.tabular.columns import CYCLES, RARE, Column
from jaxnn.tabular.encoding import COMPONENT_LIMIT, SOFT_LIMIT, Encoder
from jaxnn.tabular.ensemble import Ensemble
from jaxnn.tabular.forecasting import WINDOWS, Forecast
from jaxnn.tabular.preprocessing import Preprocessor
from jaxnn.tabular.regression import Values


def estimator_model(estimator: object) -> ModelProto:
    if not isinstance(estimator, BaseMLP):
        raise TypeError(
            "Give a network with its parameters, or one of jaxnn.sklearn's estimators, "
            f"not a lone {type(estimator).__name__}."
        )
    check_is_fitted(estimator)
    model, graph = estimator._model, Graph()
    matrix, encoder = _matrix(graph, model.preprocessor), model.preprocessor.encoder
    z = _mean_z(graph, model.ensemble, _encode(graph, encoder, matrix))
    if model.forecast:
        z = _with_forecast(graph, model.forecast, model.preprocessor, matrix, z)
    if isinstance(model.targets, Classes):
        return _probabilities(graph, model.targets, z)
    return _values(graph, model.targets, z)


def _mean_z(graph: Graph, ensemble: Ensemble, x: str) -> str:
    net, stacked, selected = jax.device_get(ensemble)
    check_size(len(selected := np.unique(selected)) * net.weight_count)
    each = [add_network(graph, net, members.take(stacked, i), x, logits=True) for i in selected]
    shares = zip(each, np.asarray(ensemble.shares)[selected], strict=True)
    return graph.op("Sum", *(graph.op("Mul", *pair) for pair in shares))


def _with_forecast(
    graph: Graph, forecast: Forecast, preprocessor: Preprocessor, matrix: str, z: str
) -> str:
    """As `Forecast.extrapolate`, which runs on the later rows alone."""

    def by_column(values: np.ndarray, others: float) -> str:
        row = np.full(width, others)
        row[forecast.dates] = values
        return graph.constant(row, float)

    _, kinds, coding, _, encoder = preprocessor
    phases = len(CYCLES) * sum(column.kind == "date" for column in kinds)
    width = len(kinds) + phases + len(coding.columns) * coding.table.shape[1]
    op, span = graph.op, forecast.last - forecast.first
    spans = op("Sub", graph.columns(matrix, forecast.dates), graph.constant(forecast.last, float))
    spans = graph.cast(op("Div", spans, graph.constant(span, float)), np.float32)
    horizon = op(
        "ReduceMax",
        op("Where", op("Greater", spans, 0.0), spans, 0.0),
        graph.constant([1], np.int64),
        keepdims=0,
    )
    later = op("Transpose", op("NonZero", horizon))
    rows, horizon = op("GatherND", matrix, later), op("Gather", horizon, later)
    is_later = op("Greater", rows, by_column(forecast.last, np.inf))
    held = [op("Where", is_later, by_column(forecast.last - w * span, 0), rows) for w in WINDOWS]
    all_held = op("Concat", *held, axis=0)
    all_z = _mean_z(graph, forecast.ensemble, _encode(graph, encoder, all_held))
    if line := forecast.line:
        t = op("Sub", graph.columns(all_held, forecast.dates), graph.constant(line.origin, float))
        t = graph.cast(t, np.float32)
        t = op("Where", op("IsNaN", t), 0.0, op("Max", t, forecast.first - line.origin))
        all_z = op("Add", all_z, op("MatMul", t, line.slopes))
    all_z = op(
        "Reshape",
        all_z,
        graph.constant([len(WINDOWS), -1, forecast.ensemble.net.sizes[-1]], np.int64),
    )
    now, *before = (op("Gather", all_z, graph.constant(i, np.int64)) for i in range(len(WINDOWS)))
    near, far = (
        op("Div", op("Sub", now, each), w) for each, w in zip(before, WINDOWS[1:], strict=True)
    )
    slope = graph.clip(near, op("Min", far, 0.0), op("Max", far, 0.0))  # minmod
    damped = op("Sub", 1.0, op("Exp", op("Neg", horizon)))
    return op("ScatterND", z, later, op("Add", now, op("Mul", damped, slope)))


def _probabilities(graph: Graph, classes: Classes, z: str) -> ModelProto:
    if classes.outputs == 1:  # the logit of the second class, against 0 for the first
        z = graph.op("Mul", z, [0, 1])
    outputs = graph.op("Sigmoid" if classes.is_multilabel else "Softmax", z)
    model = graph.model(outputs, np.float32, len(classes.labels))
    model.metadata_props.add(key="classes", value=json.dumps(list(map(str, classes.labels))))
    return model


def _values(graph: Graph, values: Values, z: str) -> ModelProto:
    outputs = graph.op("Exp", z) if values.are_counts else z
    outputs = graph.cast(graph.clip(outputs, *values.limits), float)
    outputs = graph.op("Mul", outputs, graph.constant(values.scale, float))
    outputs = graph.op("Add", outputs, graph.constant(values.shift, float))
    if values.outputs == 1:
        return graph.model(graph.columns(outputs, 0), float)
    return graph.model(outputs, float, values.outputs)


def _matrix(graph: Graph, preprocessor: Preprocessor) -> str:
    """As `columns.read` and `Preprocessor.inputs` make it, in float64."""
    kinds, statistics = preprocessor.columns, preprocessor.target_encoding
    for j, column in enumerate(kinds):
        if column.kind == "text":
            raise ValueError(
                f"X's {column_label(j, preprocessor.names)} is free text, which ONNX cannot read. "
                "Drop that column or give it a categorical dtype, and fit again."
            )
    has_text = any(column.kind == "category" for column in kinds)
    if preprocessor.names is None:
        x = graph.input("x", object if has_text else np.float64, len(kinds))
        if not has_text and all(column.kind != "date" for column in kinds):
            return x
    read: dict[int, str] = {}
    for j in preprocessor.used_columns() or [0]:  # even a constant needs the number of rows
        is_category = kinds[j].kind == "category"
        if preprocessor.names is None:
            value = graph.columns(x, [j])
            value = _as_number(graph, value) if has_text and not is_category else value
        else:
            value = graph.input(str(preprocessor.names[j]), object if is_category else np.float64)
            value = graph.op("Unsqueeze", value, graph.constant([1], np.int64))
        read[j] = _codes(graph, kinds[j], value) if is_category else value
    # An unused column has a factor of zero, so any values can stand in for it.
    parts = [read.get(j, next(iter(read.values()))) for j in range(len(kinds))]
    cycles = graph.constant(CYCLES, float) if any(c.kind == "date" for c in kinds) else None
    for j in (j for j, column in enumerate(kinds) if column.kind == "date"):
        remainder = graph.op("Add", graph.op("Mod", parts[j], cycles, fmod=1), cycles)
        parts.append(graph.op("Mod", remainder, cycles, fmod=1))  # positive before 1970, too
    for j, start in zip(statistics.columns.tolist(), statistics.starts.tolist(), strict=True):
        table = graph.constant(statistics.table[start : start + 1 + len(kinds[j].levels)], float)
        row = graph.op("Add", graph.cast(parts[j], np.int64), graph.constant(1, np.int64))
        parts.append(graph.op("Flatten", graph.op("Gather", table, row)))
    return graph.op("Concat", *parts, axis=1)


def _codes(graph: Graph, column: Column, text: str) -> str:
    """A runtime compares text exactly, so list training's spellings, and the usual other ones."""
    forms = str, str.lower, str.upper, str.title, "{}.0".format
    usual = (form(level) for level in column.levels for form in forms)
    codes = {
        spelling: column.code(spelling) for spelling in sorted({"", *usual, *column.spellings})
    }
    known = {spelling: code for spelling, code in codes.items() if code != RARE or not spelling}
    return graph.cast(_look_up(graph, text, known, RARE), float)


def _as_number(graph: Graph, text: str) -> str:
    is_empty = graph.cast(_look_up(graph, text, {"": 1}, 0), bool)
    return graph.cast(graph.op("Where", is_empty, graph.constant("nan", object), text), float)


def _look_up(graph: Graph, text: str, table: dict[str, int], default: int) -> str:
    return graph.op(
        "LabelEncoder",
        text,
        domain="ai.onnx.ml",
        keys_strings=list(table),
        values_int64s=list(table.values()),
        default_int64=default,
    )


def _encode(graph: Graph, encoder: Encoder, matrix: str) -> str:
    """As `Encoder.encode`."""
    op, parts = graph.op, []
    numbers, cosines, flags, one_hot, components = encoder.widths
    if numbers:
        t = op("Sub", graph.columns(matrix, encoder.numeric), graph.constant(encoder.median, float))
        t = graph.cast(op("Div", t, graph.constant(encoder.spread, float)), np.float32)
        is_missing = op("IsNaN", t)
        t = graph.clip(op("Where", is_missing, 0.0, t), encoder.low, encoder.high)
        parts.append(clipped := _soft_clip(graph, t, SOFT_LIMIT))
    if cosines:
        rank = _rank(graph, encoder, graph.columns(t, encoder.embedded))
        rank = op("Where", graph.columns(is_missing, encoder.embedded), 0.5, rank)
        angles = op("Mul", graph.columns(rank, encoder.cosine_of), np.pi * encoder.frequency)
        parts.append(op("Cos", op("Sub", angles, np.pi / 2 * encoder.is_sine)))
    if flags:
        parts.append(graph.cast(graph.columns(is_missing, encoder.flagged), np.float32))
    if one_hot:
        codes = graph.cast(graph.columns(matrix, encoder.coded), np.float32)
        is_level = op("Equal", graph.columns(codes, encoder.one_hot_of), encoder.level)
        parts.append(graph.cast(is_level, np.float32))
    if components:
        whitened = op("MatMul", op("Sub", clipped, encoder.centre), encoder.whitening)
        parts.append(_soft_clip(graph, whitened, COMPONENT_LIMIT))
    if not parts:  # no column says anything, so all the inputs are padding
        parts.append(graph.cast(op("IsNaN", graph.columns(matrix, [0])), np.float32))
    padding = graph.constant([0, 0, 0, len(encoder.mean) - max(1, sum(encoder.widths))], np.int64)
    inputs = op("Pad", op("Concat", *parts, axis=1), padding)
    return op("Mul", op("Sub", inputs, encoder.mean), encoder.factor)


def _rank(graph: Graph, encoder: Encoder, t: str) -> str:
    axis, start, stop = graph.constant([1], np.int64), encoder.knots[:-1], encoder.knots[1:]
    ramps = graph.op("Sub", graph.clip(graph.op("Unsqueeze", t, axis), start, stop), start)
    rise = graph.op("ReduceSum", graph.op("Mul", ramps, encoder.slopes()), axis, keepdims=0)
    return graph.op("Add", rise, encoder.ranks[0])


def _soft_clip(graph: Graph, t: str, limit: float) -> str:
    square = graph.op("Mul", graph.op("Mul", t, t), limit**-2)
    return graph.op("Div", t, graph.op("Sqrt", graph.op("Add", square, 1.0)))
