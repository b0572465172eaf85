"""Seeded random nodes and pods. The vocabulary is tiny, so that rules often meet."""

import random

from shim.sandbox import manifests

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"

NAMESPACES = ("red", "green", "blue")
NODE_NAMES = tuple(f"n{index}" for index in range(8))
NODE_LABELS = {ZONE: ("a", "b", "c"), "rack": ("1", "2", "10", "x"), "disk": ("ssd", "")}
POD_LABELS = {"app": ("web", "db"), "tier": ("1", "2")}
NAMESPACE_LABELS = {"team": ("a", "b")}
TOPOLOGY_KEYS = (HOSTNAME, ZONE, ZONE, "rack")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")


class Dice(random.Random):
    def chance(self, odds):
        return self.random() < odds

    def some(self, make, most=2):
        return [make() for _ in range(self.randint(1, most))]

    def subset(self, items, most=2):
        return self.sample(items, self.randint(1, min(most, len(items))))

    def maybe(self, **fields):
        """Each field is given as its odds and a function that makes its value."""
        return {name: make() for name, (odds, make) in fields.items() if self.chance(odds)}

    def labels(self, vocabulary, odds=0.85):
        return {key: self.choice(values) for key, values in vocabulary.items() if self.chance(odds)}

    def namespace(self, name):
        return manifests.namespace(name, labels=self.labels(NAMESPACE_LABELS))

    def node(self, name):
        spec = self.maybe(taints=(0.25, self._taints), unschedulable=(0.08, lambda: True))
        return manifests.node(name, pods=self.choice((2, 6, 110, 110)), labels=self.labels(NODE_LABELS), **spec)

    def pod(self, name, odds=0.3, **fields):
        """It has each kind of rule with about those odds."""
        labels = self.labels(POD_LABELS)
        affinity = self.maybe(
            nodeAffinity=(odds, self._node_affinity),
            podAffinity=(odds, self._pod_affinity),
            podAntiAffinity=(odds, self._pod_affinity),
        )
        rules = self.maybe(
            nodeSelector=(odds / 2, lambda: self.labels(NODE_LABELS, 0.4)),
            tolerations=(0.5, lambda: self.some(self._toleration, 3)),
            topologySpreadConstraints=(odds * 1.5, self._constraints),
        )
        namespace = self.choice((*NAMESPACES, NAMESPACES[0], NAMESPACES[0]))
        pod = manifests.pod(name, namespace=namespace, labels=labels, affinity=affinity, **rules, **fields)
        if self.chance(0.25):
            pod["spec"]["containers"][0]["ports"] = [self.port()]
        return pod

    def port(self):
        addresses = ("0.0.0.0", "192.0.2.1", "192.0.2.2", "::")
        return {"containerPort": 1, "hostPort": self.choice((80, 80, 81))} | self.maybe(
            protocol=(0.3, lambda: self.choice(("TCP", "UDP"))), hostIP=(0.6, lambda: self.choice(addresses))
        )

    def node_term(self):
        if self.chance(0.03):
            return {}
        name = {"key": "metadata.name", "operator": self.choice(("In", "NotIn")), "values": [self.choice(NODE_NAMES)]}
        expressions = {"matchExpressions": self.some(self._node_requirement)}
        return self.choice([expressions] * 4 + [{"matchFields": [name]}, expressions | {"matchFields": [name]}])

    def _taints(self):
        pairs = self.subset([(key, effect) for key in ("spot", "team") for effect in EFFECTS])
        return [{"key": key, "value": self.choice(("", "x")), "effect": effect} for key, effect in pairs]

    def _toleration(self):
        key = self.choice(("spot", "team", "spot", "team", "node.kubernetes.io/unschedulable", ""))
        match = {"operator": "Exists"} if not key or self.chance(0.5) else {"value": self.choice(("", "x"))}
        return {"key": key, **match} | self.maybe(effect=(0.5, lambda: self.choice(EFFECTS)))

    def _requirement(self, vocabulary):
        key = self.choice(list(vocabulary))
        operator = self.choice(("In", "In", "NotIn", "Exists", "DoesNotExist"))
        values = {"values": self.subset(vocabulary[key])} if operator.endswith("In") else {}
        return {"key": key, "operator": operator, **values}

    def _node_requirement(self):
        if self.chance(0.2):
            return {"key": "rack", "operator": self.choice(("Gt", "Lt")), "values": [self.choice(("1", "2", "9"))]}
        return self._requirement(NODE_LABELS)

    def _node_affinity(self):
        def preference():
            return {"weight": self.randint(1, 100), "preference": self.node_term()}

        required = (0.7, lambda: {"nodeSelectorTerms": self.some(self.node_term)})
        return self.maybe(**{REQUIRED: required, PREFERRED: (0.5, lambda: self.some(preference))})

    def _selector(self, vocabulary):
        return self.maybe(
            matchLabels=(0.75, lambda: self.labels(vocabulary, 0.6)),
            matchExpressions=(0.35, lambda: [self._requirement(vocabulary)]),
        )

    def _pod_selection(self, *own_key_fields):
        """A label selector, which may leave one of the labels to `matchLabelKeys` or the like."""
        if self.chance(0.04):
            return {}
        if self.chance(0.25):
            return {"labelSelector": self._selector({"app": POD_LABELS["app"]}), self.choice(own_key_fields): ["tier"]}
        return {"labelSelector": self._selector(POD_LABELS)}

    def _pod_term(self):
        scope = self.maybe(
            namespaces=(0.25, lambda: self.subset(NAMESPACES)),
            namespaceSelector=(0.3, lambda: self._selector(NAMESPACE_LABELS)),
        )
        selection = self._pod_selection("matchLabelKeys", "mismatchLabelKeys")
        return {"topologyKey": self.choice(TOPOLOGY_KEYS), **selection, **scope}

    def _pod_affinity(self):
        def preference():
            return {"weight": self.randint(1, 100), "podAffinityTerm": self._pod_term()}

        required = (0.7, lambda: self.some(self._pod_term, self.choice((1, 2))))
        return self.maybe(**{REQUIRED: required, PREFERRED: (0.5, lambda: self.some(preference))})

    def _constraints(self):
        actions = ("DoNotSchedule", "DoNotSchedule", "ScheduleAnyway")
        pairs = dict.fromkeys(self.some(lambda: (self.choice(TOPOLOGY_KEYS), self.choice(actions))))
        return [self._constraint(key, action) for key, action in pairs]

    def _constraint(self, key, action):
        policy = (0.4, lambda: self.choice(("Honor", "Ignore")))
        min_domains = (0.25 if action == "DoNotSchedule" else 0, lambda: self.randint(1, 4))
        return {
            "topologyKey": key,
            "whenUnsatisfiable": action,
            "maxSkew": self.choice((1, 1, 1, 2)),
            **self._pod_selection("matchLabelKeys"),
            **self.maybe(nodeAffinityPolicy=policy, nodeTaintsPolicy=policy, minDomains=min_domains),
        }
