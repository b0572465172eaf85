"""Placement rules."""

from dataclasses import dataclass

import pytest

from shim.config.load import load
from shim.core.state.placement_rules import RECOVERY_QUEUE, Rejection, Submission, route
from shim.model.wire import APP_FORCED_TAG
from tests.support.queuedocs import partition


@dataclass
class Queue:
    is_leaf: bool = True
    draining: bool = False
    only: str | None = None

    def admits(self, user, groups):
        return self.only in (None, user, *groups)


TREE = {
    "root": Queue(is_leaf=False),
    "root.batch": Queue(),
    "root.old": Queue(draining=True),
    "root.gone": Queue(is_leaf=False, draining=True),
    "root.secret": Queue(only="spies"),
    "root.teams": Queue(is_leaf=False),
    "root.vault": Queue(is_leaf=False, only="spies"),
}
CREATE = "{name: provided, create: true}"
FALLBACK = "{name: fixed, value: batch}"


def place(rules, queue="", user="ann", groups=(), tags=None, tree=TREE):
    queues = "[{name: batch}, {name: teams, parent: true}]"
    document = load(partition(f"placementrules: [{rules}], queues: {queues}"))
    return route(document.partition.rules, Submission(queue, user, groups, tags or {}), tree.get).path


@pytest.mark.parametrize(
    ("rules", "submitted", "path"),
    [
        ("", {"queue": "Batch"}, "root.batch"),
        ("", {"queue": "root.BATCH"}, "root.batch"),
        ("", {"queue": "secret", "groups": ("spies",)}, "root.secret"),
        (CREATE, {"queue": "teams.red"}, "root.teams_dot_red"),
        (CREATE, {"queue": "root.teams.new.deeper"}, "root.teams.new.deeper"),
        ("{name: provided, parent: {name: user}}", {"queue": "root.batch"}, "root.batch"),
        ("{name: user, create: true}", {"user": "root.Ann"}, "root.root_dot_ann"),
        ("{name: user, create: true, parent: {name: fixed, value: teams}}", {}, "root.teams.ann"),
        ("{name: user, create: true, parent: {name: fixed, value: root}}", {}, "root.ann"),
        ("{name: fixed, value: teams.Red, create: true}", {}, "root.teams.red"),
        ("{name: fixed, value: rooted, create: true}", {}, "root.rooted"),
        ("{name: fixed, value: dev, create: true, parent: {name: user, create: true}}", {}, "root.ann.dev"),
        ("{name: tag, value: NameSpace, create: true}", {"tags": {"NAMESPACE": "web"}}, "root.web"),
    ],
)
def test_what_each_rule_yields(rules, submitted, path):
    assert place(rules, **submitted) == path


@pytest.mark.parametrize(
    ("rule_filter", "passing"),
    [
        ("{}", "ann joanne bob"),
        ("{users: [ann]}", "ann"),
        ("{users: [an+]}", "ann joanne"),
        ("{users: [ann], groups: [^d]}", "ann bob"),
        ("{type: deny, groups: [dev, ops]}", "ann joanne"),
        ("{type: Deny, users: [ann]}", "ann"),
        ("{type: deny}", ""),
        ("{users: ['a.*', 'b.*']}", ""),
    ],
)
def test_filters(rule_filter, passing):
    rules = f"{{name: user, create: true, filter: {rule_filter}}}, {FALLBACK}"
    people = {"ann": (), "joanne": (), "bob": ("staff", "dev")}
    passed = [user for user, groups in people.items() if place(rules, user=user, groups=groups) != "root.batch"]
    assert passed == passing.split()


@pytest.mark.parametrize(
    ("rule", "queue", "reason"),
    [
        ("{name: provided}", "", "the application names no queue"),
        ("{name: provided}", "absent", "queue root.absent does not exist"),
        ("{name: tag, value: team}", "", "the application has no tag 'team'"),
        ("{name: user, filter: {users: [bob]}}", "", "its filter excludes user 'ann'"),
        ("{name: provided, parent: {name: user}}", "x", "parent rule (user): queue root.ann does not exist"),
        (CREATE, "teams", "root.teams is a parent queue"),
        (CREATE, "old", "queue root.old is draining"),
        (CREATE, "root.gone.new", "queue root.gone is draining"),
        (CREATE, "secret", "ACL on or above root.secret admits user 'ann'"),
        (CREATE, "root.vault.new", "ACL on or above root.vault admits user 'ann'"),
        (CREATE, RECOVERY_QUEUE, "reserved"),
    ],
)
def test_a_rule_without_a_result_passes_on_and_says_why(rule, queue, reason):
    assert place(f"{rule}, {FALLBACK}", queue) == "root.batch"
    with pytest.raises(Rejection) as caught:
        place(rule, queue)
    assert reason in str(caught.value)


@pytest.mark.parametrize(
    ("rule", "queue", "reason"),
    [
        (CREATE, "no spaces", "not a legal queue name"),
        (CREATE, "root..a", "not a legal queue name"),
        (CREATE, "root" + ".a" * 100, "deeper than the limit"),
        (CREATE, "root.batch.below", "below the leaf queue root.batch"),
        ("{name: user, create: true, parent: {name: provided}}", "batch", "root.batch is a leaf queue"),
    ],
)
def test_an_impossible_queue_rejects_at_once_unless_forced(rule, queue, reason):
    with pytest.raises(Rejection, match=reason):
        place(f"{rule}, {FALLBACK}", queue)
    assert place(f"{rule}, {FALLBACK}", queue, tags={APP_FORCED_TAG: "true"}) == RECOVERY_QUEUE


def test_the_rejection_goes_through_every_rule():
    with pytest.raises(Rejection) as caught:
        place("{name: provided}, {name: user}")
    assert str(caught.value) == (
        "no placement rule matched: rule 1 (provided): the application names no queue; "
        "rule 2 (user): queue root.ann does not exist; the default queue: queue root.default does not exist"
    )


def test_after_the_last_rule():
    tree = TREE | {"root.default": Queue(only="ann")}
    assert place("", tree=tree) == "root.default"
    assert place("", tags={APP_FORCED_TAG: "false"}, tree=tree) == "root.default"
    assert place("", tags={APP_FORCED_TAG: "True"}, tree=tree) == "root.default"
    assert place("", user="bob", tags={APP_FORCED_TAG: "True"}, tree=tree) == RECOVERY_QUEUE
    assert place("", "batch", tags={APP_FORCED_TAG: "true"}, tree=tree) == "root.batch"
    with pytest.raises(Rejection, match=r"root\.default admits user 'bob'"):
        place("", user="bob", tree=tree)
