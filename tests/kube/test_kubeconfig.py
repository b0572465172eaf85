"""Finding and reading kubeconfigs, and what is said about bad ones."""

import base64
import json
from pathlib import Path

import pytest
import yaml

from shim.kube.client import connect
from shim.kube.credentials import load_credentials
from shim.kube.kubeconfig import MAX_FILE_BYTES, current_profile
from shim.util.errors import UserError
from tests.support.proxy import kubeconfig_of

SERVER = {"server": "https://127.0.0.1:1"}
SECRET = "s3cret-t0ken"
CLEAN = kubeconfig_of(SERVER, {"token": SECRET})
NOT_PEM = base64.b64encode(SECRET.encode()).decode()
ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def write(path, document):
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(document))
    return str(path)


async def complaint(path):
    with pytest.raises(UserError) as raised:
        await connect(str(path))
    assert SECRET not in str(raised.value)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_sources_are_tried_in_order(tmp_path, monkeypatch):
    def named(name):
        return kubeconfig_of({"server": name}, {})

    with pytest.raises(UserError, match="pass --kubeconfig, set KUBECONFIG"):
        current_profile(None)
    write(tmp_path / ".kube/config", named("home"))
    assert current_profile(None).cluster.server == "home"
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    assert current_profile(None).cluster.server == "https://[::1]:6443"
    assert current_profile(None).user.token_file.endswith("serviceaccount/token")
    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "variable", named("variable")))
    assert current_profile(None).cluster.server == "variable"
    assert current_profile(write(tmp_path / "a:flag", named("flag"))).cluster.server == "flag"


def test_in_a_list_the_first_file_wins_and_file_names_are_relative_to_their_own(tmp_path):
    first = kubeconfig_of({**SERVER, "certificate-authority": "ca.crt"}, {}) | {"users": None}
    plugin = {"command": "./login", "apiVersion": "v1", "env": None}
    second = kubeconfig_of({"server": "second"}, {"tokenFile": "token", "exec": plugin}) | {"current-context": "other"}
    profile = current_profile(f"absent::{write(tmp_path / 'a/config', first)}:{write(tmp_path / 'b/config', second)}")
    assert profile.cluster.server == SERVER["server"]
    assert Path(profile.cluster.certificate_authority) == tmp_path / "a/ca.crt"
    assert Path(profile.user.token_file) == tmp_path / "b/token"
    assert Path(profile.user.exec.command) == tmp_path / "b/login"


def test_a_context_can_be_chosen(tmp_path):
    other = {"name": "other", "context": {"cluster": "test", "namespace": "team"}}
    path = write(tmp_path / "config", CLEAN | {"contexts": [*CLEAN["contexts"], other]})
    profiles = current_profile(path), current_profile(path, "other")
    assert [(one.user.token, one.namespace) for one in profiles] == [(SECRET, ""), ("", "team")]


@pytest.mark.parametrize(
    "content",
    [
        yaml.safe_dump(CLEAN).encode("utf-8-sig"),
        yaml.safe_dump(CLEAN, line_break="\r\n").encode(),
        yaml.safe_dump(CLEAN, line_break="\r\n").encode("utf-16"),
        json.dumps(CLEAN, indent="\t").encode(),
        json.dumps(CLEAN, indent="\t").encode("utf-16"),
        f"current-context: repeated\n{yaml.safe_dump(CLEAN)}---\n".encode(),
    ],
    ids=["bom", "crlf", "utf-16", "json with tabs", "utf-16 json", "a repeated key"],
)
def test_files_from_other_editors_read_like_clean_ones(tmp_path, content):
    path = tmp_path / "config"
    clean = current_profile(write(path, CLEAN))
    path.write_bytes(content)
    assert current_profile(str(path)) == clean


async def test_a_file_that_cannot_be_read(tmp_path):
    assert await complaint(tmp_path / "no") == f"cannot read kubeconfig {tmp_path}/no: No such file or directory"
    assert await complaint(tmp_path) == f"cannot read kubeconfig {tmp_path}: Is a directory"


BAD_FILES = {
    "sets no current-context": b"",
    "line 2: not valid YAML": f"users:\n- token: {SECRET}: [".encode(),
    "Expected `object`, got `str`": SECRET.encode(),
    "got `int` - at `$.clusters`": b"clusters: 3",
    "not UTF-8 text": b"\x80\x81\x82",
    "nesting is deeper": b"[" * 1000,
    "aliases expand to more than": ALIAS_BOMB.encode(),
    "larger than the limit": bytes(MAX_FILE_BYTES + 1),
    "no context named 'gone'": json.dumps(CLEAN | {"current-context": "gone"}).encode(),
    "no cluster named 'test'": json.dumps(CLEAN | {"clusters": []}).encode(),
    "no user named 'test'": json.dumps(CLEAN | {"users": []}).encode(),
}


@pytest.mark.parametrize("cause", BAD_FILES)
async def test_a_malformed_file(tmp_path, cause):
    path = tmp_path / "config"
    path.write_bytes(BAD_FILES[cause])
    message = await complaint(path)
    assert cause in message
    assert str(path) in message


@pytest.mark.parametrize(
    ("cluster", "user", "cause"),
    [
        ({"server": ""}, {}, "gives no server"),
        ({"server": f"https://me:{SECRET}@127.0.0.1:port"}, {}, "server address is not a valid"),
        ({"proxy-url": f"socks4://me:{SECRET}@127.0.0.1:1"}, {}, "proxy address is not a valid"),
        ({"certificate-authority": "gone.crt"}, {}, "gone.crt: No such file"),
        ({"certificate-authority-data": "!"}, {}, "certificate-authority-data is not base64"),
        ({"certificate-authority-data": NOT_PEM}, {}, "no valid PEM certificate"),
        ({}, {"client-key-data": NOT_PEM}, "must be given together"),
        ({}, {"client-certificate-data": NOT_PEM, "client-key-data": NOT_PEM}, "not a matching, unencrypted PEM pair"),
        ({}, {"as-uid": "7"}, "need a user name in `as`"),
        ({}, {"tokenFile": "gone"}, "cannot read token file"),
        ({}, {"token": f"{SECRET}\nX: y"}, "holds a line break"),
        ({}, {"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}}, "auth-provider gave no token"),
        ({}, {"auth-provider": {"name": "azure"}}, "auth-provider gave no token"),
    ],
)
async def test_a_bad_setting(write_kubeconfig, cluster, user, cause):
    assert cause in await complaint(write_kubeconfig(SERVER | cluster, user))


@pytest.mark.parametrize(
    ("server", "exempt", "proxied"),
    [
        ("https://api.example", "", True),
        ("https://api.example", "other,.example", False),
        ("https://192.0.2.7", "other, 192.0.2.0/24", False),
        ("https://127.0.0.1", "", False),
        ("http://api.example", "", False),
    ],
)
async def test_proxies_from_the_environment(write_kubeconfig, monkeypatch, server, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    credentials = await load_credentials(write_kubeconfig({"server": server}, {}))
    assert credentials.endpoint.proxy == ("http://127.0.0.1:3128" if proxied else "")
