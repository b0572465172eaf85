"""The MCM provider against a real API server."""

import asyncio
import contextlib
from functools import partial

import msgspec
import pytest

from shim.autoscale.config import GroupsConfig
from shim.autoscale.groups import Decision, GroupOptions, GroupStatus, InstanceState, ScaleError, ScaleRefusedError
from shim.autoscale.mcm.deletions import DELETION_LIST, SCALER_TIME, DeletionFormat
from shim.autoscale.mcm.provider import GPU_LABEL, open_provider
from shim.autoscale.objects import SCALE_DOWN_DISABLED, CloudNode
from shim.autoscale.ownership import Role
from shim.autoscale.specs import parse_specs
from shim.kube import kinds
from shim.kube.client import connect
from shim.kube.informer import Informer
from shim.model.devices import ResourceSlice
from shim.sandbox import manifests
from shim.sandbox.mcm.machines import PRESERVE
from tests.support.mcm import names, replicas, roll
from tests.support.proxy import ALWAYS
from tests.support.waiting import until

POOL = "default.pool.z1"


@pytest.fixture
async def start(sandbox, mcm):
    async def start(*specs, role=Role.PLANNER, **options):
        config = GroupsConfig(parse_specs(specs), **options)
        provider = await stack.enter_async_context(open_provider(config, client, role))
        informers = [
            Informer(client, kind, type, partial(provider.watched, kind.name))
            for kind, type in ((kinds.NODE, CloudNode), (kinds.RESOURCE_SLICE, ResourceSlice))
        ]
        for one in (provider, *informers):
            stack.push_async_callback(stop, asyncio.create_task(one.run()))
        await asyncio.gather(provider.synced(), *(informer.synced.wait() for informer in informers))
        return provider

    async def stop(task):
        task.cancel()
        await asyncio.wait([task])

    async with await connect(str(sandbox.kubeconfig)) as client, contextlib.AsyncExitStack() as stack:
        yield start


@pytest.fixture
def pool(mcm, start):
    async def pool(bounds, size, provider_options=None, **machine):
        mcm.add_group("pool.z1", replicas=size, **machine)
        mcm.settle()
        return (await start(f"{bounds}:{POOL}", **provider_options or {})).groups[POOL]

    return pool


