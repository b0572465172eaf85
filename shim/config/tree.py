"""A partition's tree of queues, read and checked from the root down."""

import re
from dataclasses import dataclass, field

from shim.config.amounts import excesses, read_amounts, tightest
from shim.config.limits import Cap, Caps, LimitList
from shim.config.names import QUEUE_NAME, QUEUE_NAME_FORM, RECOVERY, ROOT
from shim.config.problems import Severity, quote
from shim.config.properties import why_ignored
from shim.config.section import Section
from shim.config.spec import WILDCARD, Acl, Allowance, Limit, QueueSpec
from shim.model.resources import Resources, add_into
from shim.model.yamltext import Map, Scalar, Seq
from shim.util.text import shorten

_TEMPLATE_KEYS = ("maxapplications", "properties", "resources")
_QUEUE_KEYS = ("name", "parent", *_TEMPLATE_KEYS, "adminacl", "submitacl", "childtemplate", "queues", "limits")
_RESOURCE_KEYS = ("guaranteed", "max")


@dataclass(frozen=True)
class Outline:
    """A queue as it is written, which is how YuniKorn's validation of `fixed` rules sees it."""

    marked_parent: bool
    children: dict[str, "Outline"]  # by name, in the case given


@dataclass(frozen=True)
class Branch:
    spec: QueueSpec
    outline: Outline
    written_name: str
    promised: Resources  # its guarantee, or without one the sum of its children's


@dataclass(frozen=True)
class _Above:
    """What a queue's ancestors hold it to."""

    path: str = ""
    max: Resources = field(default_factory=dict)
    max_applications: int = 0
    caps: Caps = field(default_factory=Caps)


def read_tree(partition: Section) -> Branch:
    root = _root_section(partition)
    partition.data["queues"] = [root.data]
    return _read_queue(root, _Above(), partition)


def _root_section(partition: Section) -> Section:
    """The queue named root if it stands alone at the top; otherwise a root put above the queues there."""
    if not partition.has("queues"):
        partition.error("queues", "the partition has no queues")
    top = partition.sections("queues")
    if len(top) == 1 and top[0].text("name").lower() == ROOT:
        return top[0]
    for queue in top:
        if queue.text("name").lower() == ROOT:
            queue.warn("name", "root has siblings, so another root is put above them and this queue is root.root")
    line = partition.node.line
    root = Map(line, {"name": Scalar(line, ROOT), "queues": Seq(line, [queue.node for queue in top])})
    return Section(root, partition.findings)


def _read_queue(queue: Section, above: _Above, partition: Section | None = None) -> Branch:
    """Read a queue and all below it. Only the root is given its partition."""
    name = _read_name(queue, above)
    queue.expect(_QUEUE_KEYS)
    marked_parent = queue.flag("parent") or partition is not None
    resources = queue.section("resources").expect(_RESOURCE_KEYS)
    own = _read_allowance(queue, resources, Severity.ERROR)
    _check_allowance(queue, resources, own, above)

    # YuniKorn exempts any queue that is named root from holding its limits to its max.
    limit_list = LimitList(Cap({} if name == ROOT else own.max, own.max_applications), above.caps)
    limits = _read_root_limits(queue, partition, limit_list, own) if partition else limit_list.read(queue)
    here = _Above(queue.queue, tightest(above.max, own.max), own.max_applications, limit_list.caps)
    children = _read_children(queue, here)
    is_parent = marked_parent or bool(children)
    spec = QueueSpec(
        name=name.lower(),
        parent=is_parent,
        allowance=_in_effect(own, resources),
        child_template=_read_template(queue, is_parent),
        submit_acl=read_acl(queue, "submitacl"),
        admin_acl=read_acl(queue, "adminacl"),
        limits=limits,
        children=tuple(child.spec for child in children),
    )
    outline = Outline(marked_parent, {child.written_name: child.outline for child in children})
    return Branch(spec, outline, name, _check_promises(queue, own, here.max, children))


def _read_name(queue: Section, above: _Above) -> str:
    name = queue.text("name")
    queue.queue = f"{above.path}.{shorten(name.lower(), 80)}" if above.path else ROOT
    if not above.path:
        if name != ROOT:
            queue.warn("name", f"YuniKorn cannot load a root spelled {quote(name)}; ykshim reads it as root")
    elif not name:
        queue.error("name", "the queue has no name")
    elif not QUEUE_NAME.fullmatch(name):
        hint = "; nest it under `queues` instead of using dots" if "." in name else ""
        queue.error("name", f"the queue name {quote(name)} is not {QUEUE_NAME_FORM}{hint}")
    elif queue.queue == f"{ROOT}.{RECOVERY}":
        queue.refuse("name", f"the name {RECOVERY} is reserved for recovered applications")
    return name


def _read_children(queue: Section, here: _Above) -> list[Branch]:
    children = []
    seen = set()
    for section in queue.sections("queues"):
        child = _read_queue(section, here)
        if (name := child.spec.name) and name in seen:
            section.error("name", f"a sibling is also named {quote(name)}, ignoring case")
        seen.add(name)
        children.append(child)
    return children


