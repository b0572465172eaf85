"""Helm, downloaded on first use unless it is on PATH, and the project's chart."""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import yaml

CHART = Path(__file__).parents[2] / "conf" / "helm" / "ykshim"
ACCOUNT = "tested-scheduler"
RBAC_KINDS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")

EVERY_FEATURE = {
    "gangPlaceholderPods": True,
    "autoscaling": {"nodes": ["0:3:default.pool.z1"]},
}


@cache
def program():
    cached = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ykshim" / "helm"
    if found := shutil.which("helm") or shutil.which(cached):
        return found
    from shim.sandbox.download import download

    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
        (asyncio.run(download(["kubernetes-helm"], Path(folder))) / "helm").rename(cached)
    return str(cached)


def run(*arguments, values=None):
    given = [] if values is None else ["--values", "-"]
    argv = [program(), *map(str, arguments), "--namespace", "yunikorn", *given]
    return subprocess.run(argv, input=json.dumps(values), capture_output=True, text=True, check=False)


def render(values, release="ykshim"):
    result = run("template", release, CHART, values=values)
    assert result.returncode == 0, result.stderr
    return [manifest for manifest in yaml.safe_load_all(result.stdout) if manifest]


def account_for_every_feature():
    """The chart's account and roles, except that those for node groups cover groups of any name."""
    objects = [each for each in render(EVERY_FEATURE, ACCOUNT.removesuffix("-scheduler")) if each["kind"] in RBAC_KINDS]
    for manifest in objects:
        for rule in manifest.get("rules", ()) if manifest["metadata"]["name"].endswith("-groups") else ():
            rule.pop("resourceNames", None)
    return objects
