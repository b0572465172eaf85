"""Fixtures for the tests that need a real control plane, and the settings of property tests."""

import os
import subprocess
from datetime import UTC, datetime

import freezegun
import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")
settings.register_profile(
    "ykshim", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("ykshim")

# freezegun visits every attribute of every module, which would import all of the kubernetes package's lazy models.
# pytest and hypothesis keep the real clock for their own timings.
freezegun.configure(extend_ignore_list=["kubernetes", "_pytest.timing", "hypothesis.internal.conjecture.junkdrawer"])

# Tests start ykshim over a hundred times, and compiling it anew would be a third of each start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

FEATURE_GATES = (
    "ContainerRestartRules",
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRAPartitionableDevices",
    "DRAResourceClaimDeviceStatus",
)


def pytest_report_collectionfinish():
    from tests.support.fuzzing import FACTOR, SEED

    return [f"to repeat this run: FUZZ={FACTOR} FUZZ_SEED={SEED}"] if FACTOR else []


@pytest.fixture(scope="session", autouse=True)
def real_dates_in_cryptography():
    """It keeps the datetime class that it first meets. Were that freezegun's, it would refuse every real date."""
    from shim.admission.keyring import issue

    assert issue(["localhost"], datetime.now(UTC)).certificate.not_valid_after_utc


@pytest.fixture(scope="session")
def sandbox(pytestconfig):
    """One control plane for the whole run, with the namespace `yunikorn` and no scheduler."""
    from shim.sandbox import Sandbox, manifests
    from shim.sandbox.binaries import find_binaries
    from tests.support import helm

    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        binaries = find_binaries()  # Lets the progress of a first download be seen.
        helm.program()
    minor = int(subprocess.check_output([binaries["kube-apiserver"], "--version"], text=True).split(".")[1])
    with Sandbox((*FEATURE_GATES, "GenericWorkload") if minor >= 37 else FEATURE_GATES) as sandbox:
        sandbox.api.create(manifests.namespace("yunikorn"))
        for manifest in helm.account_for_every_feature():
            sandbox.api.create(manifest)
        yield sandbox


@pytest.fixture(scope="session")
def shared_cluster(sandbox):
    from tests.support.cluster import Cluster

    return Cluster(sandbox.api)


@pytest.fixture
def cluster(shared_cluster):
    """The sandbox's admin client with ways to wait. Whatever the test made is removed afterwards."""
    yield shared_cluster
    shared_cluster.wipe()


@pytest.fixture
def proxy(sandbox, tmp_path):
    """A way to the sandbox's API server that fails requests on demand."""
    from tests.support.proxy import Proxy

    with Proxy(sandbox.kubeconfig, tmp_path) as proxy:
        yield proxy


@pytest.fixture
def ykshim(sandbox, cluster):
    """Starts `ykshim run` processes with only the chart's permissions. They are stopped before the cluster is wiped."""
    from tests.support.helm import ACCOUNT
    from tests.support.scheduler import Scheduler

    started = []

    def start(*extra_args, kubeconfig=None, wait=True):
        scheduler = Scheduler(sandbox, kubeconfig or sandbox.kubeconfig_for(ACCOUNT, "yunikorn"), extra_args)
        started.append(scheduler)
        if wait:
            scheduler.wait_ready()
        return scheduler

    yield start
    try:
        drift = [difference for scheduler in started for difference in scheduler.drift()]
    finally:
        for scheduler in started:
            scheduler.kill()
            print(scheduler.output())  # pytest shows this only if the test failed.
    assert drift == [], "the API server, the cache and the core disagree at the end of the test"