def _read_root_limits(root: Section, partition: Section, limit_list: LimitList, own: Allowance) -> tuple[Limit, ...]:
    limits = limit_list.read(root)
    if not limits:
        limits = limit_list.read(partition)
        if limits:
            root.data["limits"] = partition.data["limits"]
    elif LimitList(Cap({}, own.max_applications), Caps()).read(partition) and (
        partition.data["limits"] != root.data["limits"]
    ):
        root.error("limits", "the partition's limits and root's differ; give them in one place only")
    return limits


def _read_allowance(owner: Section, resources: Section, bad_quantity: Severity) -> Allowance:
    properties = owner.section("properties")
    values = {key: properties.text(key) for key in properties.free_keys()}
    for key, value in values.items():
        if owner.findings.accepts_more(Severity.WARNING) and (reason := why_ignored(key, value)):
            properties.warn(key, reason)
    guaranteed, most = (read_amounts(resources.section(key), bad_quantity) for key in _RESOURCE_KEYS)
    return Allowance(guaranteed, most, owner.count("maxapplications"), values)


def _in_effect(given: Allowance, resources: Section) -> Allowance:
    if given.max and not any(given.max.values()):
        resources.warn("max", "a max of only zeros counts as no max; to forbid these, also cap another resource")
    guaranteed, most = (amounts if any(amounts.values()) else {} for amounts in (given.guaranteed, given.max))
    return Allowance(guaranteed, most, given.max_applications, given.properties)


def _read_template(queue: Section, is_parent: bool) -> Allowance | None:
    if not queue.has("childtemplate"):
        return None
    template = queue.section("childtemplate").expect(_TEMPLATE_KEYS)
    resources = template.section("resources").expect(_RESOURCE_KEYS)
    given = _read_allowance(template, resources, Severity.UNLOADABLE if is_parent else Severity.WARNING)
    properties = {key: value for key, value in given.properties.items() if key and value}
    given = Allowance(given.guaranteed, given.max, given.max_applications, properties)
    if given == Allowance():
        return None
    if not is_parent:
        queue.warn("childtemplate", "a leaf's childtemplate is never used; add `parent: true`")
        return None
    return _in_effect(given, resources)


def _check_allowance(queue: Section, resources: Section, own: Allowance, above: _Above) -> None:
    if not above.path:
        for key in filter(resources.has, _RESOURCE_KEYS):
            resources.error(key, f"root may not set {key}: it always has the whole cluster")
    for name, amount, ceiling in excesses(own.guaranteed, own.max):
        resources.error("guaranteed", f"guaranteed {name} {amount} exceeds the queue's own max of {ceiling}")
    for name, amount, ceiling in excesses(own.max, above.max):
        resources.error("max", f"max {name} {amount} exceeds the max of {ceiling} of a queue above it")
    if (most := above.max_applications) and not 0 < own.max_applications <= most:
        queue.error("maxapplications", f"maxapplications must be set, from 1 to the {most} of {above.path}")


def _check_promises(queue: Section, own: Allowance, effective_max: Resources, children: list[Branch]) -> Resources:
    """Check the children's summed guarantees, and return what this queue adds to its parent's sum."""
    total: dict[str, int] = {}
    for child in children:
        add_into(total, child.promised)
    for kind, bound in (("guarantee", own.guaranteed), ("max", effective_max)):
        for name, summed, ceiling in excesses(total, bound):
            queue.error(
                "resources", f"its children are guaranteed {name} {summed} in all, above its {kind} of {ceiling}"
            )
    return own.guaranteed if any(own.guaranteed.values()) else total


_NAMES = {
    "user": (re.compile(r"[_a-zA-Z][a-zA-Z0-9_.@-]*\$?"), "_.@-"),
    "group": (re.compile(r"[_a-zA-Z][a-zA-Z0-9_-]*"), "_-"),
}


def read_acl(queue: Section, key: str) -> Acl:
    text = queue.text(key)
    if len(text.split()) > 2:
        queue.error(key, f"{key} {quote(text)} has more than two parts; write 'user1,user2 group1,group2'")
        return Acl(text)
    users, groups = _halves(queue, key, text)
    if WILDCARD in (text.strip(), users, groups):
        return Acl(text, everyone=True)
    if users.endswith(",") and groups:
        queue.warn(key, f"{key}: {quote(groups)} follows a space, so it names groups; for users, remove the space")
    return Acl(text, users=_names(queue, key, "user", users), groups=_names(queue, key, "group", groups))


def _halves(queue: Section, key: str, text: str) -> tuple[str, str]:
    users, _, groups = text.partition(" ")
    if " " in groups.strip(" "):
        queue.refuse(key, f"{key} {quote(text)} has two lists of groups; separate groups with commas")
        return "", ""
    if " " in groups:
        queue.warn(key, f"{key} has more than one space, which YuniKorn cannot load; ykshim ignores the extra ones")
    return users, groups.strip(" ")


def _names(queue: Section, key: str, kind: str, listed: str) -> frozenset[str]:
    form, punctuation = _NAMES[kind]
    names = set()
    for name in filter(None, listed.split(",")):
        if form.fullmatch(name):
            names.add(name)
        elif name == WILDCARD:
            queue.warn(key, f"{key}: * never matches inside a list; it admits everyone only on its own")
        else:
            why = f"an ACL's {kind} is a letter or _, then letters, digits or {punctuation}"
            queue.warn(key, f"{key}: the {kind} {quote(name)} can never match; {why}")
    return frozenset(names)
