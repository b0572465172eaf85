"""The configuration in force, as its ConfigMaps and its file change."""

import asyncio
import os
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest

from shim.config.configmaps import Settings
from shim.kube.objects import ConfigMap
from shim.scheduler import configuration
from shim.scheduler.configuration import Configuration
from shim.util.errors import UserError
from tests.support.queues import document, queue
from tests.support.waiting import until

FIRST, SECOND = document(queue("first")), document(queue("second"))
INVALID = "partitions: [{name: default, queuez: []}]"


class Subject(Configuration):
    def __init__(self, path=None, saved=None):
        self.applied, self.events = [], Mock()
        last_good = AsyncMock(**{"read.return_value": saved and Settings(queue_text=saved, hot_refresh=False)})
        super().__init__(path, self.events, last_good, lambda settings: self.applied.append(settings.queue_text))

    def put(self, queues, name="configs", **settings):
        self.watched(f"yunikorn/yunikorn-{name}", ConfigMap(data={"queues.yaml": queues, **settings}))

    def delete(self, name="configs"):
        self.watched(f"yunikorn/yunikorn-{name}", None)


@pytest.fixture
async def follow(monkeypatch):
    monkeypatch.setattr(configuration, "FILE_POLL_SECONDS", 0.01)
    tasks = []

    async def start(path):
        subject = Subject(path)
        await subject.start()
        tasks.append(asyncio.create_task(subject.follow_file()))
        return subject

    yield start
    for task in tasks:
        task.cancel()


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "queues.yaml").write_text(FIRST)
    return path


async def test_configs_wins_over_defaults_and_deleting_each_uncovers_the_next():
    subject = Subject()
    subject.put(FIRST, "defaults")
    subject.put(SECOND)
    await subject.start()
    subject.put(SECOND)
    subject.delete()
    subject.delete("defaults")
    assert subject.applied == [SECOND, FIRST, ""]


async def test_an_invalid_document_changes_nothing_and_is_reported_once():
    subject = Subject()
    subject.put(FIRST)
    await subject.start()
    subject.put(INVALID)
    subject.put(INVALID)
    assert (subject.applied, subject.rejections, subject.events.emit.call_count) == ([FIRST], 1, 1)
    assert "queuez" in subject.problem
    subject.put(FIRST)
    assert subject.problem == ""


async def test_without_hot_refresh_only_turning_it_on_again_is_heard():
    subject, off = Subject(), {"service.enableConfigHotRefresh": "false"}
    subject.put(FIRST, **off)
    await subject.start()
    subject.put(SECOND, **off)
    assert subject.applied == [FIRST]
    subject.put(SECOND)
    assert subject.applied == [FIRST, SECOND]


@pytest.mark.parametrize("mistake", [INVALID, ""])
async def test_a_start_under_an_invalid_configuration_goes_on_with_the_saved_one(mistake):
    subject, off = Subject(saved=FIRST), {"service.enableConfigHotRefresh": "false"}
    subject.put(mistake, **off)
    await subject.start()
    assert (subject.applied, subject.rejections) == ([FIRST], 1)
    subject.put(SECOND, **off)
    assert (subject.applied, subject.problem) == ([FIRST, SECOND], "")


async def test_a_missing_file_is_an_error_at_the_start(tmp_path):
    with pytest.raises(UserError, match=r"cannot read .*absent"):
        await Subject(tmp_path / "absent").start()


async def test_the_file_wins_over_the_config_maps_and_is_followed_through_a_swapped_link(follow, path, tmp_path):
    (link := tmp_path / "link").symlink_to(path)
    subject = await follow(link)
    subject.put(INVALID)
    (tmp_path / "new").write_bytes(SECOND.encode("utf-16"))
    (tmp_path / "new-link").symlink_to(tmp_path / "new")
    (tmp_path / "new-link").replace(link)
    await until(lambda: len(subject.applied) == 2)
    assert (subject.applied, subject.rejections) == ([FIRST, SECOND], 0)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda path: path.write_text(INVALID), "queuez"),
        (lambda path: path.write_text(""), "defines no queues"),
        (Path.unlink, "No such file"),
    ],
)
async def test_a_spoilt_file_changes_nothing_until_it_is_fixed(follow, path, spoil, problem):
    subject = await follow(path)
    spoil(path)
    await until(lambda: problem in subject.problem)
    path.write_text(SECOND)
    await until(lambda: not subject.problem)
    assert subject.applied == [FIRST, SECOND]


async def test_a_pipe_is_read_once(follow, monkeypatch):
    reading, writing = os.pipe()
    os.write(writing, FIRST.encode())
    os.close(writing)
    subject = await follow(Path(f"/dev/fd/{reading}"))
    monkeypatch.setattr(configuration, "_fingerprint", polls := Mock(wraps=configuration._fingerprint))
    await until(lambda: polls.call_count > 3)
    os.close(reading)
    assert (subject.applied, subject.problem) == ([FIRST], "")
