"""The mirror, fed by a watch and by replies that may overtake each other."""

import pytest

from shim.cache.mirror import Mirror
from shim.model.meta import KubeObject, Metadata

KIND = "Namespace"


def version(number, label=None):
    return KubeObject(metadata=Metadata(name="x", resource_version=str(number), labels={"v": label or str(number)}))


def sent(mirror):
    return [(change.key, bool(change.json)) for change in mirror.differences()]


@pytest.fixture
def mirror():
    mirror = Mirror(lambda: None, lambda change: mirror.apply(change))
    mirror.watched(KIND, "x", version(5))
    assert sent(mirror) == [("x", True)]
    return mirror


def test_a_new_version_alone_is_not_sent(mirror):
    mirror.watched(KIND, "x", version(6, label="5"))
    assert sent(mirror) == []


def test_a_watch_that_lags_behind_a_reply_does_not_undo_it(mirror):
    mirror.replied(KIND, version(10))
    mirror.watched(KIND, "x", version(9))
    assert mirror.get(KIND, "x", KubeObject) == version(10)


def test_a_reply_brings_back_neither_an_old_version_nor_a_deleted_object(mirror):
    mirror.replied(KIND, version(4))
    assert mirror.get(KIND, "x", KubeObject) == version(5)
    mirror.watched(KIND, "x", None)
    mirror.replied(KIND, version(6))
    assert sent(mirror) == [("x", False)]


def test_versions_may_fall_when_the_server_is_restored(mirror):
    mirror.watched(KIND, "x", version(2))
    assert mirror.get(KIND, "x", KubeObject) == version(2)


def test_a_new_core_is_sent_all_again(mirror):
    mirror.forget_sent()
    assert sent(mirror) == [("x", True)]
