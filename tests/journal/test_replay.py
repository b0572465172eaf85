"""A replay comes to the recorded transitions and decisions, or says where it does not."""

import gzip
import json
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

from shim.cache import inputs
from shim.cache.cache import KINDS
from shim.cli.main import app
from shim.core.views.registry import query
from shim.journal import records
from shim.model import budgets, volumes
from shim.model.times import rfc3339_millis
from shim.sandbox import manifests
from shim.util.errors import UserError
from tests.support import devices, preemption
from tests.support.insight import plan
from tests.support.journals import QUEUES, Tape, churn, records_in, replayed, segments
from tests.support.preemption import Arena
from tests.support.rig import START, Rig

# The first release recorded each of these journals, and then replayed it to give its expected.json.gz.
FORMAT_1 = Path(__file__).parent / "format1"


@pytest.fixture(autouse=True)
def quiet(monkeypatch):
    monkeypatch.setattr("shim.util.logs.configure", lambda *_, **__: None)
    with capture_logs():
        yield


@pytest.fixture
def night(tmp_path):
    """`late` waits from second 60, and gets its node at second 120."""
    with Tape(tmp_path).recording():
        rig = Rig()
        rig.apply(manifests.node("n1", cpu=2), manifests.pod("early", cpu=2))
        rig.bind()
        rig.advance(60)
        rig.apply(manifests.pod("late", cpu=2))
        rig.advance(60)
        rig.delete("Pod", "early")
        rig.bind()
    return tmp_path


def run(*arguments):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)], catch_exceptions=False)


def rewrite(path, old, new):
    text = gzip.decompress(path.read_bytes())
    assert old in text
    path.write_bytes(gzip.compress(text.replace(old, new, 1)))


@pytest.mark.parametrize("seed", range(6))
def test_any_history_replays_across_segments_and_each_is_readable_alone(tmp_path, seed, monkeypatch):
    monkeypatch.setattr("shim.journal.recorder.SEGMENT_SHARE", 0.01)
    with Tape(tmp_path, 1_000_000).recording() as tape:
        rig = churn(tape, seed, 150)

    whole, (_, *later) = replayed(tmp_path), segments(tmp_path)
    assert (whole.divergence, whole.notes) == (None, [])
    assert whole.outcomes[records.Moved] == len(records_in(tmp_path, records.Moved)) > 50
    assert len(later) >= 2
    alone = replayed(later[-1])
    assert (alone.divergence, len(alone.notes)) == (None, 1)
    assert set(alone.state()[0].tasks.by_key) == set(rig.cache.tasks.by_key)


def test_explanations_and_plans_meanwhile_change_nothing(tmp_path):
    def look_inside(rig):
        for key in [key for key, ask in rig.core.partition.asks.items() if not ask.node and not ask.reservation][:2]:
            list(query(rig.core, "explain-pod", {"key": key}))
        if rig.core.synced and len(rig.manifests) % 3 == 0:
            plan(rig, *(preemption.member(f"trial-{index}", "b", "trial", 2, cpu=2) for index in range(2)))

    with Tape(tmp_path).recording() as tape:
        churn(tape, 7, 120, look_inside)

    assert replayed(tmp_path).divergence is None


def test_gangs_devices_and_preemption_replay(tmp_path):
    with Tape(tmp_path).recording():
        arena = Arena(*QUEUES, nodes=(4, 4, 4))
        arena.run(devices.device_class(), devices.pool("n1", devices.gpus(2)), devices.claim("gpu"))
        arena.run(preemption.pod("trainer", "a", claims=["gpu"]), *(preemption.pod(f"a{n}", "a") for n in range(11)))
        victims = arena.contend(*(preemption.member(f"b{n}", "b", "gang", 3) for n in range(3)))
        arena.finish(*victims)
        assert arena.node_of("b0")

    replay = replayed(tmp_path)

    assert replay.divergence is None
    assert replay.outcomes[records.Preempted] > 0
    assert replay.outcomes[records.Decided] == 15
    assert any(decided.devices for decided in records_in(tmp_path, records.Decided))


def test_objects_that_filled_several_requests_are_cut_alike_once_redacted(tmp_path):
    bulky = [devices.claim(f"c{n}", annotations={"note": "x" * 200_000}) for n in range(12)]
    with Tape(tmp_path).recording():
        rig = Rig()
        rig.apply(*devices.cluster(n1=devices.gpus(1)), *bulky, manifests.pod("user", claims=["c11"]))

    assert any(sent.cuts for sent in records_in(tmp_path, inputs.Sent))
    assert replayed(tmp_path).report().items() >= {"divergence": None, "decisions": 1}.items()


def test_with_a_remote_core_the_cache_replays(tmp_path):
    with Tape(tmp_path, 60_000, remote_core=True).recording() as tape:
        churn(tape, 1, 100)

    replay = replayed(tmp_path)

    assert replay.divergence is None
    assert replay.outcomes[records.Decided] > 0
    assert "the core was remote" in replay.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"node":"n1"', b'"node":"n2"', "the journal has default/early goes to n2, and the replay has default/early"),
        (b'"cpu":"2"', b'"cpu":"1"', "the core answered on the applications stream, and in the replay it has not"),
        (b'"event":"NodeAccepted"', b'"event":"DrainNode"', "the replay has NodeAccepted of node n1"),
    ],
)
def test_the_first_divergence_is_reported(night, old, new, cause):
    rewrite(segments(night)[0], old, new)

    result = run(night)

    assert result.exit_code == 3
    assert "Diverged at step" in result.stdout
    assert cause in result.stdout


