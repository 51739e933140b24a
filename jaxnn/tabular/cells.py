"""Strict parsers for one cell: as a number or a date in a given format, or as a category."""

import calendar
import datetime
import math
import re
import unicodedata
from decimal import Decimal
from numbers import Real
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

DURATION, ZONED = "duration", "zoned"  # the units of lengths of time, and of dates with a zone
DAY_FIRST, MONTH_FIRST = "day first", "month first"  # date formats in files of version 3

_NO_VALUE = {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "#n/a", "<na>"}
_NO_VALUE |= {"nan", "nat", "null", "none", "missing", "\\n"}
_KINDS: tuple[type, ...] = str, float, int, NoneType, bytes, Real, Decimal, np.bool_, np.datetime64
_KINDS += datetime.date, datetime.time, datetime.timedelta
_TRUTHS = {"false": "0", "true": "1"}
_QUANTITY = re.compile(r"([-+]?)([$€£¥]?) ?([-+]?)(\d(?:[\d.,' ]*\d)?) ?([%$€£¥]|[^\W\d_]\D{,7})?")
# Each format of numbers, named by an example, with its marks for thousands and for decimals.
_NUMBERS = {
    name: re.compile(rf"(\d+|[1-9]\d{{,2}}(?:[' {thousands}]\d{{3}})+)(?:[{point}](\d+))?")
    for name, thousands, point in [
        *(("1234.5", "", "."), ("1,234.5", ",", ".")),
        *(("1234,5", "", ","), ("1.234,5", ".", ",")),
    ]
}
_CLOCKS = {
    "h:mm": re.compile(r"()(\d+):(\d\d)()"),
    "m:ss": re.compile(r"()()(\d+):(\d\d(?:\.\d+)?)"),
    "h:mm:ss": re.compile(r"(?:(-?\d+) days?,? ?\+?)?(?:(\d+):(\d\d):(\d\d(?:\.\d+)?))?"),
}
_MONTHS = "|".join([*calendar.month_name[1:], "Sept", *calendar.month_abbr[1:]])
_WEEKDAYS = "|".join([*calendar.day_name, *calendar.day_abbr])
# What strptime would not read, and how to write it instead.
_RESPELLINGS = [
    (rf"(?<![a-z])({_MONTHS}|{_WEEKDAYS})(?![a-z])\.?", lambda found: found[1][:3]),
    (r"(?<=\d)(st|nd|rd|th)\b", ""),
    (r"(GMT|UTC)([-+]\d\d?)?:?(\d\d)?$", lambda m: f"{int(m[2] or 0):+03}{m[3] or '00'}"),
]
# The parts of a date, in the order to look for them, and strptime's codes. "%?" is a day or month.
_PARTS = [
    (r"(?<=[:\dM ])(Z|[-+]\d\d:?\d\d)$", "%z"),
    (r"(?<![\d:.])\d\d?(?=(:[\d:.]+)? ?[AP]M)", "%I"),
    (r"(?<![\d:])\d\d?(?=:\d\d)", "%H"),
    (r"(?<=%[HI]:)\d\d", "%M"),
    (r"(?<=%M:)\d\d", "%S"),
    (r"(?<=%S[.,])\d+", "%f"),
    (r"(?<![a-z%])[AP]M\b", "%p"),
    (rf"(?<!%)({_MONTHS})", "%b"),
    (rf"(?<!%)({_WEEKDAYS})", "%a"),
    (r"(?<!\d)(1[6-9]|2[0-2])\d\d(?!\d)", "%Y"),  # only the user knows the century of "3/4/20"
    (r"(?<!\d)\d\d?(?!\d)", "%?"),
]
_DATE_FORMAT = re.compile(r"(%.|[^\w%]|at|of|T|[年月日])+")


class Reading(NamedTuple):
    value: float  # a date is in seconds from 1970, and a duration in seconds
    unit: str = ""


def is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def is_blank(cell: Any) -> bool:
    """Whether the cell is missing, or is text that says so, such as "?"."""
    return cell.strip().lower() in _NO_VALUE if isinstance(cell, str) else is_missing(cell)


def is_supported(cell: Any) -> bool:
    return isinstance(cell, _KINDS) or type(cell).__name__ in ("Interval", "Period", "NAType")


def exact(kind: str, cell: Any) -> Reading | None:
    """A cell that needs no format: a real "number" or "date", a plain number, or ISO 8601 text."""
    try:
        return _exact_number(cell) if kind == "number" else _exact_date(cell)
    except ValueError, OverflowError:
        return None


