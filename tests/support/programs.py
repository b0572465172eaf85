"""Programs that tests need. One that is not on PATH is downloaded from conda-forge on first use."""

import asyncio
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

PACKAGES = {"helm": "kubernetes-helm", "prometheus": "prometheus", "promtool": "prometheus"}


@cache
def program(name):
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ykshim"
    if found := shutil.which(name) or shutil.which(folder / name):
        return found
    from shim.sandbox.download import download

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        downloaded = asyncio.run(download([PACKAGES[name]], Path(scratch)))
        for each in (each for each, package in PACKAGES.items() if package == PACKAGES[name]):
            (downloaded / each).rename(folder / each)
    return str(folder / name)
