"""`ykshim explain`."""

from typing import Annotated
from urllib.parse import quote

import typer

from shim.cli.output import OutputFlag, print_result
from shim.cli.reports.explanation import render
from shim.cli.server_flags import DEFAULT_SERVER, CaFileFlag, ServerFlag, TokenFileFlag
from shim.cli.subjects import EXPLAINED, SubjectNamespaceFlag, parse_subject


def explain(
    subject: Annotated[
        str, typer.Argument(metavar="KIND/NAME", help="pod/NAME, app/ID, node/NAME, claim/NAME or queue/PATH.")
    ],
    namespace: SubjectNamespaceFlag = "default",
    server: ServerFlag = DEFAULT_SERVER,
    token_file: TokenFileFlag = None,
    ca_file: CaFileFlag = None,
    output: OutputFlag = "text",
) -> None:
    """Say why a pod waits and what would let it run, or how a node, claim, queue or application stands."""
    from shim.cli.client import Client

    kind, name = parse_subject(subject, namespace, EXPLAINED)
    path = f"/api/v1/explain/{kind}/{quote(name, safe='', errors='replace')}"
    answer = Client(server, token_file, ca_file).get(path, {"namespace": namespace}, expect="summary")
    print_result(answer, output, render)