def _exact_number(cell: Any) -> Reading | None:
    if isinstance(cell, str | bytes):
        text = tidied(cell)  # Python would read "1_2" as 12
        return None if "_" in text else Reading(float(_TRUTHS.get(text.lower(), text)))
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return Reading(float(np.timedelta64(cell) / np.timedelta64(1, "s")), DURATION)
    if isinstance(cell, datetime.time):
        return parse("number", str(cell), "h:mm:ss")
    return Reading(float(cell)) if isinstance(cell, Real | Decimal | np.bool_) else None


def _exact_date(cell: Any) -> Reading | None:
    """A month, a quarter or another period counts as its start."""
    if isinstance(cell, np.datetime64):
        return Reading(float(seconds_of(cell)))
    if isinstance(cell, str | bytes):
        text = re.sub(r"^([\d-]{10})/[\d-]{10}$", r"\1", tidied(cell))  # how pandas writes a week
        text = re.sub(r"^(\d{4})[- ]?Q([1-4])$", lambda m: f"{m[1]}-{3 * int(m[2]) - 2:02}", text)
        text = re.sub(r"^\d{4}-\d\d$", r"\g<0>-01", text)
        # fromisoformat takes any separator, and would read a zone's "-05:00" as the time.
        cell = None if text[10:11] == "-" else datetime.datetime.fromisoformat(text)
    if not isinstance(cell := getattr(cell, "start_time", cell), datetime.date):
        return None
    if not isinstance(cell, datetime.datetime):
        cell = datetime.datetime.combine(cell, datetime.time())
    if cell.tzinfo:
        return Reading(cell.timestamp(), ZONED)
    return Reading(cell.replace(tzinfo=datetime.UTC).timestamp())


def seconds_of(dates: np.ndarray | np.datetime64) -> np.ndarray:
    return (dates.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def formats_like(kind: str, text: str) -> tuple[str, ...]:
    """Format inference: the candidate formats for a column which holds this text."""
    if kind == "number":
        return *_NUMBERS, *_CLOCKS
    form = _respelt(text[:60]).replace("%", "%%")
    for part, code in _PARTS[not re.search(r":\d\d", form) :]:  # a zone needs a time
        form = re.sub(part, code, form, flags=re.IGNORECASE)
    if "%Y" not in form or not _DATE_FORMAT.fullmatch(form):
        return ()
    orders = ["dm", "md"] if form.find("%?") < form.find("%Y") else ["md"]
    if "%b" in form or form.count("%?") == 1:
        orders = ["d" if "%b" in form else "m"]
    forms = (form.replace("?", order[0], 1).replace("?", order[-1], 1) for order in orders)
    return tuple(form for form in forms if re.search("%[mb]", form))


def parse(kind: str, text: str, form: str) -> Reading | None:
    """Read tidied text in this one format, if it fits."""
    if form in (DAY_FIRST, MONTH_FIRST):
        forms = formats_like(kind, text)
        return parse(kind, text, forms[-(form == MONTH_FIRST)]) if forms else None
    if kind == "date":
        try:
            return _exact_date(datetime.datetime.strptime(_respelt(text), form))
        except ValueError, re.error:
            return None
    if form in _CLOCKS:
        if not (text and (clock := _CLOCKS[form].fullmatch(text))):
            return None
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return Reading(((days * 24 + hours) * 60 + minutes) * 60 + seconds, DURATION)
    if not (quantity := _QUANTITY.fullmatch(text)) or quantity[5] in ("day", "days"):
        return None
    sign, before, later_sign, digits, after = quantity.groups("")
    if (sign and later_sign) or not (number := _NUMBERS[form].fullmatch(digits)):
        return None
    whole = re.sub(r"\D", "", number[1])
    return Reading(float(f"{sign}{later_sign}{whole}.{number[2] or 0}"), before + after)


def _respelt(text: str) -> str:
    for pattern, instead in _RESPELLINGS:
        text = re.sub(pattern, instead, text, flags=re.IGNORECASE)  # type: ignore[call-overload]
    return text


def as_category(cell: Any) -> str:
    """The cell's own spelling, except that 3, 3.0 and " 3" agree."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float | np.floating) and math.isfinite(cell) and cell == int(cell):
        cell = int(cell)
    return "" if is_missing(cell) else str(cell)


def meaning(category: str) -> object:
    """A canonical form of a category, which survives a CSV file, another dtype or letter case."""
    text = tidied(re.sub("^b'(.*)'$", r"\1", category))  # as bytes are spelt
    if text.removeprefix("-").isdecimal():
        return Decimal(text)  # long codes differ in digits that a float would lose
    number = exact("number", text) or parse("number", text, "h:mm:ss")
    if number and abs(value := number.value) < 1e30:
        return Decimal(value) if value.is_integer() else float(np.float32(value))
    return exact("date", text) or text.casefold()


def tidied(cell: Any) -> str:
    """The cell as text, with Unicode (NFKC) and white space normalised."""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'")
    return " ".join(text.strip("\ufeff\u200b").split())
