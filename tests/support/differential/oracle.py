"""The placement rules worked out from scratch on manifests, with no index and none of ykshim's code."""

import math
from collections import Counter
from dataclasses import dataclass

from tests.support.differential.dice import HOSTNAME, PREFERRED, REQUIRED

BARRING = ("NoSchedule", "NoExecute")
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def name_of(manifest):
    return manifest["metadata"]["name"]


def labels_of(manifest):
    return manifest["metadata"].get("labels", {})


def meets(requirement, labels):
    value, values = labels.get(requirement["key"]), requirement.get("values", ())
    if requirement["operator"] in ("Gt", "Lt"):
        sign = 1 if requirement["operator"] == "Gt" else -1
        return (value or "").isdigit() and sign * (int(value) - int(values[0])) > 0
    outcomes = {"In": value in values, "NotIn": value not in values, "Exists": value is not None}
    return outcomes.get(requirement["operator"], value is None)


def selects(selector, labels):
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(meets(each, labels) for each in selector.get("matchExpressions", ()))
    )


def node_matches(term, node):
    checks = [meets(each, labels_of(node)) for each in term.get("matchExpressions", ())]
    checks += [meets(each, {"metadata.name": name_of(node)}) for each in term.get("matchFields", ())]
    return bool(checks) and all(checks)


def affinity(pod, kind, when):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(when, ())


def wants_node(pod, node):
    required = affinity(pod, "nodeAffinity", REQUIRED)
    return pod["spec"].get("nodeSelector", {}).items() <= labels_of(node).items() and (
        not required or any(node_matches(term, node) for term in required["nodeSelectorTerms"])
    )


