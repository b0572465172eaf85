"""Programs that tests need. One that is not on PATH is downloaded on first use, into the user's cache."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

CONDA_PACKAGES = {"helm": "kubernetes-helm", "prometheus": "prometheus"}


@cache
def program(name):
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ykshim" / name
    if found := shutil.which(name) or shutil.which(cached):
        return found
    from shim.sandbox.download import download

    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
        folder = Path(scratch)
        programs = _promtool(folder) if name == "promtool" else asyncio.run(download([CONDA_PACKAGES[name]], folder))
        (programs / name).rename(cached)
    return str(cached)


def _promtool(folder):
    """conda-forge lacks it. Debian's package is only unpacked, as installing it would start a server."""
    if not shutil.which("apt-get"):
        pytest.skip("promtool is not on PATH, and can be downloaded only with apt-get")
    update = "apt-get update -qq && " if os.geteuid() == 0 else ""
    fetch = (
        "{ apt-get download -qq promtool || apt-get download -qq prometheus; }"  # older releases have only the second
    )
    subprocess.run(f"{update}{fetch} && dpkg -x *.deb .", shell=True, cwd=folder, check=True)
    return folder / "usr" / "bin"
