"""Durations, sizes and core counts as people type them."""

import math
from datetime import timedelta

import numpy as np
import pytest

from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_SECONDS
from edgebroker.sdk.spec import convert_timeout, seconds, spec_fields
from edgebroker.topology import Site

DURATIONS = {
    90: ["90", 90, "90s", "1.5m", "1m30s", "1:30", "01:30", "0:01:30", "PT1M30S", "1 minute and 30 seconds"],
    5400: ["1:30:00", "01:30:00", "90:00", "0-1:30", "1h 30m", "1.5 hrs", "PT1.5H", timedelta(minutes=90)],
    86_400: ["1-00:00:00", "1-0", "24:00:00", "1:00:00:00", "P1D", " 1 Day ", str(timedelta(days=1))],
    129_600: ["1-12", "1-12:00", "P1DT12H", "1d, 12h"],
    1_209_600: ["2w", "P2W", str(timedelta(weeks=2))],
    0.25: ["250ms", "250000us", "0:00:00.25", ".25", np.timedelta64(250_000_000, "ns")],
}


@pytest.mark.parametrize(("expected", "values"), DURATIONS.items())
def test_duration_forms_are_accepted(expected, values):
    assert [seconds(value) for value in values] == pytest.approx([expected] * len(values))


@pytest.mark.parametrize(
    "value",
    [
        *("", "soon", "1:75", "1:60:00", "1:", ":30", "1-", "-5s", "1h30", "1,5s", "P", "PT", "P1M", "1 mo"),
        *("9" * 70, "400d", math.nan, -1, True, timedelta(seconds=-1), [5]),
    ],
)
def test_invalid_duration_names_the_option(value):
    with pytest.raises(InvalidInput, match=r"time_limit: .* is not a duration"):
        spec_fields({"time_limit": value})


@pytest.mark.parametrize("value", [math.inf, "inf", "UNLIMITED", "infinite", timedelta.max])
def test_infinite_duration_means_no_limit(value):
    assert spec_fields({"time_limit": value, "queue_limit": value, "deadline": value}) == {
        "time_limit_seconds": 0,
        "queue_limit_seconds": 0,
        "deadline_seconds": MAX_SECONDS,
    }
    assert convert_timeout(value) is None


def test_timeout_beyond_the_platform_limit_is_unlimited_and_negative_has_expired():
    assert [convert_timeout(value) for value in (1e12, 2**63, -1, "5s")] == [None, None, 0, 5]


def test_core_forms_are_accepted():
    values = ["500m", "0.5", 0.5, " .5 cores", "500 millicores", "0.5 CPU"]
    assert [spec_fields({"cores": value})["cores"] for value in values] == [0.5] * len(values)
    assert Site(tier="edge", hosts=1, cores="500m").cores == 0.5


@pytest.mark.parametrize("value", ["500M", "0.5m", "0", "two", "nan", "-1", "1,5"])
def test_invalid_core_count_is_refused(value):
    with pytest.raises(InvalidInput, match=r"cores: .* is not a number"):
        spec_fields({"cores": value})


def test_size_forms_are_accepted():
    values = ["4G", "4g", "4Gi", "4 GiB", "4096m", 4 << 30, "4294967296 bytes", "4GB", "4 gigabytes", 0]
    expected = [4 << 30] * 7 + [4 * 10**9] * 2 + [0]
    assert [spec_fields({"memory": value})["memory_bytes"] for value in values] == expected


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("4000", "4000MiB"),
        (4000, "4000MiB"),
        ("4", "4GiB"),
        ("0.25", "0.25GiB"),
        (0.5, "0.5GiB"),
        ("8k", "1MiB"),
    ],
)
def test_memory_too_small_for_a_process_is_refused_with_the_unit_to_add(value, advice):
    with pytest.raises(InvalidInput, match=f"memory: .* too small for any process; .* {advice}$"):
        spec_fields({"memory": value})
