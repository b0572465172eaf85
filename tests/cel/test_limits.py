"""Selectors that never met the API server's cost check."""

import pytest

from shim.cel import DeviceView, Evaluator, SelectorError
from tests.support.cel import matches

DEVICE = DeviceView("d.io", {"name": "a" * 64}, {}, False)
COSTLY = "could cost more than the limit"


def repeated(seed, step, times, ending):
    """Binds x to the seed, and then again and again to the step."""
    return f"cel.bind(x, {seed}, " + f"cel.bind(x, {step}, " * times + ending + ")" * (times + 1)


HOSTILE = {
    "long": ("true" + " " * 10_240, "the limit is 10,240"),
    "parentheses": ("(" * 5000 + "true" + ")" * 5000, "nested too deeply"),
    "chain": ("1" + " + 1" * 2000 + " > 0", "nested too deeply"),
    "nested macros": ("[1].all(x, " * 25 + "true" + ")" * 25, "nested too deeply"),
    "expansion": (" || ".join(["{}.transformMap(k, v, v) == {}"] * 250), "expand to over 20,000 operations"),
    "string doubling": (repeated("'ab'", "x + x + x + x", 16, "x.size() > 0"), COSTLY),
    "list doubling": (repeated("[1]", "x + x + x + x", 16, "x.size() > 0"), COSTLY),
    "shared lists": (repeated("[1]", "[x, x, x, x]", 16, "x == x"), COSTLY),
    "shared lists in an error message": (repeated("[1]", "[x, x, x, x]", 16, "{?1: x} == {}"), COSTLY),
    "shared maps": (repeated("1", "{1: x, 2: x, 3: x, 4: x}", 16, "x == x"), COSTLY),
    "doubling by macro": ("['ab']" + ".map(x, x + x + x + x + x + x + x + x)" * 12 + " == []", COSTLY),
    "doubling by optional": ("optional.of('ab')" + ".optMap(x, x+x+x+x+x+x+x+x+x+x+x+x)" * 8 + ".hasValue()", COSTLY),
    "replace": (repeated("device.attributes['d.io'].name", "x.replace('a', x)", 3, "x == ''"), COSTLY),
    "join": (repeated("'abcdefgh'", "x.split('').join(x)", 5, "x == ''"), COSTLY),
    "format": (repeated("'ab'", "'%s%s%s%s'.format([x, x, x, x])", 16, "x == ''"), COSTLY),
    "quote": (repeated("'\"'", "strings.quote(strings.quote(x))", 16, "x == ''"), COSTLY),
    "flatten": (repeated("[1, 2, 3, 4]", "x.map(y, x).flatten()", 5, "x == []"), COSTLY),
    "range": ("lists.range(1000000000) == []", COSTLY),
    "computed range": ("lists.range(1000 * 1000) == []", "takes only a literal int"),
    "appending": ("lists.range(9000).map(x, x) == []", COSTLY),
    "all pairs": ("lists.range(100000).distinct() == []", COSTLY),
    "iterations": ("lists.range(200).all(x, lists.range(20).all(y, [1, 2, 3].all(z, true)))", "10,000 iterations"),
    "map entries": ("lists.range(65).transformMap(at, x, x) == {}", "over 64 map entries"),
    "large pattern": (r"'a'.matches(r'\pL{1000}')", "pattern too large"),
    "many classes": ("'a'.matches(r'(?i)" + r"\pL|" * 2000 + "')", "regular expressions cost"),
    "many patterns": (r"lists.range(1000).exists(n, ''.matches(r'\pL{9}' + string(n)))", "regular expressions cost"),
}


@pytest.mark.parametrize(("expression", "message"), HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_selector_is_refused(expression, message):
    with pytest.raises(SelectorError, match=message):
        matches(expression, DEVICE)


def test_cost_depends_on_the_device():
    evaluator = Evaluator()
    selector = evaluator.compile("cel.bind(x, device.attributes['d.io'].name, x.replace('a', x) != '')")
    assert evaluator.matches(selector, DEVICE)
    with pytest.raises(SelectorError, match=COSTLY):
        evaluator.matches(selector, DeviceView("d.io", {"name": "a" * 100_000}, {}, False))


@pytest.mark.parametrize(
    "expression",
    [
        " || ".join(f"device.attributes['d.io'].a0 == 'GPU-{n}'" for n in range(200)) + " || true",
        "!(device.attributes['d.io'].a0 in [" + ", ".join(f"'GPU-{n:036}'" for n in range(200)) + "])",
        "!device.attributes['d.io'].a0.matches('" + "|".join(f"GPU-{n:036}" for n in range(200)) + "')",
        "device.attributes.all(d, device.attributes[d].all(n, v, v.lowerAscii().split('-').all(p, p != '')))",
        "device.attributes['d.io'].all(n, v, v.matches('^[a-z]+$') && v.findAll('[a-z]').size() == 64)",
        "device.attributes['d.io'].transformMapEntry(n, v, {n + v: v}).size() == 32",
        repeated("1", "x + 1", 20, "x == 21"),
    ],
    ids=range(7),
)
def test_large_honest_selectors_run_on_the_largest_device(expression):
    assert matches(expression, DeviceView("d.io", {f"a{n}": "x" * 64 for n in range(32)}, {}, False))
