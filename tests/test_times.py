"""Times as people and their tools write them."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import settings

from recbole_mindsim import InputError
from recbole_mindsim.data.formats.checks import times_of_good_rows
from recbole_mindsim.data.reading import Reading
from recbole_mindsim.data.tables.table import Block
from recbole_mindsim.data.tables.times import MIND_FORMAT

WRITERS = {
    "MIND": lambda time: time.strftime(MIND_FORMAT),
    "ISO": lambda time: f"{time:%Y-%m-%d %H:%M:%S}",
    "ISO with T": lambda time: f"{time:%Y-%m-%dT%H:%M:%S}",
    "ISO with Z": lambda time: f"{time:%Y-%m-%dT%H:%M:%S.000Z}",
    "ISO with an offset": lambda time: time.astimezone(timezone(timedelta(hours=-5))).isoformat(),
    "UTC in words": lambda time: f"{time:%Y-%m-%d %H:%M:%S UTC}",
    "year first": lambda time: f"{time:%Y/%m/%d %H:%M:%S}",
    "digits alone": lambda time: f"{time:%Y%m%d%H%M%S}",
    "day and month's name": lambda time: f"{time:%d %b %Y %H:%M:%S}",
    "month's name and day": lambda time: f"{time:%B %d, %Y %I:%M:%S %p}",
    "seconds": lambda time: f"{time.timestamp():.0f}",
    "milliseconds": lambda time: f"{time.timestamp():.0f}000",
    "microseconds": lambda time: f"{time.timestamp():.0f}000000",
    "nanoseconds": lambda time: f"{time.timestamp():.0f}000000000",
    "a spreadsheet's days": lambda time: (
        f"{(time - datetime(1899, 12, 30, tzinfo=UTC)) / timedelta(days=1):.8f}"
    ),
}


def parsed(texts):
    rows = Block(
        "log.csv",
        {"time": pa.array(texts), "user": pa.array(["ann"] * len(texts))},
        np.arange(len(texts)) + 1,
    )
    return times_of_good_rows(rows, Reading(settings()), is_mind=True)


@pytest.mark.parametrize("form", WRITERS)
@given(st.lists(st.integers(0, 10**8), min_size=1, max_size=4), st.integers(1_000_000_000, 1_875_000_000))
def test_a_time_reads_back_as_it_was_written(form, offsets, start):
    seconds = [start + offset for offset in offsets]
    texts = [WRITERS[form](datetime.fromtimestamp(second, UTC)) for second in seconds]
    assert parsed(texts).tolist() == pytest.approx(seconds, rel=0, abs=1e-6)


@pytest.mark.parametrize("texts", [["now"], ["2024-03-13", "today"], ["45364", "n/a"], ["-5"]])
def test_what_is_no_time_is_refused_with_its_line(texts):
    with pytest.raises(InputError, match=f"line {len(texts)}: .* is not a time"):
        parsed(texts)
