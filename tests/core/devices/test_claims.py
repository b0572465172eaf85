"""The life of a claim, and the reasons that a waiting pod is given."""

import json

import pytest

from shim.model.devices import EXTENDED_CLAIM_ANNOTATION, IMPLICIT_RESOURCE_PREFIX, MAX_RESERVATIONS
from shim.sandbox.manifests import node, pod
from tests.support.devices import (
    DRIVER,
    allocated,
    allocations,
    carry_out,
    claim,
    cluster,
    deallocate,
    device,
    device_class,
    gpus,
    granted,
    has,
    job,
    pool,
    results,
    sent,
    shareable,
    want,
)
from tests.support.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    rig.apply(*cluster(n1=gpus(1)))
    return rig


def uid(rig, name):
    return rig.get("Pod", name)["metadata"]["uid"]


def owned_by(pod_uid):
    return [{"kind": "Pod", "name": "p", "uid": pod_uid, "controller": True}]


def opaque(requests=(), **parameters):
    return {"requests": list(requests), "opaque": {"driver": DRIVER, "parameters": parameters}}


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [
        (claim("other"), "claim c: does not exist"),
        (claim("c", deletionTimestamp="2026-01-01T00:00:00Z"), "claim c: is being deleted"),
        (claim("c", want(of="tpu")), "claim c: request r0: device class tpu does not exist"),
        (claim("c", want(1, "device.driver.shout()")), "shout"),
        (
            claim("c", want(1, "false")),
            "1 ruled out by claim c: request r0: no device matches class gpu and the selector",
        ),
        (claim("c", want(2)), "request r0: fewer than 2 devices match class gpu"),
        (claim("c", want(memory="1Gi")), "request r0: the matching devices cannot give the requested capacity"),
        (claim("c", want(memory="much")), "request r0: 'much' is not a quantity"),
        (claim("c", want(allocationMode="Most")), "request r0: its mode or count is not supported"),
        (claim("c", same="numa"), f"request r0: matching devices lack the attribute {DRIVER}/numa"),
        (claim("c", want(), want()), "request r1: too few devices are left beside the pod's other requests"),
        (claim("c", [want(3), want(1, "false")]), "r0/a0: fewer than 3 devices match class gpu; request r0/a1: no"),
    ],
)
def test_the_reason_names_the_claim_and_the_request_until_the_claim_is_fixed(rig, wanted, reason):
    rig.apply(wanted, pod("p", claims=["c"]))
    assert reason in rig.reason("p")
    rig.apply(claim("c", uid="successor"))
    assert granted(rig, "p") == ["g0"]


def test_an_unmet_constraint_is_named():
    rig = Rig()
    rig.apply(*cluster(n1=gpus(1, "a", numa=0) + gpus(1, "b", numa=1)), *job("p", want(2), same="numa"))
    assert f"claim p: request r0: too few free devices have the same value of {DRIVER}/numa" in rig.reason("p")


def test_a_claim_from_a_template_must_exist_and_belong_to_the_pod(rig):
    waiting = pod("p", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])
    rig.apply(waiting)
    assert rig.reason("p") == "claim gpu: template one does not exist"
    rig.apply({"kind": "ResourceClaimTemplate", "metadata": {"name": "one"}, "spec": {"spec": claim("-")["spec"]}})
    rig.apply(pod("q", resourceClaims=waiting["spec"]["resourceClaims"]))
    assert rig.reason("q") == "claim gpu: has not been made from its template one yet"
    made = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "p-gpu"}]}
    rig.apply(claim("p-gpu", ownerReferences=owned_by("another")), waiting | {"status": made})
    assert rig.reason("p") == "claim p-gpu: was not made for this pod"
    rig.apply(claim("p-gpu", ownerReferences=owned_by(uid(rig, "p"))))
    assert granted(rig, "p") == ["g0"]


def test_a_device_is_taken_from_the_decision_until_its_pod_is_withdrawn(rig):
    rig.apply(*job("first"), *job("second"))
    rig.restart_core()
    assert "held by other claims" in rig.reason("second")
    rig.delete("Pod", "first")
    assert granted(rig, "second") == ["g0"]


def test_a_written_claim_holds_its_device_until_it_is_deallocated(rig):
    rig.apply(*job("first"), *job("second"))
    carry_out(rig, "first")
    rig.delete("Pod", "first")
    assert rig.node_of("second") is None
    deallocate(rig, "first")
    assert granted(rig, "second") == ["g0"]


