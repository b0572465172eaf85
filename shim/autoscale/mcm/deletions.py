"""The annotations by which a scaler tells MCM which machines to remove."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum

from shim.model.times import rfc3339

DELETION_LIST = "node.machine.sapcloud.io/trigger-deletion-by-mcm"
SCALER_TIME = "machine.sapcloud.io/last-deployment-replica-change-by-scaler-time"


class DeletionFormat(StrEnum):
    NAMES = "names"
    TIMESTAMPED = "timestamped"


def listed_machines(annotations: Mapping[str, str]) -> set[str]:
    return {entry.partition("~")[0] for entry in _entries(annotations)}


def with_listed(
    annotations: Mapping[str, str], machines: Iterable[str], form: DeletionFormat, now: datetime
) -> dict[str, str]:
    """Both annotations, with the machines added. Earlier entries stay as they are, for MCM to prune."""
    time = rfc3339(now.timestamp())
    added = [f"{name}~{time}" if form is DeletionFormat.TIMESTAMPED else name for name in machines]
    return {DELETION_LIST: ",".join([*_entries(annotations), *added]), SCALER_TIME: time}


def _entries(annotations: Mapping[str, str]) -> list[str]:
    return [entry.strip() for entry in annotations.get(DELETION_LIST, "").split(",") if entry.strip()]
