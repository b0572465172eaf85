"""The resource.k8s.io objects that allocation reads and writes, and what a decision grants a pod of them."""

from datetime import datetime

import msgspec

from shim.model.meta import KubeObject, Slim
from shim.model.selectors import NodeSelector, Taint, Toleration
from shim.model.times import rfc3339

CLAIM_FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_CLAIM_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
CHARGES_ANNOTATION = "ykshim.io/device-charges"
IMPLICIT_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
OPTIONAL_OPERATIONS_FEATURE = "DRAOptionalNodeOperations"  # which a node must declare for `skipNodeOperations`
NOTED_CLAIM_TAG = "ykshim.io/extended-resource-claim"  # of a waiting pod whose status names one from a failed attempt
# The kind and the keys of objects that the shim makes up, each for as long as the API server lacks that feature.
DISABLED_FEATURE = "DisabledFeature"
EXTENDED_RESOURCE_FEATURE = "DRAExtendedResource"
SEVERAL_MAPPINGS_FEATURE = "SeveralRequestMappings"  # for one container and resource, which Kubernetes 1.34 refuses
MAX_RESERVATIONS = 256
MAX_DEVICES_PER_CLAIM = 32


class Expression(Slim, frozen=True):
    expression: str = ""


class DeviceSelector(Slim, frozen=True):
    cel: Expression | None = None


class Opaque(Slim, frozen=True):
    driver: str
    parameters: msgspec.Raw = msgspec.Raw(b"null")

    def __post_init__(self) -> None:
        # A decoded `Raw` is a view that would keep its whole response alive.
        msgspec.structs.force_setattr(self, "parameters", self.parameters.copy())


class DeviceConfiguration(Slim, frozen=True):
    """Of a class, a claim or an allocation. Only the last has a `source`."""

    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: Opaque | None = None


class ClassSpec(Slim, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DeviceConfiguration, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(KubeObject, frozen=True):
    spec: ClassSpec = ClassSpec()


class Attribute(Slim, frozen=True, rename={"integer": "int", "flag": "bool"}):
    integer: int | None = None
    flag: bool | None = None
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] | None = None
    bools: tuple[bool, ...] | None = None
    strings: tuple[str, ...] | None = None
    versions: tuple[str, ...] | None = None


class ValidRange(Slim, frozen=True):
    min: str = "0"
    max: str | None = None
    step: str | None = None


class RequestPolicy(Slim, frozen=True):
    default: str | None = None
    valid_values: tuple[str, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Slim, frozen=True):
    value: str = "0"
    request_policy: RequestPolicy | None = None


class Counter(Slim, frozen=True):
    value: str = "0"


class CounterSet(Slim, frozen=True):
    name: str = ""
    counters: dict[str, Counter] = {}


class Consumption(Slim, frozen=True):
    counter_set: str = ""
    counters: dict[str, Counter] = {}
    compatibility_groups: tuple[str, ...] = ()


class ResourceMapping(Slim, frozen=True):
    """The device is some of the resource: so much for each device, or for each unit of a capacity that is consumed."""

    device_multiplier: str = "0"
    capacity_key: str = ""
    capacity_multiplier: str = "1"


class ResourceOverhead(Slim, frozen=True):
    per_pod: str = "0"
    per_container: str = "0"


class NodeAllocatable(Slim, frozen=True):
    """What a device takes of one of its node's own resources, such as CPU."""

    mapping: ResourceMapping | None = None
    overhead: ResourceOverhead = ResourceOverhead()