def test_pods_with_equal_claims_wait_as_one_and_only_for_their_own_class(rig):
    rig.apply(device_class("gpu", "!has(device.attributes['gpu.example.com'].nic)"), device_class("nic", has("nic", 1)))
    rig.apply(pool("nics", gpus(1, nic=1), nodeName="n1"), *job("net", want(of="nic")))
    rig.apply(*(manifest for index in range(20) for manifest in job(f"p{index}")))
    assert rig.core.cycle.attempts == 3
    rig.delete("Pod", "net")
    assert rig.core.cycle.attempts == 3


def test_sharers_follow_a_decision_that_is_still_in_flight(rig):
    rig.apply(node("n2"), pool("n2", gpus(1)), claim("c"), pod("a", claims=["c"]), pod("b", claims=["c"]))
    assert (rig.node_of("a"), rig.grants("a")) == (rig.node_of("b"), rig.grants("b"))
    taken = rig.node_of("a")
    rig.delete("Pod", "a")
    rig.apply(*job("other"))
    assert rig.node_of("other") not in (None, taken)


def test_the_lists_that_the_api_server_spells_as_null_are_read(rig):
    held = allocated(claim("held"), "n1", "g0")
    held["status"]["devices"] = [{"driver": DRIVER, "pool": "n1", "device": "g0", "conditions": None}]
    rig.apply(held, claim("empty") | {"spec": {"devices": {"requests": None}}}, pod("p", claims=["held", "empty"]))
    assert allocations(rig, "p")[1] == {"devices": {}}


def test_a_claim_named_twice_is_allocated_once(rig):
    rig.apply(claim("c"), pod("p", resourceClaims=[{"name": name, "resourceClaimName": "c"} for name in "ab"]))
    assert granted(rig, "p") == ["g0"]


def test_sharers_stop_at_the_limit_of_reservations(rig):
    users = [f"user-{index}" for index in range(MAX_RESERVATIONS - 1)]
    rig.apply(allocated(claim("c"), "n1", "g0", users=users), pod("last", claims=["c"]), pod("extra", claims=["c"]))
    assert "fresh" not in rig.grants("last")["devices"]["claims"][0]
    assert "most pods that can share it" in rig.reason("extra")
    rig.apply(allocated(claim("c"), "n1", "g0", users=users[1:]))
    assert rig.node_of("extra") == "n1"


@pytest.mark.parametrize(
    ("users", "cpu", "stranded"), [([], 1, ["default/c"]), (["other"], 1, []), ([], 100, [])], ids=str
)
def test_an_allocation_is_stranded_only_if_it_is_unused_and_in_the_way(rig, users, cpu, stranded):
    rig.apply(node("n2", unschedulable=True), allocated(claim("c"), "n2", "g0", users=users))
    rig.apply(pod("p", claims=["c"], cpu=cpu))
    assert [message.key for message in sent(rig, "stranded_claims")] == stranded


def test_a_free_claim_is_not_blamed_beside_one_that_cannot_move(rig):
    rig.apply(allocated(claim("free"), "gone", "g0"), allocated(claim("used"), "gone", "g1", users=["other"]))
    rig.apply(pod("p", claims=["free", "used"]))
    assert "claim used: is allocated elsewhere" in rig.reason("p")
    assert not sent(rig, "stranded_claims")


HALVES = pool("n1", gpus(2, draws={"board": {"memory": 1}}), counters={"board": {"memory": 1}})
SHARE = {"shareID": "theirs", "consumedCapacity": {"memory": "6"}}


@pytest.mark.parametrize(
    ("inventory", "wanted", "theirs", "revoked"),
    [
        (pool("n1", gpus(2)), want(), allocated(claim("theirs"), "n1", "g0"), 1),
        (pool("n1", gpus(2)), want(), allocated(claim("theirs"), "n1", "g1"), 0),
        (pool("n1", gpus(2)), want(), allocated(claim("theirs"), "n1", "g0", adminAccess=True), 0),
        (HALVES, want(), allocated(claim("theirs"), "n1", "g1"), 1),
        (pool("n1", [shareable("g0", "10")]), want(memory="5"), allocated(claim("theirs"), "n1", "g0", **SHARE), 1),
        (pool("n1", [shareable("g0", "10")]), want(memory="4"), allocated(claim("theirs"), "n1", "g0", **SHARE), 0),
    ],
)
def test_a_decision_is_revoked_when_a_foreign_allocation_clashes_with_it(rig, inventory, wanted, theirs, revoked):
    rig.apply(inventory, *job("p", wanted))
    rig.apply(theirs)
    assert len(sent(rig, "revocations")) == revoked
    assert not sent(rig, "notices")


