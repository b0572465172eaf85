"""The ResourceQuotas, LimitRanges and RuntimeClasses of a plan. The scheduler watches none, so the user reads them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from http import HTTPStatus

import msgspec

from shim.cli.failures import RequestError
from shim.kube.kinds import Kind
from shim.manifests.reading import Manifest, objects_in
from shim.manifests.workloads import workloads

_QUOTA = Kind("ResourceQuota", "v1", "resourcequotas", namespaced=True)
_LIMIT_RANGE = Kind("LimitRange", "v1", "limitranges", namespaced=True)
_RUNTIME_CLASS = Kind("RuntimeClass", "node.k8s.io/v1", "runtimeclasses", namespaced=False)


def with_admission_rules(
    manifests: Sequence[Manifest], get: Callable[[str], bytes] | None
) -> tuple[list[Manifest], list[str]]:
    """Adds the cluster's, and gives notes on those that could not be read. `get` takes a path. Raises UserError."""
    given = {(each.kind, each.key): each for each in manifests}
    found = workloads(manifests)
    # A stored pod has a priority, and its RuntimeClass has been applied to it.
    runtimes = {each.template.spec.runtime_class_name: each for each in found if each.template.spec.priority is None}
    wanted = [
        (kind, namespace, "")
        for namespace in dict.fromkeys(each.manifest.namespace for each in found)
        for kind in (_QUOTA, _LIMIT_RANGE)
    ]
    wanted += [(_RUNTIME_CLASS, "", name) for name in runtimes if name and (_RUNTIME_CLASS.name, name) not in given]
    live: list[Manifest] = []
    unread: dict[str, list[str]] = {}
    for kind, namespace, name in wanted:
        about = f"{kind.name} {name}" if name else f"the {kind.name}s of namespace {namespace}"
        try:
            if get is None:
                raise RequestError("no API server was asked; give --kubeconfig or --context")
            live += objects_in(msgspec.json.decode(get(kind.path(namespace, name))), "the cluster", namespace)
        except RequestError as error:
            if name and error.status == HTTPStatus.NOT_FOUND:
                raise runtimes[name].manifest.error(f"spec.runtimeClassName: there is no {about}") from None
            cause = "you may not read them" if error.status == HTTPStatus.FORBIDDEN else str(error)
            unread.setdefault(cause, []).append(about)
    # One that is given replaces the cluster's, and takes over what that has in use.
    statuses = {(each.kind, each.key): {"status": each.body.get("status")} for each in live}
    kept = [replace(each, body=each.body | statuses.get((each.kind, each.key), {})) for each in manifests]
    notes = [f"the answer ignores {' and '.join(abouts)}: {cause}" for cause, abouts in unread.items()]
    return kept + [each for each in live if (each.kind, each.key) not in given], notes
