"""How a demo looks in the terminal."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from shim.model.resources import DEVICES_SUFFIX, VCORE, spell_amount
from shim.sandbox.manifests import Manifest

_STATE_STYLES = {"Healthy": "green", "Draining": "yellow", "NotReady": "red", "Removed": "red"}


class Display:
    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._scenes = 0

    def scene(self, title: str) -> None:
        self._scenes += 1
        self._console.print(Text(f"\n{self._scenes}. {title}", "bold cyan"))

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Text(text, style), soft_wrap=True)

    def fact(self, label: str, text: str) -> None:
        self._indented(Text.assemble((f"{label}: ", "bold"), text))

    def waiting(self, what: str) -> AbstractContextManager[object]:
        return self._console.status(Text(f"waiting until {what}", "dim"))

    def transitions(self, steps: Sequence[dict[str, str]]) -> None:
        by_node: dict[str, list[dict[str, str]]] = {}
        for step in steps:
            by_node.setdefault(step["object"].removeprefix("node/"), []).append(step)
        rows = (
            (name, Text(" → ").join(map(_state, [path[0]["from"], *(step["to"] for step in path)])), path[-1]["cause"])
            for name, path in sorted(by_node.items())
        )
        self._table(("NODE", "TRANSITIONS", "CAUSE"), rows)

    def nodes(self, nodes: Iterable[dict[str, Any]], device_class: str) -> None:
        gpus = device_class + DEVICES_SUFFIX
        rows = (
            (
                node["name"],
                _state(node["state"]),
                *(spell_amount(VCORE, node[part].get(VCORE, 0)) for part in ("capacity", "used", "occupied")),
                f"{node['used'].get(gpus, 0)} of {node['capacity'][gpus]}" if gpus in node["capacity"] else "",
            )
            for node in nodes
        )
        self._table(("NODE", "STATE", "CPU", "OURS", "OCCUPIED", "GPUS IN USE"), rows)

    def pods(self, pods: Iterable[tuple[Manifest, list[Manifest]]]) -> None:
        rows = (
            (pod["metadata"]["name"], pod["spec"]["schedulerName"], pod["spec"]["nodeName"], _devices(devices))
            for pod, devices in pods
        )
        self._table(("POD", "SCHEDULER", "NODE", "DEVICES"), rows)

    def _table(self, headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
        table = Table(*headings, box=None, header_style="dim", pad_edge=False)
        for row in rows:
            table.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
        self._indented(table)

    def _indented(self, content: Table | Text) -> None:
        self._console.print(Padding(content, (0, 0, 0, 3), expand=False))


def _state(name: str) -> Text:
    return Text(name, _STATE_STYLES.get(name, ""))


def _devices(results: list[Manifest]) -> str:
    return ", ".join(
        result["device"] + "".join(f" ({share})" for share in result.get("consumedCapacity", {}).values())
        for result in results
    )
