from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pytest

from llama_index_hybrid_rerank.errors import InputError
from llama_index_hybrid_rerank.support.dates import timestamp_of

MIDNIGHT = 1_710_460_800  # 2024-03-15, in UTC
AFTERNOON = MIDNIGHT + 14 * 3600 + 30 * 60


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "value",
    [
        *("2024-03-15", " 2024-03-15\n", "2024-3-15", "2024/03/15", "2024.03.15", "20240315"),
        *("15/03/2024", "3/15/2024", "15.03.2024", "15-03-2024", "15 Mar 2024", "March 15, 2024"),
        *(20240315, 20240315.0, np.int64(20240315), date(2024, 3, 15), np.datetime64("2024-03-15")),
    ],
)
def test_a_day(value):
    assert timestamp_of(value) == MIDNIGHT


@pytest.mark.parametrize(
    "value",
    [
        *("2024-03-15T14:30", "2024-03-15 14:30:00", "2024-03-15T14:30:00.000Z", "20240315143000"),
        *("2024-03-15T11:30:00-03:00", "2024-03-15 14:30:00 UTC", "2024/03/15 14:30"),
        *("15/03/2024 14:30:00", "3/15/2024, 2:30 PM", "Fri, 15 Mar 2024 11:30:00 -0300"),
        datetime(2024, 3, 15, 14, 30),
        datetime(2024, 3, 15, 11, 30, tzinfo=timezone(timedelta(hours=-3))),
        np.datetime64("2024-03-15T14:30", "ns"),
        *(AFTERNOON, float(AFTERNOON), str(AFTERNOON), f"{AFTERNOON}.0", Decimal(AFTERNOON)),
        *(AFTERNOON * 1000, AFTERNOON * 1e3, str(AFTERNOON * 1000), AFTERNOON * 1e9),
    ],
)
def test_a_moment(value):
    assert timestamp_of(value) == AFTERNOON


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((year, utc(2024, 1, 1)) for year in ("2024", 2024, 2024.0)),
        *((month, utc(2024, 3, 1)) for month in ("2024-03", "03/2024", 202403)),
        ("05/05/2024", utc(2024, 5, 5)),
        ("2024/03/04", utc(2024, 3, 4)),
        ("1950-06-01", utc(1950, 6, 1)),
        (946_684_800, utc(2000, 1, 1)),
        (AFTERNOON + 0.25, AFTERNOON + 0.25),
    ],
)
def test_other_dates_with_one_reading(value, expected):
    assert timestamp_of(value) == expected


@pytest.mark.parametrize("value", [None, "", "  ", float("nan"), np.datetime64("NaT", "s"), "null"])
def test_missing(value):
    assert timestamp_of(value) is None


def test_pandas_values():
    pandas = pytest.importorskip("pandas")
    assert timestamp_of(pandas.Timestamp("2024-03-15 11:30", tz="America/Sao_Paulo")) == AFTERNOON
    assert timestamp_of(pandas.NaT) is None
    assert timestamp_of(pandas.NA) is None


@pytest.mark.parametrize("value", ["03/04/2024", "3.4.2024", "03-04-2024 10:00"])
def test_day_and_month_are_never_guessed(value):
    with pytest.raises(InputError, match="day/month or month/day"):
        timestamp_of(value)


@pytest.mark.parametrize(
    "value",
    [
        *(True, np.True_, "soon", "2024-13-01", "31/02/2024", "15/03/24", "2024-03-15 25:00"),
        *(0, 3, -1, 45366, 2024.5, 9999, 10**5000, float("inf"), ["2024-03-15"], {}, b"2024"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_date(value):
    with pytest.raises(InputError, match="is not a date"):
        timestamp_of(value)
