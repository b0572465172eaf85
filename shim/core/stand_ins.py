"""Asks that the core makes itself, to keep room for a pod that cannot have it yet or does not exist yet."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from shim.core.plugins.devices.book import COPY_PREFIX
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from shim.model.rules import PodClaim


def shared_claims(asks: Iterable[Ask]) -> set[str]:
    """The names of the claims that two or more of the asks use."""
    users = Counter(name for ask in asks for name in {entry.claim for entry in ask.claims} if name)
    return {name for name, count in users.items() if count > 1}


def claims_like(ask: Ask, shared: set[str]) -> tuple[PodClaim, ...]:
    """Claims of a stand-in's own with the same requests as the ask's, except that the `shared` ones stay shared."""
    return tuple(_claim_like(entry, shared) for entry in ask.claims)


def _claim_like(entry: PodClaim, shared: set[str]) -> PodClaim:
    if entry.claim in shared:
        return PodClaim(entry.name, entry.claim)
    return PodClaim(entry.name, "", COPY_PREFIX + entry.claim if entry.claim else entry.template)


def stand_in_for(ask: Ask, shared: set[str], payer: Application | None, arrival: int) -> Ask:
    return replace(
        ask,
        key=f"{ask.key}/kept-{arrival}",
        app=payer,
        claims=claims_like(ask, shared),
        placeholder=True,
        stand_in=True,
        revision=0,
        arrival=arrival,
        node=None,
        grants={},
        device_charge={},
    )
