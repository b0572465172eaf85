"""Whether a silent watch is stale."""

from freezegun import freeze_time

from shim.autoscale.freshness import STALE_SECONDS, Freshness
from shim.kube.client import connect
from shim.kube.informer import Informer
from shim.kube.kinds import NODE
from shim.model.meta import KubeObject
from tests.support.proxy import Proxy


async def test_silence_is_stale_only_while_the_server_does_not_answer(sandbox, tmp_path):
    with Proxy(sandbox.kubeconfig, tmp_path) as proxy, freeze_time(real_asyncio=True) as clock:
        async with await connect(str(proxy.kubeconfig)) as client:
            freshness = Freshness(client, Informer(client, NODE, KubeObject, lambda *_: None))
            assert freshness.trouble() == "still listing nodes"
            freshness.informer.synced.set()
            clock.tick(STALE_SECONDS + 1)
            proxy.answer("GET .*nodes", 503)
            await freshness.probe()
            assert freshness.trouble().startswith("no news of nodes")
            await freshness.probe()
            assert freshness.trouble() == ""
