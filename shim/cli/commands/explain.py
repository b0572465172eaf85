"""`ykshim explain`."""

from typing import Annotated

import typer

from shim.cli.client import Client
from shim.cli.flags import namespace_flag, with_flag_groups
from shim.cli.output import OutputFlag, print_result
from shim.cli.reports.explanation import render
from shim.cli.subjects import EXPLAINED, namespace_in, parse_subject


@with_flag_groups
def explain(
    client: Client,
    subject: Annotated[
        str,
        typer.Argument(
            metavar="KIND/NAME",
            help="pod/NAME, job/NAME or another owner of pods, app/ID, node/NAME, claim/NAME, queue/PATH or "
            "device/NODE/NAME.",
        ),
    ],
    namespace: str | None = namespace_flag("Namespace of the object."),
    output: OutputFlag = "text",
) -> None:
    """Explain why a pod or job waits and what would let it run, or describe a node, claim, device or queue."""
    namespace = client.use_namespace(namespace_in(subject, EXPLAINED) or namespace)
    kind, name = parse_subject(subject, namespace, EXPLAINED)
    answer = client.get(f"explain/{kind}/{name}", {"namespace": namespace}, expect="summary")
    print_result(answer, output, render)
