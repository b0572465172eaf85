"""Where each field of the slim `Pod` lies in Kubernetes' protobuf encoding. These numbers never change.

A message's second argument lists the numbers that are knowingly ignored, as `fields.py` lists their names.
"""

from shim.kube import objects
from shim.kube.paging import UnknownFieldError
from shim.kube.protobuf import (
    ANY_NUMBER,
    COMMON_TEXT,
    FLAG,
    NUMBER,
    QUANTITY,
    TEXT,
    TEXTS,
    TIME,
    Message,
    Repeated,
    Unread,
    map_of,
    object_reader,
    unknown_field_test,
)
from shim.kube.sharing import shared_condition
from shim.model import meta, rules, selectors, volumes

_LABELS, _QUANTITIES = map_of(TEXT), map_of(QUANTITY)
_NAMES = Repeated(Message(objects.Named, (2,), name=(1, TEXT)))
_RESOURCES = Message(objects.Requirements, (1,), requests=(2, _QUANTITIES), claims=(3, _NAMES))
_POD_RESOURCES = Message(
    objects.PodRequirements, limits=(1, _QUANTITIES), requests=(2, _QUANTITIES), claims=(3, _NAMES)
)

_OWNER = Message(meta.OwnerReference, kind=(1, TEXT), name=(3, TEXT), uid=(4, TEXT), controller=(6, FLAG))
_METADATA = Message(
    meta.Metadata,
    name=(1, TEXT),
    namespace=(3, COMMON_TEXT),
    uid=(5, TEXT),
    resource_version=(6, TEXT),
    generation=(7, NUMBER),
    creation_timestamp=(8, TIME),
    deletion_timestamp=(9, TIME),
    labels=(11, _LABELS),
    annotations=(12, _LABELS),
    owner_references=(13, Repeated(_OWNER)),
    finalizers=(14, Repeated(COMMON_TEXT)),
)

_REQUIREMENTS = Repeated(Message(selectors.Requirement, key=(1, TEXT), operator=(2, TEXT), values=(3, TEXTS)))
_SELECTOR = Message(selectors.LabelSelector, match_labels=(1, _LABELS), match_expressions=(2, _REQUIREMENTS))
_NODE_TERM = Message(selectors.NodeSelectorTerm, match_expressions=(1, _REQUIREMENTS), match_fields=(2, _REQUIREMENTS))
_NODE_AFFINITY = Message(
    rules.NodeAffinity,
    required=(1, Message(selectors.NodeSelector, node_selector_terms=(1, Repeated(_NODE_TERM)))),
    preferred=(2, Repeated(Message(rules.PreferredNodeTerm, weight=(1, NUMBER), preference=(2, _NODE_TERM)))),
)
_POD_TERM = Message(
    rules.PodTerm,
    label_selector=(1, _SELECTOR),
    namespaces=(2, TEXTS),
    topology_key=(3, TEXT),
    namespace_selector=(4, _SELECTOR),
    match_label_keys=(5, TEXTS),
    mismatch_label_keys=(6, TEXTS),
)
_POD_AFFINITY = Message(
    rules.PodAffinity,
    required=(1, Repeated(_POD_TERM)),
    preferred=(2, Repeated(Message(rules.PreferredPodTerm, weight=(1, NUMBER), pod_affinity_term=(2, _POD_TERM)))),
)
_AFFINITY = Message(
    rules.Affinity,
    node_affinity=(1, _NODE_AFFINITY),
    pod_affinity=(2, _POD_AFFINITY),
    pod_anti_affinity=(3, _POD_AFFINITY),
)
_SPREAD = Message(
    rules.SpreadConstraint,
    max_skew=(1, NUMBER),
    topology_key=(2, TEXT),
    when_unsatisfiable=(3, TEXT),
    label_selector=(4, _SELECTOR),
    min_domains=(5, NUMBER),
    node_affinity_policy=(6, TEXT),
    node_taints_policy=(7, TEXT),
    match_label_keys=(8, TEXTS),
)
_TOLERATION = Message(
    selectors.Toleration,
    key=(1, TEXT),
    operator=(2, TEXT),
    value=(3, TEXT),
    effect=(4, TEXT),
    toleration_seconds=(5, NUMBER),
)

