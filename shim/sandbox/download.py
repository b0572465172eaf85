"""Fetches packages from conda-forge, with a progress display."""

from collections.abc import Sequence
from pathlib import Path

import rattler
from rattler.exceptions import GatewayError, InstallerError, IoError, SolverError
from rattler.install import InstallerReporter
from rattler.networking import Client, RetryMiddleware
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn

_REQUEST_TIMEOUT_SECONDS = 900


class DownloadError(Exception):
    pass


class _ProgressBars(InstallerReporter):
    """One bar for each package. rattler hands back the numbers that the `start` methods return."""

    def __init__(self, progress: Progress, records: Sequence[rattler.RepoDataRecord]) -> None:
        self._progress = progress
        self._bars = {
            record.name.normalized: progress.add_task(f"{record.name.normalized} {record.version}", total=record.size)
            for record in records
        }

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return self._bars[package_name]

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._progress.update(TaskID(download_idx), completed=progress, total=total)


async def download(packages: Sequence[str], folder: Path) -> Path:
    """Install the packages, writing only under `folder`, and return the folder that holds their programs."""
    console = Console(stderr=True)
    console.print(f"Downloading {', '.join(package.split()[0] for package in packages)} from conda-forge, once.")
    client = Client([RetryMiddleware()], timeout=_REQUEST_TIMEOUT_SECONDS)
    try:
        with console.status("Reading the package index"):
            records = await rattler.solve(
                ["conda-forge"],
                packages,
                gateway=rattler.Gateway(cache_dir=folder / "index", client=client),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
        with Progress(TextColumn("{task.description}"), BarColumn(), DownloadColumn(), console=console) as progress:
            await rattler.install(
                records,
                folder / "prefix",
                cache_dir=folder / "packages",
                client=client,
                execute_link_scripts=False,
                show_progress=False,
                reporter=_ProgressBars(progress, records),  # type: ignore[abstract]  # The other methods are optional.
            )
    except (GatewayError, InstallerError, IoError, SolverError) as error:
        raise DownloadError(" ".join(str(error).split())) from error
    return folder / "prefix" / "bin"
