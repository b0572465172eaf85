"""The two ConfigMaps that configure the scheduler, merged into a queue configuration and typed settings."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol

from shim.config.literals import INT32, parse_boolean, parse_delay, parse_integer
from shim.config.load import MAX_SIZE, is_blank
from shim.config.problems import quote, suggestion
from shim.model import yamltext
from shim.util.files import gunzip

DEFAULTS_NAME = "yunikorn-defaults"
CONFIGS_NAME = "yunikorn-configs"
MAX_BINARY_SETTING_SIZE = 4096

_DOCUMENT_SUFFIX = ".yaml"
_GZIP_SUFFIX = ".gz"
_KEY_SIMILARITY = 0.9  # high, as YuniKorn has more settings than those that mean something here
_MAX_KEYS_COMPARED = 100
_PARTITIONS = re.compile(r"""^\W{0,3}partitions["']?\s*:""", re.MULTILINE)
_LOG_LEVELS = {"debug": -1, "info": 0, "warn": 1, "warning": 1, "error": 2, "dpanic": 3, "panic": 4, "fatal": 5}
_PYTHON_LEVELS = {-1: "DEBUG", 0: "INFO", 1: "WARNING", 2: "ERROR", 3: "CRITICAL"}


class ConfigMapData(Protocol):
    """A ConfigMap from the API server, or one that a file spells out."""

    @property
    def data(self) -> Mapping[str, str]: ...

    @property
    def binary_data(self) -> Mapping[str, bytes]: ...


@dataclass(frozen=True)
class Settings:
    queue_text: str = ""  # empty where the document is absent or unreadable
    unreadable: str | None = None  # why the queue configuration that seems to be meant cannot be used
    extra: dict[str, str] = field(default_factory=dict)  # every key that does not end in .yaml
    faults: dict[str, str] = field(default_factory=dict)  # by key, why its value was not used
    cluster_id: str = "mycluster"
    policy_group: str = "queues"
    volume_bind_timeout: float = 600.0
    disable_gang_scheduling: bool = False
    placeholder_image: str = "registry.k8s.io/pause:3.7"
    placeholder_run_as_user: int | None = None
    placeholder_run_as_group: int | None = None
    placeholder_fs_group: int | None = None
    hot_refresh: bool = True
    log_level: str | None = None
    generate_unique_app_id: bool = False
    qps: int | None = None
    burst: int | None = None

    @property
    def queue_key(self) -> str:
        return self.policy_group + _DOCUMENT_SUFFIX

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(f"{key}: {fault}" for key, fault in self.faults.items())


def last_good_name(scheduler_name: str) -> str:
    """Of the ConfigMap in which the scheduler keeps the configuration in force."""
    return f"ykshim-{scheduler_name}-last-good"


def usage_names(scheduler_name: str) -> tuple[str, str]:
    """Of the ConfigMaps in which the scheduler keeps the latest usage, and all before that."""
    return f"ykshim-{scheduler_name}-usage", f"ykshim-{scheduler_name}-usage-history"


def _word(text: str) -> str:
    if not text:
        raise ValueError("it is empty")
    return text


def _identity_number(text: str) -> int:
    return parse_integer(text, range(INT32.stop))


def _count(text: str) -> int:
    return parse_integer(text, range(10**18))


def _rate(text: str) -> int:
    return parse_integer(text, range(1, INT32.stop))


def _log_level(text: str) -> str:
    """The Python name of a zap level, which is given by name or by number."""
    try:
        level = _LOG_LEVELS[text.lower()] if text.lower() in _LOG_LEVELS else parse_integer(text, INT32)
    except ValueError:
        raise ValueError(f"{quote(text)} is not a level such as DEBUG, INFO, WARN or ERROR") from None
    return _PYTHON_LEVELS[max(min(_PYTHON_LEVELS), min(level, max(_PYTHON_LEVELS)))]


SETTINGS: dict[str, tuple[str, Callable[[str], object]]] = {
    "service.clusterId": ("cluster_id", _word),
    "service.policyGroup": ("policy_group", _word),
    "service.volumeBindTimeout": ("volume_bind_timeout", parse_delay),
    "service.disableGangScheduling": ("disable_gang_scheduling", parse_boolean),
    "service.placeholderImage": ("placeholder_image", _word),
    "service.placeholderRunAsUser": ("placeholder_run_as_user", _identity_number),
    "service.placeholderRunAsGroup": ("placeholder_run_as_group", _identity_number),
    "service.placeholderFsGroup": ("placeholder_fs_group", _identity_number),
    "service.enableConfigHotRefresh": ("hot_refresh", parse_boolean),
    "log.level": ("log_level", _log_level),
    "admissionController.filtering.generateUniqueAppId": ("generate_unique_app_id", parse_boolean),
    "kubernetes.qps": ("qps", _rate),
    "kubernetes.burst": ("burst", _rate),
}
# The core, the HTTP port and the webhook read these from `extra`. The webhook checks the values of its own.
READ_ELSEWHERE: dict[str, Callable[[str], object]] = {
    "event.trackingEnabled": parse_boolean,
    "event.ringBufferCapacity": _count,
    "event.RESTResponseSize": _count,
    "event.maxStreams": _count,
    "event.maxStreamsPerHost": _count,
    "admissionController.filtering.processNamespaces": str,
    "admissionController.filtering.bypassNamespaces": str,
    "admissionController.filtering.labelNamespaces": str,
    "admissionController.filtering.noLabelNamespaces": str,
    "admissionController.accessControl.bypassAuth": str,
    "admissionController.accessControl.trustControllers": str,
    "admissionController.accessControl.systemUsers": str,
    "admissionController.accessControl.externalUsers": str,
    "admissionController.accessControl.externalGroups": str,
}


