"""HOST:PORT."""

import pytest

from shim.util.addresses import parse_address


@pytest.mark.parametrize("text", ["127.0.0.1:0", "core.example:65535", "[::1]:9080"])
def test_an_address_reads_back_as_it_was_written(text):
    assert str(parse_address(text)) == text


def test_no_host_means_loopback():
    assert str(parse_address(":80")) == "127.0.0.1:80"


@pytest.mark.parametrize("text", ["", "9080", "host", "host:", "h:65536", "h:-1", "::1:80", "http://h:80", "a b:80"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="is not HOST:PORT"):
        parse_address(text)