_CLOUD_DISK = Message(volumes.CloudDisk, ANY_NUMBER, volume_id=(1, TEXT))
_RBD = Message(volumes.RbdImage, ANY_NUMBER, monitors=(1, TEXTS), image=(2, TEXT), pool=(4, TEXT), read_only=(8, FLAG))
_CERTIFICATE = Message(volumes.PodCertificate, range(9), key_type=(2, TEXT))
_PROJECTION = Message(volumes.Projection, range(6), pod_certificate=(6, _CERTIFICATE))
_VOLUME_SOURCE = Message(
    dict,
    range(31),
    host_path=(1, Message(volumes.LocalSource, (1, 2))),
    empty_dir=(2, Message(volumes.LocalSource, (2, 3), medium=(1, TEXT))),
    gce_persistent_disk=(3, Message(volumes.GceDisk, ANY_NUMBER, pd_name=(1, TEXT), read_only=(4, FLAG))),
    aws_elastic_block_store=(4, _CLOUD_DISK),
    iscsi=(8, Message(volumes.IscsiTarget, ANY_NUMBER, iqn=(2, TEXT), read_only=(6, FLAG))),
    persistent_volume_claim=(10, Message(volumes.ClaimSource, (2,), claim_name=(1, TEXT))),
    rbd=(11, _RBD),
    cinder=(13, _CLOUD_DISK),
    azure_disk=(22, Message(volumes.AzureDisk, ANY_NUMBER, uri=(2, TEXT))),
    portworx_volume=(24, _CLOUD_DISK),
    projected=(26, Message(volumes.ProjectedSource, (2, 3), sources=(1, Repeated(_PROJECTION)))),
    csi=(28, Unread(5)),
    ephemeral=(29, Message(volumes.EphemeralSource, (1,))),
    image=(30, Unread(2)),
)
_VOLUME = Message(
    lambda source, name="": volumes.PodVolume(name=name, **source), name=(1, TEXT), source=(2, _VOLUME_SOURCE)
)

_SECCOMP = Message(objects.SeccompProfile, (2,), type=(1, TEXT), oci=(3, Unread(2)))
_SECURITY = Message(
    objects.SecurityContext,
    range(13),
    capabilities=(1, Unread(2)),
    se_linux_options=(3, Unread(4)),
    windows_options=(10, Unread(4)),
    seccomp_profile=(11, _SECCOMP),
    app_armor_profile=(12, Unread(2)),
    cgroup_options=(13, Message(objects.CgroupOptions, mount_mode=(1, TEXT))),
)
_POD_SECURITY = Message(
    objects.PodSecurityContext,
    range(14),
    se_linux_options=(1, Unread(4)),
    windows_options=(8, Unread(4)),
    seccomp_profile=(10, _SECCOMP),
    app_armor_profile=(11, Unread(2)),
)

