"""Access control lists: comma-separated users, one space, comma-separated groups."""

import re

from shim.config.problems import quote
from shim.config.section import Section
from shim.config.spec import WILDCARD, Acl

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
