"""Label selectors in their text form."""

import pytest

from shim.model.selectors import parse_selector

LABELS = {"pool": "gpu", "example.com/zone": "a", "empty": ""}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("pool=gpu", True),
        ("pool == cpu", False),
        ("pool!=cpu, example.com/zone in (a, b)", True),
        ("example.com/zone notin (a),pool", False),
        ("!spot,empty=", True),
        ("!pool", False),
    ],
)
def test_reads_what_kubectl_reads(text, matches):
    assert parse_selector(text).matches(LABELS) is matches


@pytest.mark.parametrize("text", ["", "pool=gpu,", "pool=a b", "zone in ()", "zone in (a", "=gpu", "pool>1"])
def test_names_the_part_that_it_cannot_read(text):
    with pytest.raises(ValueError, match="is not a label requirement"):
        parse_selector(text)
