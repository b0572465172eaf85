"""The flags that only `ykshim run` has, apart from those of security and node groups."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from shim.cli.flags import SCHEDULING, address_option, duration_option, option, size_option, switch_option
from shim.util.addresses import Address

# Headings in --help.
_REPLICAS = "High availability"
_RECORDS = "Journal and audit"


class PreemptBy(StrEnum):
    EVICTION = "eviction"
    DELETE = "delete"


CoreFlag = Annotated[
    Address | None, address_option("Use this `ykshim core` instead of the embedded one.", "YKSHIM_CORE")
]
ListenFlag = Annotated[Address, address_option("Serve probes, REST, metrics and the dashboard here.", "YKSHIM_LISTEN")]

QueuesFlag = Annotated[
    Path | None,
    option(
        "Take the queue document from this file, and follow its changes.", "YKSHIM_QUEUES", SCHEDULING, metavar="FILE"
    ),
]
NodeSelectorFlag = Annotated[
    str | None,
    option(
        "Use only the nodes with these labels, as in pool=batch.",
        "YKSHIM_NODE_SELECTOR",
        SCHEDULING,
        metavar="SELECTOR",
    ),
]
PreemptByFlag = Annotated[
    PreemptBy, option("Evict victims within their disruption budgets, or delete them.", "YKSHIM_PREEMPT_BY", SCHEDULING)
]
GangPlaceholderPodsFlag = Annotated[
    bool,
    switch_option(
        "--gang-placeholder-pods",
        "Show the room that gangs keep or lack as pause pods, for other schedulers and autoscalers.",
        "YKSHIM_GANG_PLACEHOLDER_PODS",
        SCHEDULING,
    ),
]
ParameterSchemasFlag = Annotated[
    Path | None,
    option("JSON Schemas for drivers' opaque parameters.", "YKSHIM_PARAMETER_SCHEMAS", SCHEDULING, metavar="FILE"),
]
DeviceBindingTimeoutFlag = Annotated[
    float,
    duration_option(
        "How long to wait for a device's binding conditions.", "YKSHIM_DEVICE_BINDING_TIMEOUT", SCHEDULING, most=86_400
    ),
]

LeaderElectFlag = Annotated[
    bool,
    switch_option(
        "--leader-elect", "Schedule only while holding a Lease, and else stand by.", "YKSHIM_LEADER_ELECT", _REPLICAS
    ),
]
LeaseDurationFlag = Annotated[
    float, duration_option("How long a silent leader keeps the Lease.", "YKSHIM_LEASE_DURATION", _REPLICAS, 2, 3600)
]

JournalFlag = Annotated[
    Path | None, option("Record every input here, for `ykshim replay`.", "YKSHIM_JOURNAL", _RECORDS, metavar="DIR")
]
JournalSizeFlag = Annotated[
    int, size_option("The most that the journal takes.", "YKSHIM_JOURNAL_SIZE", _RECORDS, "1Mi")
]
AuditIntervalFlag = Annotated[
    float, duration_option("The pause between drift audits; 0 for none.", "YKSHIM_AUDIT_INTERVAL", _RECORDS)
]
