"""Random clusters and claims with every feature mixed, judged by an oracle that tries every combination."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from shim.model.quantity import whole
from shim.model.resources import DEVICE_CLASS_DOMAIN, DEVICES_SUFFIX
from shim.sandbox.manifests import node
from tests.support import devices as dra

NODES = ("n0", "n1", "n2")
FABRIC = "fabric"
LIMITS = {"x": 3, "y": 2}
CLASSES = {"gpu": lambda device: True, "red": lambda device: device.attributes["colour"] == "red"}
MEMORY_SUFFIX = DEVICE_CLASS_DOMAIN + "memory"
CAPS = {"gpu" + DEVICES_SUFFIX: 4, "red" + DEVICES_SUFFIX: 4, "gpu" + MEMORY_SUFFIX: 16}  # the most that is drawn


@dataclass(eq=False)
class Gpu:
    pool: str
    name: str
    attributes: dict
    memory: int
    shareable: bool
    tainted: bool
    draws: dict  # by counter set and counter
    groups: tuple

    def manifest(self):
        taints = [{"key": "hot", "effect": "NoSchedule"}] if self.tainted else []
        fields = {"allowMultipleAllocations": self.shareable, "taints": taints}
        made = dra.device(self.name, memory=str(self.memory), draws=self.draws, fields=fields, **self.attributes)
        for entry in made.get("consumesCounters", ()):
            entry["compatibilityGroups"] = self.groups
        return made


@dataclass(eq=False)
class Want:
    name: str
    device_class: str
    count: int | str
    side: int | None
    memory: int | None
    tolerant: bool
    admin: bool
    shuns: str | None  # a serial number
    derives: bool  # it takes the side for the island

    def value(self, gpu, attribute):
        return gpu.attributes.get("side" if self.derives and attribute == "island" else attribute)

    def manifest(self):
        expressions = [] if self.side is None else [dra.has("side", self.side)]
        expressions += [f"!({dra.has('serial', self.shuns)})"] if self.shuns else []
        fields = {"adminAccess": self.admin, "tolerations": [{"operator": "Exists"}] * self.tolerant}
        side = {"name": f"{dra.DRIVER}/island", "expression": f"device.attributes['{dra.DRIVER}'].side"}
        fields["derivedAttributes"] = [side] * self.derives
        return dra.want(
            self.count, *expressions, of=self.device_class, memory=self.memory and str(self.memory), **fields
        )

    def selects(self, gpu):
        on_side = self.side in (None, gpu.attributes["side"]) and gpu.attributes["serial"] != self.shuns
        return CLASSES[self.device_class](gpu) and on_side and (self.memory or 0) <= gpu.memory


@dataclass(eq=False)
class Claim:
    name: str
    requests: list
    constraints: list = field(default_factory=list)  # kind, attribute and request names

    def manifest(self):
        wants = [
            [each.manifest() for each in wants] if len(wants) > 1 else wants[0].manifest() for wants in self.requests
        ]
        manifest = dra.claim(self.name, *wants)
        manifest["spec"]["devices"]["constraints"] = [
            {kind: f"{dra.DRIVER}/{attribute}", "requests": names} for kind, attribute, names in self.constraints
        ]
        return manifest


class Dice(random.Random):
    """Each scene leans on a few features, so that many of its devices and requests come out alike."""

    def __init__(self, seed):
        super().__init__(seed)
        features = (
            "share",
            "draw",
            "taint",
            "all",
            "admin",
            "choice",
            "tie",
            "pick",
            "size",
            "quota",
            "group",
            "derive",
        )
        self.odds = {feature: self.choice((0, 0, 0.25, 0.8)) for feature in features}

    def lean(self, feature, scale=1.0):
        return self.random() < self.odds[feature] * scale

    def gpu(self, pool, name):
        attributes = {"colour": self.choice(("red", "blue")), "side": self.randrange(2), "serial": f"{pool}-{name}"}
        if self.random() < 0.9:
            attributes["island"] = self.choice((0, 1, 1, "1"))
        counters = {name: self.randint(1, 2) for name in self.sample(sorted(LIMITS), self.randint(1, 2))}
        draws = {self.choice("AB"): counters} if self.lean("draw") else {}
        memory = self.randint(2, 6) if self.lean("size") else 4
        groups = tuple(self.sample("pqr", self.randint(1, 2))) if self.lean("group") else ()
        return Gpu(pool, name, attributes, memory, self.lean("share"), self.lean("taint", 0.4), draws, groups)

    def stock(self, pool, like=()):
        """Often a copy of another pool with one device changed, as that is what a cache could confuse."""
        if not like or self.random() < 0.3:
            return [self.gpu(pool, f"g{index}") for index in range(self.randint(0, 2 if pool == FABRIC else 5))]
        copies = [Gpu(**vars(gpu) | {"pool": pool}) for gpu in like]
        for gpu in copies:
            gpu.attributes = gpu.attributes | {"serial": f"{pool}-{gpu.name}"}
        index = self.randrange(len(like))
        trait = self.choice(("attributes", "memory", "shareable", "tainted", "draws", "groups"))
        setattr(copies[index], trait, getattr(self.gpu(pool, "other"), trait))
        return copies

    def want(self, name, alone):
        return Want(
            name,
            "red" if self.lean("pick", 0.4) else "gpu",
            "all" if self.lean("all", 0.3) else self.choice((1, 1, 1, 2, 2, 3)),
            self.randrange(2) if self.lean("pick", 0.5) else None,
            self.randint(1, 3) if self.lean("share") or self.lean("size", 0.3) else None,
            self.random() < 0.5,
            alone and self.lean("admin", 0.4),
            f"{self.choice(NODES)}-g{self.randrange(3)}" if self.lean("pick") else None,
            self.lean("derive", 0.6),
        )

    def claim(self, name, most_requests):
        requests = [
            [self.want(f"r{index}/a{rank}", False) for rank in range(2)]
            if self.lean("choice")
            else [self.want(f"r{index}", True)]
            for index in range(self.randint(1, most_requests))
        ]
        claim = Claim(name, requests)
        names = sorted({part for wants in requests for want in wants for part in (want.name, want.name[:2])})
        while len(claim.constraints) < 2 and self.lean("tie"):
            kind = self.choice(("matchAttribute", "matchAttribute", "distinctAttribute"))
            attribute = self.choice(("island", "side", "colour", "serial" if kind == "distinctAttribute" else "island"))
            claim.constraints.append((kind, attribute, self.sample(names, self.randint(0, min(2, len(names))))))
        return claim

    def claims(self, prefix):
        count = self.randint(1, 3)
        return [self.claim(f"{prefix}-{index}", 3 if count == 1 else 4 - count) for index in range(count)]


def share_of(want, gpu):
    return want.memory or gpu.memory


def charge_for(taking):
    charge = Counter()
    for (want, gpu), (name, selects) in itertools.product(taking, CLASSES.items()):
        if selects(gpu):
            charge[name + DEVICES_SUFFIX] += 1
            charge[name + MEMORY_SUFFIX] += share_of(want, gpu) if gpu.shareable else gpu.memory
    return charge


def is_valid(uses, held, caps):
    """`uses` and `held` list a claim, a want and a device for each pick."""
    taking = [(want, gpu) for _, want, gpu in uses if not want.admin]
    everyone = taking + [(want, gpu) for _, want, gpu in held if not want.admin]
    drawn, common = Counter(), {}
    for gpu in {gpu for _, gpu in everyone}:
        drawn.update({(gpu.pool, group, name): n for group, of in gpu.draws.items() for name, n in of.items()})
        for group in gpu.draws:
            common[gpu.pool, group] = common.get((gpu.pool, group), set("pqr-")) & set(gpu.groups or "-")
    for _, gpu in taking:
        shares = [share_of(want, gpu) for want, other in everyone if other is gpu]
        if sum(shares) > gpu.memory or (len(shares) > 1 and not gpu.shareable):
            return False
    named = Counter((claim, gpu) for claim, _, gpu in uses if not gpu.shareable)
    return (
        all(amount <= LIMITS[name] for (_, _, name), amount in drawn.items())
        and all(common.values())
        and max(named.values(), default=0) <= 1
        and all(want.tolerant or not gpu.tainted for _, want, gpu in uses)
        and all(charge_for(taking)[resource] <= cap for resource, cap in caps.items())
        and all(meets_constraints(claim, uses) for claim in {claim for claim, _, _ in uses})
    )


def meets_constraints(claim, uses):
    for kind, attribute, names in claim.constraints:
        values = [
            want.value(gpu, attribute)
            for owner, want, gpu in uses
            if owner is claim and (not names or want.name in names or want.name[:2] in names)
        ]
        if None in values or len(set(values)) != (min(1, len(values)) if kind == "matchAttribute" else len(values)):
            return False
    return True


def ways(want, gpus):
    matches = [gpu for gpu in gpus if want.selects(gpu)]
    return list(itertools.combinations(matches, (len(matches) or 1) if want.count == "all" else want.count))


def best_alternatives(claims, gpus, held, caps):
    """The most preferred alternatives that have an answer, or None."""

    def completes(uses, rest):
        if not rest:
            return True
        claim, want = rest[0]
        extended = (uses + [(claim, want, gpu) for gpu in chosen] for chosen in ways(want, gpus))
        return any(is_valid(more, held, caps) and completes(more, rest[1:]) for more in extended)

    requests = [[(claim, want) for want in wants] for claim in claims for wants in claim.requests]
    return next((list(chosen) for chosen in itertools.product(*requests) if completes([], chosen)), None)


class Scene:
    def __init__(self, seed):
        self.dice = Dice(seed)
        self.bench = dra.Bench(
            dra.device_class(),
            dra.device_class("red", dra.has("colour", "red")),
            *map(node, NODES),
            spread_devices=seed % 5 == 0,
        )
        self.pools, self.held = {}, {}
        for pool in (*NODES, FABRIC):
            self.publish(pool)

    def publish(self, pool):
        self.pools[pool] = self.dice.stock(pool, like=() if pool == FABRIC else self.pools.get("n0"))
        reach = {"allNodes": True} if pool == FABRIC else {}
        listed = [gpu.manifest() for gpu in self.pools[pool]]
        self.bench.apply(dra.pool(pool, listed, counters=dict.fromkeys("AB", LIMITS), **reach))

    def uses(self, claims, grant):
        found = []
        for claim, granted in zip(claims, grant.claims, strict=True):
            wants = {want.name: want for wants in claim.requests for want in wants}
            for result in granted.allocation.devices.results:
                want, gpu = wants[result.request], next(g for g in self.pools[result.pool] if g.name == result.device)
                if gpu.shareable and not want.admin:
                    assert whole(result.consumed_capacity["memory"]) == share_of(want, gpu)
                found.append((claim, want, gpu))
        return found

    def check(self, ask, claims):
        """Compare every node with the oracle. Returns the answers that there are."""
        caps = {resource: self.dice.randint(0, most) for resource, most in CAPS.items() if self.dice.lean("quota", 0.5)}
        candidates = self.bench.filter(ask, caps)
        held, answers = [use for uses in self.held.values() for use in uses], []
        for name, place in self.bench.nodes.by_name.items():
            gpus = self.pools[name] + self.pools[FABRIC]
            expected = best_alternatives(claims, gpus, held, caps)
            assert (not candidates.blocker and candidates.mask[place.index]) == (expected is not None)
            if expected:
                grant = self.bench.plugin.choose(ask, place, candidates)
                uses = self.uses(claims, grant)
                assert is_valid(uses, held, caps)
                assert list(dict.fromkeys((claim, want) for claim, want, _ in uses)) == expected
                for _, want in expected:
                    assert {gpu for _, user, gpu in uses if user is want} in map(set, ways(want, gpus))
                answers.append((name, grant, uses))
        if not answers:
            assert all(cause.text and cause.code != "search-budget" for cause in candidates.diagnosis().causes)
        return answers

    def play(self, rounds):
        """Pods come and go and pools change, so that stale caches show."""
        shapes = [self.dice.getstate()] * 2 + [Dice(self.dice.random()).getstate()]
        for turn in range(rounds):
            maker = Dice(0)
            maker.setstate(self.dice.choice(shapes))
            maker.odds = self.dice.odds
            claims = maker.claims(f"p{turn}")
            self.bench.apply(*(claim.manifest() for claim in claims))
            ask = self.bench.ask(f"p{turn}", *(claim.name for claim in claims))
            if answers := self.check(ask, claims):
                name, grant, self.held[ask] = self.dice.choice(answers)
                self.bench.place(ask, name, grant)
                charge = charge_for([(want, gpu) for _, want, gpu in self.held[ask] if not want.admin])
                assert self.bench.charges.get(ask.key, {}) == charge
            self.churn()

    def churn(self):
        if self.held and self.dice.random() < 0.3:
            leaver = self.dice.choice(list(self.held))
            self.bench.lift(leaver)
            del self.held[leaver]
        pool = self.dice.choice(list(self.pools))
        if self.dice.random() < 0.3 and all(gpu.pool != pool for uses in self.held.values() for _, _, gpu in uses):
            self.publish(pool)


@pytest.mark.parametrize("block", range(8))
def test_every_node_gets_the_answer_that_brute_force_gives(block):
    for seed in range(block * 40, (block + 1) * 40):
        Scene(seed).play(rounds=5)


def snapshot(bench, probe):
    return list(bench.plugin.inventory()), dict(bench.charges), bench.find(probe), bench.plugin.signature(probe)


@pytest.mark.parametrize("block", range(3))
def test_lifting_and_placing_undo_each_other(block):
    for seed in range(block * 40, (block + 1) * 40):
        scene = Scene(seed)
        scene.play(rounds=4)
        bench = scene.bench
        bench.apply(dra.claim("probe"))
        probe = bench.ask("probe", "probe")
        before = snapshot(bench, probe)
        placed = [(ask, ask.node.name, ask.grants["devices"]) for ask in scene.held]
        for ask, _, _ in placed:
            bench.lift(ask)
            bench.plugin.set_cleaned_up(ask, True)
        assert not bench.charges
        assert not any(record.holders for record in bench.plugin.inventory())
        if found := bench.find(probe):
            bench.lift(bench.place(probe, *found))
        for ask, name, grant in placed:
            bench.plugin.set_cleaned_up(ask, False)
            bench.place(ask, name, grant)
        assert snapshot(bench, probe) == before


@pytest.mark.parametrize("seed", range(60))
def test_plain_requests_get_the_smallest_devices_that_will_do(seed):
    dice = random.Random(seed)
    sizes = {f"g{index}": 2 ** dice.randint(1, 6) - 1 for index in range(6)}
    allowed = [dice.sample(sorted(sizes), dice.randint(2, 4)) for _ in range(3)]
    listed = [dra.device(name, memory=str(size), tag=name) for name, size in sizes.items()]
    wants = [dra.want(1, f"device.attributes['{dra.DRIVER}'].tag in {names}") for names in allowed]
    bench = dra.Bench(*dra.cluster(n1=listed), dra.claim("c", *wants))

    def bits(names):
        return sum(sizes[name].bit_length() for name in names)

    least = min((bits(names) for names in itertools.product(*allowed) if len(set(names)) == 3), default=None)
    found = bench.find(bench.ask("p", "c"))
    assert (found and bits(result.device for result in found[1].claims[0].allocation.devices.results)) == least
