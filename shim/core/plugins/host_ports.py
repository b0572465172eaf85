"""Two pods on a node may not use one host port, unless on different protocols or addresses."""

import numpy as np

from shim.core.plugins.candidates import Candidates
from shim.core.plugins.node_index import KeyedCounts
from shim.core.plugins.plugin import Context, Plugin
from shim.core.state.asks import Ask
from shim.core.state.diagnosis import Cause
from shim.core.state.hints import Hint
from shim.core.state.nodes import Node
from shim.model.rules import HostPort

EVERY_ADDRESS = "0.0.0.0"  # Kubernetes treats "::" as an address like any other


def _sockets(ask: Ask) -> list[tuple[str, str]]:
    """Each port, as in `80/TCP`, with its address."""
    return [(_name(port), port.address or EVERY_ADDRESS) for port in ask.rules.host_ports if port.port > 0]


def _name(port: HostPort) -> str:
    return f"{port.port}/{port.protocol or 'TCP'}"


def _freed(port: str) -> Hint:
    return ("host port freed", port)


class HostPorts(Plugin):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._users: dict[str, KeyedCounts[str]] = {}  # by port, then by address

    def applies_to(self, ask: Ask) -> bool:
        return bool(ask.rules.host_ports)

    def filter(self, ask: Ask, candidates: Candidates) -> None:
        for port, address in _sockets(ask):
            if port not in self._users:
                continue
            free = np.ones_like(candidates.mask)
            for taken, users in self._users[port].items():
                if address == taken or EVERY_ADDRESS in (address, taken):
                    free[users.indexes()] = False
            candidates.keep(free, Cause("host-port", f"with host port {port} in use", (_freed(port),)))

    def reserve(self, ask: Ask, node: Node) -> None:
        for port, address in _sockets(ask):
            self._users.setdefault(port, KeyedCounts()).add(address, node)

    def unreserve(self, ask: Ask, node: Node) -> None:
        for port, address in _sockets(ask):
            if self._users[port].remove(address, node):
                self.context.hints.announce(_freed(port))
            if not self._users[port]:
                del self._users[port]
