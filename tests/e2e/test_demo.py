"""Each story, as a user runs it: from any folder, and in a sandbox of its own."""

import os
import subprocess
import sys


def ykshim(folder, *arguments, hash_seed="0"):
    environment = os.environ | {"PYTHONHASHSEED": hash_seed, "COLUMNS": "200"}
    argv = [sys.executable, "-m", "shim", *arguments]
    result = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_tour_happens_and_its_journal_replays_under_another_hash_seed(tmp_path):
    shown = ykshim(tmp_path, "demo", "--journal", "journal")
    for expected in ("Healthy → Draining", "default-scheduler", "a100-half-1", "preempted for gang train"):
        assert expected in shown
    assert "no divergence" in ykshim(tmp_path, "replay", "journal", hash_seed="1").lower()


def test_a_gang_grows_a_group_from_zero_and_it_shrinks_back(tmp_path):
    shown = ykshim(tmp_path, "demo", "autoscale")
    assert "gpu-z1 has 2 replicas" in shown
    assert "Draining → Removed" in shown
