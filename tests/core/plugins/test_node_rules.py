"""Node selectors, node affinity, taints and host ports, through the cache and the core."""

import pytest

from shim.sandbox.manifests import node, pod
from tests.support.differential.dice import PREFERRED, REQUIRED
from tests.support.rig import Rig


def requiring(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def preferring(**weights):
    terms = [{"weight": weight, "preference": expression(key, "Exists")} for key, weight in weights.items()]
    return {"nodeAffinity": {PREFERRED: terms}}


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def listening(name, port, **socket):
    manifest = pod(name)
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 1, "hostPort": port, **socket}]
    return manifest


def seccomp(kind, **rest):
    return {"seccompProfile": {"type": kind, **rest}}


def certificate(key_type):
    return {"name": "identity", "projected": {"sources": [{"secret": {}}, {"podCertificate": {"keyType": key_type}}]}}


@pytest.fixture
def rig():
    return Rig()


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        ("VolumeBindMountOptions", {"containers": [{"volumeMounts": [{"bindMountOptions": ["noexec"]}]}]}),
        (
            "RestartAllContainersOnContainerExits",
            {"initContainers": [{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]},
        ),
        ("NetworkIsolatedPods", {"podNetwork": "Isolated"}),
        ("PerPodPIDLimit", {"resources": {"limits": {"pids": "256"}}}),
        ("CgroupNamespacesSupport", {"containers": [{"hostCgroupNamespace": False}]}),
        ("CgroupOptions", {"containers": [{"securityContext": {"cgroupOptions": {"mountMode": "ReadOnly"}}}]}),
        ("SecurityProfileOCI", {"securityContext": seccomp("OCI", oci={"ref": "example.com/profile"})}),
        ("SecurityProfileOCI", {"initContainers": [{"securityContext": seccomp("OCI")}]}),
        ("PodCertificateMLDSA", {"volumes": [certificate("MLDSA65")]}),
    ],
)
@pytest.mark.parametrize("crowd", [0, 40])
def test_a_pod_waits_for_a_node_that_declares_its_feature(rig, feature, spec, crowd):
    def declaring(name, *features):
        manifest = node(name)
        manifest["status"]["declaredFeatures"] = features
        return manifest

    needy = pod("p")
    needy["spec"] |= spec
    rig.apply(node("n1"), declaring("n2", "Other"), needy)
    rig.apply(*(pod(f"large-{index}", cpu=100 + index) for index in range(crowd)))
    assert f"2 not declaring the feature {feature}" in rig.reason("p")
    rig.apply(declaring("n2", "Other", feature))
    assert rig.node_of("p") == "n2"


def test_the_usual_values_of_those_fields_need_no_feature(rig):
    spec = {
        "podNetwork": "Default",
        "securityContext": seccomp("RuntimeDefault"),
    }
    spec["containers"] = [{"securityContext": {"cgroupOptions": {}, **seccomp("Localhost")}}]
    spec["volumes"] = [certificate("ED25519"), {"name": "none", "projected": {"sources": None}}]
    rig.apply(node("n1"), pod("p", **spec))
    assert rig.node_of("p") == "n1"


def test_a_selector_names_the_label_that_is_missing_and_waits_for_it(rig):
    rig.apply(node("n1", labels={"disk": "ssd"}), node("n2"), pod("p", nodeSelector={"disk": "ssd", "zone": "a"}))
    assert "1 not matching the node selector disk=ssd, 1 not matching the node selector zone=a" in rig.reason("p")

    attempts = rig.core.cycle.attempts
    rig.apply(node("n2", labels={"owner": "me"}, taints=[{"key": "spot", "effect": "NoSchedule"}]))
    assert rig.core.cycle.attempts == attempts

    rig.apply(node("n1", labels={"disk": "ssd", "zone": "a"}))
    assert rig.node_of("p") == "n1"


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (expression("cores", "In", "8", "99"), "small"),
        (expression("cores", "NotIn", "8", "64", "many"), "bare"),
        (expression("cores", "DoesNotExist"), "bare"),
        (expression("cores", "Gt", "8"), "large"),
        (expression("cores", "Lt", "64"), "small"),
        (expression("cores", "Gt", "few"), None),
        (expression("unknown", "Exists"), None),
        ({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["vague"]}]}, "vague"),
        ({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gone"]}]}, None),
        ({}, None),
    ],
)
def test_each_operator(rig, term, expected):
    cores = {"small": "8", "large": "64", "vague": "many"}
    rig.apply(node("bare"), *(node(name, labels={"cores": count}) for name, count in cores.items()))
    rig.apply(pod("p", affinity=requiring(term)))
    assert rig.node_of("p") == expected


