"""Generated selectors, against a model in Python and against the library's crashes."""

import contextlib
from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from shim.cel import DeviceView, Evaluator, SelectorError, Version
from shim.cel.cost import FUNCTIONS
from shim.cel.engine import Program
from tests.support.cel import matches
from tests.support.fuzzing import fuzz

values = st.sampled_from([0, 1, True, "a", Version("1.0.0"), (1, 2), (True,)])
names = st.sampled_from(["x", "y", "d/x", "e/x", "e/y"])
devices = st.builds(
    DeviceView,
    st.sampled_from("de"),
    st.dictionaries(names, values),
    st.dictionaries(names, st.integers(0, 2)),
    st.booleans(),
)


def filled(forms, *parts):
    return st.builds(str.format, st.sampled_from(forms), *parts)


def outcome(evaluate, device):
    try:
        return evaluate(device)
    except SelectorError:
        return None


sections = filled(
    ["device.{}", "cel.bind(v, device, v.{})", "dyn(device.{})", "[device][0].{}", "device.?{}.value()"],
    st.sampled_from(["attributes", "capacity"]),
)
domains = filled(
    ["{}.d", "{}['e']", "{}[device.driver]", "{}[?'d']", "cel.bind(v, {}, v.e)", "{}.?e.value()"], sections
)
probes = filled(
    [
        "has({}.x)",
        "'y' in {}",
        "{}.x == 1",
        "{}.x != 'a'",
        "{}.?x.orValue('b') in ['b', '?', 1]",
        "cel.bind(v, {}.x, 'b' == v || v < 'b')",
        "{}.?y.hasValue()",
        "size({}) == 1",
        "{}.exists(v, v == 'x')",
        "{}['x' + ''].includes(true)",
        "cel.bind(v, {}, [1].all(v, v == 1) && has(v.y))",
        "cel.bind(v, {}, v.x == v.y)",
    ],
    domains,
) | filled(["'d' in {}", "{} == {{}}", "has({}.e) == device.allowMultipleAllocations"], sections)


@fuzz(150)
@given(filled(["{}", "{} && {}", "({}) != ({})"], probes, probes), st.lists(devices, min_size=4, max_size=8))
def test_remembered_answers_are_those_of_a_fresh_evaluation_of_the_whole_device(expression, fleet):
    evaluator = Evaluator()
    selector, program = evaluator.compile(expression), Program(expression, is_selector=True)
    for device in fleet:
        answer, error, _ = program.evaluate(device)
        assert outcome(partial(evaluator.matches, selector), device) == (None if error else answer)


@fuzz(150)
@given(
    st.lists(st.integers(-3, 3), max_size=6),
    st.integers(-3, 3),
    st.sampled_from(["args", "item", "at", "key", "value", "list"]),
)
def test_rewritten_list_functions_agree_with_python_whatever_the_variable_is_called(items, wanted, name):
    positions = [at for at, item in enumerate(items) if item == wanted] or [-1]
    checks = [
        f"{items}.indexOf({name}) == {positions[0]}",
        f"{items}.lastIndexOf({name}) == {positions[-1]}",
        f"{items}.includes({name}) == {str(wanted in items).lower()}",
        f"{items}.isSorted() == {str(items == sorted(items)).lower()}",
        f"{items}.map(n, [n, {name}].sum()).sum() == {sum(items) + wanted * len(items)}",
        f"({items} + [{name}]).min() == {min([*items, wanted])}",
        f"({items} + [{name}]).max() == {max([*items, wanted])}",
        f"{items}.transformMap(i, n, n > {name}, n) == { ({i: n for i, n in enumerate(items) if n > wanted}) }",
        f"{items}.transformMapEntry(i, n, {{i: {name}}}) == {dict.fromkeys(range(len(items)), wanted)}",
    ]
    assert matches(f"cel.bind({name}, {wanted}, {' && '.join(checks)})", DeviceView("d", {}, {}, False))


def spelled(name, arity):
    holes = [f"({{{at}}})" for at in range(arity)]
    return f"{holes[0]}{name}({', '.join(holes[1:])})" if name.startswith(".") else f"{name}({', '.join(holes)})"


CALLS = [
    spelled(name, arity)
    for name, function in FUNCTIONS.items()
    for arity in range(5)
    if arity in function.arities and name.replace(".", "").isalpha()
]
SYNTAX = """
    [{},?{}] {{{}:{}}} {{?{}:{}}} ({})[{}] ({})[?{}] ({}).?x ({})+({}) ({})==({}) ({})in({}) ({})?({}):({}) ({})||({})
    ({}).map(v,{}) ({}).all(k,v,{}) ({}).sortBy(v,{}) ({}).transformMapEntry(k,v,{}) ({}).optMap(v,{}) cel.bind(v,{},{})
    ({}).sum() ({}).max() ({}).includes({})
""".split()  # noqa: SIM905
LEAVES = """
    v -1 2 9223372036854775807 1.5 'é%s' b'\\xff' null true [] [1,'a'] quantity('1') semver('1.0.0') ip('::1') device
    optional.none() optional.of(1) [optional.of('a')] {'x':optional.of(1)} device.attributes.d device.attributes.d.x
""".split()  # noqa: SIM905
expressions = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: filled(CALLS, *[inner] * 4) | filled(SYNTAX, *[inner] * 3),
    max_leaves=16,
)


@fuzz(300)
@given(expressions, devices)
def test_an_ill_typed_selector_gives_a_bool_or_a_selector_error(expression, device):
    with contextlib.suppress(SelectorError):
        assert isinstance(matches(f"cel.bind(v, 1, {expression})", device), bool)
