"""Which manifests a plan reads, which it may leave out, and which make an answer impossible."""

from collections import Counter
from collections.abc import Sequence

from shim.manifests import operators
from shim.manifests.reading import Manifest
from shim.manifests.workloads import KINDS, SUPPORTING_KINDS
from shim.util.errors import UserError
from shim.util.text import shorten

# These create no pods, and have no say in where new pods go.
_IRRELEVANT_KINDS = frozenset(
    {
        *("ConfigMap", "Secret", "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
        *("Service", "Endpoints", "EndpointSlice", "Ingress", "HTTPRoute", "GRPCRoute", "NetworkPolicy"),
        *("CustomResourceDefinition", "ControllerRevision", "Event", "Lease", "PodTemplate", "PodDisruptionBudget"),
        *("ServiceMonitor", "PodMonitor", "PrometheusRule", "Certificate", "Issuer", "ExternalSecret", "SealedSecret"),
    }
)


def relevant(manifests: Sequence[Manifest]) -> tuple[list[Manifest], list[str]]:
    """Those that a plan reads, with their parts, and notes. Raises UserError, as for a kind that it cannot read."""
    read = {*KINDS, *SUPPORTING_KINDS, *operators.KINDS}
    if unknown := [each for each in manifests if each.kind not in read and each.kind not in _IRRELEVANT_KINDS]:
        raise UserError(
            f"{unknown[0].place}: plan cannot read these kinds, so it has no answer: {_tally(unknown)}. "
            "Remove them from the input, or replace them with the pods that they would create"
        )
    left_out = _tally([each for each in manifests if each.kind not in read])
    kept = [each for each in manifests if each.kind in read]
    notes = [note for each in kept for note in operators.notes(each)] + ([f"left out: {left_out}"] if left_out else [])
    return [part for each in kept for part in (each, *operators.parts(each, kept))], notes


def _tally(manifests: Sequence[Manifest]) -> str:
    return shorten(
        ", ".join(f"{count} {kind}" for kind, count in Counter(each.kind for each in manifests).items()), 500
    )
