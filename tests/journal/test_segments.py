"""Files that are torn, damaged or foreign."""

import gzip
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from shim.journal import segments as reading
from shim.journal.segments import Damage, read_segment, segment_path
from shim.util.errors import UserError
from tests.support.fuzzing import damaged, fuzz
from tests.support.journals import Tape, churn, replayed, segments


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    with capture_logs(), Tape(folder).recording() as tape:
        churn(tape, 0, 8)
    (path,) = segments(folder)
    return path


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return segment_path(tmp_path_factory.mktemp("scratch"), 1)


def readable(path, content):
    path.write_bytes(content)
    records = []
    with suppress(Damage):
        for record in read_segment(path):
            records.append(record)
    return records


def test_a_torn_tail_is_read_up_to_its_last_whole_record(sound, scratch):
    content, whole = sound.read_bytes(), list(read_segment(sound))

    parts = [readable(scratch, content[:size]) for size in range(0, len(content), 23)]

    assert all(part == whole[: len(part)] for part in parts)
    assert len({len(part) for part in parts}) > content.count(b"\x1f\x8b\x08")
    assert readable(scratch, content[:-1]) == whole
    replay = replayed(scratch)
    assert (replay.divergence, replay.notes) == (None, [f"{scratch.name}: its tail is cut off"])


@fuzz(100)
@given(st.data())
def test_a_changed_byte_never_gives_a_wrong_record(sound, scratch, data):
    content, whole = bytearray(sound.read_bytes()), list(read_segment(sound))
    last_member = content.rindex(b"\x1f\x8b\x08")
    content[data.draw(st.integers(0, last_member - 1))] ^= data.draw(st.integers(1, 255))

    part = readable(scratch, content)

    assert part == whole[: len(part)]


@fuzz(100)
@given(st.data())
def test_any_text_gives_a_report_or_a_clear_error(sound, scratch, data):
    lines = gzip.decompress(sound.read_bytes()).decode().splitlines()
    index = data.draw(st.integers(0, len(lines) - 1))
    lines[index] = data.draw(damaged(st.just(lines[index])) | st.sampled_from(lines))
    scratch.write_bytes(gzip.compress("\n".join([*lines, ""]).encode(errors="surrogatepass"), 1))

    with capture_logs(), suppress(UserError):
        assert replayed(scratch).report()["steps"] <= len(lines)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it has no header"),
        (b"plain text", "it is damaged after byte 0"),
        (gzip.compress(b'{"format":3,"record":"new"}\n'), "has journal format 3, and this release reads formats up to"),
        (gzip.compress(b'{"format":1,"x":' + b"[" * 100_000 + b"\n"), "record 1 cannot be read"),
        (gzip.compress(bytes(2 << 20)), "more than the limit of 1 MiB"),
    ],
    ids=["empty", "text", "newer", "deep", "large"],
)
def test_what_is_no_journal_is_refused(scratch, monkeypatch, content, message):
    monkeypatch.setattr(reading, "MAX_MEMBER_BYTES", 1 << 20)
    scratch.write_bytes(content)

    with pytest.raises(UserError, match=message):
        replayed(scratch.parent)


def test_a_missing_or_empty_folder_is_named(tmp_path):
    with pytest.raises(UserError, match="there is nothing to replay in"):
        replayed(tmp_path)
    with pytest.raises(UserError, match=r"cannot read .*absent: No such file"):
        replayed(tmp_path / "absent")
