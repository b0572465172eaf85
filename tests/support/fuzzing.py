"""Tests with generated input. FUZZ=N runs N times their examples, from FUZZ_SEED or else a new seed."""

import os
import secrets

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st

FACTOR = int(os.environ.get("FUZZ") or 0)
SEED = int(os.environ.get("FUZZ_SEED") or secrets.randbits(32))


def fuzz(examples):
    """Goes above `@given`, in place of `@settings`."""

    def decorate(test):
        test = settings(max_examples=examples * (FACTOR or 1))(test)
        return pytest.mark.fuzz(seed(SEED)(test) if FACTOR else test)

    return decorate


@st.composite
def damaged(draw, texts):
    """One of `texts` with a few pieces cut out, repeated, or replaced by what parsers trip on."""
    text = draw(texts)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        end = min(len(text), start + draw(st.integers(0, 3)))
        awkward = st.text(
            " \n\0-+.,:/=!()[]{}\"'\\_e09\N{SUPERSCRIPT TWO}\N{ARABIC-INDIC DIGIT ONE}é\udc80", max_size=3
        )
        repeated = st.sampled_from([2, 70, 5000]).map(text[start:end].__mul__)
        text = text[:start] + draw(awkward | repeated) + text[end:]
    return text
