"""Amounts of named resources, in the scheduler interface's units: thousandths for `vcore`, whole units otherwise."""

from collections.abc import Mapping

from shim.model.quantity import NANO, nanos, round_up, spell

Resources = Mapping[str, int]

VCORE = "vcore"
MEMORY = "memory"
PODS = "pods"
DEVICE_CLASS_DOMAIN = ".deviceclass.resource.k8s.io/"  # between a class and "devices" or the name of a capacity
DEVICES_SUFFIX = DEVICE_CLASS_DOMAIN + "devices"


def from_nanos(amounts: Mapping[str, int]) -> dict[str, int]:
    """Translate Kubernetes' names and exact amounts."""
    return {
        VCORE if name == "cpu" else name: round_up(amount, NANO // 1000 if name == "cpu" else NANO)
        for name, amount in amounts.items()
    }


def from_quantities(quantities: Mapping[str, str]) -> dict[str, int]:
    return from_nanos({name: nanos(text) for name, text in quantities.items()})


def add_into(total: dict[str, int], amounts: Resources, times: int = 1) -> None:
    """Add (or with `times=-1` subtract) in place. Names that reach zero are dropped."""
    for name, amount in amounts.items():
        if result := total.get(name, 0) + amount * times:
            total[name] = result
        else:
            total.pop(name, None)


def kubernetes_name(name: str) -> str:
    return "cpu" if name == VCORE else name


def spell_amount(name: str, amount: int) -> str:
    if name == VCORE:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    return spell(amount * NANO) if amount >= 2**20 else str(amount)
