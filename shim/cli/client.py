"""How commands find a running scheduler, and the flags that say where it is."""

import json
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import typer

from shim.cli.failures import NotListening, Unavailable
from shim.cli.flags import FlagGroup, Installation, flag
from shim.cli.http_port import HttpPort
from shim.cli.output import complain
from shim.model.visibility import GROUP
from shim.util.errors import UserError

if TYPE_CHECKING:
    from shim.cli.cluster import Cluster

LOCAL_SERVER = "http://127.0.0.1:9080"


class Client(FlagGroup, AbstractContextManager["Client"], heading="Connection"):
    kubeconfig: str | None = Installation.kubeconfig
    context: str | None = flag(None, "The kubeconfig context to use.", "NAME")
    server: str | None = flag(
        None, "URL of a scheduler's HTTP port, to ask instead of going through the API server.", "URL"
    )
    token_file: Path | None = flag(
        None, "File with a Kubernetes token for --server. Without it, YKSHIM_TOKEN is used.", "FILE"
    )
    ca_file: Path | None = flag(None, "CA certificates for an https:// --server.", "FILE")

    def __init__(self, **flags: object) -> None:
        super().__init__(**flags)
        self._no_cluster = ""  # why the local port is asked instead
        self._cluster_answered = False

    def use_namespace(self, given: str | None) -> str:
        """It is the one that is asked about if the user may not see the whole cluster. Gives it, or the context's."""
        if given and not re.fullmatch(r"[a-z0-9-]{1,63}", given):
            raise UserError(f"{given!r} is not the name of a namespace")
        transport = self.transport
        if isinstance(transport, HttpPort):
            return given or "default"
        transport.namespace = given or transport.namespace
        return transport.namespace

    def warn_if_confined(self) -> None:
        """After a request for every namespace, of which the user may see only one."""
        if not isinstance(transport := self.transport, HttpPort) and transport.confined:
            typer.echo(f"Showing namespace {transport.namespace} only, as you may not see all of them.", err=True)

    def items(self, path: str, parameters: Mapping[str, str] | None = None) -> list[Any]:
        items = self.get(path, parameters, expect="items")["items"]
        if not isinstance(items, list):
            raise self._foreign()
        return items

    def get(self, path: str, parameters: Mapping[str, str] | None = None, *, expect: str) -> dict[str, Any]:
        """`path` is below /api/v1, and empty parameters are left out. ykshim's reply has the key `expect`."""
        query = urlencode({name: value for name, value in (parameters or {}).items() if value}, errors="replace")
        return self._decode(self.request(quote(path, errors="replace") + (f"?{query}" if query else "")), expect)

    def post(self, path: str, body: bytes, *, expect: str) -> dict[str, Any]:
        return self._decode(self.request(path, body), expect)

    def request(self, target: str, body: bytes | None = None) -> bytes:
        try:
            return self.transport.request(target, body)
        except NotListening:
            if self._no_cluster:
                raise Unavailable(f"found no scheduler: {self._no_cluster}; and nothing is at {LOCAL_SERVER}") from None
            raise

    @cached_property
    def cluster(self) -> "Cluster":
        from shim.cli.cluster import Cluster

        return Cluster(self.kubeconfig, self.context)

    @cached_property
    def transport(self) -> "HttpPort | Cluster":
        """A cluster that was not asked for by a flag gives way to a local `ykshim run` if it has no scheduler."""
        if self.server:
            return HttpPort(self.server, self.token_file, self.ca_file)
        try:
            has_scheduler, self._cluster_answered = self.cluster.has_scheduler(), True
            if has_scheduler:
                return self.cluster
            self._no_cluster = (
                f"{self.cluster.url} does not serve {GROUP} (install the Helm chart, or give --server; if it is "
                "installed, no replica is ready or the API server cannot reach one, and their logs say why)"
            )
        except UserError as error:
            self._no_cluster = str(error)
            if "cluster" in vars(self) and not (self.kubeconfig or self.context):
                complain(f"{error}; trying {LOCAL_SERVER}")
        if self.kubeconfig or self.context:
            raise UserError(self._no_cluster)
        return HttpPort(LOCAL_SERVER, self.token_file, self.ca_file)

    @property
    def api_server(self) -> "Cluster | None":
        """The scheduler's own, if it is known. The default kubeconfig says nothing about a --server."""
        transport = self.transport
        if not isinstance(transport, HttpPort):
            return transport
        return self.cluster if self._cluster_answered or self.kubeconfig or self.context else None

    def __exit__(self, *_: object) -> None:
        if "cluster" in vars(self):
            self.cluster.close()

    def _decode(self, body: bytes, expect: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(reply := json.loads(body), dict) and expect in reply:
                return reply
        raise self._foreign()

    def _foreign(self) -> UserError:
        return UserError(f"the reply of {self.transport.url} is not ykshim's")
