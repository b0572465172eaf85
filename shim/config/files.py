"""Reading and checking a file in any form that admins keep: a queues.yaml, ConfigMap manifests or Helm values."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME, Settings, merge, plain_key
from shim.config.load import MAX_VALUES, Report, check, is_blank
from shim.config.problems import Findings, Problem, Severity, quote
from shim.config.section import Section
from shim.model import yamltext
from shim.model.yamltext import Map, Node, Scalar, Seq, YamlError
from shim.util.errors import UserError
from shim.util.files import read_up_to
from shim.util.text import shorten

MAX_FILE_SIZE = 16 * 2**20
HELM_KEY = "yunikornDefaults"


@dataclass
class _Source:
    """A ConfigMap as the file spells it."""

    name: str
    namespace: str
    line: int
    data: dict[str, str] = field(default_factory=dict)
    binary_data: dict[str, bytes] = field(default_factory=dict)
    values: dict[str, Scalar] = field(default_factory=dict)  # by the key that the scheduler sees


def check_file(content: bytes) -> Report:
    """Every line number in the result is a line of the file."""
    report = Report()
    try:
        text = _decode(content)
        sources = _find_sources(text, report)
    except YamlError as error:
        report.error(error.line, error.reason)
        return report
    if sources is None:
        report = check(text)
        if is_blank(text):
            report.add(Severity.UNLOADABLE, Problem(None, "", "it defines no queues"))
    else:
        checksums = [_check_pair(defaults, configs, report) for defaults, configs in _pairs(sources)]
        report.checksum = checksums[0] if len(checksums) == 1 else None
    return report


def read_queue_file(path: Path) -> str:
    """The queue configuration in a file of any of those forms, not yet validated. Raises UserError."""
    return queue_text_in(read_up_to(path, MAX_FILE_SIZE), str(path))


def queue_text_in(content: bytes, name: str) -> str:
    try:
        text = _decode(content)
        sources = _find_sources(text, Findings())
    except YamlError as error:
        raise UserError(f"{name}: {error}") from None
    if sources is None:
        return text
    found = [settings for pair in _pairs(sources) if (settings := merge(*pair)).queue_text or settings.unreadable]
    if len(found) != 1 or found[0].unreadable:
        problem = found[0].unreadable if len(found) == 1 else f"it holds {len(found)} queue configurations, not one"
        raise UserError(f"{name}: {problem}")
    return found[0].queue_text


def _decode(content: bytes) -> str:
    if len(content) > MAX_FILE_SIZE:
        raise YamlError(f"the file is larger than the limit of {MAX_FILE_SIZE >> 20} MiB")
    return yamltext.decode(content)


def _find_sources(text: str, findings: Findings) -> list[_Source] | None:
    """The ConfigMaps that the file holds or would render; None if it is a queue configuration itself."""
    documents: list[Node] = []
    for document in yamltext.parse(text if text.strip() else "", MAX_VALUES):
        if _at(document, "partitions") and not _at(document, "kind") and not documents:
            return None
        if not yamltext.is_null(document):
            documents.append(document)
    if any(_at(document, "kind") for document in documents):
        return _from_manifests(documents, findings)
    values = (each for each in documents if isinstance(each, Map) and HELM_KEY in each.entries)
    return [_from_helm_values(Section(each, findings)) for each in values] or None


def _at(node: Node | None, *keys: str) -> Node | None:
    for key in keys:
        node = node.entries.get(key) if isinstance(node, Map) else None
    return node


def _text_at(node: Node, *keys: str) -> str:
    found = _at(node, *keys)
    return found.text if isinstance(found, Scalar) else ""


def _config_maps(nodes: list[Node], implied_kind: str = "") -> Iterator[Map]:
    for node in nodes:
        kind = _text_at(node, "kind") or implied_kind
        if kind.endswith("List") and isinstance(items := _at(node, "items"), Seq):
            yield from _config_maps(items.items, kind.removesuffix("List"))
        elif kind == "ConfigMap" and isinstance(node, Map):
            yield node


def _from_manifests(documents: list[Node], findings: Findings) -> list[_Source]:
    nodes = list(_config_maps(documents))
    ours = [node for node in nodes if _text_at(node, "metadata", "name") in (DEFAULTS_NAME, CONFIGS_NAME)]
    if ours:
        return [_from_manifest(Section(node, findings)) for node in ours]
    # A generator may still rename it, so any ConfigMap with a queue configuration is worth checking.
    sources = [_from_manifest(Section(node, findings)) for node in nodes if _has_queue_configuration(node)]
    if not sources:
        raise YamlError(f"no ConfigMap here is named {CONFIGS_NAME} or {DEFAULTS_NAME}, or has a queues.yaml")
    for source in sources:
        message = f"the scheduler reads only {CONFIGS_NAME} and {DEFAULTS_NAME}, not {quote(source.name)}"
        findings.warn(source.line, message)
    return sources


def _has_queue_configuration(node: Map) -> bool:
    key = Settings().queue_key
    return bool(_at(node, "data", key) or _at(node, "binaryData", f"{key}.gz"))


def _from_manifest(manifest: Section) -> _Source:
    node = manifest.expect(("apiVersion", "kind", "metadata", "data", "binaryData", "immutable")).node
    source = _Source(_text_at(node, "metadata", "name"), _text_at(node, "metadata", "namespace"), node.line)
    data, binary_data = manifest.section("data"), manifest.section("binaryData")
    for key, value in _scalars(data):
        if not isinstance(value.value, str | None):
            data.error(key, f"{key}: a ConfigMap's values are strings, so put {value.text} in quotes")
        source.data[key], source.values[key] = data.text(key), value
    for key, value in _scalars(binary_data):
        try:
            source.binary_data[key] = base64.b64decode("".join(value.text.split()), validate=True)
        except ValueError:
            binary_data.error(key, f"{key} is not base64")
        source.values[plain_key(key)] = replace(value, literal=False)
    return source


def _from_helm_values(values: Section) -> _Source:
    source = _Source(DEFAULTS_NAME, "", values.node.keys[HELM_KEY].line)
    data = values.section(HELM_KEY)
    for key, value in _scalars(data):
        source.data[key], source.values[key] = data.text(key), value
    return source


def _scalars(section: Section) -> Iterator[tuple[str, Scalar]]:
    for key in section.free_keys():
        if isinstance(value := section.node.entries[key], Scalar):
            yield key, value
        else:
            section.error(key, f"{key} must be text; start a document with `{key}: |`")


def _pairs(sources: list[_Source]) -> Iterator[tuple[_Source | None, _Source]]:
    """Each ConfigMap that would be in force, after the defaults of its namespace."""
    defaults = {source.namespace: source for source in sources if source.name == DEFAULTS_NAME}
    overridden = set()
    for source in sources:
        if source.name != DEFAULTS_NAME:
            below = defaults.get(source.namespace) or defaults.get("")
            overridden.add(id(below))
            yield below, source
    yield from ((None, each) for each in sources if each.name == DEFAULTS_NAME and id(each) not in overridden)


def _check_pair(defaults: _Source | None, configs: _Source, findings: Findings) -> str | None:
    """Check the settings and the queue configuration that result, and return that document's checksum."""
    settings = merge(defaults, configs)
    values = (defaults.values if defaults else {}) | configs.values
    for key, value in values.items():
        if key in settings.faults:
            findings.warn(value.line, f"{shorten(key, 253)} is {settings.faults[key]}")
    key = settings.queue_key
    if settings.unreadable:
        findings.error(configs.values.get(key, configs).line, settings.unreadable)
        return None
    if key not in values:
        findings.warn(configs.line, f"there is no {key} here, so no queues were checked")
        return None
    if defaults and key in defaults.values and key in configs.values:
        message = f"this {key} was not checked: the one in {configs.name} replaces it"
        findings.warn(defaults.values[key].line, message)
    embedded = check(settings.queue_text)
    for severity in Severity:
        for problem in embedded.of(severity):
            findings.add(severity, _in_file(problem, key, values[key]))
    return embedded.checksum


def _in_file(problem: Problem, key: str, holder: Scalar) -> Problem:
    if problem.line is None:
        return replace(problem, line=holder.line)
    if holder.literal:
        return replace(problem, line=holder.line + problem.line)
    return Problem(holder.line, problem.queue, f"{problem.message} (line {problem.line} of {key})")
