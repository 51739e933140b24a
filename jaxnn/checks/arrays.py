"""Turn data as people have it into arrays of numbers, or say what is in the way."""

from decimal import Decimal
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

AnyArray = np.ndarray | jax.Array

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
    _refuse_polars_times(name, data)
    if _is_mixed_numeric_frame(data):  # NumPy would box each cell as a Python object
        data = data.to_numpy(np.float64, na_value=np.nan)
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


def column_names(data: Any) -> list[Any] | None:
    """A data frame's column names, for messages."""
    if hasattr(type(data), "column_names"):  # Arrow's `columns` are the arrays
        return list(data.column_names)
    return list(data.columns) if hasattr(data, "columns") else None


def in_order(name: str, data: Any, wanted: list[Any] | None) -> Any:
    """A frame's columns in the order of an earlier frame's. Unrelated names go by position."""
    names = column_names(data)
    if names is None or wanted is None or names == wanted:
        return data
    if set(wanted) <= set(names) and len(set(names)) == len(names):
        return data.select(wanted) if hasattr(type(data), "select") else data[wanted]
    if moved := [n for j, n in enumerate(names) if n in wanted and wanted[j : j + 1] != [n]]:
        raise ValueError(
            f"{name} has the column {moved[0]!r} in another place than before, and not all the "
            f"columns can be matched by name. Give it these: {wanted}."
        )
    return data


def place(index: Any, columns: list[Any] | None = None, first_row: int = 0) -> str:
    """Say where an index points: "row 3, column 1 ('age')"."""
    if len(index) not in (1, 2):
        return f"position {tuple(map(int, index))}"
    row = f"row {first_row + index[0]}"
    return row if len(index) == 1 else f"{row}, {column_label(index[1], columns)}"


def column_label(column: int, columns: list[Any] | None) -> str:
    return f"column {column}" + (f" ({columns[column]!r})" if columns else "")


def _refuse_polars_times(name: str, data: Any) -> None:
    """Beside numbers, polars would hand them over as ticks, whose unit differs between frames."""
    for j, series in enumerate(data.get_columns() if hasattr(type(data), "get_columns") else ()):
        if series.dtype.is_temporal():
            raise ValueError(
                f"In {name}, {column_label(j, data.columns)} has the dtype {series.dtype}. "
                "Convert it to numbers, or use the estimators, which read dates."
            )


def _is_mixed_numeric_frame(data: Any) -> bool:
    if not (hasattr(data, "iloc") and data.ndim == 2):
        return False
    dtypes = set(data.dtypes)
    plain = len(dtypes) == 1 and isinstance(data.dtypes.iloc[0], np.dtype)
    return not plain and all(dtype.kind in _NUMERIC for dtype in dtypes)


def _from_objects(name: str, cells: np.ndarray, columns: list[Any] | None) -> np.ndarray:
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


def _not_a_number(name: str, cell: Any, where: str) -> ValueError:
    what = f"the text {str(cell)[:40]!r}" if isinstance(cell, str) else f"a {type(cell).__name__}"
    fix = (
        "Convert it, or number the classes with np.unique(y, return_inverse=True)."
        if name == "y"
        else "Convert it to numbers, and one-hot encode categories."
    )
    return ValueError(f"{name} has {what} in {where}, where a number is needed. {fix}")
