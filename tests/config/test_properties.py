"""The properties of a queue."""

import pytest

from shim.config.properties import QueueProperties, inherit, parse_properties

EVERYTHING = {
    "application.sort.policy": "fair",
    "application.sort.priority": "Disabled",
    "priority.policy": "FENCE",
    "priority.offset": "-5",
    "preemption.policy": "Fence",
    "preemption.delay": "1m",
    "quota.preemption.delay": "2m",
    "application.unschedasks.backoff": "7",
    "application.unschedasks.backoff.delay": "3s",
}


def test_every_property():
    assert parse_properties(EVERYTHING) == QueueProperties(True, False, True, -5, "fence", 60, 120)


@pytest.mark.parametrize(
    "raw",
    [
        dict.fromkeys(EVERYTHING, "nonsense"),
        {"application.sort.policy": "Fair"},
        {"application.sort.policy": "stateaware"},
        {"priority.offset": "2147483648"},
        {"preemption.delay": "0s", "quota.preemption.delay": "-1s", "application.unschedasks.backoff": "-1"},
        {"unknown": "1"},
    ],
)
def test_bad_values_and_unknown_keys_give_the_defaults(raw):
    assert parse_properties(raw) == QueueProperties()


def test_fences_and_offsets_are_not_inherited():
    assert parse_properties(inherit(EVERYTHING, {})) == QueueProperties(True, False, False, 0, "default", 60, 120)


def test_disabled_preemption_is_inherited_until_a_queue_says_otherwise():
    parent = {"preemption.policy": "Disabled", "team": "red"}
    assert inherit(parent, {}) == parent
    assert inherit(parent, {"preemption.policy": "fence"}) == {"preemption.policy": "fence", "team": "red"}
