"""Selectors and tolerations match as in Kubernetes."""

import msgspec
import pytest

from shim.model.selectors import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
    Taint,
    Toleration,
    tolerated,
)

LABELS = {"zone": "a", "cores": "16", "blank": "", "huge": str(2**63)}


@pytest.mark.parametrize(
    ("key", "operator", "values", "expected"),
    [
        ("zone", "In", ("a", "b"), True),
        ("zone", "In", ("b",), False),
        ("blank", "In", ("",), True),
        ("absent", "In", ("",), False),
        ("zone", "NotIn", ("a",), False),
        ("absent", "NotIn", ("a",), True),
        ("blank", "Exists", (), True),
        ("absent", "Exists", (), False),
        ("blank", "DoesNotExist", (), False),
        ("absent", "DoesNotExist", (), True),
        ("cores", "Gt", ("9",), True),
        ("cores", "Gt", ("16",), False),
        ("cores", "Lt", ("0100",), True),
        ("cores", "Lt", ("16",), False),
        ("cores", "Gt", ("1.5",), False),
        ("cores", "Gt", ("1_0",), False),
        ("cores", "Gt", ("1", "2"), False),
        ("zone", "Gt", ("1",), False),
        ("huge", "Gt", ("1",), False),
        ("absent", "Lt", ("1",), False),
        ("zone", "Near", ("a",), False),
    ],
)
def test_requirement(key, operator, values, expected):
    assert Requirement(key, operator, values).matches(LABELS) is expected


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ({}, True),
        ({"matchLabels": {"zone": "a", "cores": "16"}}, True),
        ({"matchLabels": {"absent": ""}}, False),
        ({"matchLabels": {"zone": "a"}, "matchExpressions": [{"key": "cores", "operator": "DoesNotExist"}]}, False),
    ],
)
def test_a_label_selector_and_its_requirements_agree(selector, expected):
    decoded = msgspec.convert(selector, LabelSelector)
    assert decoded.matches(LABELS) is expected
    assert all(requirement.matches(LABELS) for requirement in decoded.requirements()) is expected


def test_node_selector_terms_are_alternatives_and_their_parts_must_all_hold():
    zone, name = Requirement("zone", "In", ("a",)), Requirement("metadata.name", "In", ("n1",))
    both = NodeSelector((NodeSelectorTerm((zone,), (name,)),))
    either = NodeSelector((NodeSelectorTerm((zone,)), NodeSelectorTerm((), (name,))))
    nodes = [("n1", LABELS), ("n1", {}), ("n2", LABELS), ("n2", {})]
    assert [both.matches(*node) for node in nodes] == [True, False, False, False]
    assert [either.matches(*node) for node in nodes] == [True, True, True, False]


def test_an_empty_node_selector_or_term_matches_no_node():
    assert not NodeSelector().matches("n1", LABELS)
    assert not NodeSelector((NodeSelectorTerm(),)).matches("n1", LABELS)


@pytest.mark.parametrize(
    ("toleration", "expected"),
    [
        (Toleration(operator="Exists"), True),
        (Toleration(operator="Exists", effect="NoExecute"), False),
        (Toleration("tier", "Exists", effect="NoSchedule"), True),
        (Toleration("other", "Exists"), False),
        (Toleration("tier", value="5"), True),
        (Toleration("tier", "Equal", "6"), False),
        (Toleration("tier"), False),
        (Toleration("tier", "Gt", "4"), True),
        (Toleration("tier", "Gt", "5"), False),
        (Toleration("tier", "Lt", "10"), True),
        (Toleration("tier", "Near", "5"), False),
    ],
)
def test_toleration(toleration, expected):
    assert toleration.tolerates(Taint("tier", "5", "NoSchedule")) is expected


@pytest.mark.parametrize(("value", "expected"), [("0", True), ("-3", True), ("05", False), ("+5", False), ("", False)])
def test_a_comparing_toleration_takes_only_plainly_written_integers(value, expected):
    assert Toleration("tier", "Lt", "10").tolerates(Taint("tier", value)) is expected


def test_one_matching_toleration_is_enough():
    taint = Taint("gpu", effect="NoSchedule")
    assert tolerated(taint, [Toleration("other"), Toleration("gpu")])
    assert not tolerated(taint, [])


def test_taints_are_shown_as_kubectl_does():
    assert [str(Taint("gpu", value, "NoSchedule")) for value in ("", "yes")] == ["gpu:NoSchedule", "gpu=yes:NoSchedule"]
