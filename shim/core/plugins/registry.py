"""Every plugin. To add one, write its module and list it here."""

from shim.core.plugins.devices.plugin import Devices
from shim.core.plugins.fit import Fit
from shim.core.plugins.host_ports import HostPorts
from shim.core.plugins.node_affinity import NodeAffinity
from shim.core.plugins.node_features import NodeDeclaredFeatures
from shim.core.plugins.node_schedulable import NodeSchedulable
from shim.core.plugins.plugin import Plugin
from shim.core.plugins.pod_affinity import PodAffinity
from shim.core.plugins.spread import Spread
from shim.core.plugins.taints import Taints
from shim.core.plugins.unknown_fields import UnknownFields
from shim.core.plugins.volumes.plugin import Volumes

# A node counts under the first plugin that filters it out, so what is least likely to change comes first.
# Those before `Fit` must not depend on what runs on a node: they alone decide whether it could ever take a pod.
PLUGINS: tuple[type[Plugin], ...] = (
    UnknownFields,
    NodeSchedulable,
    NodeAffinity,
    Taints,
    NodeDeclaredFeatures,
    Fit,
    Volumes,
    HostPorts,
    Spread,
    PodAffinity,
    Devices,
)
