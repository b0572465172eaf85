"""What is kept out of the journal, when its segments end, and what a bad disk does."""

import errno
import gzip
import os
import stat
from pathlib import Path

import pytest

from shim.config.configmaps import merge
from shim.journal import records
from shim.journal.writer import Writer
from shim.kube.objects import ConfigMap
from shim.sandbox import manifests
from shim.util.errors import UserError
from tests.support import devices
from tests.support.gangs import Gang
from tests.support.journals import Tape, opaque, records_in, replayed, schemas, segments
from tests.support.rig import Rig

SECRET = "hunter2"
APPLIED = {"kubectl.kubernetes.io/last-applied-configuration": f'{{"env":[{{"value":"{SECRET}"}}]}}'}
SCHEMAS = schemas(devices.DRIVER, {"properties": {"token": {"type": "string"}, "mode": {"enum": ["fast"]}}})


def end_segment(tape):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Writer, "fill", 1.0)
        tape.rig.cache.watched("Namespace", "absent", None)
    tape.sync()


@pytest.mark.parametrize("remote_core", [False, True])
def test_no_secret_is_written_and_decisions_stay_the_same(tmp_path, remote_core):
    leaky = manifests.pod("good", claims=["good"], annotations=APPLIED)
    leaky["spec"]["containers"][0] |= {"env": [{"name": "KEY", "value": SECRET}], "args": [SECRET]}
    leaky["status"] = {"conditions": [{"type": "Ready", "status": "False", "message": SECRET}]}
    with Tape(tmp_path, remote_core=remote_core, parameter_schemas=SCHEMAS).recording() as tape:
        rig = Rig(parameter_schemas=SCHEMAS)
        rig.cache.configure(merge(None, ConfigMap(data={"ldap.bindPassword": SECRET, "other.yaml": SECRET})))
        rig.apply(devices.device_class(config=opaque("other.example.com", token=SECRET)), manifests.node("n1"))
        rig.apply(devices.pool("n1", devices.gpus(2)), leaky, manifests.pod("bad", claims=["bad"]))
        rig.apply(devices.claim("good", config=opaque(devices.DRIVER, token=SECRET), annotations=APPLIED))
        rig.apply(devices.claim("bad", config=opaque(devices.DRIVER, mode=SECRET)))
        rig.apply(devices.claim("bad", config=opaque(devices.DRIVER, mode=SECRET), annotations={"note": SECRET}))
        assert "parameters for" in rig.reason("bad")
        devices.carry_out(rig, "good")
        end_segment(tape)

    assert not any(SECRET.encode() in gzip.decompress(path.read_bytes()) for path in segments(tmp_path))
    assert not any(SECRET.encode() in (each.message or b"") for each in records_in(tmp_path, records.Received))
    assert replayed(tmp_path).report().items() >= {"divergence": None, "decisions": 1, "segments": 2}.items()


def test_the_end_of_a_segment_disturbs_neither_a_binding_nor_a_gang_s_timeout(tmp_path):
    gang = Gang("big", parameters="placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard")
    with Tape(tmp_path).recording() as tape:
        rig = Rig()
        rig.apply(manifests.node("n1", cpu=3), manifests.pod("p", cpu=1), *gang.pods(3))
        rig.advance(40)
        end_segment(tape)
        rig.bind()
        rig.advance(25)

        assert rig.task("p").state == "Bound"
        assert rig.task("big-0").state == "Rejected"
        assert "CoreLost" not in [step.event for step in rig.cache.history.of("node", "n1")]

    assert replayed(tmp_path).report().items() >= {"divergence": None, "notes": [], "segments": 2}.items()


def test_a_segment_that_overflows_is_cut_short_and_the_next_has_everything(tmp_path):
    with Tape(tmp_path, 4000).recording() as tape:
        rig = Rig()
        rig.apply(manifests.node("n1"))
        rig.apply(manifests.pod("bulky", annotations={"yunikorn.apache.org/ballast": os.urandom(4000).hex()}))
        rig.delete("Pod", "bulky")
        rig.apply(manifests.pod("p"))
        tape.sync()
        assert not tape.writer.recording
        rig.bind()
        tape.sync()
        assert tape.writer.recording

    assert sum(path.stat().st_size for path in segments(tmp_path)) <= 4000
    assert replayed(tmp_path).state()[0].tasks.by_key["default/p"].node == "n1"


def test_a_full_disk_stops_the_journal_and_nothing_else(tmp_path):
    with Tape(tmp_path).recording() as tape:
        rig = Rig()
        rig.apply(manifests.node("n1"))
        tape.sync()
        with Path("/dev/full").open("wb") as full:
            os.dup2(full.fileno(), tape.writer._file.fileno())
        rig.apply(manifests.pod("first"))
        tape.sync()
        rig.apply(manifests.pod("second"))

        assert (tape.writer.recording, tape.writer.failure) == (False, os.strerror(errno.ENOSPC))
        assert rig.node_of("second") == "n1"

    assert list(replayed(tmp_path).state()[0].nodes.by_name) == ["n1"]


def test_the_folder_is_private_has_one_writer_and_keeps_what_is_not_ours(tmp_path):
    folder = tmp_path / "journal"
    for _ in range(2):
        with Tape(folder).recording():
            Rig()
            (folder / "notes.txt").touch(0o600)
            with pytest.raises(UserError, match="another scheduler is writing"):
                Writer(folder, 1000)

    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, *[0o600] * 3]
    with pytest.raises(UserError, match="cannot keep a journal in"):
        Writer(folder / "notes.txt", 1000)
