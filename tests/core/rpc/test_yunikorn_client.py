"""`ykshim core` as seen by a client that knows only upstream's messages."""

import getpass
import grp
import os
import queue as queues
import subprocess
import sys

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from si_proto import si_pb2
from tests.support.core import CoreProcess
from tests.support.queues import document, queue

TIMEOUT = 30
QUEUES = document(queue("a"), queue("capped", max={"vcore": 1}))
STOPPED_BY_RM, PREEMPTED_BY_SCHEDULER = 1, 3


def upstream_pool():
    """si.v1 without any field of ours."""
    file = descriptor_pb2.FileDescriptorProto.FromString(si_pb2.DESCRIPTOR.serialized_pb)
    del file.dependency[:]
    for message in file.message_type:
        for field in [field for field in message.field if field.number >= 1000]:
            message.field.remove(field)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


POOL = upstream_pool()


def message(name):
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"si.v1.{name}"))


def cpus(count):
    return {"resources": {"vcore": {"value": count * 1000}}}


def node(action, name="n1", cpu=None):
    return {"nodeID": name, "action": action} | ({"schedulableResource": cpus(cpu)} if cpu else {})


def ask(key, cpu=1, app="app", **fields):
    return {"allocationKey": key, "applicationID": app, "resourcePerAlloc": cpus(cpu), **fields}


def release(key, app="app", kind=STOPPED_BY_RM):
    return {"allocationsToRelease": [{"allocationKey": key, "applicationID": app, "terminationType": kind}]}


def placed(answer):
    return {allocation.allocationKey: allocation.nodeID for allocation in answer.new}


class Client:
    """Each call sends one request, closes its half of the stream, and merges all that comes back."""

    def __init__(self, channel, rm_id):
        self.channel, self.rm_id = channel, rm_id

    def register(self, config=QUEUES):
        request = message("RegisterResourceManagerRequest")(rmID=self.rm_id, config=config)
        method = self.channel.unary_unary("/si.v1.Scheduler/RegisterResourceManager")
        method(request.SerializeToString(), timeout=TIMEOUT)

    def stream(self, subject, requests):
        encoded = (message(f"{subject}Request")(rmID=self.rm_id, **fields).SerializeToString() for fields in requests)
        decode = message(f"{subject}Response").FromString
        return self.channel.stream_stream(f"/si.v1.Scheduler/Update{subject}", None, decode)(encoded, timeout=TIMEOUT)

    def call(self, subject, **fields):
        merged = message(f"{subject}Response")()
        for answer in self.stream(subject, [fields]):
            merged.MergeFrom(answer)
        return merged

    def nodes(self, *nodes):
        return self.call("Node", nodes=nodes)

    def add(self, app="app", path="root.a", **fields):
        return self.call("Application", new=[{"applicationID": app, "queueName": path, **fields}])

    def allocations(self, *asks, **fields):
        return self.call("Allocation", allocations=asks, **fields)


class OpenStream:
    def __init__(self, client, subject):
        self._requests = queues.SimpleQueue()
        self.answers = client.stream(subject, iter(self._requests.get, None))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._requests.put(None)
        self.answers.cancel()

    def exchange(self, **fields):
        self._requests.put(fields)
        return next(self.answers)


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    with CoreProcess(tmp_path_factory.mktemp("core") / "log") as core:
        yield core


