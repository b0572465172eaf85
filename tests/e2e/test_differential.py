"""ykshim and the real kube-scheduler must allow each pod the same nodes, in seeded random clusters."""

import os
from collections import Counter

from shim.cache.cache import KINDS
from tests.support.differential import scene
from tests.support.differential.core_answers import QUEUES, refusals
from tests.support.differential.dice import REQUIRED
from tests.support.differential.oracle import affinity, name_of, selects
from tests.support.differential.reference import ask_kube_scheduler
from tests.support.rig import Rig

CLUSTERS = int(os.environ.get("YKSHIM_DIFFERENTIAL_CLUSTERS", "2"))
# kube-scheduler gives up on the whole pod if one node has devices that `allocationMode: All` cannot take together.
GAVE_UP = "because a claim constraint would not be satisfied"


def selects_unlabelled_namespaces(pod):
    """kube-scheduler 1.34 takes such a selector, like `team NotIn (a)`, to select every namespace. We do not."""
    terms = [*affinity(pod, "podAffinity", REQUIRED), *affinity(pod, "podAntiAffinity", REQUIRED)]
    return any(term.get("namespaceSelector") and selects(term["namespaceSelector"], {}) for term in terms)


def falls_back_on_all_devices(rig, pod):
    """kube-scheduler 1.34 mixes up the selectors of such an alternative with those of the one before it."""
    claims = [each["resourceClaimName"] for each in pod["spec"].get("resourceClaims", ())]
    return any(
        alternative["allocationMode"] == "All"
        for claim in claims
        for request in rig.get("ResourceClaim", claim, pod["metadata"]["namespace"])["spec"]["devices"]["requests"]
        for alternative in request.get("firstAvailable", ())[1:]
    )


def mirrored(cluster):
    served = cluster.discover()
    rig = Rig(QUEUES)
    rig.apply(*({"kind": kind, **item} for kind in KINDS if kind in served for item in cluster.list(kind)))
    return rig


def compare(rig, pod, feasible, message):
    """The outcome for each node, with what to show if it is a disagreement."""
    for node, refusal in refusals(rig, pod).items():
        if (refusal is None) == (node in feasible):
            yield "both refuse" if refusal else "both allow", None
        elif selects_unlabelled_namespaces(pod) or falls_back_on_all_devices(rig, pod) or GAVE_UP in message:
            yield "differ on purpose", None
        else:
            yield "disagree", f"{name_of(pod)} on {node}: ykshim says {refusal or 'yes'}; kube-scheduler says {message}"


def test_feasible_nodes_are_those_of_kube_scheduler(sandbox, cluster, tmp_path):
    counts, disagreements = Counter(), []
    for seed in range(CLUSTERS):
        scene.build(cluster, seed)
        rig = mirrored(cluster)
        answers = ask_kube_scheduler(sandbox, tmp_path)
        for pod in cluster.list("Pod", fields="spec.nodeName="):
            for outcome, details in compare(rig, pod, *answers[name_of(pod)]):
                counts[scene.topic_of(pod), outcome] += 1
                if details:
                    disagreements.append(f"seed {seed}, {details}")
        cluster.wipe()

    for (topic, outcome), count in sorted(counts.items()):
        print(f"{topic}: {count} {outcome}")
    assert not disagreements, "\n".join(disagreements)
    assert all(counts[topic, "both allow"] and counts[topic, "both refuse"] for topic in scene.TOPICS)
