"""Go's durations."""

import pytest

from shim.model.times import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("30s", 30), ("1h30m", 5400), ("1.5h", 5400), (".5s", 0.5), ("5.s", 5), ("-2m", -120), ("+250ms", 0.25),
     ("3us", 3e-6), ("3\N{MICRO SIGN}s", 3e-6), ("1m1ms", 60.001)],
)  # fmt: skip
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "s", ".s", "1d", "1 s", "1S", "1h-1m", "1e3s", "3000000h", "1s" * 100])
def test_not_durations(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)
