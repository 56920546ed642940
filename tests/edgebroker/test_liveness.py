"""How long a gap between heartbeats may be."""

import pytest

from edgebroker.liveness import HEARTBEAT_TIMEOUT, MAX_HEARTBEAT_GAP, GapEstimator

CLOCK_OFFSET = 12_345


def estimate_gap(delays):
    estimator = GapEstimator()
    return [
        estimator.estimate_gap(sent_at, sent_at + CLOCK_OFFSET + delay)
        for sent_at, delay in enumerate(delays)
    ][-1]


def test_constant_latency_does_not_extend_the_timeout():
    assert estimate_gap([3] * 10) == pytest.approx(1)


def test_queueing_delay_extends_the_timeout_up_to_a_bound():
    assert estimate_gap([0, 1, 2]) < HEARTBEAT_TIMEOUT
    assert estimate_gap([0, 2, 5]) == pytest.approx(24, abs=0.1)
    assert estimate_gap([0, 1000]) == MAX_HEARTBEAT_GAP


def test_timeout_recovers_once_the_queue_has_drained():
    assert estimate_gap([0, 2, 5, 4, 3, 2, 1, *[0] * 12]) == pytest.approx(1, abs=0.1)
