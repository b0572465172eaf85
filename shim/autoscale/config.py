"""All that flags say about node groups."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from shim.autoscale.mcm.deletions import DeletionFormat
from shim.autoscale.settings import GroupSettings, read_group_settings
from shim.autoscale.specs import GroupSpec, parse_specs

log = structlog.get_logger()


@dataclass(frozen=True)
class GroupsConfig:
    specs: tuple[GroupSpec, ...]
    settings: Mapping[str, GroupSettings] = field(default_factory=dict)
    control_kubeconfig: str | None = None
    deletion_format: DeletionFormat = DeletionFormat.NAMES


def load_config(
    nodes: Iterable[str], node_groups: Path | None, control_kubeconfig: str | None, deletion_format: DeletionFormat
) -> GroupsConfig:
    """Raises UserError."""
    specs = parse_specs(nodes)
    settings = read_group_settings(node_groups) if node_groups else {}
    if unused := sorted(settings.keys() - {spec.id for spec in specs}):
        log.warning("ignoring the settings of groups that no --nodes names", file=str(node_groups), groups=unused)
    return GroupsConfig(specs, settings, control_kubeconfig, deletion_format)
