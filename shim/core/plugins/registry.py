"""The rules that need only nodes and pods, in the order in which they are blamed."""

from shim.core.plugins.host_ports import HostPorts
from shim.core.plugins.inter_pod import InterPod
from shim.core.plugins.node_affinity import NodeAffinity
from shim.core.plugins.plugin import Plugin
from shim.core.plugins.taints import Taints
from shim.core.plugins.unknown_fields import UnknownFields

BEFORE_FIT: tuple[type[Plugin], ...] = (UnknownFields, NodeAffinity, Taints)
AFTER_FIT: tuple[type[Plugin], ...] = (HostPorts, InterPod)
