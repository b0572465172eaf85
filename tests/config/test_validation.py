"""What YuniKorn's validation rejects, what it only just accepts, and what earns a warning."""

import pytest

from shim.config.load import check
from tests.support.queuedocs import nested, partition, queue, root, rule

ANN = "{users: [ann], maxapplications: 2}"
HALVES = "queues: [{name: x, resources: {guaranteed: {pods: 2}}}, {name: y, resources: {guaranteed: {pods: 2}}}]"


def limits(*entries):
    return f"limits: [{', '.join(entries)}]"


def pods_for(who, count):
    return f"{{{who}, maxresources: {{pods: {count}}}}}"


def most(amounts):
    return f"resources: {{max: {{{amounts}}}}}"


REJECTED = [
    # Form
    ("- partitions", "must be a mapping"),
    ("partition: []", "unknown key 'partition'; did you mean 'partitions'?"),
    (queue("submitACL: ann"), "did you mean 'submitacl'?"),
    (queue("childtemplate: {limits: []}"), "the keys here are maxapplications, properties, resources"),
    (queue("parent: true, parent: true"), "appears twice"),
    (queue("parent: 'true'"), "must be true or false"),
    (queue("maxapplications: '3'"), "must be a number"),
    (queue("maxapplications: -1"), "must be a whole number"),
    (queue("maxapplications: .nan"), "must be a whole number"),
    (queue("queues: {name: b}"), "must be a list, not a mapping"),
    (queue("queues: [b]"), "each of queues must be a mapping"),
    (queue(limits("{users: ann, maxapplications: 1}")), "users must be a list"),
    (queue(limits("{users: [ann], maxapplications: '1'}")), "must be a number"),
    # Quantities
    *[(queue(most(f"memory: {text}")), "not a quantity") for text in ("-1", "+1", "1e3", "1K", "5m", "1ki", "''", "~")],
    (queue(most("memory: 1.5Gi")), "write it as 1536Mi"),
    (queue(most("memory: 0.1Gi")), "write it as 107374183"),
    (queue(most("vcore: 0.5")), "write it as 500m"),
    (queue(most("nvidia.com/gpu: 1.5")), "is not a quantity: write digits"),
    (queue(most("memory: 8Ei")), "too large"),
    (queue(most("vcore: 10P")), "too large"),
    # Partitions and root
    ("partitions: [{queues: []}, {name: DEFAULT, queues: []}]", "another partition"),
    (partition("name: default"), "has no queues"),
    (root(most("pods: 1")), "root may not set max"),
    (root("resources: {guaranteed: {}}"), "root may not set guaranteed"),
    # Queue names
    (root("queues: [{name: a.b}]"), "instead of using dots"),
    (root(f"queues: [{{name: {'x' * 65}}}]"), "1 to 64"),
    (root('queues: [{name: "a\\n"}]'), "1 to 64"),
    (root("queues: [{parent: true}]"), "has no name"),
    (root("queues: [{name: a}, {name: A}]"), "a sibling"),
    # Resources
    (queue("resources: {guaranteed: {vcore: 2}, max: {vcore: 1999m}}"), "vcore 2 exceeds the queue's own max of 1999m"),
    (nested(most("pods: 1"), most("pods: 2")), "of a queue above it"),
    (nested(most("pods: 0"), most("pods: 1")), "of a queue above it"),
    (queue(f"resources: {{guaranteed: {{pods: 3}}}}, {HALVES}"), "pods 4 in all, above its guarantee of 3"),
    (queue(f"{most('pods: 3')}, {HALVES}"), "above its max of 3"),
    (nested("resources: {guaranteed: {pods: 3}}", HALVES), "above its guarantee of 3"),
    (nested(most("pods: 3"), f"resources: {{guaranteed: {{vcore: 1}}}}, {HALVES}"), "above its max of 3"),
    # maxapplications
    *[
        (queue(f"maxapplications: 2, queues: [{{name: b, {child}}}]"), "from 1 to the 2 of root.a")
        for child in ("maxapplications: 3", "maxapplications: 0", "")
    ],
    # ACLs
    (root("submitacl: a b c"), "more than two parts"),
    (root('adminacl: "a\\tb c"'), "more than two parts"),
    # One limit
    (queue(limits("{maxapplications: 1}")), "no user and no group"),
    (queue(limits("{users: [ann]}")), "sets neither"),
    (queue(limits(pods_for("users: [ann]", 0))), "all zeros"),
    (queue(f"maxapplications: 1, {limits(ANN)}"), "exceeds the queue's 1"),
    (queue(f"{most('pods: 1')}, {limits(pods_for('users: [ann]', 2))}"), "exceeds the queue's max of 1"),
    # Limit names and lists
    (queue(limits(pods_for("users: [1ann]", 1))), "neither * nor a name"),
    (queue(limits(pods_for("groups: [a@b]", 1))), "neither * nor a name"),
    (queue(limits(ANN, ANN)), "user 'ann' appears twice"),
    (queue(limits(pods_for("groups: [g, g]", 1))), "group 'g' appears twice"),
    (queue(limits(pods_for("users: ['*']", 1), ANN)), "follows *"),
    (queue(limits(pods_for("groups: ['*', g]", 1))), "follows *"),
    (queue(limits(pods_for("groups: ['*']", 1))), "needs a limit for a named group"),
    # Limits down the tree
    (nested(limits(pods_for("users: [ann]", 1)), limits(pods_for("users: [ann]", 2))), "above gives user 'ann'"),
    (nested(limits(pods_for("groups: [g, '*']", 1)), limits(pods_for("groups: [h]", 2))), "above gives group '*'"),
    (nested(limits(ANN), limits("{users: [ann], maxapplications: 3}")), "from 1 to the 2"),
    (nested(limits(ANN), limits(pods_for("users: [ann]", 1))), "from 1 to the 2"),
    # Partition limits
    (partition(f"{limits(ANN)}, queues: [{{name: root, {limits(pods_for('users: [ann]', 1))}}}]"), "differ"),
    (partition(f"{limits(ANN)}, queues: [{{name: a, {limits(pods_for('users: [ann]', 1))}}}]"), "from 1 to the 2"),
    # Rules
    (rule("name: 1st"), "no rule named"),
    (rule("name: user, parent: {}"), "no rule named"),
    (rule("name: user, filter: {type: block}"), "neither allow nor deny"),
    (rule("name: user, filter: {users: ['(?=a)']}"), "neither a name nor a regular expression"),
    (rule("name: user, filter: {users: ['\\C+']}"), "neither a name nor a regular expression"),
    (rule("name: user, filter: {groups: [a@b]}"), "no regular expression and no name"),
    # Chains of fixed rules
    (rule("name: fixed, value: leafs"), "did you mean 'leaf'?"),
    (rule("name: fixed, value: Mixed"), "named in lower case"),
    (rule("name: user, parent: {name: fixed, value: absent, create: true}"), "does not exist"),
    (rule("name: fixed, value: leaf.below, create: true"), "below a leaf"),
    (rule("name: fixed, value: root.users"), "is a parent queue"),
    (rule("name: user, parent: {name: fixed, value: leaf}"), "needs `parent: true`"),
    (rule("name: user, parent: {name: fixed, value: teams}"), "needs `parent: true`"),
    (rule("name: fixed, value: rooted, parent: {name: fixed, value: users}"), "cannot follow another fixed rule"),
    # Node sorting
    (partition("queues: [], nodesortpolicy: {type: Fair}"), "did you mean 'fair'?"),
    (partition("queues: [], nodesortpolicy: {resourceweights: {vcore: -1}}"), "negative"),
]