def tolerates(pod, taint):
    return any(
        each.get("key", "") in ("", taint["key"])
        and each.get("effect", "") in ("", taint["effect"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in pod["spec"].get("tolerations", ())
    )


def untolerated(pod, node, effects):
    return sum(taint["effect"] in effects and not tolerates(pod, taint) for taint in node["spec"].get("taints", ()))


def ports_clash(pod, other):
    def sockets(owner):
        ports = owner["spec"]["containers"][0].get("ports", ())
        return [((port["hostPort"], port.get("protocol", "TCP")), port.get("hostIP", "0.0.0.0")) for port in ports]

    return any(
        port == other_port and (address == other_address or "0.0.0.0" in (address, other_address))
        for port, address in sockets(pod)
        for other_port, other_address in sockets(other)
    )


def together(key, node, other):
    return key in labels_of(node) and labels_of(node)[key] == labels_of(other).get(key)


def own_keys_agree(rule, owner, other):
    ours, theirs = labels_of(owner), labels_of(other)
    same = [ours[key] == theirs.get(key) for key in rule.get("matchLabelKeys", ()) if key in ours]
    different = [ours[key] != theirs.get(key) for key in rule.get("mismatchLabelKeys", ()) if key in ours]
    return all(same + different)


def spread_counts(constraint, owner, other):
    selector = constraint.get("labelSelector")
    own_keys = labels_of(owner).keys() & constraint.get("matchLabelKeys", ())
    return (
        selects(selector, labels_of(other))
        and bool(any(selector.values()) or own_keys)
        and own_keys_agree(constraint, owner, other)
        and owner["metadata"]["namespace"] == other["metadata"]["namespace"]
        and "deletionTimestamp" not in other["metadata"]
    )


def constraints(pod, action):
    return [each for each in pod["spec"].get("topologySpreadConstraints", ()) if each["whenUnsatisfiable"] == action]


def scaled(amounts):
    highest = max(amounts)
    return [100 * amount // highest if highest else 0 for amount in amounts]


@dataclass
class Oracle:
    namespaces: dict  # manifests by name
    nodes: list
    placed: list  # each pod with its node

    def feasible(self, pod):
        return [node for node in self.nodes if self._suits(pod, node) and self._neighbours_allow(pod, node)]

    def scores(self, pod, nodes):
        """kube-scheduler's weighted sum for the four kinds of preference."""
        terms = affinity(pod, "nodeAffinity", PREFERRED)
        liked = [sum(term["weight"] for term in terms if node_matches(term["preference"], node)) for node in nodes]
        tainted = [untolerated(pod, node, ["PreferNoSchedule"]) for node in nodes]
        parts = zip(scaled(liked), scaled(tainted), self._pulls(pod, nodes), self._emptiness(pod, nodes), strict=True)
        return [2 * like + 3 * (100 - taint) + 2 * pull + 2 * empty for like, taint, pull, empty in parts]

    def _suits(self, pod, node):
        residents = [other for other, where in self.placed if where is node]
        return (
            wants_node(pod, node)
            and not untolerated(pod, node, BARRING)
            and (not node["spec"].get("unschedulable") or tolerates(pod, CORDON))
            and len(residents) < int(node["status"]["allocatable"]["pods"])
            and not any(ports_clash(pod, other) for other in residents)
        )

    def _neighbours_allow(self, pod, node):
        repelled = any(
            self._selects(term, owner, target) and together(term["topologyKey"], node, where)
            for other, where in self.placed
            for owner, target in ((pod, other), (other, pod))
            for term in affinity(owner, "podAntiAffinity", REQUIRED)
        )
        return not repelled and self._has_company(pod, node) and self._is_even(pod, node)

    def _selects(self, term, owner, other):
        namespace = other["metadata"]["namespace"]
        default = [] if "namespaceSelector" in term else [owner["metadata"]["namespace"]]
        in_scope = namespace in term.get("namespaces", default) or selects(
            term.get("namespaceSelector"), labels_of(self.namespaces[namespace])
        )
        return in_scope and selects(term.get("labelSelector"), labels_of(other)) and own_keys_agree(term, owner, other)

    def _has_company(self, pod, node):
        terms = affinity(pod, "podAffinity", REQUIRED)
        keys = {term["topologyKey"] for term in terms}
        hosts = [where for other, where in self.placed if all(self._selects(term, pod, other) for term in terms)]
        if all(any(together(key, node, host) for host in hosts) for key in keys):
            return True
        return (
            keys <= labels_of(node).keys()
            and not any(keys & labels_of(host).keys() for host in hosts)
            and all(self._selects(term, pod, pod) for term in terms)
        )

    def _count_on(self, node, constraint, pod):
        return sum(where is node and spread_counts(constraint, pod, other) for other, where in self.placed)

    def _domain_counts(self, pod, constraint):
        keys = {each["topologyKey"] for each in constraints(pod, constraint["whenUnsatisfiable"])}
        counts = Counter()
        for node in self.nodes:
            if (
                keys <= labels_of(node).keys()
                and (constraint.get("nodeAffinityPolicy") == "Ignore" or wants_node(pod, node))
                and (constraint.get("nodeTaintsPolicy") != "Honor" or not untolerated(pod, node, BARRING))
            ):
                counts[labels_of(node)[constraint["topologyKey"]]] += self._count_on(node, constraint, pod)
        return counts

    def _is_even(self, pod, node):
        for constraint in constraints(pod, "DoNotSchedule"):
            domain, counts = labels_of(node).get(constraint["topologyKey"]), self._domain_counts(pod, constraint)
            fewest = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
            if domain is None or counts[domain] + spread_counts(constraint, pod, pod) - fewest > constraint["maxSkew"]:
                return False
        return True

    def _pulls(self, pod, nodes):
        def preferences(owner):
            return [
                (sign * each["weight"], each["podAffinityTerm"])
                for sign, kind in ((1, "podAffinity"), (-1, "podAntiAffinity"))
                for each in affinity(owner, kind, PREFERRED)
            ]

        pulls = []
        for other, where in self.placed:
            theirs = preferences(other) + [(1, term) for term in affinity(other, "podAffinity", REQUIRED)]
            pulls += [(weight, term, where) for weight, term in preferences(pod) if self._selects(term, pod, other)]
            pulls += [(weight, term, where) for weight, term in theirs if self._selects(term, other, pod)]
        sums = [
            sum(weight for weight, term, where in pulls if together(term["topologyKey"], node, where)) for node in nodes
        ]
        span = max(sums) - min(sums)
        return [int(100 * ((each - min(sums)) / span)) if span else 0 for each in sums]

    def _emptiness(self, pod, nodes):
        soft = constraints(pod, "ScheduleAnyway")
        ranked = [node for node in nodes if all(each["topologyKey"] in labels_of(node) for each in soft)]
        crowding = dict.fromkeys(map(name_of, ranked), 0.0)
        for constraint in soft:
            key, counts = constraint["topologyKey"], self._domain_counts(pod, constraint)
            weight = math.log(len({labels_of(node)[key] for node in ranked}) + 2)
            for node in ranked:
                count = self._count_on(node, constraint, pod) if key == HOSTNAME else counts[labels_of(node)[key]]
                crowding[name_of(node)] += count * weight + constraint["maxSkew"] - 1
        rounded = {name: int(amount + 0.5) for name, amount in crowding.items()}
        least, most = min(rounded.values(), default=0), max(rounded.values(), default=0)
        scores = {name: 100 * (most + least - amount) // most if most else 100 for name, amount in rounded.items()}
        return [scores.get(name_of(node), 0) for node in nodes]