def test_a_clash_seen_after_binding_is_reported_once(rig):
    rig.apply(*job("p"))
    carry_out(rig, "p")
    rig.apply(allocated(claim("theirs"), "n1", "g0"))
    rig.apply(allocated(claim("theirs"), "n1", "g0", users=["other"]))
    [notice] = sent(rig, "notices")
    assert notice.warning
    assert notice.message == f"claim p: device {DRIVER}/n1/g0 is also allocated to claim default/theirs"
    assert rig.node_of("p") == "n1"


def test_configuration_is_the_class_s_and_then_the_claim_s_for_what_was_chosen(rig):
    config = [opaque(["r0/a0"], dropped=True), opaque(["r0/a1"], big=2**70), opaque(nested={"a": [None, 1.5]})]
    rig.apply(device_class(config=[{"opaque": opaque(mode="class")["opaque"]}]))
    rig.apply(claim("c", [want(2), want(1)], config=config), pod("p", claims=["c"]))
    assert allocations(rig, "p")[0]["devices"]["config"] == [
        {"source": "FromClass", **opaque(["r0/a1"], mode="class")},
        {"source": "FromClaim", **config[1]},
        {"source": "FromClaim", "opaque": config[2]["opaque"]},
    ]


def test_parameters_that_fail_their_schema_are_refused_before_allocation():
    typed = {"apiVersion": "gpu.example.com/v1", "kind": "Config"}
    schema = {"driver": DRIVER, **typed, "schema": {"properties": {"watts": {"type": "integer"}}}}
    rig = Rig(parameter_schemas=json.dumps([schema]).encode())
    rig.apply(*cluster(n1=gpus(2)), device_class("bad", config=[opaque(**typed, watts="many")]))
    rig.apply(claim("c", config=[opaque(**typed, watts="few")]), pod("own", claims=["c"]), *job("p", want(of="bad")))
    assert "watts" in rig.reason("own")
    assert rig.reason("p").startswith("claim p: request r0: device class bad: ")
    rig.apply(device_class("bad", config=[opaque(**typed, watts=300)]))
    assert rig.node_of("p") == "n1"


def test_malformed_schemas_refuse_the_registration():
    with pytest.raises(ValueError, match="the parameter schemas are invalid"):
        Rig(parameter_schemas=b"{}")


@pytest.mark.parametrize(
    ("policy", "asked", "consumed"),
    [
        ({"default": "2", "validValues": ["2", "8"]}, "3", "8"),
        ({"default": "2", "validValues": ["2", "8"]}, "9", None),
        ({"default": "2", "validValues": ["2", "8"]}, None, "2"),
        ({"default": "1", "validRange": {"min": "1", "step": "3", "max": "8"}}, "5", "7"),
        ({"default": "1", "validRange": {"min": "1", "step": "3", "max": "8"}}, "8", None),
        ({"default": "1", "validRange": {"min": "500m"}}, "100m", "500m"),
        (None, None, "10"),
        (None, "-1", None),
    ],
)
def test_a_share_follows_the_request_policy(rig, policy, asked, consumed):
    rig.apply(pool("n1", [shareable("g0", {"value": "10", "requestPolicy": policy})]), *job("p", want(memory=asked)))
    assert (rig.node_of("p") and results(rig, "p")[0]["consumedCapacity"]["memory"]) == consumed


@pytest.mark.parametrize(
    ("value", "step", "asked", "consumed"),
    [("40G", None, None, "40G"), ("40G", "4G", "5G", "8G"), ("40Gi", "4Gi", "5G", "8Gi"), ("40G", None, "1Gi", "1Gi")],
)
def test_a_share_is_written_in_the_format_that_it_was_published_in(rig, value, step, asked, consumed):
    capacity = {"value": value, "requestPolicy": step and {"validRange": {"min": "0", "step": step}}}
    rig.apply(pool("n1", [shareable("g0", capacity)]), *job("p", want(memory=asked)))
    assert results(rig, "p")[0]["consumedCapacity"] == {"memory": consumed}


@pytest.mark.parametrize(("asked", "fault"), [("-1Gi", "negative"), ("1e30", "too large"), ("9Ei", "too large")])
def test_a_capacity_request_out_of_range_is_refused(rig, asked, fault):
    rig.apply(pool("n1", [shareable("g0", "1e40")]), *job("p", want(memory=asked)))
    assert f"request r0: its amount of memory is {fault}" in rig.reason("p")