@dataclass(frozen=True)
class _Binary:
    content: bytes
    compressed: bool


def merge(defaults: ConfigMapData | None, configs: ConfigMapData | None) -> Settings:
    """`configs` wins key by key. Bad values and misspelt keys are left out, and listed in `faults`."""
    entries = _entries(defaults) | _entries(configs)
    extra: dict[str, str] = {}
    faults: dict[str, str] = {}
    values: dict[str, Any] = {}
    for key, entry in entries.items():
        if key.endswith(_DOCUMENT_SUFFIX):
            continue
        try:
            extra[key] = _text(entry, MAX_BINARY_SETTING_SIZE)
            if key in SETTINGS:
                name, parse = SETTINGS[key]
                values[name] = parse(extra[key].strip())
            elif key in READ_ELSEWHERE:
                READ_ELSEWHERE[key](extra[key].strip())
        except ValueError as error:
            faults[key] = f"ignored, as {error}"

    queue_key = Settings(**values).queue_key
    try:
        values["queue_text"] = _text(entries.get(queue_key, ""), MAX_SIZE)
    except ValueError as error:
        values["unreadable"] = f"{queue_key} cannot be read: {error}"
    else:
        # The default queues have no quotas, so they must never come about by a slip.
        if misnamed := _misnamed(_entries(configs), entries, queue_key):
            values["unreadable"] = f"the key {quote(misnamed)} is not read: the queues must be under {queue_key}"
        elif queue_key in entries and is_blank(values["queue_text"]):
            values["unreadable"] = f"{queue_key} defines no queues; to use the default queues, remove the key"
    return Settings(extra=extra, faults=dict(_stray_keys(entries, queue_key)) | faults, **values)


def _misnamed(overrides: Collection[str], entries: Mapping[str, str | _Binary], queue_key: str) -> str:
    """A key that seems to have been meant as `queue_key`, in the place of which the defaults would be used."""
    if queue_key in overrides:
        return ""
    stem = queue_key.removesuffix(_DOCUMENT_SUFFIX).lower()
    for key in islice(overrides if queue_key in entries else entries, _MAX_KEYS_COMPARED):
        if key.lower().partition(".")[0] == stem or suggestion(key, [queue_key], _KEY_SIMILARITY):
            return key
        if queue_key not in entries and (key.endswith((_DOCUMENT_SUFFIX, ".yml")) or _has_partitions(entries[key])):
            return key
    return ""


def _has_partitions(entry: str | _Binary) -> bool:
    try:
        return bool(_PARTITIONS.search(_text(entry, MAX_SIZE)))
    except ValueError:
        return False


def _stray_keys(keys: Collection[str], queue_key: str) -> Iterator[tuple[str, str]]:
    """Those that nothing reads, though they look as if they were meant to be, each with its fault."""
    known = (*SETTINGS, *READ_ELSEWHERE, queue_key)
    for key in islice((key for key in keys if key not in known), _MAX_KEYS_COMPARED):
        if hint := suggestion(key, known, _KEY_SIMILARITY):
            yield key, f"not read{hint}"


def plain_key(binary_key: str) -> str:
    """The key that a `binaryData` entry stands for."""
    return binary_key[: -len(_GZIP_SUFFIX)] if binary_key.lower().endswith(_GZIP_SUFFIX) else binary_key


def _entries(config_map: ConfigMapData | None) -> dict[str, str | _Binary]:
    if config_map is None:
        return {}
    binary = {plain_key(key): _Binary(value, plain_key(key) != key) for key, value in config_map.binary_data.items()}
    return {**config_map.data, **binary}


def _text(entry: str | _Binary, limit: int) -> str:
    if isinstance(entry, str):
        return entry
    content = gunzip(entry.content, limit) if entry.compressed else entry.content
    if len(content) > limit:
        raise ValueError(f"its content is larger than the limit of {limit:,} bytes")
    return yamltext.decode(content)
