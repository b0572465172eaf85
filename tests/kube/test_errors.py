"""Refusals are read from whatever the server or a proxy sent."""

import pytest
from freezegun import freeze_time

from shim.kube.errors import MAX_MESSAGE_LENGTH, MAX_RETRY_AFTER, refusal


def test_a_status_in_a_watch_carries_its_own_code_and_pause():
    error = refusal(b'{"code": 429, "message": "slow down", "details": {"retryAfterSeconds": 4}}')
    assert (error.status, error.pause, error.transient) == (429, 4, True)
    assert str(error) == "429 TooManyRequests: slow down"


@pytest.mark.parametrize("body", [b"<html>\n\x1b[2J\xff" + b"x" * 10_000, b"[" * 10_000, b'{"message": "a\\nb"}', b""])
def test_any_body_gives_one_short_line(body):
    text = str(refusal(body, 502))
    assert text.startswith("502 BadGateway")
    assert text.isprintable()
    assert len(text) <= MAX_MESSAGE_LENGTH


@freeze_time("2030-01-01 00:00:00")
@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("9" * 400, MAX_RETRY_AFTER),
        ("Tue, 01 Jan 2030 00:00:30 GMT", 30),
        ("Mon, 01 Jan 2029 00:00:00 GMT", 0),
        ("soon", 0),
        (None, 0),
    ],
)
def test_retry_after(header, seconds):
    assert refusal(b"", 429, header).pause == seconds