_PORT = Message(rules.HostPort, (1, 3), port=(2, NUMBER), protocol=(4, TEXT), address=(5, TEXT))
_CONTAINER = Message(
    objects.Container,
    range(26),
    name=(1, TEXT),
    image=(2, TEXT),
    ports=(6, Repeated(_PORT)),
    resources=(8, _RESOURCES),
    volume_mounts=(9, Repeated(Message(objects.VolumeMount, range(8), bind_mount_options=(8, TEXTS)))),
    lifecycle=(12, Unread(3)),
    security_context=(15, _SECURITY),
    restart_policy=(24, TEXT),
    restart_policy_rules=(25, Repeated(Message(objects.RestartRule, (2,), action=(1, TEXT)))),
    host_cgroup_namespace=(26, FLAG),
)
_CLAIM = Message(
    objects.ClaimReference, name=(1, TEXT), resource_claim_name=(3, TEXT), resource_claim_template_name=(4, TEXT)
)
_SPEC = Message(
    objects.PodSpec,
    (*range(42), 44),
    volumes=(1, Repeated(_VOLUME)),
    containers=(2, Repeated(_CONTAINER)),
    active_deadline_seconds=(5, NUMBER),
    node_selector=(7, _LABELS),
    node_name=(10, COMMON_TEXT),
    host_network=(11, FLAG),
    security_context=(14, _POD_SECURITY),
    image_pull_secrets=(15, _NAMES),
    affinity=(18, _AFFINITY),
    scheduler_name=(19, COMMON_TEXT),
    init_containers=(20, Repeated(_CONTAINER)),
    tolerations=(22, Repeated(_TOLERATION)),
    priority_class_name=(24, COMMON_TEXT),
    priority=(25, NUMBER),
    preemption_policy=(31, COMMON_TEXT),
    overhead=(32, _QUANTITIES),
    topology_spread_constraints=(33, Repeated(_SPREAD)),
    os=(36, Unread(1)),
    host_users=(37, FLAG),
    scheduling_gates=(38, _NAMES),
    resource_claims=(39, Repeated(_CLAIM)),
    resources=(40, _POD_RESOURCES),
    scheduling_group=(43, Message(objects.SchedulingGroup, pod_group_name=(1, TEXT))),
    pod_network=(45, COMMON_TEXT),
)

_CONDITION = Message(
    lambda **fields: shared_condition(objects.Condition(**fields)),
    type=(1, TEXT),
    status=(2, TEXT),
    last_transition_time=(4, TIME),
    reason=(5, TEXT),
    message=(6, TEXT),
)
_STATE = Message(objects.ContainerState, terminated=(3, Message(objects.Termination, finished_at=(6, TIME))))
_CONTAINER_STATUS = Message(
    objects.ContainerStatus,
    name=(1, TEXT),
    state=(2, _STATE),
    allocated_resources=(10, _QUANTITIES),
    resources=(11, _RESOURCES),
)
_MAPPING = Message(objects.Footprint, name=(1, TEXT), quantity=(2, QUANTITY))
_OVERHEAD = Message(objects.Footprint, name=(1, TEXT), per_pod=(2, QUANTITY), per_container=(3, QUANTITY))
_FOOTPRINT = Message(
    objects.ClaimFootprint, containers=(2, TEXTS), mapping=(4, Repeated(_MAPPING)), overhead=(5, Repeated(_OVERHEAD))
)
_EXTRA = Message(objects.ExtraResources, container_name=(1, TEXT), requests=(2, _QUANTITIES))
_STATUS = Message(
    objects.PodStatus,
    phase=(1, TEXT),
    conditions=(2, Repeated(_CONDITION)),
    container_statuses=(8, Repeated(_CONTAINER_STATUS)),
    init_container_statuses=(10, Repeated(_CONTAINER_STATUS)),
    nominated_node_name=(11, TEXT),
    resource_claim_statuses=(
        15,
        Repeated(Message(objects.ClaimReference, name=(1, TEXT), resource_claim_name=(2, TEXT))),
    ),
    extended_resource_claim_status=(18, Message(objects.ClaimReference, resource_claim_name=(2, TEXT))),
    allocated_resources=(19, _QUANTITIES),
    resources=(20, _RESOURCES),
    node_allocatable_resource_claim_statuses=(21, Repeated(_FOOTPRINT)),
    extra_node_allocatable_resources=(24, Repeated(_EXTRA)),
)

_read = object_reader(Message(objects.Pod, metadata=(1, _METADATA), spec=(2, _SPEC), status=(3, _STATUS)))
_has_unknown_field = unknown_field_test(2, _SPEC)


def read_pod(encoded: bytes) -> objects.Pod:
    """Raises GarbledError and UnknownFieldError."""
    pod: objects.Pod = _read(encoded)
    if not pod.spec.node_name and _has_unknown_field(encoded):
        raise UnknownFieldError
    return pod
