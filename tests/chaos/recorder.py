"""Every change that the API server makes to the kinds that matter, in the order in which it made them."""

import json
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import urllib3
import yaml

from shim.sandbox.api import AdminError
from tests.support.cluster import client_for

PATHS = {
    "Pod": "/api/v1/pods",
    "Node": "/api/v1/nodes",
    "ConfigMap": "/api/v1/namespaces/yunikorn/configmaps",
    "ResourceClaim": "/apis/resource.k8s.io/v1/resourceclaims",
    "ResourceSlice": "/apis/resource.k8s.io/v1/resourceslices",
}
WATCH_SECONDS = 5
RETRY_SECONDS = 0.2


class Change(NamedTuple):
    revision: int
    kind: str
    name: str
    current: dict | None


def present(api):
    """Kind -> name -> object, all at one revision."""
    revision = _revision(api)
    return {kind: _objects_at(api, kind, revision) for kind in PATHS}


class Recorder:
    """All kinds share one etcd, so their resource versions put the changes in one order."""

    def __init__(self, kubeconfig):
        self._api = client_for(kubeconfig)
        config = yaml.safe_load(kubeconfig.read_text())
        server = config["clusters"][0]["cluster"]
        self._watches = urllib3.connection_from_url(
            server["server"],
            ca_certs=server["certificate-authority"],
            headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
            maxsize=len(PATHS),
            retries=False,
        )
        self._stopped = False

    def __enter__(self):
        self._start = _revision(self._api)
        self._changes = {
            kind: [Change(self._start, kind, *item) for item in _objects_at(self._api, kind, self._start).items()]
            for kind in PATHS
        }
        for kind in PATHS:
            threading.Thread(target=self._follow, args=(kind,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped = True

    def history(self):
        """From the objects that were there at the start up to this moment."""
        end, history = _revision(self._api), []
        for kind, changes in self._changes.items():
            seen = [change for change in changes if change.revision <= end]
            history += seen + self._missed(kind, seen[-1].revision if seen else self._start, end)
        return sorted(history, key=lambda change: change.revision)

    def _follow(self, kind):
        changes, revision = self._changes[kind], self._start
        while not self._stopped:
            with suppress(urllib3.exceptions.HTTPError, AdminError):
                for event in self._watch(kind, revision):
                    if event["type"] == "ERROR":  # A restarted server cannot resume a watch.
                        now = _revision(self._api)
                        changes += self._missed(kind, revision, now)
                        revision = now
                    else:
                        meta = event["object"]["metadata"]
                        revision = int(meta["resourceVersion"])
                        current = None if event["type"] == "DELETED" else event["object"]
                        changes.append(Change(revision, kind, meta["name"], current))
            time.sleep(RETRY_SECONDS)

    def _watch(self, kind, revision):
        path = f"{PATHS[kind]}?watch=true&resourceVersion={revision}&timeoutSeconds={WATCH_SECONDS}"
        reply = self._watches.request("GET", path, preload_content=False)
        rest = b""
        for piece in reply.stream():
            *lines, rest = (rest + piece).split(b"\n")
            yield from map(json.loads, lines if reply.status == 200 else ())

    def _missed(self, kind, after, until):
        """The changes between two revisions, found by bisecting with lists of the past."""

        def between(early, before, late, now):
            changed = [name for name in before | now if before.get(name) != now.get(name)]
            if not changed or late == early + 1:
                return [Change(late, kind, name, now.get(name)) for name in changed]
            middle = (early + late) // 2
            then = _objects_at(self._api, kind, middle)
            return between(early, before, middle, then) + between(middle, then, late, now)

        return between(after, _objects_at(self._api, kind, after), until, _objects_at(self._api, kind, until))


def _revision(api):
    return int(api.request("GET", f"{PATHS['Node']}?limit=1")["metadata"]["resourceVersion"])


def _objects_at(api, kind, revision):
    listed = api.request("GET", f"{PATHS[kind]}?resourceVersion={revision}&resourceVersionMatch=Exact")
    return {item["metadata"]["name"]: item for item in listed["items"] or ()}
