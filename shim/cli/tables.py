"""Tables in kubectl's style, and the cells that go in them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shim.cli.output import styled
from shim.model.resources import DEVICE_CLASS_DOMAIN, DEVICES_SUFFIX, MEMORY, PODS, VCORE, kubernetes_name, spell_amount
from shim.util.text import decimal, printable

Item = Mapping[str, Any]

NONE = "-"
_GAP = "   "
_COLOURS = {
    **dict.fromkeys(("Active", "Healthy", "Running", "free"), "green"),
    **dict.fromkeys(("Accepted", "Draining", "Recovering", "Resuming", "overlapped", "reserved", "tainted"), "yellow"),
    **dict.fromkeys(("Failed", "Failing", "NotReady", "Rejected", "unusable"), "red"),
}
_BYTE_UNITS = ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei")


def render_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def padded(cell: str, heading: str, width: int) -> str:
        return styled(cell, _COLOURS.get(cell) if heading == "STATE" else None) + " " * (width - len(cell))

    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(_GAP.join(map(padded, line, headings, widths)).rstrip() for line in lines)


def resource_names(maps: Iterable[Mapping[str, int]], *, wide: bool) -> list[str]:
    """CPU and memory first. Only a wide table has devices' capacities, and what few pods ask for."""
    names = {name for amounts in maps for name in amounts}
    shown = (name for name in names if wide or name in (VCORE, MEMORY) or ("/" in name and not _is_capacity(name)))
    return sorted(shown, key=lambda name: (name != VCORE, name != MEMORY, name != PODS, name))


def _is_capacity(name: str) -> bool:
    return DEVICE_CLASS_DOMAIN in name and not name.endswith(DEVICES_SUFFIX)


def resource_label(name: str) -> str:
    """Devices go by the name of their class."""
    return kubernetes_name(name).removesuffix(DEVICES_SUFFIX).replace(DEVICE_CLASS_DOMAIN, "/")


def is_bytes(name: str) -> bool:
    return name.rpartition("/")[2] in (MEMORY, "ephemeral-storage") or name.startswith("hugepages-")


def amount(name: str, value: int) -> str:
    """Bytes are rounded to a tenth of their unit."""
    if name == VCORE:
        return decimal(value / 1000, 3)
    if value < 1024 or not is_bytes(name):
        return spell_amount(name, value)
    power = min((value.bit_length() - 1) // 10, len(_BYTE_UNITS))
    return f"{value / 1024**power:.1f}".removesuffix(".0") + _BYTE_UNITS[power - 1]


def amounts(resources: Mapping[str, int], *, wide: bool) -> str:
    names = resource_names([resources], wide=wide)
    return listed(f"{resource_label(name)}={amount(name, resources[name])}" for name in names)


def listed(texts: Iterable[str]) -> str:
    return ",".join(texts) or NONE
