"""The ended pods that a new core is told of."""

import msgspec

from shim.cache.ended_pods import EndedPods
from shim.kube.objects import Pod
from shim.kube.sharing import with_shared_parts
from shim.model.times import rfc3339
from shim.model.wire import MAX_MESSAGE_BYTES
from tests.support.queues import queued
from tests.support.rig import START, Rig


def test_a_pod_that_failed_in_an_init_container_is_charged_until_then():
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": rfc3339(START)}
    container = {"name": "fetch", "state": {"terminated": {"finishedAt": rfc3339(START + 60)}}}
    status = {"phase": "Failed", "conditions": [scheduled], "initContainerStatuses": [container]}
    failed = msgspec.convert(queued("p", nodeName="n1") | {"status": status}, Pod)
    running = msgspec.convert(queued("p", nodeName="n1") | {"status": status | {"phase": "Running"}}, Pod)
    cache = Rig().cache
    ended = EndedPods(cache.reader, cache.tasks)
    ended.watched("p", with_shared_parts(failed))
    assert [each.until for each in ended.since(START)] == [START + 60]
    assert with_shared_parts(running).status.init_container_statuses[0].state.terminated is None


def test_they_fit_one_message_though_their_users_have_many_groups():
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": rfc3339(START)}
    container = {"name": "main", "state": {"terminated": {"finishedAt": rfc3339(START + 60)}}}
    status = {"phase": "Succeeded", "conditions": [scheduled], "containerStatuses": [container]}
    pods = [queued(f"p{number}", user="ada", groups=["g" * 200] * 1000, nodeName="n1") for number in range(100)]
    cache = Rig().cache
    ended = EndedPods(cache.reader, cache.tasks)
    for each in (*pods, queued("last", user="bob", nodeName="n1")):
        ended.watched(each["metadata"]["name"], msgspec.convert(each | {"status": status}, Pod))
    sent = ended.since(START)
    size = len(msgspec.json.encode(sent))
    assert size < MAX_MESSAGE_BYTES
    assert {each.user for each in sent} == {"ada", "bob"}