def test_a_claim_or_class_with_a_field_that_we_do_not_know_is_refused_by_its_name(rig):
    rig.apply(device_class("new", future=1), *job("by-claim", want(future=1)), *job("by-class", want(of="new")))
    assert "uses spec.devices.requests[0].exactly.future, which this version" in rig.reason("by-claim")
    assert "device class new uses spec.future, which this version" in rig.reason("by-class")
    rig.apply(device_class("new"))
    assert rig.node_of("by-class") == "n1"


def test_a_derived_attribute_joins_devices_that_spell_it_differently(rig):
    def derives(kind, expression):
        derived = {"name": f"{DRIVER}/numa", "expression": f"cel.bind(a, device.attributes['{DRIVER}'], {expression})"}
        return want(1, has("kind", kind), derivedAttributes=[derived])

    nics = [device(f"nic{numa}", kind="nic", path=f"numa{numa}/pci", numa=1 - numa) for numa in (0, 1)]
    rig.apply(pool("n1", [device("g0", kind="gpu", socket=1), *nics]))
    rig.apply(*job("typo", derives("gpu", "a.sokket"), derives("nic", "1"), same="numa"))
    assert f"the derived attribute {DRIVER}/numa: the device has no attribute" in rig.reason("typo")
    rig.apply(*job("p", derives("gpu", "a.socket"), derives("nic", "int(a.path.substring(4, 5))"), same="numa"))
    assert granted(rig, "p") == ["g0", "nic1"]


@pytest.mark.parametrize("resource", ["example.com/gpu", IMPLICIT_RESOURCE_PREFIX + "gpu"])
def test_an_extended_resource_is_served_once_its_class_exists(resource):
    rig = Rig()
    rig.apply(node("n1"), pool("n1", gpus(2)), pod("p", resources={resource: "2"}))
    assert f"insufficient {resource}" in rig.reason("p")
    rig.apply(device_class(extendedResourceName="example.com/gpu"))
    extended = rig.grants("p")["devices"]["extended"]
    request = "container-0-request-0"
    assert extended["requestMappings"] == [{"containerName": "main", "resourceName": resource, "requestName": request}]
    assert [result["device"] for result in extended["allocation"]["devices"]["results"]] == ["g0", "g1"]


def test_a_node_that_lists_the_resource_serves_it_without_a_claim(rig):
    wanted = {"example.com/gpu": "1"}
    rig.apply(device_class(extendedResourceName="example.com/gpu"), node("plugin", resources=wanted))
    rig.apply(pool("plugin", gpus(1)), *(pod(name, resources=wanted) for name in "abc"))
    assert {rig.node_of(name): bool(rig.grants(name)) for name in "ab"} == {"plugin": False, "n1": True}
    assert "extended resources: request container-0-request-0: matching devices are held" in rig.reason("c")


def extended_claim(pod_uid):
    made = claim("made", ownerReferences=owned_by(pod_uid), annotations={EXTENDED_CLAIM_ANNOTATION: "true"})
    return allocated(made, "n1", "g0", users=[pod_uid])


def test_the_claim_made_for_extended_resources_takes_over_from_the_decision(rig):
    rig.apply(device_class(extendedResourceName="example.com/gpu"), pod("p", resources={"example.com/gpu": "1"}))
    rig.apply(extended_claim(uid(rig, "p")))
    [record] = rig.core.partition.framework.devices.inventory()
    assert record.holders == (("default/made", ("default/p",), False, (), {}),)
    assert not sent(rig, "revocations")


def test_a_claim_left_by_an_earlier_attempt_is_reported_and_awaited(rig):
    waiting = pod("p", resources={"example.com/gpu": "1"})
    waiting["metadata"]["uid"] = "p-uid"
    rig.apply(device_class(extendedResourceName="example.com/gpu"), extended_claim("p-uid"), waiting)
    assert [message.key for message in sent(rig, "stranded_claims")] == ["default/made"]
    rig.delete("ResourceClaim", "made")
    assert rig.node_of("p") == "n1"


def test_a_claims_cause_is_set_apart_from_those_of_other_nodes():
    rig = Rig()
    rig.apply(*cluster(n1=gpus(1)), node("tiny", cpu=1), claim("c", want(1, "false")), pod("p", cpu=2, claims=["c"]))
    assert rig.reason("p") == (
        "0/2 nodes are available: 1 insufficient cpu; "
        "1 ruled out by claim c: request r0: no device matches class gpu and the selector"
    )
