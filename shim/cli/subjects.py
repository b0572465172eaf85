"""How an object is named on the command line."""

from collections.abc import Sequence

import typer

WITH_HISTORY = ("node", "pod", "app", "gang")
EXPLAINED = ("pod", "app", "node", "claim", "queue", "device", "job")

_NAMED_BY = {"app": "ID", "queue": "PATH", "device": "NODE/NAME"}
_ALIASES = {
    "no": "node",
    "po": "pod",
    "task": "pod",
    "application": "app",
    "resourceclaim": "claim",
    "deploy": "deployment",
    "rs": "replicaset",
    "sts": "statefulset",
    "ds": "daemonset",
    "cj": "cronjob",
    "rc": "replicationcontroller",
    "lws": "leaderworkerset",
    "ykq": "queue",
    "ykapp": "app",
}


def parse_subject(text: str, namespace: str, kinds: Sequence[str]) -> tuple[str, str]:
    """The kind, and the name, with its namespace for a pod or gang. Where `job` will do, so will any other owner."""
    word, _, name = text.partition("/")
    word = word.lower().partition(".")[0]  # kubectl prints `job.batch/NAME`
    kind = _ALIASES.get(word) or _ALIASES.get(word.removesuffix("s"), word.removesuffix("s"))
    if not (name and (kind in kinds or ("job" in kinds and kind.isascii() and kind.isalnum()))):
        *forms, last = (f"{each}/{_NAMED_BY.get(each, 'NAME')}" for each in kinds)
        raise typer.BadParameter(f"expected {', '.join(forms)} or {last}, but got {text!r}")
    return kind, f"{namespace}/{name}" if kind in ("pod", "gang") and "/" not in name else name


def namespace_in(text: str, kinds: Sequence[str]) -> str | None:
    """That of a subject written as KIND/NAMESPACE/NAME."""
    kind, name = parse_subject(text, "", kinds)
    is_namespaced = kind not in ("node", "queue", "device", "app")
    return name.partition("/")[0] or None if is_namespaced and "/" in name else None
