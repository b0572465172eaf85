"""Common mistakes that the API server's validation refuses, for a plan that has no dry run."""

from collections import Counter
from collections.abc import Iterator

from shim.cel.formats import FORMATS
from shim.config.problems import quote
from shim.manifests.workloads import Workload

_MAX_JOB_NAME = 63  # it becomes the value of a label


def mistakes(workload: Workload) -> Iterator[str]:
    spec = workload.template.spec
    containers = spec.containers + spec.init_containers
    for each in containers:
        if not FORMATS["dns1123Label"](each.name):
            yield f"the container name {quote(each.name)} must be 1 to 63 lowercase letters, digits or inner hyphens"
        if not each.image:
            yield f"container {each.name} needs an image"
    for name, count in Counter(each.name for each in containers).items():
        if count > 1:
            yield f"two containers are called {name}"
    if workload.manifest.whole is None:  # an operator chooses these for its parts
        yield from _in_names_and_policy(workload)


def _in_names_and_policy(workload: Workload) -> Iterator[str]:
    manifest = workload.manifest
    if not FORMATS["dns1123Subdomain"](manifest.name):
        yield f"the name {quote(manifest.name)} must be 1 to 253 lowercase letters, digits, or inner hyphens and dots"
    for key, value in (workload.metadata.labels | workload.template.metadata.labels).items():
        if not (FORMATS["qualifiedName"](key) and FORMATS["labelValue"](value)):
            yield f"the label {quote(key)} with the value {quote(value)} is not valid"
    if manifest.kind != "Job":
        return
    spec, is_generated = manifest.body["spec"], manifest.body["metadata"].get("generateName")
    if len(manifest.name) > _MAX_JOB_NAME and not (is_generated or spec.get("manualSelector")):
        yield f"the name of a Job may have at most {_MAX_JOB_NAME} characters"
    if spec["template"]["spec"].get("restartPolicy") not in ("Never", "OnFailure"):
        yield "the pods of a Job need restartPolicy Never or OnFailure"
