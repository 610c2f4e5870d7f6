"""Dates in the forms that people store them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from numbers import Real

import numpy as np

from llama_index_hybrid_rerank.errors import InputError

_MISSING = frozenset({"", "nan", "nat", "none", "null", "<na>"})  # as tables export an empty cell
_NUMBER = re.compile(r"(\d+)(\.\d*)?")
_FORMAT_BY_DIGITS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
# Nine or ten digits are seconds, from 1973 on. Each three more are a finer unit.
_UNITS_PER_SECOND = {9 + 3 * step + more: 1000**step for step in range(4) for more in (0, 1)}
_YEARS = range(1000, 3000)

_DAY_AND_TIME = re.compile(r"(\d{1,4}(?:[-/.]\d{1,4}){1,2})(?:(?:T|,? +)(\d.*))?")
_DAY_FORMATS = ("%Y-%m-%d", "%Y-%m", "%m-%Y", "%d-%m-%Y", "%m-%d-%Y")
_WORDED_FORMATS = (
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%a, %d %b %Y %H:%M:%S %z", "%a, %d %b %Y %H:%M:%S GMT"),  # mail, feeds and HTTP
)
_TIME_FORMATS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")


def timestamp_of(value: object) -> float | None:
    """Seconds since 1970, or None for a missing value. Without a zone, a time is in UTC.

    Raises:
        InputError: The value has two readings, or none. The message says which, in a few words.
    """
    if value is None or type(value).__name__ == "NAType":  # pandas' own None
        return None
    # As text, since every date type prints as ISO, and a number is read by its digits.
    if isinstance(value, str | date | np.datetime64):
        return _from_text(str(value).strip())
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        with suppress(OverflowError):
            return _from_text(f"{float(value):f}")
    raise InputError("is not a date")


@lru_cache(maxsize=4096)
def _from_text(text: str) -> float | None:
    if text.lower() in _MISSING:
        return None
    readings = {moment for moment in _readings(text) if moment.year in _YEARS}
    if len(readings) > 1:
        raise InputError("can be day/month or month/day")
    if not readings:
        raise InputError("is not a date")
    moment = readings.pop()
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _readings(text: str) -> list[datetime]:
    if number := _NUMBER.fullmatch(text):
        return _from_number(text, *number.groups(""))
    with suppress(ValueError):
        return [datetime.fromisoformat(text.upper().replace(" UTC", "Z"))]
    if not (parts := _DAY_AND_TIME.fullmatch(text)):
        return _parsed(text, *_WORDED_FORMATS)
    days, time = _parsed(re.sub("[/.]", "-", parts[1]), *_DAY_FORMATS), parts[2]
    if time is None:
        return days
    for clock in _parsed(time, *_TIME_FORMATS):
        time = clock.time().isoformat()
    with suppress(ValueError):
        return [datetime.fromisoformat(f"{day.date()}T{time}") for day in days]
    return []


def _from_number(text: str, whole: str, fraction: str) -> list[datetime]:
    if units := _UNITS_PER_SECOND.get(len(whole)):
        return [datetime.fromtimestamp(float(text) / units, UTC)]
    # A column with gaps turns 2024 into 2024.0.
    if len(whole) in _FORMAT_BY_DIGITS and not fraction.strip(".0"):
        return _parsed(whole, _FORMAT_BY_DIGITS[len(whole)])
    return []


def _parsed(text: str, *formats: str) -> list[datetime]:
    moments = []
    for form in formats:
        with suppress(ValueError):
            moments.append(datetime.strptime(text, form))
    return moments
