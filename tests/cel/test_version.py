"""Semantic versions."""

import itertools

import pytest

from shim.cel import Version

ASCENDING = ["0.9.9", "1.0.0-2", "1.0.0-10", "1.0.0-B", "1.0.0-a", "1.0.0-a.1", "1.0.0-a.b", "1.0.0", "1.2.0", "1.10.0"]


def test_order():
    for low, high in itertools.combinations(map(Version, ASCENDING), 2):
        assert low < high
        assert high >= low
        assert low != high


def test_build_metadata_does_not_count():
    assert len({Version("1.0.0+a"), Version("1.0.0+007"), Version("1.0.0")}) == 1


@pytest.mark.parametrize(
    "text", ["", "1.2", "v1.2.3", "01.2.3", "1.2.3-01", "1.2.3-", "1.2.3+", "1.2.3\n", f"{2**64}.0.0", "1.2.3-a..b"]
)
def test_malformed_text_is_refused(text):
    with pytest.raises(ValueError, match="is not a semantic version"):
        Version(text)
