"""Users' text is safe to show."""

from hypothesis import given
from hypothesis import strategies as st

from shim.util.text import printable, shorten


def test_ordinary_text_in_any_script_is_unchanged():
    assert printable("größe 队列 [bold]") == "größe 队列 [bold]"


def test_control_characters_are_spelled_out():
    assert printable("a\nb\x1b[2J\u202e\ud800") == r"a\nb\x1b[2J\u202e\ud800"


@given(st.lists(st.integers(0, 0x10FFFF).map(chr)).map("".join))
def test_any_text_becomes_printable(text):
    assert printable(text).isprintable()


def test_shortened_text_fits_its_limit():
    assert [shorten("abcdef", limit) for limit in (6, 5, 3, 2, 0)] == ["abcdef", "ab...", "...", "..", ""]