ACCEPTED = [
    "",
    "# nothing\n---\n",
    "partitions: []\nchecksum: 123",
    root("resources: {max: }, queues: [~]"),
    root(f"queues: [{{name: '{'_:#/@-':x<64}'}}]"),
    queue("parent: 'yes', maxapplications: 1e3"),
    queue(most("memory: ' 7 Ei', vcore: 500m")),
    queue(f"resources: {{guaranteed: {{pods: 4}}, max: {{pods: 4}}}}, {HALVES}"),
    nested(most("vcore: 1"), most("pods: 100")),
    nested(limits(pods_for("users: [ann]", 5), pods_for("users: ['*']", 1)), limits(pods_for("users: [ann]", 5))),
    queue(limits(pods_for("users: ['system:serviceaccount:a:b', pc$], groups: [g, '*']", 1))),
    partition(f"{limits(ANN)}, queues: [{{name: root, {limits(ANN)}}}]"),
    rule("name: fixed, value: teams.red"),
    rule("name: fixed, value: users.new, create: true"),
    rule("name: User, parent: {name: fixed, value: root.users}"),
    rule("name: fixed, value: absent, parent: {name: user}"),
    rule("name: Fixed, value: absent"),
    rule("name: user, filter: {type: ALLOW, users: ['^a.*'], groups: [g, h]}"),
]

