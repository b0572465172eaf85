"""Translation between node groups and cluster-autoscaler's messages."""

from shim.autoscale.groups import OUT_OF_RESOURCES, GroupOptions, Instance, InstanceState
from shim.autoscale.objects import CloudNode, CloudNodeSpec
from shim.autoscale.specs import GroupSpec
from shim.model.meta import Metadata
from shim.model.quantity import INT64_MAX, NANO
from si_proto import externalgrpc_pb2 as pb

_OUT_OF_RESOURCES_CLASS = 1
_STATES = {
    InstanceState.CREATING: pb.InstanceStatus.INSTANCE_CREATING,
    InstanceState.RUNNING: pb.InstanceStatus.INSTANCE_RUNNING,
    InstanceState.DELETING: pb.InstanceStatus.INSTANCE_DELETING,
    InstanceState.PRESERVED: pb.InstanceStatus.INSTANCE_DELETING,
}


def node_from(message: pb.ExternalGrpcNode) -> CloudNode:
    metadata = Metadata(message.name, labels=dict(message.labels))
    return CloudNode(metadata, CloudNodeSpec(provider_id=message.provider_id))


def group_message(spec: GroupSpec) -> pb.NodeGroup:
    return pb.NodeGroup(id=spec.id, min_size=spec.min_size, max_size=spec.max_size, debug=str(spec))


def instance_message(instance: Instance) -> pb.Instance:
    message = pb.Instance(id=instance.id, status=pb.InstanceStatus(instance_state=_STATES[instance.state]))
    if instance.error and instance.error.code == OUT_OF_RESOURCES:
        error = message.status.error_info
        error.error_code, error.error_message = instance.error.code, instance.error.message
        error.instance_error_class = _OUT_OF_RESOURCES_CLASS
    return message


def node_message(node: CloudNode) -> pb.KubeNode:
    kube, status = pb.KubeNode, node.status
    return kube(
        metadata=kube.Metadata(name=node.metadata.name, labels=node.metadata.labels),
        spec=kube.Spec(
            taints=[kube.Taint(key=one.key, value=one.value, effect=one.effect) for one in node.spec.taints]
        ),
        status=kube.Status(
            capacity={name: kube.Quantity(text=amount) for name, amount in status.capacity.items()},
            allocatable={name: kube.Quantity(text=amount) for name, amount in status.allocatable.items()},
            conditions=[kube.Condition(type=one.type, status=one.status) for one in status.conditions],
            declared_features=status.declared_features,
        ),
    )


def options_message(options: GroupOptions, defaults: pb.NodeGroupAutoscalingOptions) -> pb.NodeGroupAutoscalingOptions:
    """Every field is filled, in its old and its new form: a missing duration crashes some releases."""
    message = pb.NodeGroupAutoscalingOptions()
    message.CopyFrom(defaults)
    if options.utilization_threshold is not None:
        message.scale_down_utilization_threshold = options.utilization_threshold
    if options.gpu_utilization_threshold is not None:
        message.scale_down_gpu_utilization_threshold = options.gpu_utilization_threshold
    for seconds, old, new in (
        (options.unneeded_time, message.scale_down_unneeded_time, message.scale_down_unneeded_duration),
        (options.unready_time, message.scale_down_unready_time, message.scale_down_unready_duration),
        (options.provision_time, message.max_node_provision_time, message.max_node_provision_duration),
    ):
        nanoseconds = new.ToNanoseconds() or old.nanoseconds if seconds is None else round(seconds * NANO)
        old.nanoseconds = max(0, min(nanoseconds, INT64_MAX))
        new.FromNanoseconds(old.nanoseconds)
    return message
