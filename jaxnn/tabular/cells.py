"""What one cell of an untidy column means: nothing, a number, a date, or a category."""

import datetime
import math
import re
import unicodedata
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from dateutil import parser

DURATION, ZONED = "duration", "zoned"  # the units of seconds that have passed, and of UTC times

_NO_VALUE = {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "#n/a", "<na>"}
_NO_VALUE |= {"nan", "nat", "null", "none", "missing", "\\n"}
_KINDS = str, bytes, Real, Decimal, np.bool_, datetime.date, datetime.time, datetime.timedelta
_PANDAS_KINDS = "Interval", "Period", "NAType"
_TRUTHS = {"false": 0.0, "true": 1.0}
_QUANTITY = re.compile(r"([-+]?)([$€£¥]?) ?([-+]?\d(?:[\d.,' ]*\d)?) ?([%$€£¥]|[^\W\d_][^\d]{,7})?")
_WITH_POINT = re.compile(r"[-+]?(\d+|[1-9]\d{,2}([,' ]\d{3})+)(\.\d+)?")
_CLOCK = re.compile(r"(?:(-?\d+) days?,? ?\+?)?(?:(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?)?")
_YEAR = re.compile(r"(?<!\d)(1[6-9]|2[0-2])\d\d(?!\d)")
_DAY_AND_MONTH = re.compile(r"(?<![\d/.:-])(\d\d?)([/. -]+)(\d\d?)(?=\2\d{4})")


class Reading(NamedTuple):
    """A cell's value by each of two conventions, or NaN where one cannot apply."""

    american: float  # a decimal point; the month before the day
    european: float  # a decimal comma; the day before the month
    unit: str = ""


def is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def is_blank(cell: Any) -> bool:
    """Whether the cell is missing, or is text that says so, such as "?"."""
    return cell.strip().lower() in _NO_VALUE if isinstance(cell, str) else is_missing(cell)


def is_supported(cell: Any) -> bool:
    is_known = isinstance(cell, (*_KINDS, np.datetime64)) or type(cell).__name__ in _PANDAS_KINDS
    return is_known or cell is None


def as_number(cell: Any) -> Reading | None:
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return _certain(np.timedelta64(cell) / np.timedelta64(1, "s"), DURATION)
    if isinstance(cell, Real | Decimal | np.bool_):
        return _certain(cell)
    if not isinstance(cell, str | bytes | datetime.time):
        return None
    text = _tidied(cell).replace("−", "-").replace("’", "'")
    if quantity := _QUANTITY.fullmatch(text):
        sign, before, digits, after = quantity.groups("")
        if after not in ("day", "days"):
            swapped = digits.translate({ord(","): ".", ord("."): ","})
            either = _with_point(sign + digits), _with_point(sign + swapped)
            return None if all(map(math.isnan, either)) else Reading(*either, before + after)
    if text and (clock := _CLOCK.fullmatch(text)):
        return _certain(
            np.dot([float(n) for n in clock.groups("0")], (86400, 3600, 60, 1)), DURATION
        )
    try:  # Python would read "1_2" as 12
        return None if "_" in text else _certain(_TRUTHS.get(text.lower(), text))
    except ValueError:
        return None


def as_date(cell: Any) -> Reading | None:
    """In seconds from 1970. A period, or a month, counts as its start."""
    if isinstance(cell, np.datetime64):
        return _certain(seconds_of(cell))
    if isinstance(cell, str | bytes):
        return _from_text(_tidied(cell))
    if not isinstance(cell := getattr(cell, "start_time", cell), datetime.date):
        return None
    if not isinstance(cell, datetime.datetime):
        cell = datetime.datetime.combine(cell, datetime.time())
    if cell.tzinfo:
        return _certain(cell.timestamp(), ZONED)
    return _certain(cell.replace(tzinfo=datetime.UTC).timestamp())


def seconds_of(dates: Any) -> Any:
    return (dates.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def as_category(cell: Any) -> str:
    """The cell's own spelling, except that 3, 3.0 and " 3" agree."""
    if is_missing(cell):
        return ""
    if isinstance(cell, float | np.floating) and math.isfinite(cell) and cell == int(cell):
        cell = int(cell)
    return str(cell).strip()


def meaning(category: str) -> Any:
    """What stays of a category through a CSV file, another dtype, or another letter case."""
    text = folded(category.removeprefix("b'").removesuffix("'"))
    if is_blank(text):
        return ""
    if text.removeprefix("-").isdecimal():
        return Decimal(text)  # long codes differ in digits that a float would lose
    if (number := as_number(text)) and number.unit in ("", DURATION) and "," not in text:
        value = number.american
        if math.isfinite(value):
            return Decimal(value) if value.is_integer() else float(np.float32(value))
    date = as_date(category)
    return date if date and date.american == date.european else text


def folded(text: str) -> str:
    """Without the differences of case, Unicode form and spacing."""
    return _tidied(text).casefold()


def _tidied(cell: Any) -> str:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return " ".join(unicodedata.normalize("NFKC", text).strip("\ufeff\u200b").split())


def _certain(value: Any, unit: str = "") -> Reading:
    return Reading(float(value), float(value), unit)


def _with_point(digits: str) -> float:
    return float(re.sub("[,' ]", "", digits)) if _WITH_POINT.fullmatch(digits) else math.nan


def _from_text(text: str) -> Reading | None:
    try:
        return as_date(datetime.datetime.fromisoformat(text))
    except ValueError:
        if not _YEAR.search(text):  # only the user knows the century of "3/4/20"
            return None
    text = re.sub(r"^(\d{4})[- ]?Q([1-4])$", lambda m: f"{m[1]}-{3 * int(m[2]) - 2:02}", text)
    text = re.sub(r"^([\d-]{10})/[\d-]{10}$", r"\1", text)  # how pandas writes a week
    text = re.sub(r"(GMT|UTC)(?=[-+])", "", text)  # or the parser would turn the sign round
    if not (order := _DAY_AND_MONTH.search(text)):
        return _parsed(text, day_first=False)
    # The parser would quietly take the other order, where the one asked for gives no month.
    either = [_parsed(text, first) if int(order[1 + 2 * first]) <= 12 else None for first in (0, 1)]
    if not (found := either[0] or either[1]):
        return None
    american, european = (date.american if date else math.nan for date in either)
    return Reading(american, european, found.unit)


def _parsed(text: str, day_first: int) -> Reading | None:
    def parse(month: int) -> datetime.datetime:
        default = datetime.datetime(1, month, 1)
        return parser.parse(text, default=default, dayfirst=bool(day_first), tzinfos=_offset)

    try:
        date = parse(12)
        is_whole = date.year > 1 and (date.month < 12 or parse(1) == date)
    except (ValueError, OverflowError):
        return None
    return as_date(date) if is_whole else None


def _offset(name: str | None, offset: int | None) -> Any:
    if name and offset is None:
        raise ValueError(f"Several time zones go by the name {name}.")
    return offset
