"""`ykshim doctor`, against the real API server."""

import json

import pytest
from typer.testing import CliRunner

from shim.cli.main import app
from tests.support.helm import ACCOUNT

GROUP = "--nodes=0:3:default.pool.z1"


def doctor(kubeconfig, *flags):
    """The findings that are warnings or errors, as text."""
    result = CliRunner().invoke(app, ["doctor", "--kubeconfig", str(kubeconfig), "-o", "json", *map(str, flags)])
    findings = json.loads(result.stdout)["items"]
    assert result.exit_code == any(each["status"] == "error" for each in findings)
    return "\n".join(f"{it['status']}: {it['message']}" for it in findings if it["status"] in ("warning", "error"))


def test_a_missing_permission_is_an_error_only_if_a_given_flag_needs_it(sandbox, cluster):
    account = (sandbox.kubeconfig, "--service-account", ACCOUNT)
    assert doctor(*account, GROUP, "--leader-elect", "--gang-placeholder-pods", "--preempt-by=eviction") == ""
    assert doctor(*account, "--scheduler-name=other").count("error: ") == 1  # its last good configuration
    complaint = doctor(*account, "--scheduler-name=other", "--leader-elect", "--nodes=0:3:elsewhere.pool")
    assert "get/patch leases.coordination.k8s.io ykshim-other in yunikorn, which --leader-elect needs" in complaint
    assert "get/patch machinedeployments.machine.sapcloud.io pool in elsewhere" in complaint


def test_node_groups_in_another_cluster_are_checked_with_its_kubeconfig(sandbox, cluster):
    control = ("--control-kubeconfig", sandbox.kubeconfig_for(ACCOUNT, "yunikorn"))
    assert doctor(sandbox.kubeconfig, *control, GROUP) == ""
    complaint = doctor(sandbox.kubeconfig, *control, "--nodes=0:3:elsewhere.pool")
    assert complaint.startswith("error: the user of --control-kubeconfig may not list/watch machinedeployments")


@pytest.mark.parametrize(("minor", "words"), [("33", "v1.33 is older"), ("37+", ""), ("38", "v1.38 is newer")])
def test_it_warns_of_a_release_that_is_not_tested(proxy, cluster, minor, words):
    version = {"major": "1", "minor": minor, "gitVersion": f"v1.{minor}"}
    proxy.answer("GET /version", 200, body=json.dumps(version).encode(), times=9)
    assert doctor(proxy.kubeconfig).partition(" than ")[0].removeprefix("warning: Kubernetes ") == words
