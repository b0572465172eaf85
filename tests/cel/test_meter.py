"""What selectors may cost over many devices."""

import pytest

from shim.cel import DeviceView, Evaluator, Meter, SelectorError

UUID = 'device.attributes["gpu.example.com"].uuid'


def gpu(number):
    return DeviceView("gpu.example.com", {"uuid": f"GPU-{number}"}, {}, False)


def test_a_costly_selector_is_stopped_after_a_few_different_devices_also_when_its_answers_are_cached():
    evaluator = Evaluator()
    selector = evaluator.compile(f"lists.range(900).map(i, i).size() > 0 && {UUID}.size() > 0")
    judged = []
    for meter in (Meter(), Meter()):
        count = 0
        with pytest.raises(SelectorError, match="too costly to evaluate on so many"):  # noqa: PT012
            for count in range(100):
                assert evaluator.matches(selector, gpu(count), meter)
        assert evaluator.matches(selector, gpu(0), meter)
        judged.append(count)
    assert judged[0] == judged[1] < 20


def test_an_ordinary_selector_is_never_stopped():
    evaluator = Evaluator()
    selector, meter = evaluator.compile(f"{UUID}.matches('^GPU-[0-9]+$')"), Meter()
    assert all(evaluator.matches(selector, gpu(number), meter) for number in range(2000))
