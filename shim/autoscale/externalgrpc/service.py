"""The methods of the service `CloudProvider`."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import structlog
from google.protobuf.any_pb2 import Any as AnyMessage

from shim.autoscale.externalgrpc import messages
from shim.autoscale.groups import GroupOptions, NodeGroup, Provider, ScaleError, ScaleRefusedError
from shim.util.text import printable, shorten
from si_proto import externalgrpc_pb2 as pb

log = structlog.get_logger()

SERVICE = pb.DESCRIPTOR.services_by_name["CloudProvider"]
# Details travel in a header, and clients refuse long ones.
MAX_DETAILS = 1000

Method = Callable[[Any], Awaitable[Any]]


class _CallError(Exception):
    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


def handler_for(provider: Provider) -> grpc.GenericRpcHandler:
    """gRPC itself answers UNIMPLEMENTED for the pricing methods, which have no handler."""
    service = _Service(provider)
    handlers = {
        method.name: _handler(getattr(service, method.name), getattr(pb, method.input_type.name))
        for method in SERVICE.methods
        if hasattr(service, method.name)
    }
    return grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)


def _handler(method: Method, request_type: Any) -> "grpc.RpcMethodHandler[Any, Any]":
    async def answer(request: Any, context: grpc.aio.ServicerContext[Any, Any]) -> Any:
        try:
            return await method(request)
        except (_CallError, ScaleError) as error:
            details = shorten(printable(str(error)), MAX_DETAILS)
            log.warning("a call failed", method=method.__name__, cause=details)
            await context.abort(_code_of(error), details)

    return grpc.unary_unary_rpc_method_handler(answer, request_type.FromString, lambda reply: reply.SerializeToString())


def _code_of(error: Exception) -> grpc.StatusCode:
    if isinstance(error, _CallError):
        return error.code
    return grpc.StatusCode.FAILED_PRECONDITION if isinstance(error, ScaleRefusedError) else grpc.StatusCode.UNAVAILABLE


class _Service:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    async def NodeGroups(self, _: pb.NodeGroupsRequest) -> pb.NodeGroupsResponse:
        """A group that does not exist is left out, as its errors would hold up the others."""
        specs = [group.spec for group in self._provider.groups.values() if group.status().exists]
        return pb.NodeGroupsResponse(node_groups=map(messages.group_message, specs))

    async def NodeGroupForNode(self, request: pb.NodeGroupForNodeRequest) -> pb.NodeGroupForNodeResponse:
        group = self._provider.group_of(messages.node_from(request.node))
        ours = messages.group_message(group.spec) if group and group.status().exists else pb.NodeGroup()
        return pb.NodeGroupForNodeResponse(node_group=ours)

    async def Refresh(self, _: pb.RefreshRequest) -> pb.RefreshResponse:
        """An error here makes cluster-autoscaler skip its loop."""
        if trouble := self._provider.trouble():
            raise _CallError(grpc.StatusCode.UNAVAILABLE, trouble)
        await self._provider.refresh()
        return pb.RefreshResponse()

    async def Cleanup(self, _: pb.CleanupRequest) -> pb.CleanupResponse:
        """Nothing is kept for a client."""
        return pb.CleanupResponse()

    async def GPULabel(self, _: pb.GPULabelRequest) -> pb.GPULabelResponse:
        return pb.GPULabelResponse(label=self._provider.gpu_label)

    async def GetAvailableGPUTypes(self, _: pb.GetAvailableGPUTypesRequest) -> pb.GetAvailableGPUTypesResponse:
        label, types = self._provider.gpu_label, {}
        for group in self._provider.groups.values():
            with contextlib.suppress(ScaleError):
                if gpu_type := group.template().labels.get(label):
                    types[gpu_type] = AnyMessage()
        return pb.GetAvailableGPUTypesResponse(gpu_types=types)

    async def NodeGroupTargetSize(self, request: pb.NodeGroupTargetSizeRequest) -> pb.NodeGroupTargetSizeResponse:
        return pb.NodeGroupTargetSizeResponse(target_size=self._group(request.id).status().target_size)

    async def NodeGroupIncreaseSize(self, request: pb.NodeGroupIncreaseSizeRequest) -> pb.NodeGroupIncreaseSizeResponse:
        if request.delta <= 0:
            raise _CallError(grpc.StatusCode.INVALID_ARGUMENT, f"delta must be positive, not {request.delta}")
        await self._group(request.id).increase(request.delta)
        return pb.NodeGroupIncreaseSizeResponse()

    async def NodeGroupDecreaseTargetSize(
        self, request: pb.NodeGroupDecreaseTargetSizeRequest
    ) -> pb.NodeGroupDecreaseTargetSizeResponse:
        if request.delta >= 0:
            raise _CallError(grpc.StatusCode.INVALID_ARGUMENT, f"delta must be negative, not {request.delta}")
        await self._group(request.id).decrease(-request.delta)
        return pb.NodeGroupDecreaseTargetSizeResponse()

    async def NodeGroupDeleteNodes(self, request: pb.NodeGroupDeleteNodesRequest) -> pb.NodeGroupDeleteNodesResponse:
        group, instances = self._group(request.id), []
        for node in request.nodes:
            if (instance := group.instance_of(messages.node_from(node))) is None:
                name = node.name or node.provider_id
                raise _CallError(grpc.StatusCode.FAILED_PRECONDITION, f"node {name!r} is not in group {request.id}")
            instances.append(instance)
        if protected := await group.delete(instances):
            log.info("keeping protected machines", group=request.id, machines=[one.name for one in protected])
        return pb.NodeGroupDeleteNodesResponse()

    async def NodeGroupNodes(self, request: pb.NodeGroupNodesRequest) -> pb.NodeGroupNodesResponse:
        return pb.NodeGroupNodesResponse(instances=map(messages.instance_message, self._group(request.id).instances()))

    async def NodeGroupTemplateNodeInfo(
        self, request: pb.NodeGroupTemplateNodeInfoRequest
    ) -> pb.NodeGroupTemplateNodeInfoResponse:
        node = messages.node_message(self._group(request.id).template().node(f"{request.id}-template"))
        encoded = node.SerializeToString(deterministic=True)
        return pb.NodeGroupTemplateNodeInfoResponse(node_info=encoded, node_bytes=encoded)

    async def NodeGroupGetOptions(
        self, request: pb.NodeGroupAutoscalingOptionsRequest
    ) -> pb.NodeGroupAutoscalingOptionsResponse:
        """Any options at all reset defaults that have no field here, so a group without overrides gives none."""
        options = self._group(request.id).options()
        merged = None if options == GroupOptions() else messages.options_message(options, request.defaults)
        return pb.NodeGroupAutoscalingOptionsResponse(node_group_autoscaling_options=merged)

    def _group(self, group_id: str) -> NodeGroup:
        group = self._provider.groups.get(group_id)
        if group is None or not group.status().exists:
            raise _CallError(grpc.StatusCode.NOT_FOUND, f"there is no node group {group_id!r}")
        return group
