"""A `TableReader` as ONNX operators: from the user's columns to the network's inputs."""

import numpy as np

from jaxnn.onnx.graph import Graph
from jaxnn.tables import columns
from jaxnn.tables.columns import CYCLES, RARE, Column
from jaxnn.tables.encoding import COMPONENT_LIMIT, SOFT_LIMIT, Encoder
from jaxnn.tables.reader import TableReader


def add_reader(graph: Graph, reader: TableReader) -> str:
    return _encode(graph, reader.encoder, _matrix(graph, reader))


def _matrix(graph: Graph, reader: TableReader) -> str:
    """As `columns.read` and `LevelStatistics.append` make it, in float64."""
    kinds, statistics = reader.columns, reader.statistics
    has_text = any(column.kind == "category" for column in kinds)
    if reader.names is None:
        x = graph.input("x", object if has_text else np.float64, len(kinds))
        if not has_text and all(column.kind != "date" for column in kinds):
            return x
    read: dict[int, str] = {}
    for j in reader.used_columns() or [0]:  # even a constant needs to know how many rows there are
        is_category = kinds[j].kind == "category"
        if reader.names is None:
            value = graph.columns(x, [j])
            value = _as_number(graph, value) if has_text and not is_category else value
        else:
            value = graph.input(str(reader.names[j]), object if is_category else np.float64)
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
    """A runtime compares text exactly, so list the levels' usual other spellings too."""
    forms = str, str.lower, str.upper, str.title, "{}.0".format
    spellings = sorted({"", *(form(level) for level in column.levels for form in forms)})
    codes = dict(zip(spellings, columns.codes_of(spellings, column.levels).tolist(), strict=True))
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
        parts.append(squashed := _squash(graph, t, SOFT_LIMIT))
    if cosines:
        rank = _rank(graph, encoder, graph.columns(t, encoder.embedded))
        rank = op("Where", graph.columns(is_missing, encoder.embedded), 0.5, rank)
        angles = op("Mul", graph.columns(rank, encoder.cosine_of), np.pi * encoder.frequency)
        parts.append(op("Cos", angles))
    if flags:
        parts.append(graph.cast(graph.columns(is_missing, encoder.flagged), np.float32))
    if one_hot:
        codes = graph.cast(graph.columns(matrix, encoder.coded), np.float32)
        is_level = op("Equal", graph.columns(codes, encoder.one_hot_of), encoder.level)
        parts.append(graph.cast(is_level, np.float32))
    if components:
        whitened = op("MatMul", op("Sub", squashed, encoder.centre), encoder.whitening)
        parts.append(_squash(graph, whitened, COMPONENT_LIMIT))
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


def _squash(graph: Graph, t: str, limit: float) -> str:
    square = graph.op("Mul", graph.op("Mul", t, t), limit**-2)
    return graph.op("Div", t, graph.op("Sqrt", graph.op("Add", square, 1.0)))
