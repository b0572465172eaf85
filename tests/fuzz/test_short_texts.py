"""The parsers of one-line texts read what is well formed, and refuse the rest with their own error."""

import math
from contextlib import suppress
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from shim.admin.exposure import parse_origin
from shim.autoscale.specs import MAX_SIZE, GroupSpec, parse_specs
from shim.model.quantity import INT64_MAX, NANO, QuantityError, nanos, whole
from shim.model.selectors import parse_selector
from shim.model.times import parse_duration
from shim.util.addresses import Address, is_loopback, parse_address
from shim.util.errors import UserError
from tests.support.fuzzing import damaged, fuzz

FACTORS = {"": 1, "n": Fraction(1, NANO), "m": Fraction(1, 1000), "k": 1000, "E": 10**18, "Ki": 2**10, "Gi": 2**30}
FACTORS |= {"e3": 1000, "E+2": 100, "e-11": Fraction(1, 10**11)}
SECONDS = {"ms": Fraction(1, 1000), "s": 1, "m": 60, "h": 3600}
REQUIREMENTS = {
    "{0}": ("Exists", 0),
    "! {0}": ("DoesNotExist", 0),
    "{0}={1}": ("In", 1),
    "{0} == {1}": ("In", 1),
    "{0}!={1}": ("NotIn", 1),
    "{0} in ({1}, {2})": ("In", 2),
    "{0} notin({1},{2})": ("NotIn", 2),
}

numbers = st.builds("{}.{}".format, st.integers(0, 9999), st.integers(0, 999)) | st.integers(0, 9999).map(str)
labels = st.text("ab01", min_size=1, max_size=4) | st.sampled_from(["a-b", "in", "notin"])
quantities = st.tuples(numbers, st.sampled_from(list(FACTORS)))
terms = st.lists(st.tuples(numbers, st.sampled_from(list(SECONDS))), min_size=1, max_size=4)
keys = labels | labels.map("example.com/{}".format)
requirements = st.lists(st.tuples(st.sampled_from(list(REQUIREMENTS)), keys, labels, labels), min_size=1, max_size=3)
addresses = st.builds(Address, labels | st.ip_addresses().map(str), st.integers(0, 65535))
specs = st.builds(GroupSpec, st.integers(0, 9), st.integers(9, MAX_SIZE), labels, labels | labels.map("{}.z1".format))


def duration_text(terms):
    return "".join(map("".join, terms))


def selector_text(requirements):
    return ",".join(form.format(*words) for form, *words in requirements)


@fuzz(100)
@given(quantities)
def test_a_quantity_is_its_exact_value_rounded_up(quantity):
    number, suffix = quantity
    assert (
        nanos(number + suffix) == math.ceil(Fraction(number) * FACTORS[suffix] * NANO) == -nanos(f"-{number}{suffix}")
    )


@fuzz(100)
@given(damaged(quantities.map("".join)))
def test_a_damaged_quantity_is_refused_or_fits_an_int64(text):
    with suppress(QuantityError):
        assert abs(whole(text)) <= INT64_MAX
        assert text.isascii()


@fuzz(100)
@given(terms)
def test_a_duration_is_the_sum_of_its_terms(terms):
    assert parse_duration(duration_text(terms)) == float(sum(Fraction(size) * SECONDS[unit] for size, unit in terms))


@fuzz(100)
@given(damaged(terms.map(duration_text)))
def test_a_damaged_duration_is_refused_or_fits_an_int64(text):
    seconds = read(parse_duration, text, "duration")
    assert seconds is None or abs(seconds) <= INT64_MAX / NANO


@fuzz(100)
@given(requirements)
def test_a_selector_keeps_its_requirements_apart(requirements):
    parsed = parse_selector(selector_text(requirements)).match_expressions
    for requirement, (form, key, *values) in zip(parsed, requirements, strict=True):
        operator, count = REQUIREMENTS[form]
        assert (requirement.key, requirement.operator, list(requirement.values)) == (key, operator, values[:count])


@fuzz(100)
@given(damaged(requirements.map(selector_text)))
def test_a_damaged_selector_is_refused_or_has_values_that_a_label_could_have(text):
    if selector := read(parse_selector, text, "is not a label requirement"):
        for value in (value for requirement in selector.match_expressions for value in requirement.values):
            assert len(value) <= 63
            assert " " not in value


@fuzz(100)
@given(addresses)
def test_an_address_survives_being_written(address):
    assert parse_address(str(address)) == address


@fuzz(100)
@given(damaged(addresses.map(str)))
def test_a_damaged_address_is_refused_or_can_be_given_to_a_resolver(text):
    if address := read(parse_address, text, "is not HOST:PORT"):
        assert address.host.encode("idna")
        assert is_loopback(parse_address(str(address)).host) == is_loopback(address.host)


@fuzz(100)
@given(damaged(addresses.map("https://{}".format)))
def test_a_damaged_origin_is_refused_or_has_one_spelling(text):
    if origin := read(parse_origin, text, "--allow-origin"):
        assert parse_origin(origin) == origin


@fuzz(100)
@given(specs)
def test_a_node_group_survives_being_written(spec):
    assert parse_specs([str(spec)]) == (spec,)


def read(parse, text, complaint):
    """None if it is refused in the parser's own words."""
    try:
        return parse(text)
    except (ValueError, UserError) as error:
        if complaint not in str(error):
            raise
        return None
