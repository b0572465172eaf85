"""Quantities parse, round and cap as in Kubernetes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.model.quantity import INT64_MAX, NANO, QuantityError, nanos, round_up, spell, whole


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0", 0),
        ("007", 7 * NANO),
        ("+2", 2 * NANO),
        ("-1.5", -1_500_000_000),
        (".5", NANO // 2),
        ("1.", NANO),
        ("1.G", 10**9 * NANO),
        ("3n", 3),
        ("3u", 3_000),
        ("100m", NANO // 10),
        ("2k", 2_000 * NANO),
        ("1E", 10**18 * NANO),
        ("1E3", 1_000 * NANO),
        ("12e+6", 12_000_000 * NANO),
        ("5e-3", 5_000_000),
        ("1.5Gi", 1536 * 2**20 * NANO),
        ("0.1Ki", 102_400_000_000),
        ("7Ei", 7 * 2**60 * NANO),
        ("9007199254740993", (2**53 + 1) * NANO),
    ],
)
def test_values_are_exact(text, expected):
    assert nanos(text) == expected


@pytest.mark.parametrize(("text", "expected"), [("0.9n", 1), ("-0.1n", -1), ("1.0000000001", NANO + 1), ("1e-999", 1)])
def test_less_than_a_billionth_rounds_away_from_zero(text, expected):
    assert nanos(text) == expected


def test_only_binary_quantities_are_capped_when_parsed():
    assert nanos("8Ei") == -nanos("-9000Ei") == INT64_MAX * NANO
    assert nanos("18446744073709551616") == 2**64 * NANO


def millis(text):
    return round_up(nanos(text), NANO // 1000)


def test_units_round_away_from_zero_and_stay_within_an_int64():
    assert (millis("0.1m"), millis("1.0001"), whole("1m"), whole("1001m")) == (1, 1001, 1, 2)
    assert (millis("-0.1m"), whole("-1500m")) == (-1, -2)
    assert whole("1e999999999999") == millis("8Ei") == -whole("-1e30") == INT64_MAX


@pytest.mark.parametrize(
    "text", ["", " 1", "1 Gi", "1\n", "1K", "1ki", "1GB", "1mi", "1e", "1e1.5", "1.2.3", "--1", "1_0", "NaN", "٣"]
)
def test_malformed_text_is_refused(text):
    with pytest.raises(QuantityError, match="is not a quantity"):
        nanos(text)


def test_very_long_text_is_refused_with_a_short_message():
    with pytest.raises(QuantityError) as refused:
        nanos("9" * 1_000_000 + "x")
    assert len(str(refused.value)) < 200


def test_any_number_of_digits_is_read():
    many = 1_000_000
    assert whole("9" * 200) == whole("9" * many) == whole("9" * many + "Ki") == whole("1e" + "9" * many) == INT64_MAX
    assert nanos("0" * many + "2") == nanos("2" + "0" * many + f"e-{many}") == 2 * NANO
    assert nanos("1." + "0" * many + "1") == NANO + 1
    assert (nanos("0e" + "9" * many), nanos("1e-" + "9" * many)) == (0, 1)


@pytest.mark.parametrize("text", ["0", "1500m", "-250m", "3u", "1001n", "1000", "1536Mi", "-2Gi"])
def test_short_spellings_are_kept(text):
    assert spell(nanos(text)) == text


@given(st.integers(-INT64_MAX, INT64_MAX), st.sampled_from([1, 1_000, 10**6, NANO]))
def test_spelling_loses_nothing(count, unit):
    assert nanos(spell(count * unit)) == count * unit
