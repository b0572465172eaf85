"""Two pods on a node may not use one host port, unless on different protocols or addresses."""

import numpy as np

from shim.core.asks import Ask
from shim.core.nodes import Node
from shim.core.placement.funnel import Funnel
from shim.core.placement.node_counts import KeyedCounts
from shim.core.placement.rule import Context, Rule
from shim.core.verdicts import Cause
from shim.core.wakes import Topic
from shim.model.rules import HostPort

EVERY_ADDRESS = "0.0.0.0"  # Kubernetes treats "::" as an address like any other


def _sockets(ask: Ask) -> list[tuple[str, str]]:
    """Each port, as in `80/TCP`, with its address."""
    return [(_name(port), port.address or EVERY_ADDRESS) for port in ask.rules.host_ports if port.port > 0]


def _name(port: HostPort) -> str:
    return f"{port.port}/{port.protocol or 'TCP'}"


def _freed(port: str) -> Topic:
    return ("host port freed", port)


class HostPorts(Rule):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._users: dict[str, KeyedCounts[str]] = {}  # by port, then by address

    def concerns(self, ask: Ask) -> bool:
        return bool(ask.rules.host_ports)

    def narrow(self, ask: Ask, funnel: Funnel) -> None:
        for port, address in _sockets(ask):
            if port not in self._users:
                continue
            free = np.ones_like(funnel.mask)
            for taken, users in self._users[port].items():
                if address == taken or EVERY_ADDRESS in (address, taken):
                    free[users.indexes()] = False
            funnel.keep(free, Cause("host-port", f"with host port {port} in use", (_freed(port),)))

    def place(self, ask: Ask, node: Node) -> None:
        for port, address in _sockets(ask):
            self._users.setdefault(port, KeyedCounts()).add(address, node)

    def lift(self, ask: Ask, node: Node) -> None:
        for port, address in _sockets(ask):
            if self._users[port].remove(address, node):
                self.context.wakes.announce(_freed(port))
            if not self._users[port]:
                del self._users[port]
