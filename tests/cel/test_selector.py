"""What is remembered between evaluations."""

import subprocess
import sys

import pytest

from shim.cel import DeviceView, SelectorError, compile_selector
from shim.cel.engine import Program


def gpu(driver="d.io", memory=1, **attributes):
    return DeviceView(driver, attributes, {"memory": memory * 10**9}, False)


@pytest.fixture
def evaluations(monkeypatch):
    seen, evaluate = [], Program.evaluate
    monkeypatch.setattr(Program, "evaluate", lambda program, device: seen.append(device) or evaluate(program, device))
    return seen


@pytest.mark.parametrize(
    "expression",
    [
        "device.attributes['d.io'].model == 'm1' && device.capacity['d.io'].memory.asInteger() == 1",
        "cel.bind(a, device.attributes['d.io'], has(a.model) && 'model' in a && a.?model.orValue('') == 'm1')",
        "device.driver == 'd.io' && device.attributes['d.io'].model.includes('m1')",
    ],
)
def test_a_fleet_costs_one_evaluation_per_value_read(evaluations, expression):
    selector = compile_selector(expression)
    assert sum(selector.matches(gpu(model=f"m{n % 4}", uuid=f"GPU-{n}")) for n in range(1000)) == 250
    assert len(evaluations) == 4


def test_a_selector_that_may_read_anything_is_evaluated_once_per_device(evaluations):
    selector = compile_selector("device.attributes['d.io'].exists(name, value, value == 3)")
    fleet = [gpu(index=n) for n in range(5)]
    assert [selector.matches(device) for device in fleet * 2] == [False, False, False, True, False] * 2
    assert len(evaluations) == 5


def test_errors_are_remembered_too(evaluations):
    selector = compile_selector("device.attributes['d.io'].absent")
    for index in range(3):
        with pytest.raises(SelectorError, match="no attribute"):
            selector.matches(gpu(index=index))
    assert len(evaluations) == 1


@pytest.mark.parametrize("reader", ["device.attributes['d.io'].x", "device.attributes[device.driver].x"])
def test_values_that_python_takes_for_equal_are_told_apart(reader):
    selector = compile_selector(f"{reader}.includes(true)")
    assert [selector.matches(gpu(x=x)) for x in (True, 1, (True,), (1,))] == [True, False, True, False]


def test_an_unqualified_name_belongs_to_the_driver():
    selector = compile_selector("has(device.attributes['d.io'].x)")
    assert selector.matches(gpu(x=1))
    assert not selector.matches(gpu("other.io", x=1))
    assert selector.matches(gpu("other.io", **{"d.io/x": 1}))


def test_an_expression_is_compiled_once():
    assert compile_selector("1 < 2") is compile_selector("1 < 2")


def test_the_library_is_not_loaded_before_the_first_selector():
    script = "import sys, shim.cel; print('cel_expr_python' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
