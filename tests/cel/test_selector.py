"""What is remembered between evaluations."""

import subprocess
import sys

import pytest

from shim.cel import DeviceView, Evaluator, SelectorError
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
def test_a_fleet_costs_at_most_one_evaluation_per_value_read(evaluations, expression):
    evaluator = Evaluator()
    selector = evaluator.compile(expression)
    assert sum(evaluator.matches(selector, gpu(model=f"m{n % 4}", uuid=f"GPU-{n}")) for n in range(1000)) == 250
    assert len(evaluations) <= 4


def test_a_selector_that_may_read_anything_is_evaluated_once_per_device(evaluations):
    evaluator = Evaluator()
    selector = evaluator.compile("device.attributes['d.io'].exists(name, value, value == 3)")
    fleet = [gpu(index=n) for n in range(5)]
    assert [evaluator.matches(selector, device) for device in fleet * 2] == [False, False, False, True, False] * 2
    assert len(evaluations) == 5


@pytest.mark.parametrize("test", ["{} == 'GPU-7'", "!('GPU-7' != {})", "{} in ['GPU-7', 'absent']"])
def test_strings_that_differ_from_every_literal_share_one_evaluation(evaluations, test):
    evaluator = Evaluator()
    selector = evaluator.compile(test.format("device.attributes['d.io'].uuid"))
    assert [n for n in range(1000) if evaluator.matches(selector, gpu(uuid=f"GPU-{n}"))] == [7]
    assert len(evaluations) == 2


def test_an_expression_that_is_no_selector_gives_the_values_of_an_attribute():
    evaluator = Evaluator()

    def derive(source):
        return evaluator.evaluate(evaluator.compile(source, is_selector=False), gpu(path="numa0/pci3"))

    assert derive("device.attributes['d.io'].path.split('/')") == ("numa0", "pci3")
    assert derive("1 + 1") == (2,)
    for source in ("1.5", "[1, 'a']", "{'a': 1}"):
        with pytest.raises(SelectorError, match="the result is"):
            derive(source)


def test_errors_are_remembered_too(evaluations):
    evaluator = Evaluator()
    selector = evaluator.compile("device.attributes['d.io'].absent")
    for index in range(3):
        with pytest.raises(SelectorError, match="no attribute"):
            evaluator.matches(selector, gpu(index=index))
    assert len(evaluations) == 1


@pytest.mark.parametrize("reader", ["device.attributes['d.io'].x", "device.attributes[device.driver].x"])
def test_values_that_python_takes_for_equal_are_told_apart(reader):
    evaluator = Evaluator()
    selector = evaluator.compile(f"{reader}.includes(true)")
    assert [evaluator.matches(selector, gpu(x=x)) for x in (True, 1, (True,), (1,))] == [True, False, True, False]


def test_an_unqualified_name_belongs_to_the_driver():
    evaluator = Evaluator()
    selector = evaluator.compile("has(device.attributes['d.io'].x)")
    assert evaluator.matches(selector, gpu(x=1))
    assert not evaluator.matches(selector, gpu("other.io", x=1))
    assert evaluator.matches(selector, gpu("other.io", **{"d.io/x": 1}))


def test_an_expression_is_compiled_once():
    assert Evaluator().compile("1 < 2") is Evaluator().compile("1 < 2")


def test_the_library_is_not_loaded_before_the_first_selector():
    script = "import sys, shim.cel; print('cel_expr_python' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
