"""The promises hold under faults. CHAOS_SEEDS=FIRST-LAST runs more than the usual seed."""

import os

import pytest

from tests.chaos.storm import run_seed

FIRST, _, LAST = os.environ.get("CHAOS_SEEDS", "1").partition("-")


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_the_promises_hold(sandbox, cluster, tmp_path, seed):
    problems, faults = run_seed(sandbox, tmp_path, seed)
    print("faults:", dict(faults), *problems, sep="\n")
    assert not problems, "\n".join([*problems, f"the logs are in {tmp_path}"])
    assert faults.total() > 10
