"""`ykshim provider`, as seen by a client that knows only the protocol's field numbers."""

import struct
import sys
from collections import defaultdict

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from shim.sandbox.control_plane import free_port
from tests.support.certificates import Authority
from tests.support.mcm import names

POOL = "default.pool.z1"
SERVICE = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def encode(message):
    data = b""
    for number, value in message.items():
        if isinstance(value, int):
            data += varint(number << 3) + varint(value)
        elif isinstance(value, float):
            data += varint(number << 3 | 1) + struct.pack("<d", value)
        else:
            body = value.encode() if isinstance(value, str) else encode(value)
            data += varint(number << 3 | 2) + varint(len(body)) + body
    return data


def decode(data, *path):
    """Each field's values, in the message that the first value of each number in `path` leads to."""
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(data)):
        fields[field.field_number].append(field.data)
    return decode(fields[path[0]][0], *path[1:]) if path else fields


@pytest.fixture
def call(sandbox, mcm, cluster, tmp_path):
    mcm.add_group("pool.z1", cpu=16, stock=2, labels={"gardener.cloud/accelerator": "a100"})
    cluster.patch("MachineClass", "pool.z1", {"nodeTemplate": {"capacity": {"gpu": 1}}})
    authority, address = Authority(tmp_path), f"127.0.0.1:{free_port()}"
    files = authority.issue("server")
    flags = ["--kubeconfig", sandbox.kubeconfig, "--listen", address, "--nodes", f"0:5:{POOL}"]
    flags += ["--tls-cert", files.cert, "--tls-key", files.key, "--tls-ca", files.ca, "--nodes", "0:1:default.missing"]
    process = sandbox.spawn("provider", [sys.executable, "-m", "shim", "provider", *flags])
    try:
        process.wait_until(lambda: "listening" in process.output())
        client = authority.issue("client")
        credentials = grpc.ssl_channel_credentials(
            *(path.read_bytes() for path in (client.ca, client.key, client.cert))
        )
        with grpc.secure_channel(address, credentials) as channel:
            yield lambda method, request=None: channel.unary_unary(f"/{SERVICE}/{method}")(encode(request or {}), 30)
        assert process.stop(30) == 0
        assert cluster.list("Lease", "default") == []
    finally:
        process.kill()


def test_a_scale_up_and_a_deletion_over_mutual_tls(call, mcm, cluster):
    def instances():
        return sorted(decode(call("NodeGroupNodes", {1: POOL}))[1])

    call("Refresh")
    groups = [decode(group) for group in decode(call("NodeGroups"))[1]]
    assert [(group[1], group[3]) for group in groups] == [([POOL.encode()], [5])]
    call("NodeGroupIncreaseSize", {1: 4, 2: POOL})
    call("NodeGroupDecreaseTargetSize", {1: -1, 2: POOL})
    assert decode(call("NodeGroupTargetSize", {1: POOL}))[1] == [3]

    mcm.settle()
    cluster.eventually(lambda: sorted(decode(one, 2)[1] for one in instances()) == [[1], [1], [2]])
    (failed,) = cluster.eventually(lambda: [one for one in instances() if decode(one, 2)[2]])
    assert (decode(failed, 2, 2)[1], decode(failed, 2, 2)[3]) == ([b"ResourceExhausted"], [1])
    survivor, victim = names(cluster, "Node")
    node, placeholder = {1: f"sandbox:///default/{victim}", 2: victim}, decode(failed)[1][0].decode()
    assert decode(call("NodeGroupForNode", {1: node}), 1)[1] == [POOL.encode()]
    assert decode(call("NodeGroupForNode", {1: {2: "foreign"}}), 1)[1] == []

    call("NodeGroupDeleteNodes", {1: {1: placeholder, 2: placeholder}, 2: POOL})
    call("NodeGroupDeleteNodes", {1: node, 2: POOL})
    mcm.settle()
    assert names(cluster, "Machine") == names(cluster, "Node") == [survivor]


def test_templates_options_and_refusals(call, cluster):
    template = call("NodeGroupTemplateNodeInfo", {1: POOL})
    assert decode(template)[1] == decode(template)[2]
    allocatable = {decode(entry)[1][0]: decode(entry, 2)[1][0] for entry in decode(template, 2, 3)[2]}
    assert allocatable == {b"cpu": b"16", b"memory": b"32Gi", b"pods": b"110", b"nvidia.com/gpu": b"1"}
    assert decode(call("GPULabel"))[1] == [b"gardener.cloud/accelerator"]
    assert decode(call("GetAvailableGPUTypes"), 1)[1] == [b"a100"]

    ask_options = {1: POOL, 2: {1: 0.5, 4: {1: 7 * 10**9}, 10: {1: 8}}}
    assert call("NodeGroupGetOptions", ask_options) == b""
    annotations = {"autoscaler.gardener.cloud/scale-down-unneeded-time": "1m"}
    cluster.patch("MachineDeployment", "pool.z1", {"metadata": {"annotations": annotations}})
    options = cluster.eventually(lambda: call("NodeGroupGetOptions", ask_options))
    durations = [decode(options, 1, number)[1][0] for number in (3, 4, 5, 8, 9, 10)]
    assert durations == [60 * 10**9, 7 * 10**9, 8 * 10**9, 60, 7, 8]
    assert decode(options, 1)[1] == decode(encode({1: 0.5}))[1]

    for method, request, code in (
        ("PricingNodePrice", {}, "UNIMPLEMENTED"),
        ("PricingPodPrice", {}, "UNIMPLEMENTED"),
        ("NodeGroupTargetSize", {1: "default.missing"}, "NOT_FOUND"),
        ("NodeGroupIncreaseSize", {1: -1, 2: POOL}, "INVALID_ARGUMENT"),
        ("NodeGroupIncreaseSize", {1: 6, 2: POOL}, "FAILED_PRECONDITION"),
        ("NodeGroupDeleteNodes", {1: {2: "foreign"}, 2: POOL}, "FAILED_PRECONDITION"),
    ):
        with pytest.raises(grpc.RpcError) as refusal:
            call(method, request)
        assert refusal.value.code().name == code
