"""Settings that would leave a port or a token exposed. Nothing here opens a connection."""

from pathlib import Path

import pytest

from shim.cli.http_port import HttpPort
from shim.cli.run_flags import Security
from shim.util.addresses import Address
from shim.util.errors import UserError

REMOTE = Address("core.invalid", 9081)


def core_tls(core, cert, key, ca, insecure):
    return Security(core_client_cert=cert, core_client_key=key, core_ca=ca, core_insecure=insecure).core_tls(core)


def test_a_remote_core_needs_tls_or_the_insecure_flag():
    files = (Path("cert"), Path("key"), Path("ca"))
    assert core_tls(REMOTE, *files, insecure=False)
    assert core_tls(REMOTE, None, None, None, insecure=True) is None
    for core, given, complaint in (
        (REMOTE, (None, None, None), "or an explicit --core-insecure"),
        (REMOTE, (*files[:2], None), "--core-ca together"),
        (None, files, "needs --core:"),
    ):
        with pytest.raises(UserError, match=complaint):
            core_tls(core, *given, insecure=False)


def test_a_token_is_not_sent_in_plain_text_beyond_loopback(monkeypatch):
    monkeypatch.setenv("YKSHIM_TOKEN", "planted")
    HttpPort("localhost:1")
    with pytest.raises(UserError, match=r"not sent to .* in plain text"):
        HttpPort(str(REMOTE))


@pytest.mark.parametrize("content", [None, b"", b"planted\nplanted", b"planted\xff", b"planted" * 9999], ids=range(5))
def test_a_bad_token_file_is_not_quoted(content, tmp_path):
    path = tmp_path / "planted"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UserError, match="--token-file") as refused:
        HttpPort("localhost:1", path)
    assert "planted" not in str(refused.value)
