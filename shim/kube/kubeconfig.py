"""Finding, reading and merging kubeconfig files, down to the cluster and user of the current context.

The `kubernetes` package's `KubeConfigMerger` lets the last file choose the context, where kubectl lets the first, and
it cannot read UTF-16, JSON indented with tabs, or an empty file.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from shim.model import yamltext
from shim.util.errors import UserError
from shim.util.files import read_bounded

MAX_FILE_BYTES = 4 * 2**20
MAX_VALUES = 200_000
SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class _Section(msgspec.Struct, rename="kebab", frozen=True, omit_defaults=True):
    pass


class Variable(_Section, frozen=True):
    name: str
    value: str = ""


class ExecPlugin(_Section, rename="camel", frozen=True):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class Extension(_Section, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(_Section, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class User(_Section, frozen=True):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: ExecPlugin | None = None
    auth_provider: dict[str, Any] | None = None
    act_as: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class _Context(_Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section, frozen=True):
    name: str = ""
    cluster: Cluster = Cluster()
    user: User = User()
    context: _Context = _Context()


class _File(_Section, frozen=True):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass(frozen=True)
class Profile:
    """Where to connect and as whom, with absolute file names. `origin` names the source for messages."""

    origin: str
    cluster: Cluster
    user: User
    namespace: str = ""


def current_profile(explicit: str | None, context: str | None = None) -> Profile:
    """From the given path, else KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    if listed := explicit or os.environ.get("KUBECONFIG"):
        return _merge(_paths(listed), context)
    if not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_cluster()
    default = Path("~/.kube/config").expanduser()
    if not os.path.lexists(default):
        raise UserError(f"no cluster to connect to: pass --kubeconfig, set KUBECONFIG or create {default}")
    return _merge([default], context)


def read_file(path: Path, what: str) -> bytes:
    return read_bounded(path, MAX_FILE_BYTES, what)


def _paths(listed: str) -> list[Path]:
    """As with kubectl, a list may name files that do not exist, as long as one does."""
    names = [listed] if os.path.lexists(listed) else filter(None, listed.split(os.pathsep))
    paths = [Path(os.path.expanduser(name)) for name in names]  # noqa: PTH111 (Path's raises for an unknown user)
    return [path for path in paths if os.path.lexists(path)] or paths or [Path(listed)]


def _in_cluster() -> Profile:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server, certificate_authority=f"{SERVICE_ACCOUNT}/ca.crt")
    return Profile("the pod's service account", cluster, User(token_file=f"{SERVICE_ACCOUNT}/token"))


def _merge(paths: list[Path], chosen: str | None) -> Profile:
    """The first file to set a value or define a name wins."""
    origin = f"kubeconfig {os.pathsep.join(map(str, paths))}"
    files = [(path.absolute().parent, _parse(path)) for path in paths]

    def find(section: str, name: str) -> tuple[Path, _Entry]:
        entries = {one.name: (at, one) for at, file in reversed(files) for one in getattr(file, f"{section}s")}
        if name not in entries:
            raise UserError(f"{origin} has no {section} named {name!r}")
        return entries[name]

    current = chosen or next((file.current_context for _, file in files if file.current_context), "")
    if not current:
        raise UserError(f"{origin} sets no current-context")
    context = find("context", current)[1].context
    folder, entry = find("cluster", context.cluster)
    cluster = _anchored(entry.cluster, folder, ["certificate_authority"])
    if not cluster.server:
        raise UserError(f"{origin} gives no server for cluster {context.cluster!r}")
    if not context.user:
        return Profile(origin, cluster, User(), context.namespace)
    folder, entry = find("user", context.user)
    user = _anchored(entry.user, folder, ["token_file", "client_certificate", "client_key"])
    if user.exec and os.sep in user.exec.command:
        user = msgspec.structs.replace(user, exec=_anchored(user.exec, folder, ["command"]))
    return Profile(origin, cluster, user, context.namespace)


_S = TypeVar("_S", bound=_Section)


def _anchored(section: _S, folder: Path, fields: Iterable[str]) -> _S:
    """File names are relative to the kubeconfig that holds them."""
    paths = {field: str(folder / name) for field in fields if (name := getattr(section, field))}
    return msgspec.structs.replace(section, **paths)


def _parse(path: Path) -> _File:
    try:
        document = next(yamltext.parse(yamltext.decode(read_file(path, "kubeconfig")), MAX_VALUES), None)
        return msgspec.convert((document and _without_nulls(document)) or {}, _File)
    except (yamltext.YamlError, msgspec.ValidationError) as error:
        raise UserError(f"kubeconfig {path} is malformed: {error}") from None


def _without_nulls(node: yamltext.Node) -> object:
    """kubectl writes `null` for what is unset, and allows a key to be repeated. An extension is passed on as it is."""
    if isinstance(node, yamltext.Map):
        return {
            key: yamltext.to_plain(value) if key == "extension" else _without_nulls(value)
            for key, value in node.entries.items()
            if not yamltext.is_null(value)
        }
    return list(map(_without_nulls, node.items)) if isinstance(node, yamltext.Seq) else node.value
