"""Loading a queue configuration."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from shim.config.files import check_file
from shim.config.load import DEFAULT_TEXT, MAX_SIZE, InvalidConfiguration, check, load
from shim.config.problems import MAX_PROBLEMS
from shim.config.spec import Allowance, Limit, RuleFilter, RuleSpec
from tests.support.fuzzing import fuzz
from tests.support.queuedocs import partition, queue, root, rule

CONF = Path(__file__).parents[2] / "conf"

FULL = """\
partitions:
  - preemption: {enabled: false, quotapreemptionenabled: true}
    nodesortpolicy: {type: binpacking, resourceweights: {vcore: 4}}
    usergroupresolver: {type: os}
    placementrules:
      - name: Tag
        value: Namespace
        create: true
        filter: {type: deny, users: [^bot-], groups: [guests]}
        parent: {name: fixed, value: root.teams}
    limits:
      - {limit: each, users: ["*"], maxapplications: 3, maxresources: {vcore: 2}}
    queues:
      - &batch
        name: Batch
        maxapplications: 5
        resources: {guaranteed: {vcore: 500m}, max: {memory: 1Gi, nvidia.com/gpu: 0}}
      - <<: *batch
        name: teams
        parent: true
        childtemplate: {maxapplications: 1, properties: {priority.offset: 7, blank: ""}}
"""


def test_a_full_document():
    loaded = load(FULL).partition
    batch, teams = loaded.root.children
    assert (loaded.name, loaded.preemption, loaded.quota_preemption) == ("default", False, True)
    assert (loaded.node_sort, loaded.resource_weights, loaded.group_resolver) == ("binpacking", {"vcore": 4}, "os")
    rule_filter = RuleFilter(deny=True, groups=("guests",), user_pattern="^bot-")
    assert loaded.rules == (RuleSpec("tag", True, "namespace", rule_filter, RuleSpec("fixed", value="root.teams")),)
    assert (loaded.root.name, loaded.root.parent) == ("root", True)
    assert loaded.root.limits == (Limit(("*",), (), {"vcore": 2000}, 3),)
    assert (batch.name, batch.parent, teams.parent) == ("batch", False, True)
    assert batch.allowance == teams.allowance == Allowance({"vcore": 500}, {"memory": 2**30, "nvidia.com/gpu": 0}, 5)
    assert teams.child_template == Allowance(max_applications=1, properties={"priority.offset": "7"})


def test_the_plain_data_of_a_document_loads_to_the_same_thing():
    document = load(FULL)
    assert document.source["checksum"] == document.checksum
    assert document.source["partitions"][0]["queues"][0]["name"] == "root"
    assert load(json.dumps(document.source)).partitions == document.partitions


@pytest.mark.parametrize("text", ["", " \t\n", "# only a comment", "partitions:", "partitions: []"])
def test_no_partitions_gives_the_built_in_default(text):
    document = load(text)
    assert document.text == DEFAULT_TEXT
    assert document.partition.rules == (RuleSpec("tag", create=True, value="namespace"),)
    assert document.partition.root.submit_acl.everyone


def test_defaults_of_a_bare_partition():
    loaded = load(partition("queues: []")).partition
    assert loaded.rules == (RuleSpec("provided"),)
    assert (loaded.preemption, loaded.node_sort, loaded.resource_weights) == (True, "fair", {"vcore": 1, "memory": 1})


@pytest.mark.parametrize("spelling", ["1e3", "010", "yes", "1.0", "0x10", "2026-01-02"])
def test_scalars_keep_their_spelling(spelling):
    (child,) = load(queue(f"properties: {{{spelling}: {spelling}}}")).partition.root.children
    assert child.allowance.properties == {spelling: spelling}


def test_quantities_are_decimal_and_zeros_alone_are_no_max():
    (child,) = load(queue("resources: {guaranteed: {pods: 010}, max: {vcore: 0}}")).partition.root.children
    assert (child.allowance.guaranteed, child.allowance.max) == ({"pods": 10}, {})


@pytest.mark.parametrize(
    ("acl", "admitted"),
    [
        ("", ""),
        (" ", ""),
        ("*", "ann bob cy"),
        (" *", "ann bob cy"),
        ("* dev", "ann bob cy"),
        ("ann,cy", "ann cy"),
        (" dev", "bob"),
        ("dev", ""),
        ("ann dev", "ann bob"),
        ("ann  dev ", "ann bob"),
        ("ann,*", "ann"),
    ],
)
def test_acls(acl, admitted):
    loaded = load(root(f"adminacl: '{acl}'")).partition.root.admin_acl
    people = {"ann": (), "bob": ("dev",), "cy": ("ops",)}
    assert [user for user, groups in people.items() if loaded.admits(user, groups)] == admitted.split()


def test_every_error_is_reported_at_once_with_its_line_and_queue():
    text = """\