class DeviceSpec(Slim, frozen=True):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[Consumption, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False
    node_allocatable_resources: dict[str, NodeAllocatable] = {}


class PoolSpec(Slim, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Slim, frozen=True):
    driver: str = ""
    pool: PoolSpec = PoolSpec()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[DeviceSpec, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    skip_node_operations: tuple[str, ...] = ()

    @property
    def whole_devices(self) -> int:
        """The partitions of one set of counters count as one."""
        return len(self.shared_counters) + sum(not device.consumes_counters for device in self.devices)


class ResourceSlice(KubeObject, frozen=True):
    spec: SliceSpec = SliceSpec()


class TaintSelector(Slim, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(Slim, frozen=True):
    device_selector: TaintSelector | None = None  # none selects no device, an empty one all of them
    taint: Taint = Taint()


class DeviceTaintRule(KubeObject, frozen=True):
    spec: TaintRuleSpec = TaintRuleSpec()


class CapacityRequests(Slim, frozen=True):
    requests: dict[str, str] = {}


class DerivedAttribute(Slim, frozen=True):
    name: str = ""
    expression: str = ""


class Alternative(Slim, frozen=True):
    """The `exactly` of a request, which has no name, or one of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests | None = None
    derived_attributes: tuple[DerivedAttribute, ...] = ()


class DeviceRequest(Slim, frozen=True):
    name: str = ""
    exactly: Alternative | None = None
    first_available: tuple[Alternative, ...] = ()

    @property
    def alternatives(self) -> tuple[Alternative, ...]:
        return (self.exactly,) if self.exactly else self.first_available


class Constraint(Slim, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Slim, frozen=True):
    # The API server spells this list as null when it is empty.
    listed: tuple[DeviceRequest, ...] | None = msgspec.field(default=None, name="requests")
    constraints: tuple[Constraint, ...] = ()
    config: tuple[DeviceConfiguration, ...] = ()

    @property
    def requests(self) -> tuple[DeviceRequest, ...]:
        return self.listed or ()


class ClaimSpec(Slim, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class DeviceResult(Slim, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, str] = {}
    skip_node_operations: tuple[str, ...] = ()


class AllocatedDevices(Slim, frozen=True):
    results: tuple[DeviceResult, ...] = ()
    config: tuple[DeviceConfiguration, ...] = ()


class Allocation(Slim, frozen=True):
    """Encodes as the API's AllocationResult. Whoever writes it sets the timestamp, as the core reads no clock."""

    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None
    allocation_timestamp: datetime | None = None


class Consumer(Slim, frozen=True):
    resource: str = ""
    name: str = ""
    uid: str = ""
    api_group: str = ""


class DeviceCondition(Slim, frozen=True):
    type: str = ""
    status: str = ""
    message: str = ""


class DeviceStatus(Slim, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = msgspec.field(default="", name="shareID")
    listed: tuple[DeviceCondition, ...] | None = msgspec.field(default=None, name="conditions")  # null when empty

    @property
    def conditions(self) -> tuple[DeviceCondition, ...]:
        return self.listed or ()


class ClaimStatus(Slim, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class ResourceClaim(KubeObject, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def extended_for(self) -> str:
        """The UID of the pod whose extended resources the claim was made to serve, if any."""
        owner = self.metadata.controller
        return owner.uid if owner and self.metadata.annotations.get(EXTENDED_CLAIM_ANNOTATION) == "true" else ""


def deletion(claim: ResourceClaim | None) -> str:
    """Why a claim that was deleted is still there. Empty for any other."""
    if claim is None or claim.metadata.deletion_timestamp is None:
        return ""
    users = ", ".join(f"{claim.metadata.namespace}/{user.name}" for user in claim.status.reserved_for[:3])
    since, finalizers = rfc3339(claim.metadata.deletion_timestamp.timestamp()), ", ".join(claim.metadata.finalizers)
    text = f"it has been terminating since {since}, with the finalizers {finalizers or '(none)'}"
    return f"{text}, and is still reserved for {users}" if users else text


class TemplateSpec(Slim, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(KubeObject, frozen=True):
    spec: TemplateSpec = TemplateSpec()


KINDS: dict[str, type[KubeObject]] = {
    kind.__name__: kind for kind in (DeviceClass, ResourceSlice, ResourceClaim, ResourceClaimTemplate, DeviceTaintRule)
}


class ClaimGrant(Slim, frozen=True):
    name: str  # of the claim, in the pod's namespace
    uid: str
    allocation: Allocation  # all that the decision relies on, whether it is new, assumed for another pod or written
    fresh: bool = False  # not yet seen on the claim
    charges: str = ""  # for the `CHARGES_ANNOTATION` of a fresh one


class RequestMapping(Slim, frozen=True):
    """An entry of the pod's `status.extendedResourceClaimStatus.requestMappings`."""

    container_name: str
    resource_name: str
    request_name: str


class ExtendedGrant(Slim, frozen=True):
    """The claim to create, owned by the pod and with `EXTENDED_CLAIM_ANNOTATION`, for its extended resources."""

    spec: ClaimSpec
    allocation: Allocation
    request_mappings: tuple[RequestMapping, ...]
    charges: str = ""


class NodeUse(Slim, frozen=True):
    """What the devices of one claim take of one of the node's own resources. Amounts are quantities."""

    claim: str  # empty for that of the extended resources
    resource: str
    mapped: str
    per_pod: str
    per_container: str


class DeviceGrant(Slim, frozen=True):
    claims: tuple[ClaimGrant, ...] = ()
    extended: ExtendedGrant | None = None
    node_uses: tuple[NodeUse, ...] = ()
    overhead: dict[str, int] = {}  # what those add to the pod's size

    @property
    def allocations(self) -> list[Allocation]:
        return [each.allocation for each in (*self.claims, self.extended) if each]