def test_selectors_stay_right_after_many_label_values_have_come_and_gone(rig):
    for serial in range(40):
        rig.apply(node("n1", labels={"serial": str(serial)}), pod(f"p{serial}", nodeSelector={"serial": str(serial)}))
        assert rig.node_of(f"p{serial}") == "n1"
    rig.apply(pod("late", nodeSelector={"serial": "0"}))
    assert rig.node_of("late") is None


def test_a_taint_is_named_and_a_new_toleration_frees_the_pod(rig):
    taints = [{"key": "spot", "effect": "NoExecute"}, {"key": "team", "value": "red", "effect": "NoSchedule"}]
    tolerations = [{"key": "spot", "operator": "Exists"}]
    rig.apply(node("n1", taints=taints), pod("p", tolerations=tolerations))
    assert "1 with the untolerated taint team=red:NoSchedule" in rig.reason("p")

    rig.apply(pod("p", tolerations=[*tolerations, {"key": "team", "value": "red"}]))
    assert rig.node_of("p") == "n1"


def test_every_taint_is_named_however_many_there_are(rig):
    rig.apply(*(node(f"n{team}", taints=[{"key": f"team{team}", "effect": "NoSchedule"}]) for team in range(7)))
    rig.apply(pod("p"))
    assert all(f"1 with the untolerated taint team{team}:NoSchedule" in rig.reason("p") for team in range(7))


def test_preferred_terms_add_up_and_outrank_the_node_sort_policy(rig):
    rig.apply(node("one", labels={"a": ""}), node("two", labels={"b": "", "c": ""}), pod("busy", cpu=6, nodeName="two"))
    rig.apply(pod("p", affinity=preferring(a=50, b=30, c=30)))
    assert rig.node_of("p") == "two"


def test_a_discouraging_taint_outweighs_a_preferred_node_but_bars_nobody(rig):
    noisy = [{"key": "noisy", "effect": "PreferNoSchedule"}]
    rig.apply(node("liked", labels={"a": ""}, taints=noisy), node("quiet", pods=1))
    for name in ("first", "second"):
        rig.apply(pod(name, affinity=preferring(a=100)))
    assert (rig.node_of("first"), rig.node_of("second")) == ("quiet", "liked")


@pytest.mark.parametrize(
    ("held", "wanted", "clash"),
    [
        ({}, {"protocol": "TCP"}, True),
        ({}, {"protocol": "UDP"}, False),
        ({"hostIP": "0.0.0.0"}, {"hostIP": "192.0.2.1"}, True),
        ({"hostIP": "192.0.2.1"}, {}, True),
        ({"hostIP": "192.0.2.1"}, {"hostIP": "192.0.2.2"}, False),
    ],
)
def test_host_ports_clash_on_one_protocol_and_overlapping_addresses(rig, held, wanted, clash):
    rig.apply(node("n1"), listening("holder", 80, **held))
    rig.apply(listening("p", 80, **wanted))
    assert rig.node_of("p") == (None if clash else "n1")


def test_only_its_own_port_requeues_a_pod(rig):
    rig.apply(node("n1"), listening("holder", 80), listening("bystander", 81))
    rig.apply(listening("p", 80))
    assert "1 with host port 80/TCP in use" in rig.reason("p")

    attempts = rig.core.cycle.attempts
    rig.delete("Pod", "bystander")
    assert rig.core.cycle.attempts == attempts

    rig.delete("Pod", "holder")
    assert rig.node_of("p") == "n1"
