"""Turn data as people have it into arrays of numbers, or say what is in the way."""

from collections.abc import Hashable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

NumArray = np.ndarray | jax.Array  # on the host or on a device
Names = Sequence[Hashable] | None  # of a frame's columns

_NUMERIC = "biuf"  # NumPy's kinds: boolean, integer, unsigned, float


def as_array(name: str, data: Any) -> Any:
    """An argument for compiled code. JAX's arrays, traced or not, stay where they are."""
    if isinstance(data, jax.Array):
        return data
    try:
        array = as_numbers(name, data)
    except jax.errors.TracerArrayConversionError:  # a list that went through jax.jit
        return jnp.asarray(data)
    # A copy, since JAX may read it after the call has returned. And as floats if it has 64-bit
    # integers, of which JAX would keep only the lower half.
    return np.array(array, np.float64 if array.itemsize == 8 else None)


def as_numbers(name: str, data: Any) -> np.ndarray:
    """Return a numeric NumPy array, with no copy where possible. Missing values become NaN."""
    if type(data) is np.ndarray and data.dtype.kind in _NUMERIC and data.dtype.isnative:
        return data
    if hasattr(data, "toarray"):
        raise ValueError(f"{name} is a sparse matrix. Make it dense with {name}.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan, as_numbers(name, data.data))
    if not _is_plain_pandas(data) and (frame := as_frame(data)) is not None:
        data = _frame_as_numbers(name, frame, data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length. Make them all equal.") from error
    if array.dtype.kind in _NUMERIC:
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if jnp.issubdtype(array.dtype, jnp.floating):  # bfloat16 and its like
        return array.astype(np.float32)
    if array.dtype.kind in "mMcV":
        raise ValueError(f"{name} has the dtype {array.dtype}. Convert it to real numbers.")
    # One word in a list turns every number in it into text, so read the list again.
    return _from_objects(name, np.asarray(data, dtype=object), column_names(data))


def as_frame(data: Any) -> nw.DataFrame | None:
    """A pandas, polars or Arrow table behind narwhals' one interface. `None` for anything else."""
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(data, arrow.RecordBatch):
        data = arrow.table(data)
    if isinstance(data, NumArray | list) or not nw.dependencies.is_into_dataframe(data):
        return None
    try:
        return nw.from_native(data, eager_only=True)
    except nw.exceptions.DuplicateError:  # pandas allows a name twice
        return nw.from_native(data.set_axis(range(data.shape[1]), axis=1), eager_only=True)


def column_names(data: Any) -> Names:
    if type(data) is np.ndarray:  # asking narwhals takes a tenth of one row's prediction
        return None
    if nw.dependencies.is_pandas_like_dataframe(data):
        return data.columns.tolist()
    return None if (frame := as_frame(data)) is None else frame.columns


def in_order(name: str, data: Any, wanted: Names) -> Any:
    """A frame's columns in the order of an earlier frame's. Unrelated names go by position."""
    names = column_names(data)
    if names is None or wanted is None or names == wanted:
        return data
    if set(wanted) <= set(names) and len(set(names)) == len(names):
        return nw.from_native(data)[:, [names.index(each) for each in wanted]].to_native()
    if moved := [n for j, n in enumerate(names) if n in wanted and n not in wanted[j : j + 1]]:
        raise ValueError(
            f"{name} has the column {moved[0]!r} in another place than before, and not all the "
            f"columns can be matched by name. Give it these: {wanted}."
        )
    return data


def place(
    index: Sequence[int | np.integer] | np.ndarray, columns: Names = None, first_row: int = 0
) -> str:
    """Say where an index points: "row 3, column 1 ('age')"."""
    if len(index) not in (1, 2):
        return f"position {tuple(map(int, index))}"
    row = f"row {first_row + index[0]}"
    return row if len(index) == 1 else f"{row}, {column_label(int(index[1]), columns)}"


def column_label(column: int, columns: Names) -> str:
    return f"column {column}" + (f" ({columns[column]!r})" if columns else "")


def _is_plain_pandas(data: Any) -> bool:
    """Whether NumPy reads it as it is, which for one row is several times as quick as narwhals."""
    return nw.dependencies.is_pandas_dataframe(data) and all(
        isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in data.dtypes.values
    )


def _frame_as_numbers(name: str, frame: nw.DataFrame, data: Any) -> Any:
    dtypes = frame.schema.dtypes()
    for j, dtype in enumerate(dtypes):
        # Unlike pandas, polars would hand NumPy ticks, whose unit differs between frames.
        if dtype.is_temporal() and not frame.implementation.is_pandas_like():
            raise ValueError(
                f"In {name}, {column_label(j, column_names(data))} has the dtype {dtype}. "
                "Convert it to numbers, or use the estimators, which read dates."
            )
    if not all(dtype.is_numeric() or dtype.is_boolean() for dtype in dtypes):
        return data  # to be read cell by cell
    is_uniform = len(set(dtypes)) == 1 and dtypes[0].is_float()
    return (frame if is_uniform else frame.select(nw.all().cast(nw.Float64))).to_numpy()


def _from_objects(name: str, cells: np.ndarray, columns: Names) -> np.ndarray:
    if cells.ndim == 0:
        raise ValueError(f"{name} must be an array of numbers, not {type(cells.item()).__name__}.")
    numbers = np.full(cells.shape, np.nan)
    text = None
    for index, cell in np.ndenumerate(cells):
        if isinstance(cell, Real | Decimal | np.bool_):
            numbers[index] = cell
        elif isinstance(cell, str) and _reads_as_number(cell):
            # Look on: the cell that made a whole column text, such as "?", is the one to name.
            text = text or index
        elif cell is not None and type(cell).__name__ != "NAType":  # pandas' missing value
            raise _not_a_number(name, cell, place(index, columns))
    if text:
        raise _not_a_number(name, cells[text], place(text, columns))
    return numbers


def _reads_as_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _not_a_number(name: str, cell: object, where: str) -> ValueError:
    what = f"the text {str(cell)[:40]!r}" if isinstance(cell, str) else f"a {type(cell).__name__}"
    fix = (
        "Convert it, or number the classes with np.unique(y, return_inverse=True)."
        if name == "y"
        else "Convert it to numbers, and one-hot encode categories."
    )
    return ValueError(f"{name} has {what} in {where}, where a number is needed. {fix}")
