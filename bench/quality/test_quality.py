"""The references on cases that can be worked out by hand, and the benchmark from end to end."""

from datetime import datetime

import pytest

from bench.quality import estimates, packing, traces, waiting
from bench.quality.traces import HOUR, Job, Machine, Pod


def test_best_fit_fills_a_gpu_and_a_node_before_it_opens_another():
    machines = [Machine(8000, 64, 2, "a"), Machine(8000, 64, 1, "b")]
    half, pair, picky = Pod(1000, 1, 1, 500), Pod(1000, 1, 2, 1000), Pod(1000, 1, 1, 100, ("c",))
    assert packing.reference(machines, [picky, half, half, pair, half]) == [half, half, pair]


@pytest.mark.parametrize(("reserve", "starts"), [(False, [1, 20_003, 3, 4]), (True, [1, 3001, 3101, 4])])
def test_easy_backfills_only_what_cannot_delay_the_oldest_job(reserve, starts):
    jobs = [Job(0, 3000, 4), Job(1, 100, 8), Job(2, 20_000, 2), Job(3, 600, 2)]
    found = waiting.reference([waiting.Gang.of(*each) for each in enumerate(jobs)], 1, reserve)
    assert [found[number] for number in range(4)] == starts


def test_ykshim_packs_the_generated_work_better_than_the_references():
    machines, pods = traces.generated_cluster(1)
    figures = {name: each["allocated"] for name, each in packing.measure(machines[:40], pods, 1).items()}
    assert figures["random"] < figures["best fit"] < figures["ykshim"] <= 100


def test_all_policies_agree_when_there_is_no_choice():
    figures = waiting.measure([Job(0, HOUR, 16), Job(60, HOUR, 16)], days=1, load=1, plugin=False, limits=True)
    assert [each["longest"] for each in figures.values()] == [59, 59, 59]


def test_a_start_that_is_expected_from_time_limits_holds():
    jobs = [Job(0, 11 * HOUR, 16), Job(60, HOUR, 16), Job(4 * HOUR, HOUR, 16)]
    figures = estimates.measure(jobs, days=1, load=1, plugin=True, limits=True)["ykshim"]
    assert (figures["% with a time"], figures["% that held"]) == (100, 100)


def test_a_trace_is_read_as_published_and_a_fault_is_named(tmp_path):
    path, start = tmp_path / "philly.csv", datetime(2017, 10, 1)
    rows = "timestamp,duration,num_gpus\r\n2017-10-01 01:00:00,66.0,2\r\n2017-09-30 23:00:00,5.0,1\r\n"
    path.write_text(rows, encoding="utf-8-sig")
    assert traces.read_jobs(path, start, 1) == [Job(HOUR, 66, 2)]
    path.write_text(rows + "2017-10-01 02:00:00,-1,1\n")
    with pytest.raises(traces.TraceError, match="line 4: duration is negative"):
        traces.read_jobs(path, start, 1)
    with pytest.raises(traces.TraceError, match="no column 'cpu_milli'"):
        traces.read_pods(path)
