"""`ykshim explain`."""

from typing import Annotated

import typer

from shim.cli.client import Client, with_client
from shim.cli.output import OutputFlag, print_result
from shim.cli.reports.explanation import render
from shim.cli.subjects import EXPLAINED, SubjectNamespaceFlag, parse_subject


@with_client
def explain(
    client: Client,
    subject: Annotated[
        str, typer.Argument(metavar="KIND/NAME", help="pod/NAME, app/ID, node/NAME, claim/NAME or queue/PATH.")
    ],
    namespace: SubjectNamespaceFlag = "default",
    output: OutputFlag = "text",
) -> None:
    """Explain why a pod is pending and what would let it run, or describe a node, claim, queue or application."""
    kind, name = parse_subject(subject, namespace, EXPLAINED)
    answer = client.get(f"explain/{kind}/{name}", {"namespace": namespace}, expect="summary")
    print_result(answer, output, render)
