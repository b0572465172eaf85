"""How an object is named on the command line."""

from collections.abc import Sequence
from typing import Annotated

import typer

WITH_HISTORY = ("node", "pod", "app")
EXPLAINED = ("pod", "app", "node", "claim", "queue")

_NAMED_BY = {"app": "ID", "queue": "PATH"}
_ALIASES = {"no": "node", "po": "pod", "task": "pod", "application": "app", "resourceclaim": "claim"}

SubjectNamespaceFlag = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="Namespace of the object.")
]


def parse_subject(text: str, namespace: str, kinds: Sequence[str]) -> tuple[str, str]:
    """The kind, and the name. A pod's name comes with its namespace."""
    word, _, name = text.partition("/")
    word = word.lower().removesuffix("s")
    kind = _ALIASES.get(word, word)
    if kind not in kinds or not name:
        *forms, last = (f"{each}/{_NAMED_BY.get(each, 'NAME')}" for each in kinds)
        raise typer.BadParameter(f"expected {', '.join(forms)} or {last}, but got {text!r}")
    return kind, f"{namespace}/{name}" if kind == "pod" and "/" not in name else name
