"""Running a kubeconfig's exec credential plugin.

The `kubernetes` package's loader only logs a plugin's failure and carries on without credentials, and it cannot stop
a plugin that hangs.
"""

import asyncio
import contextlib
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE
from datetime import datetime

import msgspec

from shim.kube.kubeconfig import Cluster, ExecPlugin
from shim.model.meta import Slim
from shim.util.errors import UserError
from shim.util.text import shorten

PLUGIN_DEADLINE = 30.0
LOGIN_DEADLINE = 600.0  # at a terminal, where it may ask for a password or show a code
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class Issued(Slim, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Slim, frozen=True):
    api_version: str
    status: Issued


async def run_plugin(plugin: ExecPlugin, cluster: Cluster) -> Issued:
    name = f"credential plugin {plugin.command}"
    try:
        reply = msgspec.json.decode(await _output(name, plugin, cluster), type=_ExecCredential)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} did not print an ExecCredential: {error}") from None
    if reply.api_version != plugin.api_version:
        raise UserError(f"{name} speaks {reply.api_version}, but the kubeconfig asks for {plugin.api_version}")
    if not (reply.status.token or (reply.status.client_certificate_data and reply.status.client_key_data)):
        raise UserError(f"{name} printed neither a token nor a client certificate with its key")
    return reply.status


async def _output(name: str, plugin: ExecPlugin, cluster: Cluster) -> bytes:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0) and os.isatty(2)
    deadline = LOGIN_DEADLINE if interactive else PLUGIN_DEADLINE
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=_environment(plugin, cluster, interactive),
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            stderr=None if interactive else PIPE,
            start_new_session=not interactive,
        )
    except OSError as error:
        raise UserError(" ".join(f"cannot run {name}: {error.strerror}. {plugin.install_hint}".split())) from None
    try:
        async with asyncio.timeout(deadline):
            output, complaints = await process.communicate()
    except TimeoutError:
        raise UserError(f"{name} gave no answer within {deadline:.0f} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                (os.kill if interactive else os.killpg)(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        last_line = (b"see above" if interactive else complaints).decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"{name} failed with status {process.returncode}: {shorten(last_line, 300) or 'no message'}")
    return output


def _environment(plugin: ExecPlugin, cluster: Cluster, interactive: bool) -> dict[str, str]:
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        config = next((one.extension for one in cluster.extensions if one.name == _PLUGIN_EXTENSION), None)
        spec["cluster"] = msgspec.to_builtins(msgspec.structs.replace(cluster, extensions=())) | {"config": config}
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    extra = {variable.name: variable.value for variable in plugin.env}
    return {**os.environ, **extra, "KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode()}
