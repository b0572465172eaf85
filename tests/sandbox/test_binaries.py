"""Where the control plane's programs come from."""

import asyncio
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest

from shim.sandbox import download
from shim.sandbox.binaries import PROGRAMS, REQUIRED, find_binaries
from shim.util.errors import UserError


def put_programs(folder, names):
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).touch(mode=0o755)
    return folder


@pytest.fixture(autouse=True)
def downloads(monkeypatch, tmp_path):
    """A Linux machine with no programs, whose downloads succeed and are listed here."""
    started = []

    async def fake_download(packages, folder):
        started.append(packages)
        await asyncio.sleep(0)
        return put_programs(folder / "bin", [*PROGRAMS, "kubeadm"])

    monkeypatch.setattr(download, "download", fake_download)
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    return started


def test_simultaneous_first_uses_share_one_download(downloads, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: find_binaries(), range(4)))

    assert len(downloads) == 1
    assert all(found == results[0] for found in results)
    kept = {path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()}
    assert kept == {*PROGRAMS, "install.lock"}


def test_an_interrupted_or_damaged_install_is_done_again(downloads, tmp_path):
    put_programs(tmp_path / "cache/ykshim/staging/bin", ["etcd"])
    find_binaries()["etcd"].unlink()

    assert find_binaries()["etcd"].exists()
    assert len(downloads) == 2


def test_assets_come_before_path_and_spare_the_download(downloads, monkeypatch, tmp_path):
    on_path = put_programs(tmp_path / "path", REQUIRED)
    assets = put_programs(tmp_path / "assets", ["etcd"])
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(assets))

    assert find_binaries() == {name: on_path / name for name in REQUIRED} | {"etcd": assets / "etcd"}
    assert not downloads


def test_a_folder_of_assets_without_any_program_is_a_mistake(downloads, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "misspelt"))
    with pytest.raises(UserError, match="misspelt', which holds none of etcd"):
        find_binaries()


def test_another_platform_is_told_what_to_supply(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(UserError, match=r"not for Linux aarch64; put etcd, .*KUBEBUILDER_ASSETS"):
        find_binaries()


def test_a_failed_download_names_the_cause_and_leaves_nothing(monkeypatch, tmp_path):
    async def fail(packages, folder):
        put_programs(folder / "bin", ["etcd"])
        raise download.DownloadError("unknown issuer")

    monkeypatch.setattr(download, "download", fail)
    with pytest.raises(UserError, match=r"conda-forge: unknown issuer; .*SSL_CERT_FILE"):
        find_binaries()
    assert [path.name for path in (tmp_path / "cache/ykshim").iterdir()] == ["install.lock"]


def test_an_unusable_cache_folder_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(UserError, match=r"cannot install Kubernetes in .*cache/ykshim"):
        find_binaries()
