"""Validates an edit of one of the scheduler's ConfigMaps by the configuration that it would lead to."""

from collections.abc import Mapping

from shim.admission.policy import read_policy
from shim.admission.reviews import Allowed, Denied, Request
from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME, Settings, merge
from shim.config.load import check
from shim.kube.objects import ConfigMap
from shim.util.text import printable

MAX_WARNINGS = 20


def merged(maps: Mapping[str, ConfigMap | None]) -> Settings:
    return merge(maps.get(DEFAULTS_NAME), maps.get(CONFIGS_NAME))


def validate(request: Request, maps: Mapping[str, ConfigMap | None]) -> Allowed:
    """Raises Denied. What was wrong before and is left alone does not count, so that it blocks no other edit."""
    if request.kind.kind != "ConfigMap" or request.name not in (DEFAULTS_NAME, CONFIGS_NAME):
        return Allowed()
    old, new = request.objects(ConfigMap)
    if new is None:
        return Allowed()
    before, after = merged({**maps, request.name: old}), merged({**maps, request.name: new})
    errors, warnings = _queue_problems(before, after)
    known_faults = read_policy(before).faults
    errors += [f"{key}: {fault}" for key, fault in read_policy(after).faults.items() if known_faults.get(key) != fault]
    if errors:
        raise Denied("\n".join(["the configuration is invalid:", *map(printable, errors)]))
    return Allowed(warnings=tuple(map(printable, [*after.problems, *warnings][:MAX_WARNINGS])))


def _queue_problems(before: Settings, after: Settings) -> tuple[list[str], list[str]]:
    """The errors and the warnings."""
    if (after.queue_text, after.unreadable) == (before.queue_text, before.unreadable):
        return [], []
    if after.unreadable:
        return [after.unreadable], []
    report = check(after.queue_text)
    return (
        [f"{after.queue_key}: {problem}" for problem in report.obstacles],
        [f"{after.queue_key}: {problem}" for problem in report.warnings],
    )
