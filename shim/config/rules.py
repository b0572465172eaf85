"""A partition's placement rules: their form, their filters, and the queues that `fixed` rules point at."""

import re

from shim.config.names import NAME_FORMS, NAMES, QUEUE_NAME, QUEUE_NAME_FORM, ROOT, is_full_path, searcher
from shim.config.problems import quote, suggestion
from shim.config.section import Section
from shim.config.spec import RuleFilter, RuleSpec
from shim.config.tree import Outline

_KEYS = ("name", "create", "value", "filter", "parent")
_RULES = ("provided", "user", "fixed", "tag")
_RULE_NAME = re.compile(r"[_a-zA-Z][a-zA-Z0-9_]*")
_PATTERN_CHARACTER = re.compile(r"[\^$*+?()\[{}|]")
_MOST_QUEUES_TO_SUGGEST_FROM = 100

_Chain = list[Section]  # a rule after its parent rules, the outermost first


def read_rules(partition: Section, top: dict[str, Outline]) -> tuple[RuleSpec, ...]:
    rules = []
    for section in partition.sections("placementrules"):
        chain: _Chain = []
        rules.append(rule := _read_rule(section, chain))
        path, continues = _fixed_path(chain)
        if path and (fault := _fault_in_path(path, continues, rule.create, top)):
            section.error("value", f"the rule leads to {quote(path)}, {fault}")
    return tuple(rules) or (RuleSpec("provided"),)


def _read_rule(rule: Section, chain: _Chain) -> RuleSpec:
    rule.expect(_KEYS)
    name, value = rule.text("name"), rule.text("value")
    parent = _read_rule(rule.section("parent"), chain) if rule.has("parent") else None
    chain.append(rule)
    kind = name.lower()
    if kind not in _RULES:
        hint = suggestion(name, _RULES) or f"; the rules are {', '.join(_RULES)}"
        report = rule.refuse if _RULE_NAME.fullmatch(name) else rule.error
        report("name", f"there is no rule named {quote(name)}{hint}")
    elif kind in ("fixed", "tag") and not value:
        rule.refuse("name", f"a {kind} rule needs a value")
    elif kind == "fixed":
        _check_fixed_value(rule, value.lower())
    return RuleSpec(kind, rule.flag("create"), value.lower(), _read_filter(rule.section("filter")), parent)


def _check_fixed_value(rule: Section, value: str) -> None:
    if not all(QUEUE_NAME.fullmatch(part) for part in value.split(".")):
        rule.refuse("value", f"{quote(value)} is not a queue path; each part is {QUEUE_NAME_FORM}")
    elif is_full_path(value) and rule.has("parent"):
        rule.refuse("parent", f"{quote(value)} is a full path, so its rule can have no parent rule")
    elif value.startswith(ROOT) and not is_full_path(value):
        rule.warn("value", f"YuniKorn mistakes {quote(value)} for a full path; ykshim reads it as a relative one")


def _read_filter(section: Section) -> RuleFilter | None:
    kind = section.expect(("type", *NAMES)).text("type")
    if kind.lower() not in ("", "allow", "deny"):
        section.error("type", f"the filter type {quote(kind)} is neither allow nor deny")
    elif kind.lower() == "deny" != kind:
        section.warn("type", f"the filter type {quote(kind)} allows those it lists; only lower-case 'deny' denies")
    (users, user_pattern), (groups, group_pattern) = (_read_members(section, key) for key in NAMES)
    if any(section.data.get(key) for key in NAMES):
        return RuleFilter(kind == "deny", users, groups, user_pattern, group_pattern)
    if kind == "deny":
        section.warn("type", "a deny filter without users or groups denies everyone")
        return RuleFilter()
    return None


def _read_members(section: Section, key: str) -> tuple[tuple[str, ...], str]:
    """The names that a filter lists under `users` or `groups`, or else its one pattern."""
    entries = section.texts(key)
    if len(entries) == 1 and _PATTERN_CHARACTER.search(pattern := entries[0].text):
        try:
            searcher(pattern)
        except ValueError as error:
            section.error(entries[0], f"{key}: {quote(pattern)} is neither a name nor a regular expression: {error}")
        return (), pattern
    names = []
    for entry in entries:
        if NAMES[key].fullmatch(entry.text):
            names.append(entry.text)
        elif len(entries) == 1:
            section.error(entry, f"{key}: {quote(entry.text)} is no regular expression and no name: {NAME_FORMS[key]}")
        else:
            section.warn(entry, f"{key}: {quote(entry.text)} can never match; a list of several takes only names")
    return tuple(names), ""


def _fixed_path(chain: _Chain) -> tuple[str, bool]:
    """The path spelled by the `fixed` rules at the start of a chain, and whether other rules follow them."""
    path = ""
    for rule in chain:
        # Here, unlike when it runs the rules, YuniKorn knows `fixed` only in lower case.
        if rule.text("name") != "fixed":
            return path, True
        value = rule.text("value")
        if not value.startswith(ROOT):
            path = f"{path or ROOT}.{value}"
        elif path:
            rule.error("value", f"{quote(value)} starts with root, so it cannot follow another fixed rule")
            return "", False
        else:
            path = value
    return path, False


def _fault_in_path(path: str, continues: bool, create: bool, top: dict[str, Outline]) -> str | None:
    queue = Outline(True, top)
    for name in path.lower().split("."):
        if not queue.children and not queue.marked_parent:
            return "which is below a leaf queue"
        if name not in queue.children:
            return None if create else f"which does not exist, and has no `create: true`{_near_miss(name, queue)}"
        queue = queue.children[name]
    if continues and not queue.marked_parent:
        return "which needs `parent: true` to have the next rule's queue below it"
    if queue.marked_parent and not continues:
        return "which is a parent queue; only leaves take applications"
    return None


def _near_miss(name: str, parent: Outline) -> str:
    if len(parent.children) > _MOST_QUEUES_TO_SUGGEST_FROM:
        return ""
    if any(name == written.lower() for written in parent.children):
        return f"; this check finds {quote(name)} only if the queue is named in lower case"
    return suggestion(name, parent.children)