async def test_increases_add_up_and_stop_at_the_maximum(pool, cluster):
    group = await pool("0:4", 0)
    assert group.status() == GroupStatus(exists=True)
    cluster.patch("MachineDeployment", "pool.z1", {"spec": {"replicas": 1}})
    outcomes = await asyncio.gather(group.increase(2), group.increase(2), group.increase(1), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [type(None), ScaleRefusedError, type(None)]
    assert replicas(cluster, "pool.z1") == 4


async def test_a_write_shows_at_once_and_counts_once_whatever_befalls_it(proxy, pool, cluster):
    group = await pool("0:9", 0, {"control_kubeconfig": str(proxy.kubeconfig)})
    await until(lambda: proxy.count("machinedeployments.*watch=true"))
    proxy.mute()
    faults = [proxy.answer("PATCH .*machinedeployments", 409), proxy.drop_reply("PATCH .*machinedeployments")]
    await group.increase(2)
    assert [fault.hits for fault in faults] == [1, 1]
    assert group.status().target_size == replicas(cluster, "pool.z1") == 2

    proxy.answer("PATCH .*machinedeployments", 403, times=ALWAYS)
    with pytest.raises(ScaleError, match="403 Forbidden: injected fault"):
        await group.increase(1)


@pytest.mark.parametrize("form", DeletionFormat)
async def test_a_deletion_names_its_machine_and_is_subtracted_once(pool, mcm, cluster, form):
    group = await pool("0:9", 3, {"deletion_format": form})
    first, victim, last = group.instances()
    await group.delete([victim, victim])
    await group.delete([victim])
    annotations = cluster.get("MachineDeployment", "pool.z1")["metadata"]["annotations"]
    suffix = f"~{annotations[SCALER_TIME]}" if form is DeletionFormat.TIMESTAMPED else ""
    assert annotations[DELETION_LIST] == victim.name + suffix
    assert group.instances()[1].state is InstanceState.DELETING
    assert cluster.get("Node", victim.node_name)["spec"]["unschedulable"]

    mcm.settle()
    await group.delete([victim])  # The entry is pruned, and the watch has not told yet.
    assert (replicas(cluster, "pool.z1"), names(cluster, "Machine")) == (2, [first.name, last.name])


async def test_the_minimum_holds_for_a_whole_batch_and_protected_nodes_stay(pool, cluster):
    group = await pool("2:9", 3)
    protected, other, _ = group.instances()
    with pytest.raises(ScaleRefusedError, match="below its minimum of 2"):
        await group.delete([protected, other])
    cluster.patch("Machine", protected.name, {"metadata": {"annotations": {SCALE_DOWN_DISABLED: "true"}}})
    assert await group.delete([protected, other]) == [protected]
    assert replicas(cluster, "pool.z1") == 2


async def test_a_rolling_group_grows_but_does_not_shrink(pool, mcm, cluster):
    group = await pool("0:9", 2)
    old = group.instances()[0]
    roll(cluster, "pool.z1", "next", join_seconds=3600)
    mcm.settle()
    for shrink in (group.delete([old]), group.decrease(1)):
        with pytest.raises(ScaleRefusedError, match="rolling update"):
            await shrink
    await group.increase(1)
    await until(lambda: group.status() == GroupStatus(exists=True, target_size=3, rolling=True))


async def test_quota_errors_show_and_only_unfulfilled_requests_are_withdrawn(pool, mcm, cluster):
    group = await pool("1:9", 3, stock=2)
    (failed,) = (instance for instance in group.instances() if instance.error)
    assert (failed.id, failed.state) == (f"requested://{failed.name}", InstanceState.CREATING)
    nodes = names(cluster, "Node")
    cluster.patch_status("Machine", nodes[0], {"currentStatus": {"phase": "Unknown"}})
    for count, cause in ((3, "minimum of 1"), (2, "2 registered nodes"), (-1, "must be positive")):
        with pytest.raises(ScaleRefusedError, match=cause):
            await group.decrease(count)
    await group.decrease(1)
    mcm.settle()
    assert names(cluster, "Machine") == nodes


async def test_a_failed_machine_that_is_preserved_costs_no_other(pool, mcm, cluster):
    group = await pool("0:9", 3)
    failed, healthy, other = group.instances()
    cluster.patch("MachineDeployment", "pool.z1", {"spec": {"autoPreserveFailedMachineMax": 1}})
    cluster.patch("Machine", failed.name, {"spec": {"healthTimeout": "0s"}})
    cluster.patch_status("Node", failed.node_name, {"conditions": [{"type": "Ready", "status": "False"}]})
    mcm.settle()
    await until(lambda: group.instances()[0].state is InstanceState.PRESERVED)
    with pytest.raises(ScaleRefusedError, match="below its 3 registered nodes and failed machines"):
        await group.decrease(1)
    await group.delete([failed, healthy])
    mcm.settle()
    assert (replicas(cluster, "pool.z1"), names(cluster, "Machine")) == (2, [failed.name, other.name])


async def test_no_machine_is_named_if_mcm_would_remove_another_along_with_it(pool, cluster):
    group = await pool("0:9", 2)
    first, second = group.instances()
    cluster.patch("Machine", first.name, {"metadata": {"annotations": {PRESERVE: "now"}}})
    assert await group.delete([first]) == [first]
    cluster.patch("Machine", first.name, {"metadata": {"annotations": {"machinepriority.machine.sapcloud.io": "0"}}})
    with pytest.raises(ScaleRefusedError, match=f"machine {first.name} has a priority below 1"):
        await group.delete([second])
    assert replicas(cluster, "pool.z1") == 2


async def test_a_machine_that_never_joins_is_replaced_and_a_large_scale_down_freezes_the_group(pool, mcm, cluster):
    group = await pool("0:9", 5, join_seconds=3600, delete_seconds=3600)
    late = group.instances()[0]
    cluster.patch("Machine", late.name, {"spec": {"creationTimeout": "0s"}})
    mcm.settle()
    await until(lambda: [one.is_active for one in group.instances()].count(True) == len(group.instances()) - 1 == 5)
    await group.decrease(5)
    mcm.settle()
    mcm.check_overshoot()
    await until(lambda: group.status().frozen)
    cluster.patch("MachineClass", "pool.z1", {"providerSpec": {"deleteSeconds": 0}})
    mcm.settle()
    mcm.check_overshoot()
    await until(lambda: not group.status().frozen)


async def test_nothing_is_written_while_mcm_is_down_or_the_group_frozen(pool, cluster):
    group = await pool("0:9", 0)
    annotations = {"autoscaler.gardener.cloud/scale-down-unneeded-time": "1m30s"}
    annotations["autoscaler.gardener.cloud/scale-down-utilization-threshold"] = "nan"
    cluster.patch(
        "MachineDeployment", "pool.z1", {"metadata": {"labels": {"freeze": "True"}, "annotations": annotations}}
    )
    with pytest.raises(ScaleRefusedError, match="frozen"):
        await group.increase(1)
    await until(lambda: group.options() == GroupOptions(unneeded_time=90))

    labels = {"app": "mcm"}
    template = {"metadata": {"labels": labels}, "spec": manifests.pod("mcm")["spec"]}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    cluster.create({"kind": "Deployment", "metadata": {"name": "machine-controller-manager"}, "spec": spec})
    await until(lambda: group.status().paused)
    with pytest.raises(ScaleRefusedError, match="no available replica"):
        await group.increase(1)


async def test_groups_keep_their_order_their_namespaces_and_their_nodes(mcm, start, cluster):
    for name, namespace in (("a", "yunikorn"), ("a", "default"), ("off", "default")):
        mcm.add_group(name, namespace=namespace, replicas=1)
    mcm.settle()
    provider = await start("0:1:yunikorn.a", "0:1:default.missing", "0:0:default.off", "0:1:default.a")
    assert [(key, group.status().exists) for key, group in provider.groups.items()] == [
        ("yunikorn.a", True),
        ("default.missing", False),
        ("default.a", True),
    ]
    nodes = sorted(msgspec.convert(cluster.list("Node"), list[CloudNode]), key=lambda node: node.spec.provider_id)
    owners = [provider.group_of(node) for node in nodes]
    assert owners == [provider.groups["default.a"], None, provider.groups["yunikorn.a"]]
    assert provider.trouble() == ""


async def test_a_watch_that_is_silent_for_too_long_is_trouble(start, monkeypatch):
    provider = await start(f"0:1:{POOL}")
    monkeypatch.setattr("shim.autoscale.mcm.provider.STALE_SECONDS", 0)
    assert provider.trouble().startswith("no news of machinedeployments for ")


async def test_devices_are_remembered_at_size_zero_and_across_restarts_until_the_class_changes(mcm, start, cluster):
    mcm.add_group("gpu", replicas=1, gpus=4, labels={GPU_LABEL: "a100"})
    provider = await start("0:9:default.gpu")
    group = provider.groups["default.gpu"]
    mcm.settle()
    await until(lambda: group.template().slice_specs)
    await group.delete(group.instances())
    mcm.settle()
    await until(lambda: not group.instances())
    remembered = group.template()
    group = (await start("0:9:default.gpu")).groups["default.gpu"]
    assert group.template() == remembered
    cluster.patch("MachineClass", "gpu", {"providerSpec": {"sliceSeconds": 3600}})
    await group.increase(1)
    mcm.settle()
    await until(lambda: any(one.node_name for one in group.instances()))
    assert group.template() == remembered
    assert [len(one.spec.devices) for one in remembered.slices("next")] == [4]
    assert provider.gpu_label == ""

    def has_no_devices():
        with contextlib.suppress(ScaleError):  # The watch of classes may be the last to tell.
            return not group.template().slice_specs

    roll(cluster, "gpu", "plain")
    await until(has_no_devices)


async def test_the_last_decision_is_stored_only_by_the_owner(mcm, start, cluster):
    mcm.add_group("pool.z1")
    provider = await start(f"0:9:{POOL}")
    await provider.record(POOL, Decision(1, "would add", 5.0))
    assert not cluster.get("MachineDeployment", "pool.z1")["metadata"].get("annotations")
    await provider.groups[POOL].claim()
    await provider.record(POOL, decision := Decision(1, "added", 6.0))
    assert (await start(f"0:9:{POOL}")).groups[POOL].status().last_decision == decision


async def test_a_group_has_one_owner_and_a_restart_takes_over_at_once(pool, start, cluster):
    first = await pool("0:9", 0)
    rival = (await start(f"0:9:{POOL}", role=Role.EXTERNAL_GRPC)).groups[POOL]
    restarted = (await start(f"0:9:{POOL}")).groups[POOL]
    assert cluster.list("Lease", "default") == []
    await first.increase(1)
    await restarted.increase(1)
    for displaced in (rival, first):
        with pytest.raises(ScaleRefusedError, match="owned by ykshim-run/"):
            await displaced.increase(1)

    cluster.patch("Lease", "ykshim-group-pool.z1", {"spec": {"renewTime": "2000-01-01T00:00:00.000000Z"}})
    await rival.increase(1)
    assert replicas(cluster, "pool.z1") == 3
