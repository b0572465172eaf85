"""Parsing `--nodes`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.autoscale.specs import GroupSpec, parse_specs
from shim.util.errors import UserError
from tests.support.fuzzing import fuzz


def test_only_the_first_dot_splits_and_the_order_is_kept():
    specs = parse_specs(["0:10:b.pool.z1", "2:2:a.pool.z1"])
    assert specs == (GroupSpec(0, 10, "b", "pool.z1"), GroupSpec(2, 2, "a", "pool.z1"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0:1:pool", "needs its namespace"),
        ("1:a.b", "the form is"),
        ("-1:1:a.b", "MIN must be"),
        ("0:2147483648:a.b", "MAX must be"),
        ("3:2:a.b", "above MAX"),
        ("0:1:.b", "namespace is empty"),
        ("0:1:a.", "name is empty"),
        ("0:1:a.B/c", "lower-case"),
        ("0:1:a." + "b" * 254, "longer than 253"),
        ("1:9:default.pool", "already given as 0:5:default.pool"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(text, cause):
    with pytest.raises(UserError, match=cause):
        parse_specs(["0:5:default.pool", text])


SIZES = st.sampled_from(["0", "1", "20", "-1", "", "\N{SUPERSCRIPT TWO}"])


@fuzz(100)
@given(st.text() | st.tuples(SIZES, SIZES, st.text("ab1..-:\n", max_size=8)).map(":".join))
def test_any_text_is_read_whole_or_refused_in_one_line(text):
    try:
        outcome = str(parse_specs([text])[0])
    except UserError as error:
        outcome = str(error)
    assert outcome.isprintable()
    assert outcome == text or outcome.startswith("--nodes ")
