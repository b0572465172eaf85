"""A small, crowded cluster whose nodes, slices, claims, pods, gangs and queues keep changing."""

from contextlib import suppress
from itertools import count, cycle

from shim.sandbox import manifests
from shim.sandbox.api import AdminError
from tests.chaos import gangs
from tests.chaos.checker import FOREIGN, RECOVERY_QUEUE
from tests.chaos.state import CPU, GPU, claim_names, node_of
from tests.support.queues import PREFIX, config_map, document, queue, queued

NODES = ("n0", "n1", "n2", "n3")
FLAKY_NODES = NODES[2:]
CPUS_PER_NODE, GPUS_PER_NODE = 6, 3
QUEUES = ("capped", "open")
TOP_QUOTA = {CPU: 9, GPU: 5}
TEMPLATE, URGENT = "one-gpu", "urgent"
MAX_JOBS = 16
NOMINEE = f"{FOREIGN}nominee"
INVALID = ({"queues.yaml": "partitions: ["}, {"queues.yaml": ""}, {"queues.yaml": None, "queues.yml": "partitions: []"})


def claim_template():
    spec = {"spec": manifests.gpu_claim(TEMPLATE)["spec"]}
    return {"kind": "ResourceClaimTemplate", "metadata": {"name": TEMPLATE}, "spec": spec}


def with_gpu(pod):
    """The pod, with a claim of its own from the template."""
    pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": TEMPLATE}]
    return pod


def queues(quota):
    return document(queue("capped", max=quota), queue("open"))


def _bound_at(pod):
    return next(each["lastTransitionTime"] for each in pod["status"]["conditions"] if each["type"] == "PodScheduled")