WARNED = [
    (queue(most("cpu: 4")), "called 'vcore'"),
    (queue(most("vcores: 4")), "did you mean 'vcore'?"),
    (queue(most("gpu.deviceclass.resource.k8s.io: 4")), "did you mean 'gpu.deviceclass.resource.k8s.io/devices'?"),
    (queue(most("memory: 4096")), "only 4096 bytes"),
    (queue(most("nvidia.com/gpu: 0")), "only zeros"),
    (queue("maxapplications: 1.5"), "read as 1"),
    (queue("properties: {preemption.dealy: 1s}"), "did you mean 'preemption.delay'?"),
    (queue("properties: {preemption.delay: 30}"), "falls back to its default"),
    (queue("childtemplate: {maxapplications: 1}"), "never used"),
    (root("submitacl: 'system:serviceaccount:a:b'"), "can never match"),
    (root("submitacl: ' dev.team'"), "can never match"),
    (root("submitacl: 'ann,*'"), "never matches inside a list"),
    (root("submitacl: 'ann, bob'"), "names groups"),
    (root("submitacl: 'ann  dev'"), "more than one space"),
    (partition("queues: [{name: Root}]"), "root spelled 'Root'"),
    (partition("queues: [{name: root}, {name: a}]"), "root.root"),
    (partition("name: gpu, queues: []"), "uses 'gpu' instead"),
    ("partitions: [{name: gpu, queues: []}, {queues: []}]", "'gpu' is unused"),
    (partition("queues: [], usergroupresolver: {type: ldap}"), "groups come from the pod"),
    (partition("queues: [], usergroupresolver: {type: OS}"), "did you mean 'os'?"),
    (partition("queues: [], nodesortpolicy: {resourceweights: {cpu: 2}}"), "called 'vcore'"),
    (rule("name: user, filter: {type: Deny, users: [ann]}"), "only lower-case 'deny' denies"),
    (rule("name: user, filter: {type: deny}"), "denies everyone"),
    (rule("name: user, filter: {users: [ann, 'b.*']}"), "can never match"),
    (rule("name: fixed, value: rooted, create: true"), "for a full path"),
    ("partitions: []\n---\nother: 1", "only the first YAML document"),
]

UNLOADABLE = [
    (rule("name: provide"), "did you mean 'provided'?"),
    (rule("name: tag"), "needs a value"),
    (rule("name: fixed, create: true"), "needs a value"),
    (rule("name: fixed, value: a b, create: true"), "not a queue path"),
    (rule("name: fixed, value: root.leaf, parent: {name: user}"), "no parent rule"),
    (root("childtemplate: {resources: {max: {memory: lots}}}"), "not a quantity"),
    (root("submitacl: ' dev ops'"), "two lists of groups"),
    (root("queues: [{name: '@recovery@'}]"), "reserved"),
    (partition("queues: [], nodesortpolicy: {resourceweights: {vcore: .inf}}"), "not a finite number"),
]


@pytest.mark.parametrize(("text", "cause"), REJECTED)
def test_rejected(text, cause):
    report = check(text)
    (error,) = report.errors
    assert cause in error.message
    assert report.document is None


@pytest.mark.parametrize("text", ACCEPTED)
def test_accepted_without_remark(text):
    report = check(text)
    assert (report.errors, report.warnings) == ((), ())
    assert report.document


@pytest.mark.parametrize(("text", "cause"), WARNED)
def test_loaded_with_a_warning(text, cause):
    report = check(text)
    (warning,) = report.warnings
    assert cause in warning.message
    assert report.document


@pytest.mark.parametrize(("text", "cause"), UNLOADABLE)
def test_valid_but_not_loadable(text, cause):
    report = check(text)
    (warning,) = report.warnings
    assert cause in warning.message
    assert warning.message.startswith("cannot be loaded")
    assert (report.errors, report.document, report.obstacles) == ((), None, (warning,))
