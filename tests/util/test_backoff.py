"""Pauses grow, vary and start over."""

from shim.util.backoff import Backoff


def test_pauses_double_up_to_the_limit_and_start_over_after_a_reset():
    backoff = Backoff(1, 10)
    for ceiling in [1, 2, 4, 8] + [10] * 2000:
        assert ceiling / 2 <= backoff.next() <= ceiling
    backoff.reset()
    assert 0.5 <= backoff.next() <= 1


def test_retries_that_begin_together_drift_apart():
    assert len({Backoff(1, 10).next() for _ in range(20)}) > 1
