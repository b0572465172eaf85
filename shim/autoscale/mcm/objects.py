"""MCM's objects, cut down to the fields that the provider reads."""

import msgspec

from shim.kube.kinds import Kind
from shim.model.meta import KubeObject, Slim
from shim.model.selectors import Taint

_API = "machine.sapcloud.io/v1alpha1"
MACHINE_DEPLOYMENT = Kind("MachineDeployment", _API, "machinedeployments", namespaced=True)
MACHINE_SET = Kind("MachineSet", _API, "machinesets", namespaced=True)
MACHINE = Kind("Machine", _API, "machines", namespaced=True)
MACHINE_CLASS = Kind("MachineClass", _API, "machineclasses", namespaced=True)
DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments", namespaced=True)

CONTROLLER_NAME = "machine-controller-manager"
MACHINE_NAME_LABEL = "node.gardener.cloud/machine-name"


class ClassReference(Slim, frozen=True):
    name: str = ""


class TemplateMetadata(Slim, frozen=True):
    labels: dict[str, str] | None = None


class TemplateNodeSpec(Slim, frozen=True):
    taints: tuple[Taint, ...] = ()


class TemplateNode(Slim, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: TemplateNodeSpec = TemplateNodeSpec()


class TemplateSpec(Slim, frozen=True):
    machine_class: ClassReference = msgspec.field(default=ClassReference(), name="class")
    node_template: TemplateNode = TemplateNode()


class MachineTemplate(Slim, frozen=True):
    spec: TemplateSpec = TemplateSpec()


class ReplicatedSpec(Slim, frozen=True):
    replicas: int = 0
    template: MachineTemplate = MachineTemplate()

    @property
    def class_name(self) -> str:
        return self.template.spec.machine_class.name


class MachineDeployment(KubeObject, frozen=True):
    spec: ReplicatedSpec = ReplicatedSpec()


class MachineSetStatus(Slim, frozen=True):
    replicas: int = 0


class MachineSet(KubeObject, frozen=True):
    spec: ReplicatedSpec = ReplicatedSpec()
    status: MachineSetStatus = MachineSetStatus()


class MachineSpec(Slim, frozen=True):
    machine_class: ClassReference = msgspec.field(default=ClassReference(), name="class")
    provider_id: str = msgspec.field(default="", name="providerID")


class CurrentStatus(Slim, frozen=True):
    phase: str = ""
    preserve_expiry_time: str | None = None


class LastOperation(Slim, frozen=True):
    type: str = ""
    state: str = ""
    error_code: str = ""
    description: str = ""


class MachineStatus(Slim, frozen=True):
    current_status: CurrentStatus = CurrentStatus()
    last_operation: LastOperation = LastOperation()


class Machine(KubeObject, frozen=True):
    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()

    @property
    def node_name(self) -> str:
        return self.metadata.labels.get("node", "")

    @property
    def phase(self) -> str:
        return self.status.current_status.phase

    @property
    def is_preserved(self) -> bool:
        return bool(self.status.current_status.preserve_expiry_time)


class ClassTemplate(Slim, frozen=True):
    capacity: dict[str, str | int] = {}
    virtual_capacity: dict[str, str | int] = {}
    instance_type: str = ""
    region: str = ""
    zone: str = ""
    architecture: str = ""


class MachineClass(KubeObject, frozen=True):
    node_template: ClassTemplate | None = None


class DeploymentStatus(Slim, frozen=True):
    available_replicas: int = 0


class Deployment(KubeObject, frozen=True):
    status: DeploymentStatus = DeploymentStatus()
