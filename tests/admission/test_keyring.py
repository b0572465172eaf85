"""The life of the self-signed certificates."""

from datetime import UTC, datetime, timedelta

import pytest

from shim.admission.keyring import (
    LIFETIME,
    MAX_KEPT,
    RENEW_BEFORE,
    SETTLING,
    KeyPair,
    bundle,
    decode,
    encode,
    issue,
    renewed,
    to_serve,
)
from shim.util.errors import UserError

HOSTS = ["hook.yunikorn.svc", "127.0.0.1"]
START = datetime(2030, 1, 1, tzinfo=UTC)


def test_a_successor_is_trusted_before_it_is_served_and_its_forerunner_until_it_expires():
    [first] = ring = renewed([], HOSTS, START)
    due = START + LIFETIME - RENEW_BEFORE
    assert to_serve(ring, HOSTS, START) == first
    assert renewed(ring, HOSTS, due - timedelta(seconds=1)) == ring
    [_, second] = ring = renewed(ring, HOSTS, due)
    assert bundle(ring) == first.pem + second.pem
    assert (to_serve(ring, HOSTS, due), to_serve(ring, HOSTS, due + SETTLING)) == (first, second)
    assert renewed(ring, HOSTS, due + SETTLING) == ring
    assert renewed(ring, HOSTS, START + LIFETIME) == [second]


def test_a_new_host_is_served_at_once_and_the_ring_stays_small():
    ring = []
    for number in range(MAX_KEPT + 2):
        ring = renewed(ring, [f"host-{number}"], START)
        assert to_serve(ring, [f"host-{number}"], START) == ring[-1]
    assert len(ring) == MAX_KEPT


def test_a_ring_survives_storage_and_shows_no_key():
    ring = renewed([], HOSTS, START)
    assert decode(encode(ring)) == ring
    assert "PRIVATE" not in repr(ring)


def test_a_damaged_ring_is_empty():
    one, other = issue(HOSTS, START), issue(HOSTS, START)
    mismatched, keyless = encode([KeyPair(one.certificate, other.key)]), encode([KeyPair(one.certificate, b"")])
    assert [decode(stored) for stored in (b"", b"\xff", b'{"version": 1}', mismatched, keyless)] == [[]] * 5


def test_another_format_is_not_overwritten():
    with pytest.raises(UserError, match="format version 2"):
        decode(b'{"version": 2}')