def test_it_stops_at_a_time_and_answers_there(night):
    asking = ("--history", "pod/late", "--explain", "pod/late", "-o", "json")

    then = json.loads(run(night, "--until", rfc3339_millis(START + 90), *asking).stdout)
    at_the_end = json.loads(run(night, *asking).stdout)

    assert then["explanation"]["state"] == "Waiting"
    assert "cpu" in then["explanation"]["summary"]
    assert [(step["time"], step["to"]) for step in then["history"]] == [
        (rfc3339_millis(START + 60), "Pending"),
        (rfc3339_millis(START + 60), "Scheduling"),
    ]
    assert at_the_end["explanation"]["state"] == at_the_end["history"][-1]["to"] == "Bound"
    assert "Pod default/late is bound to node n1." in run(night, "--explain", "pod/late").stdout


def test_it_stops_at_any_step(night):
    for step in range(replayed(night).steps):
        replay = replayed(night, last_step=step)
        assert replay.divergence is None
        assert step <= replay.steps <= step + 1  # a decision that the rig settles at once belongs to its step


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--until", "2001-01-01"), "the journal begins only at 2027"),
        (("--history", "pod/lat"), "did you mean default/late"),
        (("--explain", "pod/early"), "there is no pod"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(night, arguments, message):
    with pytest.raises(UserError, match=message):
        run(night, *arguments)


@pytest.mark.parametrize("rerun", [True, False], ids=["as far as it agrees", "differing at once"])
@pytest.mark.parametrize("name", ["busy", "remote-core", "large-objects", "scaling"])
def test_a_journal_of_format_1_has_the_history_that_its_own_release_gave(monkeypatch, name, rerun):
    if not rerun:
        monkeypatch.setattr("shim.journal.rerun.Rerun._moved", lambda *_: None)
    expected = json.loads(gzip.decompress((FORMAT_1 / name / "expected.json.gz").read_bytes()))

    replay = replayed(FORMAT_1 / name)

    assert replay.report() | {"notes": []} == expected["report"] | {"notes": []}
    for subject, steps in expected["history"].items():
        machine, key = subject.split("/", 1)
        found = [
            step.as_json()
            for step in replay.history.of({"task": "pod", "application": "app"}.get(machine, machine), key)
        ]
        assert [step | {"cause": ""} for step in found] == [step | {"cause": ""} for step in steps]
        placements = [(a, b) for a, b in zip(found, steps, strict=True) if a["to"] in ("Allocated", "Bound")]
        assert all(ours == theirs for ours, theirs in placements)


def test_the_journals_of_format_1_have_every_kind_of_record_that_it_had():
    found = [record for folder in FORMAT_1.iterdir() for record in records_in(folder, records.Record)]
    seen = [record for record in found if isinstance(record, records.Seen)]

    assert set(records.RECORDS) - set(map(type, found)) == {inputs.UsageRestored, inputs.OwnersMissing}
    assert {each.source for each in seen} == set(get_args(inputs.Source))
    assert {each.kind for each in seen} >= {*budgets.KINDS, *volumes.KINDS, "DeviceTaintRule", "PriorityClass"}
    for each in seen:
        assert each.object == records.GONE or msgspec.json.decode(each.object, type=KINDS[each.kind]).metadata.name


def test_a_journal_of_format_1_answers_where_this_release_decides_differently():
    stop = ("--until", "2027-01-15T08:18:00", "-o", "json")

    blue = run(FORMAT_1 / "busy", *stop, "--history", "pod/other/blue")
    huge = json.loads(run(FORMAT_1 / "busy", *stop, "--explain", "pod/huge").stdout)

    assert blue.exit_code == 0
    assert "bound to n3" in [step["cause"] for step in json.loads(blue.stdout)["history"]]
    assert "cpu" in huge["explanation"]["summary"]


def test_a_segment_whose_start_is_missing_still_explains(tmp_path, monkeypatch):
    with Tape(tmp_path).recording():
        rig = Rig()
        rig.apply(manifests.node("n1", cpu=2), manifests.pod("early", cpu=2))
        rig.bind()
        monkeypatch.setattr("shim.journal.writer.Writer.fill", 1.0)
        rig.apply(manifests.pod("late", cpu=2))

    report = json.loads(run(segments(tmp_path)[-1], "--explain", "pod/late", "-o", "json").stdout)

    assert report["explanation"]["state"] == "Waiting"
    assert "cpu" in report["explanation"]["summary"]


def test_a_time_that_cannot_be_read_is_a_bad_flag(tmp_path):
    result = CliRunner().invoke(app, ["replay", str(tmp_path), "--until", "last night"])
    assert (result.exit_code, "is not a date and time" in result.stderr) == (2, True)