@pytest.fixture(scope="module")
def channel(core):
    with grpc.insecure_channel(core.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


@pytest.fixture
def client(channel):
    client = Client(channel, "rm")
    client.register()
    assert client.nodes(node("CREATE", cpu=4)).accepted[0].nodeID == "n1"
    assert client.add().accepted[0].applicationID == "app"
    return client


def test_an_ask_is_placed_and_its_release_is_echoed(client):
    tags = {"kubernetes.io/meta/podName": "web", "kubernetes.io/label/tier": "front", "other": "x"}
    (new,) = client.allocations(ask("k", 2, priority=7, allocationTags=tags)).new
    new.DiscardUnknownFields()
    expected = ask("k", 2, priority=7, allocationTags=tags, nodeID="n1", partitionName="[rm]default")
    assert new == message("Allocation")(**expected, preemptionPolicy={})
    (echo,) = client.allocations(releases=release("k")).released
    assert (echo.allocationKey, echo.terminationType, echo.partitionName) == ("k", STOPPED_BY_RM, "[rm]default")
    assert [update.state for update in client.call("Application").updated] == ["Accepted", "Running", "Completing"]


def test_only_a_stopped_allocation_is_echoed(client):
    client.allocations(ask("placed", 4), ask("pending", 4), ask("next", 4))
    assert not client.allocations(releases=release("pending")).ListFields()
    answer = client.allocations(releases=release("placed", kind=PREEMPTED_BY_SCHEDULER))
    assert (placed(answer), list(answer.released)) == ({"next": "n1"}, [])


def test_nothing_lands_on_a_drained_node(client):
    client.nodes(node("DRAIN_NODE"), node("CREATE_DRAIN", "n2", 4))
    assert placed(client.allocations(ask("k"))) == {}
    assert not client.nodes(node("DRAIN_TO_SCHEDULABLE", "n2")).ListFields()
    assert placed(client.allocations()) == {"k": "n2"}


def test_a_node_that_grows_takes_what_waits(client):
    assert placed(client.allocations(ask("k", 6))) == {}
    client.nodes(node("UPDATE", cpu=6))
    assert placed(client.allocations()) == {"k": "n1"}


@pytest.mark.parametrize(
    ("subject", "request_fields"),
    [
        ("Node", {"nodes": [node("DECOMISSION")]}),
        ("Application", {"remove": [{"applicationID": "app"}]}),
        ("Allocation", {"releases": release("")}),
    ],
)
def test_allocations_are_released_with_their_node_or_application(client, subject, request_fields):
    with OpenStream(client, "Allocation") as stream:
        assert placed(stream.exchange(allocations=[ask("x"), ask("y")])) == {"x": "n1", "y": "n1"}
        if subject == "Allocation":
            answer = stream.exchange(**request_fields)
        else:
            client.call(subject, **request_fields)
            answer = next(stream.answers)
    assert [(echo.allocationKey, echo.terminationType) for echo in answer.released] == [("x", 1), ("y", 1)]


def test_sending_a_key_again_resizes_it(client):
    assert placed(client.allocations(ask("x", 4), ask("y", 9))) == {"x": "n1"}
    assert placed(client.allocations(ask("y", 3))) == {}
    assert placed(client.allocations(ask("x", 1))) == {"y": "n1"}


def test_a_bound_pod_is_accepted_whatever_the_quota_and_echoed(client):
    client.add("small", "root.capped")
    assert placed(client.allocations(ask("bound", 2, "small", nodeID="n1"), ask("more", 1, "small"))) == {"bound": "n1"}


def test_a_foreign_pod_takes_capacity_and_gets_no_reply(client):
    theirs = ask("theirs", 4, "", nodeID="n1", allocationTags={"foreign": "default"})
    assert not client.allocations(theirs, ask("ours")).ListFields()
    answer = client.allocations(releases=release("theirs", ""))
    assert (placed(answer), list(answer.released)) == ({"ours": "n1"}, [])


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (ask("k", app="unknown"), "application unknown does not exist"),
        (ask("k", nodeID="unknown"), "node unknown does not exist"),
        (ask("k", 0), "must ask for some resource"),
        (ask("k", -1), "no negative amount"),
        (ask(""), "needs a key"),
        (ask("k", partitionName="other"), "partition other"),
    ],
)
def test_a_bad_allocation_is_rejected_and_the_rest_go_on(client, bad, reason):
    answer = client.allocations(bad, ask("good"))
    assert reason in answer.rejectedAllocations[0].reason
    assert placed(answer) == {"good": "n1"}


def test_bad_nodes_and_applications_are_rejected(client):
    answer = client.nodes(node("CREATE"), node("CREATE", ""), node("CREATE", "n2", -1), node("UPDATE", "unknown"))
    assert ([rejected.nodeID for rejected in answer.rejected], list(answer.accepted)) == (["n1", "", "n2"], [])
    assert "already exists" in client.add().rejected[0].reason
    assert "root.missing does not exist" in client.add("other", "root.missing").rejected[0].reason


def test_registering_again_erases_everything_and_open_streams_go_on(client):
    with OpenStream(client, "Node") as stream:
        assert stream.exchange(nodes=[node("CREATE")]).rejected
        client.register()
        assert stream.exchange(nodes=[node("CREATE", cpu=1)]).accepted
    assert client.allocations(ask("k")).rejectedAllocations


def test_an_invalid_document_is_refused_and_erases_nothing(client):
    with pytest.raises(grpc.RpcError, match="queuez") as refusal:
        client.register("partitions: [{name: default, queuez: []}]")
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert placed(client.allocations(ask("k"))) == {"k": "n1"}


def test_resource_managers_must_register_and_share_nothing(client, channel):
    other = Client(channel, "other")
    with pytest.raises(grpc.RpcError, match="not registered") as refusal:
        other.nodes(node("CREATE"))
    assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    other.register("")
    assert other.add(tags={"namespace": "team"}).accepted
    assert placed(other.allocations(ask("k"))) == {}


def test_many_asks_are_all_answered_before_a_half_closed_stream_ends(client):
    client.nodes(node("UPDATE", cpu=3000))
    requests = [{"allocations": [ask(f"{batch}-{number}") for number in range(10)]} for batch in range(150)]
    assert sum(len(answer.new) for answer in client.stream("Allocation", requests)) == 1500


def test_the_os_resolver_supplies_missing_groups(client):
    group = grp.getgrgid(os.getgid()).gr_name
    client.register(document(queue("a"), root={"submitacl": f" {group}"}, usergroupresolver={"type": "os"}))
    assert client.add("known", ugi={"user": getpass.getuser()}).accepted
    assert client.add("unknown", ugi={"user": "no-such\0user"}).rejected
    assert client.add("explicit", ugi={"user": getpass.getuser(), "groups": ["other"]}).rejected


@pytest.mark.parametrize("service", ["", "si.v1.Scheduler"])
def test_health(channel, service):
    answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service), timeout=TIMEOUT)
    assert answer.status == health_pb2.HealthCheckResponse.SERVING


def test_reflection(channel):
    pool = descriptor_pool.DescriptorPool(database := ProtoReflectionDescriptorDatabase(channel))
    assert {"si.v1.Scheduler", "grpc.health.v1.Health"} <= set(database.get_services())
    assert len(pool.FindServiceByName("si.v1.Scheduler").methods) == 4


def test_a_busy_port_gives_one_line(core):
    command = [sys.executable, "-m", "shim", "core", "--listen", core.address]
    second = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    (line,) = (second.stdout + second.stderr).splitlines()
    assert (second.returncode, line.startswith(f"ykshim: cannot listen on {core.address}")) == (1, True)
