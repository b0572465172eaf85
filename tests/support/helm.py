"""Helm and the project's chart."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.support import programs

CHART = Path(__file__).parents[2] / "conf" / "helm" / "ykshim"
ACCOUNT = "tested-scheduler"
RBAC_KINDS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")

EVERY_FEATURE = {
    "gangPlaceholderPods": True,
    "autoscaling": {"nodes": ["0:3:default.pool.z1"]},
}


def program():
    return programs.program("helm")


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
    values = EVERY_FEATURE | {"visibility": {"enabled": False}}  # only one release can have it, and tests install more
    objects = [each for each in render(values, ACCOUNT.removesuffix("-scheduler")) if each["kind"] in RBAC_KINDS]
    for manifest in objects:
        for rule in manifest.get("rules", ()) if manifest["metadata"]["name"].endswith("-groups") else ():
            rule.pop("resourceNames", None)
    return objects
