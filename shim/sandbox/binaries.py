"""Finds the control plane's programs, and installs them into the user's cache on first use."""

import asyncio
import fcntl
import os
import platform
import shutil
from pathlib import Path

from shim.util.errors import UserError

KUBERNETES_VERSION = "1.34"
REQUIRED = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
PROGRAMS = (*REQUIRED, "kubectl")
_PACKAGES = (f"kubernetes-server {KUBERNETES_VERSION}.*", f"kubernetes-client {KUBERNETES_VERSION}.*", "etcd")
_BRING_YOUR_OWN = f"put {', '.join(REQUIRED)} on PATH or in the folder that KUBEBUILDER_ASSETS names"


def find_binaries() -> dict[str, Path]:
    """Each program's path by name. Only kubectl may be absent."""
    assets = os.environ.get("KUBEBUILDER_ASSETS", "")
    if assets and not _search([assets]):  # A mistyped folder would otherwise test the default release unnoticed.
        raise UserError(f"KUBEBUILDER_ASSETS names {assets!r}, which holds none of {', '.join(PROGRAMS)}")
    found = _search([assets, *os.get_exec_path()])
    if all(name in found for name in REQUIRED):
        return found
    return _search([assets, str(_installed())])


def _search(folders: list[str]) -> dict[str, Path]:
    path = os.pathsep.join(filter(None, folders))
    return {name: Path(found).absolute() for name in PROGRAMS if (found := shutil.which(name, path=path))}


def _installed() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ykshim"
    target = cache / f"kubernetes-{KUBERNETES_VERSION}"
    if _is_complete(target):
        return target
    host = f"{platform.system()} {platform.machine()}"
    if host != "Linux x86_64":
        raise UserError(f"the sandbox can download Kubernetes only for Linux x86_64, not for {host}; {_BRING_YOUR_OWN}")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_complete(target):
                _install(target, staging=cache / "staging")
    except OSError as error:
        raise UserError(f"cannot install Kubernetes in {cache}: {error}") from error
    return target


def _is_complete(folder: Path) -> bool:
    return len(_search([str(folder)])) == len(PROGRAMS)


def _install(target: Path, staging: Path) -> None:
    """The target appears in one rename, so that an interrupted install is never taken for a finished one."""
    from shim.sandbox.download import DownloadError, download  # Slow to import, and needed once.

    for leftover in (staging, target):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        programs = asyncio.run(download(_PACKAGES, staging))
        for program in programs.iterdir():
            if program.name not in PROGRAMS:
                program.unlink()
        programs.rename(target)
    except DownloadError as error:
        raise UserError(
            f"cannot download Kubernetes from conda-forge: {error}; "
            f"behind a proxy set HTTPS_PROXY and SSL_CERT_FILE, or else {_BRING_YOUR_OWN}"
        ) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
