"""The claims and their users. Every change ends in `_settle`, which brings holds, charges and waiting pods in line."""

from collections.abc import Iterable
from functools import partial

from shim.core.plugins.devices.charges import beyond_request, charge_of, least_charge_of
from shim.core.plugins.devices.claims import Claim, Holdings, held_results
from shim.core.plugins.devices.index import Inventory
from shim.core.plugins.devices.pools import Device, DeviceId
from shim.core.plugins.plugin import Context
from shim.core.state.asks import COPY_PREFIX, Ask
from shim.core.state.events import Synced
from shim.model.devices import ClaimGrant, DeviceGrant, ResourceClaim, ResourceClaimTemplate
from shim.model.resources import Resources, add_into
from shim.model.rules import PodClaim

# A claim is freed only after its pods have gone. One that takes longer than this is not counted on.
FREEING_SECONDS = 60.0

_TEMPLATE_SUFFIX = ":template"  # no object has such a name


class ClaimStore:
    def __init__(self, context: Context, inventory: Inventory) -> None:
        self._context, self.inventory = context, inventory
        self.holdings = Holdings(inventory, context.hints)
        self.claims: dict[str, Claim] = {}  # those that exist or are referred to, and the templates
        self.shared: dict[Claim, None] = {}  # those whose placed users differ in their queue or user
        # What the devices of a decision take of the node, until the pod comes back bound with that in its size.
        self.overheads: dict[Ask, Resources] = {}
        self._entries: dict[Ask, list[Claim | None]] = {}
        self.asks: dict[str, Ask] = {}
        # By the pod's UID: the claims made for its extended resources, and the one expected until one is allocated.
        self._extended: dict[str, dict[Claim, None]] = {}
        self._expected: dict[str, Claim] = {}
        self._clashing: dict[Claim, dict[str, str]] = {}  # as the shim last heard
        # Claims may have come before the slices that say which counters they share.
        context.bus.on(Synced, lambda _: self._review_clashes(self.claims.values()))

    def entries(self, ask: Ask) -> list[Claim | None]:
        """One for each of `ask.claims`. None until it is made from its template."""
        return self._entries[ask]

    def extended(self, ask: Ask) -> list[Claim]:
        return list(self._extended.get(ask.key, ()))

    def used_by(self, ask: Ask) -> list[Claim]:
        claims = (*self._entries[ask], *self._extended.get(ask.key, ()), self._expected.get(ask.key))
        return [claim for claim in dict.fromkeys(claims) if claim]

    def set_claim(self, key: str, current: ResourceClaim | None) -> None:
        claim = self._claim(key)
        written, held = claim.written, claim.held
        self._disown(claim)
        claim.set_object(current)
        if current and (owner := current.extended_for):
            self._own(claim, owner)
        self._settle(claim)
        if held_results(claim.written) != held_results(written):
            rivals = dict(self.holdings.clashes(claim, claim.written)) if claim.written else {}
            if rivals:
                self._report_clashes(claim, rivals, expected=held_results(claim.written) == held_results(held))
            if (rivals or self._clashing) and not self._context.transaction.dry:
                self._review_clashes([*self._clashing, claim, *rivals])
        self._changed(claim)

    def template(self, key: str) -> Claim | None:
        known = self.claims.get(_template_key(key))
        return known if known and known.spec else None

    def least_charge(self, claims: Iterable[str], templates: Iterable[str]) -> dict[str, int]:
        """Of those with these keys that exist."""
        total: dict[str, int] = {}
        for claim in filter(None, [*map(self.claims.get, claims), *map(self.template, templates)]):
            add_into(total, least_charge_of(claim.spec, self.inventory))
        return total

    def set_template(self, key: str, current: ResourceClaimTemplate | None) -> None:
        template = self._claim(_template_key(key))
        template.set_spec(current.spec.spec if current else None, current.metadata.unknown_field if current else "")
        self._changed(template)

    def devices_changed(self, devices: Iterable[Device]) -> None:
        payers: dict[Ask, None] = {}
        for device in devices:
            if (holders := self.holdings.holders(device.id)) or device.in_use:
                self.holdings.refresh(device.id)
                payers.update((claim.payer, None) for claim in holders if claim.payer)
        for payer in payers:
            self._recharge(payer)

    def track(self, ask: Ask) -> None:
        self.asks[ask.key] = ask
        self._entries[ask] = [self._entry(ask, entry) for entry in ask.claims]
        for claim in self.used_by(ask):
            claim.users[ask.key] = ask
            if claim.source:
                claim.source.copiers[ask] = None

    def untrack(self, ask: Ask) -> None:
        for claim in self.used_by(ask):
            del claim.users[ask.key]
            if ask.key in claim.reserved:
                claim.left_at = self._context.timers.now
            if claim.source:
                claim.source.copiers.pop(ask, None)
            self._drop_if_unused(claim.source or claim)
        del self._entries[ask], self.asks[ask.key]

    def reserve(self, ask: Ask, grant: DeviceGrant) -> None:
        if grant.overhead and ask.node:
            self.overheads[ask] = grant.overhead
            self._context.nodes.add_overhead(ask.node, ask, grant.overhead, 1)
            self._recharge(ask)
        granted = {claim.name: claim for claim in grant.claims}
        for claim in self.used_by(ask):
            claim.placed[ask] = granted.get(claim.name)
        if grant.extended:
            expected = self._expected[ask.key] = Claim(ask.key, "")
            expected.set_spec(grant.extended.spec)
            expected.placed[ask] = ClaimGrant("", "", grant.extended.allocation, fresh=True)
            self._review_expected(ask.key)
        for claim in self.used_by(ask):
            self._settle(claim)

    def unreserve(self, ask: Ask) -> None:
        for claim in self.used_by(ask):
            del claim.placed[ask]
            self._settle(claim)
        self._expected.pop(ask.key, None)
        if (overhead := self.overheads.pop(ask, None)) and ask.node:
            self._context.nodes.add_overhead(ask.node, ask, overhead, -1)
            self._recharge(ask)

    def set_cleaned_up(self, ask: Ask, gone: bool) -> None:
        for claim in self.used_by(ask):
            if gone:
                claim.gone[ask.key] = None
            else:
                del claim.gone[ask.key]
            self._settle(claim)

    def being_freed(self, devices: Iterable[Device], seconds: float = FREEING_SECONDS) -> list[Claim]:
        """The claims that still hold some of the devices for pods which went within so many seconds."""
        since = self._context.timers.now - seconds
        holders = dict.fromkeys(claim for device in devices for claim in self.holdings.holders(device.id))
        unused = (claim for claim in holders if claim.left_at > since and not claim.placed)
        return [claim for claim in unused if claim.reserved and claim.users.keys().isdisjoint(claim.reserved)]

    def assume_freed(self, devices: Iterable[Device], seconds: float = FREEING_SECONDS) -> bool:
        """Only for a checkpoint that is rolled back. False if no claim is `being_freed`."""
        claims = self.being_freed(devices, seconds)
        for claim in claims:
            self._context.transaction.on_undo(partial(self._settle, claim))
            self._context.transaction.assign(claim, gone=dict(claim.reserved))
            self._settle(claim)
        return bool(claims)

    def _claim(self, key: str) -> Claim:
        if key not in self.claims:
            self.claims[key] = Claim(key, key.rpartition("/")[2])
        return self.claims[key]

    def _entry(self, ask: Ask, entry: PodClaim) -> Claim | None:
        if entry.claim:
            return self._claim(_key(ask, entry.claim))
        if not (ask.placeholder and entry.template):
            return None
        key = _key(ask, entry.template.removeprefix(COPY_PREFIX))
        source = self._claim(key if entry.template.startswith(COPY_PREFIX) else _template_key(key))
        return Claim(f"{ask.key}/{entry.name}", COPY_PREFIX + entry.name, source)

    def _own(self, claim: Claim, owner: str) -> None:
        self._extended.setdefault(owner, {})[claim] = None
        if ask := self.asks.get(owner):
            claim.users[owner] = ask
            if ask.node:
                claim.placed.setdefault(ask)
        self._review_expected(owner)

    def _disown(self, claim: Claim) -> None:
        owner = claim.current.extended_for if claim.current else ""
        if not owner:
            return
        del self._extended[owner][claim]
        if not self._extended[owner]:
            del self._extended[owner]
        if (ask := self.asks.get(owner)) and claim not in self._entries[ask]:
            del claim.users[owner]
            claim.placed.pop(ask, None)
            self._context.reclassify(ask)
        self._review_expected(owner)

    def _review_expected(self, owner: str) -> None:
        if expected := self._expected.get(owner):
            expected.superseded = any(claim.written for claim in self._extended.get(owner, ()))
            self._settle(expected)

    def _settle(self, claim: Claim) -> None:
        held, payer, before = claim.held, claim.payer, (claim.full, claim.tenants)
        claim.held, claim.full = claim.allocation(), claim.is_full()
        claim.payer = min((ask for ask in claim.placed if ask.app), key=lambda ask: ask.arrival, default=None)
        claim.tenants = len({(ask.app.queue, ask.app.user, ask.app.group) for ask in claim.placed if ask.app})
        if claim.tenants > 1:
            self.shared[claim] = None
        else:
            self.shared.pop(claim, None)
        if claim.held is not held:
            self.holdings.move(claim, held, claim.held)
        if claim.held is not held or claim.payer is not payer:
            for ask in dict.fromkeys((payer, claim.payer)):
                if ask:
                    self._recharge(ask)
        if claim.held is not held or (claim.full, claim.tenants) != before or not claim.placed:
            self._requeue(claim)

    def _recharge(self, ask: Ask) -> None:
        total = dict(self.overheads.get(ask, {}))
        for claim in self.used_by(ask):
            if claim.payer is ask:
                charge = charge_of(claim, self.inventory)
                if ask.node and claim not in self._entries[ask]:
                    served = [name for name in ask.resources if name not in ask.node.capacity]
                    charge = beyond_request(charge, ask, served)
                add_into(total, charge)
        self._context.transaction.recharge(ask, total)

    def _changed(self, claim: Claim) -> None:
        self._requeue(claim)
        self._drop_if_unused(claim)

    def _requeue(self, claim: Claim) -> None:
        waiting = [ask for ask in (*claim.users.values(), *claim.copiers) if not ask.node]
        for ask in waiting:
            self._context.reclassify(ask)
        if waiting:
            self._context.hints.announce(claim.hint)

    def _drop_if_unused(self, claim: Claim) -> None:
        exists = claim.spec if claim.key.endswith(_TEMPLATE_SUFFIX) else claim.current
        if not (exists or claim.users or claim.copiers):
            self.claims.pop(claim.key, None)

    def _review_clashes(self, claims: Iterable[Claim]) -> None:
        """Reports to the shim those between written allocations, which only an eviction can end."""
        for claim in dict.fromkeys(claims):
            clashes = self.holdings.clashes(claim, claim.written) if claim.written else ()
            others = {other.key: str(device) for other, device in clashes if other.written}
            if others != self._clashing.pop(claim, {}):
                self._context.outbox.device_clash(claim.key, others)
            if others:
                self._clashing[claim] = others

    def _report_clashes(self, claim: Claim, rivals: dict[Claim, DeviceId], expected: bool) -> None:
        """A write that we `expected` was decided knowing what else was assumed, so only written rivals are news."""
        for rival, device in rivals.items():
            if not (rival.assumed and expected):
                self._give_way(rival, f"device {device} is also allocated to claim {claim.key}")
            if not rival.assumed:
                self._give_way(claim, f"device {device} is also allocated to claim {rival.key}")

    def _give_way(self, claim: Claim, message: str) -> None:
        """Only the shim knows whether a pod is bound by now, so one whose claim is written gets both messages."""
        for ask, grant in claim.placed.items():
            if grant and grant.fresh and not ask.placeholder:
                self._context.outbox.revoke(ask, message)
            if ask.app and not claim.assumed:
                self._context.outbox.notice(ask, "DeviceClash", f"claim {claim.name}: {message}", warning=True)


def _template_key(key: str) -> str:
    return key + _TEMPLATE_SUFFIX


def _key(ask: Ask, name: str) -> str:
    return f"{ask.namespace}/{name}" if ask.namespace else name
