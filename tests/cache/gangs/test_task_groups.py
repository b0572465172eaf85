"""The gang annotations: what they mean, and how mistakes in them are named."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.cache.gangs.task_groups import POLICY_PARAMETERS, read_groups, read_parameters, write_task_groups
from shim.core.intake.gangs import read_flat_gang
from shim.model.gangs import GangSpec, TaskGroup
from si_proto import si_pb2
from tests.support.fuzzing import fuzz
from tests.support.gangs import group


def read(groups, parameters=""):
    mistakes = []
    try:
        found = read_groups(groups if isinstance(groups, str) else json.dumps(groups), {}, mistakes)
    except (ValueError, RecursionError) as error:
        return None, str(error)
    policy = read_parameters({POLICY_PARAMETERS: parameters}, mistakes)
    return GangSpec(TaskGroup("/", len(found), groups=found), *policy), "; ".join(mistakes)


def test_keys_ignore_case_and_nulls_are_absent():
    written = {
        "NAME": "w",
        "minmember": "2",
        "MinResource": {"cpu": 0.5},
        "affinity": None,
        "tolerations": [{"Key": "k"}],
    }
    gang, mistakes = read([written], "gangSchedulingStyle=Hard placeholderTimeoutInSeconds=7")
    (only,) = gang.root.groups
    assert (only.min_member, only.min_resource, only.rules.tolerations[0].key) == (2, {"pods": 1, "vcore": 500}, "k")
    assert (gang.style, gang.timeout, mistakes) == ("Hard", 7, "")


@pytest.mark.parametrize(
    ("groups", "saying"),
    [
        ("[{", "truncated"),
        ("[" * 100_000, "recursion"),
        ({"name": "w"}, "Expected `array`"),
        ([{"name": "w", "minMember": 1}], "minResource"),
        ([group(size="three")], "minMember must be a whole number"),
        ([group(size=-1)], "minMember must be a whole number"),
        ([group("")], "needs a name"),
        ([group(), group()], "'w': another has the same name"),
        ([group(size=10_001)], "10000 members"),
        ([group(cpu="lots")], "'w': its minResource cannot be read"),
        ([group(cpu=-1)], "negative or too large amount of cpu"),
        ([group(minResource={"pods": 1})], "may not name pods"),
        ([group(topology={"key": ""})], "key of a node label"),
        ([group(topology={"key": "rack", "mode": "Maybe"})], "Maybe"),
        ([group(tolerations=[{"operator": "Exist"}])], "unknown operator 'Exist'"),
        ([group(topologySpreadConstraints=[{"maxSkew": 1}])], "no topologyKey"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_unusable_definition_is_named(groups, saying):
    gang, mistakes = read(groups)
    assert gang is None
    assert saying in mistakes


def test_lesser_mistakes_are_named_and_passed_over():
    gang, mistakes = read([group(nodeSelecter={})], "gangSchedulingStyle=hard placeholderTimeoutInSeconds=-1")
    assert (gang.style, gang.timeout) == ("", 0)
    assert all(part in mistakes for part in ("did you mean nodeSelector?", "=hard' is ignored", "=-1' is ignored"))


def containers(inner):
    return st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3)


KEYS = st.sampled_from(
    [*group(), "cpu", "labels", "topology", "key", "affinity", "nodeAffinity", "tolerations", "operator", "x"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.sampled_from(["1e99", "8Ei"]),
    containers,
    max_leaves=5,
)
DAMAGED = st.lists(st.dictionaries(KEYS, JSON, max_size=1).map(lambda damage: group() | damage), min_size=1, max_size=2)


@fuzz(300)
@given(DAMAGED | JSON.filter(bool) | st.text(min_size=1), st.text(max_size=20))
def test_any_text_gives_a_gang_that_the_core_accepts_or_a_short_complaint(groups, parameters):
    gang, mistakes = read(groups, parameters)
    assert len(mistakes) < 2000
    assert gang or mistakes
    if gang and (needed := [each.name for each in gang.root.groups if each.min_member]):
        request = si_pb2.AddApplicationRequest()
        write_task_groups(gang, request)
        assert [each.name for each in read_flat_gang(request).root.groups] == needed