partitions:
  - queues:
      - name: a
        maxapplication: 1
        queues:
          - name: b
            resources:
              max:
                memory: lots
    nodesortpolicy:
      type: spread
"""
    with pytest.raises(InvalidConfiguration) as caught:
        load(text)
    assert [(each.line, each.queue) for each in caught.value.problems] == [(4, "root.a"), (9, "root.a.b"), (11, "")]
    assert str(caught.value).startswith("line 4, queue root.a: unknown key 'maxapplication'; did you mean")


def test_load_refuses_what_validates_but_cannot_load():
    with pytest.raises(InvalidConfiguration, match="line 1: cannot be loaded: a tag rule needs a value"):
        load(rule("name: tag"))


def test_the_message_is_one_printable_line():
    with pytest.raises(InvalidConfiguration) as caught:
        load(root('queues: [{name: "a\\n\\e[31m"}]'))
    assert str(caught.value).isprintable()


def test_the_checksum_leaves_out_its_own_entry():
    checksum = load(FULL).checksum
    assert checksum == hashlib.sha256(FULL.encode()).hexdigest().upper()
    assert load(f"{FULL}checksum: {checksum}").checksum == checksum


def test_limits_of_size_and_of_listed_problems():
    assert "larger than the limit" in check("#" * (MAX_SIZE + 1)).errors[0].message
    errors = check(root(f"queues: [{', '.join(f'{{name: a.{n}}}' for n in range(2 * MAX_PROBLEMS))}]")).errors
    assert len(errors) == MAX_PROBLEMS + 1
    assert "only the first" in errors[-1].message


def test_a_thousand_queues_may_share_one_anchor():
    others = ", ".join(f"{{<<: *q, name: q{n}}}" for n in range(1, 1000))
    first = "&q {name: q0, resources: {max: {vcore: 8}}, limits: [{users: ['*'], maxapplications: 3}]}"
    children = load(root(f"queues: [{first}, {others}]")).partition.root.children
    assert [child.allowance.max for child in children] == [{"vcore": 8000}] * 1000


@pytest.mark.parametrize("name", ["queues.yaml", "queues-gpu-teams.yaml"])
def test_the_samples_are_clean(name):
    report = check((CONF / name).read_text())
    assert (report.errors, report.warnings) == ((), ())


def test_checking_needs_no_heavy_library():
    script = "import sys, shim.config.files; print({'numpy', 'grpc', 'kubernetes'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


ODD_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(["*", "root", "("]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "max", "parent", ""]), inner),
    max_leaves=4,
)
MANIFEST = {"kind": "ConfigMap", "metadata": {"name": "yunikorn-configs"}, "data": {"queues.yaml": FULL}}


def slots(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from slots(value)


@fuzz(400)
@given(st.data())
def test_no_wrong_value_makes_checking_raise(data):
    document = json.loads(json.dumps(data.draw(st.sampled_from([yaml.safe_load(FULL)] * 4 + [MANIFEST]))))
    for holder, key in data.draw(st.lists(st.sampled_from(list(slots(document))), min_size=1, max_size=3)):
        holder[key] = data.draw(ODD_VALUES)
    report = check_file(yaml.safe_dump(document).encode())
    assert set(report.errors) <= set(report.obstacles)


@fuzz(400)
@given(st.integers(0, len(FULL)), st.integers(0, 20), st.text(" \n\t:-*&<!|'\"[]{},#%?\\a1\0\ud800", max_size=6))
def test_no_damaged_text_makes_checking_raise(start, length, inserted):
    report = check(FULL[:start] + inserted + FULL[start + length :])
    assert (report.document is None) == bool(report.obstacles)


def test_a_fraction_of_cpu_is_not_rounded_but_pointed_to_vcore():
    report = check(queue("resources: {max: {cpu: 1.5}}"))
    assert "write it as" not in report.errors[0].message
    assert "processors are called 'vcore'" in report.warnings[0].message
