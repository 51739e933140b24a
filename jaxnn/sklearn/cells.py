"""What one cell of an untidy column means: nothing, a number, a date, or a category."""

import datetime
import math
import re
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

_NO_VALUE = {"", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "missing"}
# "1,5", "$1,200", "12 kg", "<0.1" and "3/4/2020": only the user knows how to read these.
_NEARLY_A_NUMBER = re.compile(
    r"[-+−<>~$€£¥( ]*\d[\d.,' \xa0]*([%$€£¥)]| [^\W\d]{1,4})?|\d\d?[/-]\d\d?[/-]\d{2,4}( [\d:]+)?"
)
_KINDS = str, bytes, Real, Decimal, np.bool_, datetime.date, datetime.time, datetime.timedelta
_PANDAS_KINDS = "Interval", "Period"


def is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def is_blank(cell: Any) -> bool:
    """Whether the cell is missing, or is text that says so, such as "?"."""
    return cell.strip().lower() in _NO_VALUE if isinstance(cell, str) else is_missing(cell)


def is_supported(cell: Any) -> bool:
    is_known = isinstance(cell, (*_KINDS, np.datetime64)) or type(cell).__name__ in _PANDAS_KINDS
    return is_known or cell is None or type(cell).__name__ == "NAType"


def as_number(cell: Any) -> float | None:
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(cell) / np.timedelta64(1, "s"))
    if isinstance(cell, datetime.time):
        return cell.hour * 3600 + cell.minute * 60 + cell.second
    if isinstance(cell, np.datetime64) or (isinstance(cell, str) and "_" in cell):
        return None  # Python would read "1_2" as 12
    try:
        return float(cell)
    except (TypeError, ValueError):
        return None


def as_seconds(cell: Any) -> float | None:
    """A date, or ISO text, in seconds from 1970. One without a time zone counts as UTC."""
    if isinstance(cell, np.datetime64):
        return float(seconds_of(cell))
    if isinstance(cell, str):
        try:
            cell = datetime.datetime.fromisoformat(cell.strip())
        except ValueError:
            return None
    if not isinstance(cell, datetime.date):
        return None
    if not isinstance(cell, datetime.datetime):
        cell = datetime.datetime.combine(cell, datetime.time())
    return (cell if cell.tzinfo else cell.replace(tzinfo=datetime.UTC)).timestamp()


def seconds_of(dates: Any) -> Any:
    return (dates.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def as_category(cell: Any) -> str:
    """One spelling for each value, so that 3, 3.0 and " 3" agree from file to file."""
    if is_missing(cell):
        return ""
    if isinstance(cell, float | np.floating) and math.isfinite(cell) and cell == int(cell):
        cell = int(cell)
    return str(cell).strip()


def is_nearly_a_number(cell: Any) -> bool:
    return as_number(cell) is not None or bool(_NEARLY_A_NUMBER.fullmatch(str(cell).strip()))
