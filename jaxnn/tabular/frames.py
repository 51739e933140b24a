"""Arrays, frames and records behind one interface, with columns found by name."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from jaxnn.checks.arguments import is_several
from jaxnn.checks.arrays import Names, as_frame, as_numbers, column_label, column_names
from jaxnn.tabular import cells

MAX_COLUMNS = 200_000
_FEW_ROWS, _FEW_COLUMNS = 8, 200
_NOT_ARRAYS = nw.String, nw.Object, nw.Struct, nw.List, nw.Array

type Matrix = np.ndarray | sparse.csr_array


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


class ColumnData(NamedTuple):
    """One column: an array of numbers or times, or a list of cells.

    With an `index`, the list has the distinct cells, and row i holds `cells[index[i]]`.
    """

    cells: np.ndarray | list[Any]
    index: Any = None
    unit: str = ""  # of an array
    is_declared: bool = False  # a category, by its dtype

    def distinct(self) -> ColumnData:
        """Factorise a list of cells into its distinct ones and an index. An array is unchanged."""
        if self.index is not None or isinstance(self.cells, np.ndarray):
            return self
        seen: dict[tuple[type, Hashable], int] = {}  # by type too, since True == 1
        index = np.array([seen.setdefault((type(cell), cell), len(seen)) for cell in self.cells])
        return self._replace(cells=[cell for _, cell in seen], index=index)


class Table(NamedTuple):
    data: Any  # a numeric matrix, dense or sparse; or else a list of columns
    names: Names
    shape: tuple[int, int]

    @property
    def is_numeric(self) -> bool:
        return not isinstance(self.data, list)

    def label(self, j: int) -> str:
        return column_label(j, self.names)

    def values(self, j: int, as_cells: bool = False) -> ColumnData:
        column = dense(self.data[:, [j]])[:, 0] if self.is_numeric else self.data[j]
        try:
            values = _values(column, as_cells)
            listed = values.cells if isinstance(values.cells, list) else []
            wrong = [cell for cell in listed if not cells.is_supported(cell)]
        except TypeError, NotImplementedError:  # a list or a dictionary, say
            if not (wrong := [cell for cell in column if not cells.is_supported(cell)]):
                raise
        if wrong:
            raise TypeError(
                f"In X, {self.label(j)} holds a {type(wrong[0]).__name__}, but each cell of the "
                "argument must be a string, a number or a date. Convert the column, or drop it."
            )
        return values

    def select(self, names: Sequence[Hashable]) -> Table:
        """The columns of these names, in this order. Without names, columns go by position."""
        if self.names is None or self.names == list(names):
            return self
        exact, loose = defaultdict(list), defaultdict(list)
        for j, name in enumerate(self.names):
            exact[str(name)].append(j)
        taken = set(map(str, names))
        for j, name in enumerate(self.names):
            if str(name) not in taken:
                loose[_spelling(name)].append(j)
        found = [exact[str(name)] or loose[_spelling(name)] for name in names]
        if absent := [name for name, places in zip(names, found, strict=True) if not places]:
            if _is_range(names) or _is_range(self.names):
                return self._replace(names=None)
            raise ValueError(
                f"X lacks columns that it had in training: {_some(absent)}. "
                f"It has {_some(self.names)}."
            )
        chosen = [places[0] for places in found]
        if len(set(chosen)) < sum(map(len, found)):
            twice = [n for n, p in zip(names, found, strict=True) if p[1:] or found.count(p) > 1]
            raise ValueError(f"Several columns could be {_some(twice)}. Rename them in X.")
        data = self.data[:, chosen] if self.is_numeric else [self.data[j] for j in chosen]
        return Table(data, list(names), (self.shape[0], len(chosen)))


def as_table(x: Any, needs_dtypes: bool = True) -> Table:
    """Wrap any kind of X. Without `needs_dtypes`, a small frame becomes lists, which is faster."""
    shape: Any = getattr(x, "shape", ())
    if len(shape) == 2 and shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"X has {shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}. Reduce it first, with "
            "sklearn.decomposition.TruncatedSVD for example."
        )
    if isinstance(x, Mapping) and not sparse.issparse(x) and not any(map(is_several, x.values())):
        x = [x]  # one record
    if isinstance(x, list | tuple) and x and all(isinstance(row, Mapping) for row in x):
        names = dict.fromkeys(name for row in x for name in row)
        x = {name: [row.get(name) for row in x] for name in names}
    elif isinstance(x, np.ndarray) and x.dtype.names:
        x = {name: x[name] for name in x.dtype.names}
    if isinstance(x, Mapping) and not sparse.issparse(x):
        return _of_columns(list(map(_as_series, x.values())), list(x))
    is_small = len(shape) == 2 and 0 < shape[0] <= _FEW_ROWS and 0 < shape[1] <= _FEW_COLUMNS
    if is_small and not needs_dtypes and (header := column_names(x)):
        is_pandas = nw.dependencies.is_pandas_like_dataframe(x)  # faster without narwhals
        rows = x.to_numpy(object).tolist() if is_pandas else as_frame(x).rows()  # type: ignore[union-attr]
        return Table([list(column) for column in zip(*rows, strict=True)], header, shape)
    if (frame := as_frame(x)) is not None:
        is_numeric = all(
            dtype.is_numeric() or dtype.is_boolean() for dtype in frame.schema.values()
        )
        if is_numeric and 0 not in frame.shape:
            return Table(as_numbers("X", x), column_names(x), frame.shape)
        return _of_columns(list(frame.iter_columns()), column_names(x))
    if not (type(x) is np.ndarray and x.ndim == 2 and x.size and x.dtype.kind in "biuf"):
        x = _as_matrix(x)
    return Table(x if x.dtype.kind in "biuf" else list(x.T), None, x.shape)


def _as_series(column: Any) -> Any:
    """A column of a dictionary, behind narwhals if it comes from pandas, polars or Arrow."""
    if isinstance(column, list):
        return column
    pandas, arrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pandas and isinstance(column, pandas.Index | pandas.api.extensions.ExtensionArray):
        column = pandas.Series(column)
    elif arrow and isinstance(column, arrow.Array):
        column = arrow.chunked_array([column])
    return nw.from_native(column, series_only=True, pass_through=True)


def _as_matrix(x: Any) -> Any:
    if isinstance(x, np.ma.MaskedArray):
        x = as_numbers("X", x)
    if isinstance(x, list | tuple) and np.asarray(x).dtype.kind in "US":
        x = np.array(x, object)  # or NumPy would turn numbers and gaps into text
    return check_array(x, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")


def _of_columns(columns: list[Any], names: Names) -> Table:
    lengths = {0 if isinstance(c, str) or not hasattr(c, "__len__") else len(c) for c in columns}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError("X needs at least one column and one row, and columns of one length.")
    return Table(columns, names, (lengths.pop(), len(columns)))


def _values(column: Any, as_cells: bool) -> ColumnData:
    """A column as an array if its dtype allows, unless `as_cells`; otherwise as a list of cells."""
    if not isinstance(column, nw.Series):
        if isinstance(column, np.ndarray) and column.dtype.kind in "biufmM" and not as_cells:
            return ColumnData(column, unit=cells.DURATION if column.dtype.kind == "m" else "")
        return (
            ColumnData(list(column))
            if len(column) <= _FEW_ROWS
            else ColumnData(list(column)).distinct()
        )
    dtype, library = column.dtype, column.implementation
    is_declared = dtype in (nw.Categorical, nw.Enum)
    could_be_array = not (as_cells or is_declared or dtype in _NOT_ARRAYS)
    if could_be_array and (array := column.to_numpy()).dtype.kind in "biufmM":
        is_zoned = getattr(dtype, "time_zone", None)
        return ColumnData(array, unit=cells.ZONED) if is_zoned else _values(array, False)
    # pandas' factorize is ten times as fast as a loop, but among objects it takes True for 1.
    if library.is_pandas_like() and dtype != nw.Object:
        index, found = column.to_native().factorize()
        distinct = found.tolist()
        if (index < 0).any():
            index, distinct = np.where(index < 0, len(distinct), index), [*distinct, None]
    else:
        distinct, index, *_ = ColumnData(column.to_list()).distinct()
    # A dtype may list values that no row holds yet. polars' Categorical lists other columns' too.
    if dtype == nw.Enum or (is_declared and not library.is_polars()):
        with suppress(AttributeError):  # an Arrow dictionary inside pandas lists none
            distinct += column.cat.get_categories().to_list()
    return ColumnData(distinct, index, is_declared=is_declared)


def _spelling(name: Hashable) -> str:
    """A column's name, normalised so that case, spacing and Unicode form do not matter."""
    return cells.tidied(cells.as_category(name)).casefold()


def _is_range(names: Sequence[Hashable]) -> bool:
    """Whether these are the names that pandas gives to columns that have none."""
    return list(map(str, names)) == list(map(str, range(len(names))))


def _some(names: Sequence[Hashable]) -> str:
    return ", ".join(repr(str(name)[:60]) for name in names[:8]) + ", ..." * (len(names) > 8)
