"""The rules that need only nodes and pods, in the order in which they are blamed."""

from shim.core.placement.host_ports import HostPorts
from shim.core.placement.neighbours import Neighbours
from shim.core.placement.node_affinity import NodeAffinity
from shim.core.placement.rule import Rule
from shim.core.placement.taints import Taints

BEFORE_FIT: tuple[type[Rule], ...] = (NodeAffinity, Taints)
AFTER_FIT: tuple[type[Rule], ...] = (HostPorts, Neighbours)