class Workload:
    """What it does depends on the seed alone, never on what the scheduler has done."""

    def __init__(self, api, dice):
        self._api, self._dice = api, dice
        self._numbers = count()
        self._jobs = []  # each is the objects that were submitted together
        self._absent = {}
        self._sources = cycle(gangs.sources(api))
        api.create(manifests.gpu_class())
        api.create(claim_template())
        api.create({"kind": "PriorityClass", "metadata": {"name": URGENT}, "value": 1000})
        api.create(config_map(queues({CPU: 5, GPU: 2})))
        for name in NODES:
            api.create(manifests.node(name, cpu=CPUS_PER_NODE))
            api.create(manifests.gpu_slice(name, GPUS_PER_NODE))
        for name in QUEUES:
            if not api.find("Namespace", name):
                api.create(manifests.namespace(name))
        api.create(manifests.pod(NOMINEE, cpu=2, scheduler="other"))
        api.patch_status("Pod", NOMINEE, {"nominatedNodeName": NODES[0]})

    def step(self):
        moves = {self._submit: 10, self._withdraw: 3, self._reconfigure: 1, self._cordon: 1, self._flicker: 2}
        self._dice.choices(list(moves), list(moves.values()))[0]()

    def restore(self):
        """Bring back what was taken away, and leave a valid configuration with the highest quota."""
        for manifest in self._absent.values():
            self._api.create(manifest)
        self._configure({"queues.yaml": queues(TOP_QUOTA)})

    def spoil_the_configuration(self):
        self._configure(self._dice.choice(INVALID))

    def take_a_device_twice(self, state):
        """As a scheduler does that has not yet seen our claim."""
        ours = max((pod for pod in state.bound if claim_names(pod)), key=_bound_at)
        name, (claim,) = f"{FOREIGN}late", state.claims_of([ours])
        allocation = {key: claim["status"]["allocation"][key] for key in ("devices", "nodeSelector")}
        self._api.create(manifests.gpu_claim(name))
        pod = self._api.create(manifests.pod(name, cpu=0, scheduler="other", claims=[name], nodeName=node_of(ours)))
        consumer = {"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}
        self._api.patch_status("ResourceClaim", name, {"allocation": allocation, "reservedFor": [consumer]})

    def refill(self):
        """Replace all jobs by pods that need every CPU, every GPU and the whole quota, so that any leak shows."""
        for name in NODES:
            self._api.patch("Node", name, {"spec": {"unschedulable": False}})
        self._api.delete("Pod", NOMINEE)
        while self._jobs:
            self._withdraw()
        for index in range(len(NODES) * CPUS_PER_NODE):
            capped = index < TOP_QUOTA[CPU]
            pod = queued(f"refill-{index}", "capped" if capped else "open", app=f"refill-{capped}")
            rank = index if capped else index - TOP_QUOTA[CPU] + TOP_QUOTA[GPU]
            wants_gpu = rank < (TOP_QUOTA[GPU] if capped else len(NODES) * GPUS_PER_NODE)
            self._api.create(with_gpu(pod) if wants_gpu else pod)

    def _submit(self):
        if len(self._jobs) >= MAX_JOBS:
            self._withdraw()
        dodges = (self._namesake, self._without_id, self._in_recovery, self._joining)
        usual = (self._plain, self._templated, self._two_claims, self._sharing, self._gang, self._gang)
        make = self._dice.choice(usual + usual + dodges)
        job = make(f"job-{next(self._numbers)}", self._dice.choice(QUEUES))
        self._jobs.append(job)
        gangs.create(self._api, job)

    def _plain(self, name, path):
        urgency = {"priorityClassName": URGENT} if self._dice.random() < 0.3 else {}
        return [queued(name, path, cpu=self._dice.randint(1, 4), **urgency)]

    def _namesake(self, name, _):
        """Two teams use one application id."""
        return [queued(f"{name}-{path}", path, app=name, cpu=2, namespace=path) for path in reversed(QUEUES)]

    def _without_id(self, name, _):
        return [
            manifests.pod(f"{name}-{path}", cpu=2, labels={PREFIX + "queue": f"root.{path}"})
            for path in reversed(QUEUES)
        ]

    def _in_recovery(self, name, _):
        return [
            manifests.pod(name, cpu=1, labels={PREFIX + "app-id": name}, annotations={PREFIX + "queue": RECOVERY_QUEUE})
        ]

    def _joining(self, name, _):
        """Two queues share one claim."""
        return [
            manifests.gpu_claim(name, 2),
            *(queued(f"{name}-{path}", path, claims=[name]) for path in reversed(QUEUES)),
        ]

    def _templated(self, name, path):
        pod = with_gpu(queued(name, path))
        pod["metadata"]["annotations"] = {manifests.RUN_SECONDS: "0.5"} if self._dice.random() < 0.5 else {}
        return [pod]

    def _two_claims(self, name, path):
        claims = [f"{name}-first", f"{name}-second"]
        return [queued(name, path, claims=claims), *map(manifests.gpu_claim, claims)]

    def _sharing(self, name, path):
        pods = [queued(f"{name}-{index}", path, app=name, claims=[name]) for index in range(2)]
        return [manifests.gpu_claim(name, self._dice.randint(1, 2)), *pods]

    def _gang(self, name, path):
        members = gangs.members(name, path, self._dice.randint(2, 4))
        return next(self._sources)(name, list(map(with_gpu, members)) if self._dice.random() < 0.5 else members)

    def _withdraw(self):
        for manifest in self._jobs.pop(self._dice.randrange(len(self._jobs))) if self._jobs else ():
            with suppress(AdminError):  # It may have been preempted.
                gangs.delete(self._api, manifest)

    def _reconfigure(self):
        quota = {resource: self._dice.randint(1, top) for resource, top in TOP_QUOTA.items()}
        self._configure({"queues.yaml": queues(quota)} if self._dice.random() < 0.7 else self._dice.choice(INVALID))

    def _configure(self, data):
        self._api.patch("ConfigMap", "yunikorn-configs", {"data": {"queues.yml": None, **data}}, "yunikorn")

    def _cordon(self):
        name = self._dice.choice([name for name in NODES if name not in self._absent])
        self._api.patch("Node", name, {"spec": {"unschedulable": self._dice.random() < 0.4}})

    def _flicker(self):
        """Remove a node or a slice, or bring one back under its old name."""
        if self._absent and self._dice.random() < 0.6:
            self._api.create(self._absent.popitem()[1])
            return
        node = manifests.node(self._dice.choice(FLAKY_NODES), cpu=CPUS_PER_NODE)
        manifest = self._dice.choice((node, manifests.gpu_slice(self._dice.choice(NODES), GPUS_PER_NODE)))
        if (name := manifest["metadata"]["name"]) not in self._absent:
            self._api.delete(manifest["kind"], name)
            self._absent[name] = manifest
