"""Resource amounts in the scheduler interface's units."""

import pytest

from shim.model.resources import add_into, from_quantities, kubernetes_name, spell_amount


def test_cpu_becomes_thousandths_of_a_vcore_and_the_rest_whole_units():
    quantities = {"cpu": "1.5", "memory": "1Gi", "hugepages-2Mi": "4Mi", "example.com/gpu": "2"}
    assert from_quantities(quantities) == {"vcore": 1500, "memory": 2**30, "hugepages-2Mi": 2**22, "example.com/gpu": 2}


def test_fractions_of_a_unit_round_up():
    assert from_quantities({"cpu": "100u", "memory": "100m"}) == {"vcore": 1, "memory": 1}


def test_subtracting_what_was_added_leaves_no_trace():
    total = {"vcore": 500}
    add_into(total, {"vcore": 250, "pods": 1, "memory": 0}, times=2)
    assert total == {"vcore": 1000, "pods": 2}
    add_into(total, {"vcore": 250, "pods": 1}, times=-2)
    assert total == {"vcore": 500}


@pytest.mark.parametrize(
    ("name", "amount", "shown"),
    [
        ("vcore", 2000, "cpu 2"),
        ("vcore", 1500, "cpu 1500m"),
        ("memory", 3 * 2**30, "memory 3Gi"),
        ("memory", 2**30 + 1, "memory 1073741825"),
        ("pods", 1024, "pods 1024"),
    ],
)
def test_amounts_are_shown_as_a_kubernetes_user_writes_them(name, amount, shown):
    assert f"{kubernetes_name(name)} {spell_amount(name, amount)}" == shown
