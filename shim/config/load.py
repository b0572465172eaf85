"""Checking and loading a whole queue configuration."""

import hashlib
import math
from functools import lru_cache

from shim.config.amounts import advice_on_name
from shim.config.problems import Findings, Problem, quote, suggestion
from shim.config.rules import read_rules
from shim.config.section import Section
from shim.config.spec import DEFAULT_PARTITION, DEFAULT_WEIGHTS, PartitionSpec, QueueConfiguration
from shim.config.tree import read_tree
from shim.model import yamltext
from shim.model.yamltext import Map, YamlError

MAX_SIZE = 3 * 2**20  # leaves room in one gRPC message
MAX_VALUES = 300_000

DEFAULT_TEXT = """\
partitions:
  - name: default
    placementrules:
      - name: tag
        value: namespace
        create: true
    queues:
      - name: root
        submitacl: '*'
"""

_TOP_KEYS = ("partitions", "checksum")
_PARTITION_KEYS = ("name", "queues", "placementrules", "limits", "preemption", "nodesortpolicy", "usergroupresolver")
_NODE_SORTS = ("fair", "binpacking")
_RESOLVERS = ("os", "ldap")
_CHECKSUM_LABEL = b"checksum: "


class InvalidConfiguration(ValueError):
    def __init__(self, problems: tuple[Problem, ...]) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = problems


class Report(Findings):
    checksum: str | None = None  # of the queue configuration, if there is exactly one
    document: QueueConfiguration | None = None


@lru_cache(maxsize=2)
def load(text: str) -> QueueConfiguration:
    report = check(text)
    if report.document is None:
        raise InvalidConfiguration(report.obstacles)
    return report.document


def check(text: str) -> Report:
    report = Report()
    source = text.encode(errors="surrogatepass")
    if len(source) > MAX_SIZE:
        report.error(None, f"the document is larger than the limit of {MAX_SIZE >> 20} MiB")
        text = ""
    top = Section(_first_document(text, report), report).expect(_TOP_KEYS)
    partitions = _read_partitions(top)
    top.text("checksum")
    top.data["checksum"] = report.checksum = checksum = _checksum(source)
    if not report.obstacles:
        report.document = QueueConfiguration(text, checksum, partitions, top.data) if partitions else load(DEFAULT_TEXT)
    return report


def is_blank(text: str) -> bool:
    """Whether it has no mistake and no partition either, so that loading it would give the default queues."""
    if len(text) > MAX_SIZE:
        return False
    findings = Findings()
    top = Section(_first_document(text, findings), findings)
    return not (top.expect(_TOP_KEYS).sections("partitions") or findings.errors)


def _checksum(source: bytes) -> str:
    """The SHA-256 of the text without its own checksum entry, cut out as YuniKorn cuts it."""
    if _CHECKSUM_LABEL in source:
        stated = source.split(_CHECKSUM_LABEL, 2)[1].rstrip(b"\n")[:64]
        source = source.replace(_CHECKSUM_LABEL + stated, b"")
    return hashlib.sha256(source).hexdigest().upper()


def _first_document(text: str, findings: Findings) -> Map:
    documents = yamltext.parse(text if text.strip() else "", MAX_VALUES)
    try:
        first = next(documents, None)
    except YamlError as error:
        findings.error(error.line, error.reason)
        return Map(1)
    try:
        ignored = next((node.line for node in documents if not yamltext.is_null(node)), None)
    except YamlError as error:
        ignored = error.line
    if ignored:
        findings.warn(ignored, "only the first YAML document is read; this one is ignored")
    if isinstance(first, Map):
        return first
    if first is not None and not yamltext.is_null(first):
        findings.error(first.line, "the document must be a mapping with the key partitions")
    return Map(1)


def _read_partitions(top: Section) -> tuple[PartitionSpec, ...]:
    sections = top.sections("partitions")
    partitions = tuple(_read_partition(section.expect(_PARTITION_KEYS)) for section in sections)
    names = [partition.name.lower() for partition in partitions]
    scheduled = DEFAULT_PARTITION if DEFAULT_PARTITION in names else next(iter(names), "")
    seen = set()
    for section, name in zip(sections, names, strict=True):
        if name in seen:
            section.error("name", f"another partition is also named {quote(name)}, ignoring case")
        elif name != scheduled:
            section.warn("name", f"the partition {quote(name)} is unused: only {quote(scheduled)} is scheduled")
        elif name != DEFAULT_PARTITION:
            section.warn(
                "name", f"YuniKorn schedules only a partition named default; ykshim uses {quote(name)} instead"
            )
        seen.add(name)
    return partitions


def _read_partition(partition: Section) -> PartitionSpec:
    name = partition.text("name")
    if name.lower() in ("", DEFAULT_PARTITION):
        partition.data["name"] = name = DEFAULT_PARTITION
    root = read_tree(partition)
    preemption = partition.section("preemption").expect(("enabled", "quotapreemptionenabled"))
    sorting = partition.section("nodesortpolicy").expect(("type", "resourceweights"))
    return PartitionSpec(
        name=name,
        root=root.spec,
        rules=read_rules(partition, {root.written_name: root.outline}),
        preemption=preemption.flag("enabled", default=True),
        quota_preemption=preemption.flag("quotapreemptionenabled"),
        node_sort=_read_node_sort(sorting),
        resource_weights=_read_weights(sorting.section("resourceweights")),
        group_resolver=_read_resolver(partition.section("usergroupresolver").expect(("type",))),
    )


def _read_node_sort(sorting: Section) -> str:
    kind = sorting.text("type") or "fair"
    if kind not in _NODE_SORTS:
        hint = suggestion(kind, _NODE_SORTS)
        sorting.error("type", f"the node sort type {quote(kind)} is neither fair nor binpacking{hint}")
    return kind


def _read_weights(section: Section) -> dict[str, float]:
    weights = {name: float(section.number(name)) for name in section.free_keys()}
    for name, weight in weights.items():
        if weight < 0:
            section.error(name, f"the weight of {name} is negative")
        elif not math.isfinite(weight):
            section.refuse(name, f"the weight of {name} is not a finite number")
        elif advice := advice_on_name(name):
            section.warn(name, advice)
    section.data.update(weights)
    return weights or dict(DEFAULT_WEIGHTS)


def _read_resolver(resolver: Section) -> str:
    kind = resolver.text("type")
    if kind == "ldap":
        resolver.warn("type", "ykshim does not query LDAP: groups come from the pod's user.info annotation")
    elif kind and kind not in _RESOLVERS:
        resolver.warn("type", f"the unknown resolver {quote(kind)} is ignored{suggestion(kind, _RESOLVERS)}")
        return ""
    return kind
