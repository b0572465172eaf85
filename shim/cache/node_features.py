"""The features that a node must list in `status.declaredFeatures` to run a pod, as of Kubernetes 1.38."""

from shim.kube.objects import PodSecurityContext, PodSpec, SecurityContext

_ML_DSA_KEYS = ("MLDSA44", "MLDSA65", "MLDSA87")


def needed_features(spec: PodSpec) -> tuple[str, ...]:
    needed = []
    if spec.host_network and not spec.host_users:
        needed.append("UserNamespacesHostNetworkSupport")
    if spec.pod_network == "Isolated":
        needed.append("NetworkIsolatedPods")
    if "pids" in spec.resources.limits:
        needed.append("PerPodPIDLimit")
    if spec.security_context and _has_oci_profile(spec.security_context):
        needed.append("SecurityProfileOCI")
    for container in spec.init_containers + spec.containers:
        if container.host_cgroup_namespace is not None:
            needed.append("CgroupNamespacesSupport")
        if context := container.security_context:
            if _has_oci_profile(context):
                needed.append("SecurityProfileOCI")
            if context.cgroup_options and context.cgroup_options.mount_mode:
                needed.append("CgroupOptions")
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                needed.append("RestartAllContainersOnContainerExits")
        for mount in container.volume_mounts:
            if mount.bind_mount_options:
                needed.append("VolumeBindMountOptions")
    for volume in spec.volumes:
        for source in (volume.projected and volume.projected.sources) or ():
            if source.pod_certificate and source.pod_certificate.key_type in _ML_DSA_KEYS:
                needed.append("PodCertificateMLDSA")
    return tuple(sorted(set(needed))) if needed else ()


def _has_oci_profile(context: SecurityContext | PodSecurityContext) -> bool:
    return context.seccomp_profile is not None and context.seccomp_profile.type == "OCI"
