"""All features together over days of load. FUZZ=N runs N times as many histories, from FUZZ_SEED or else a new seed."""

import pytest

from tests.support.fuzzing import FACTOR, SEED
from tests.support.mixed_load import MixedLoad

SEEDS = range(SEED, SEED + 6 * FACTOR) if FACTOR else [0, 1, 2, 4, 11, 43]


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", SEEDS)
def test_limits_hold_gangs_start_whole_and_no_pod_that_fits_waits(seed):
    load = MixedLoad(seed)
    load.play()
    assert any(job.started for job in load.jobs)
    assert not load.arena.partition.reservations.by_holder
    assert load.arena.leftovers() == []
