"""`ykshim explain`."""

import json
from typing import Annotated
from urllib.parse import quote

import typer

from shim.cli.flags import Format, FormatFlag
from shim.cli.listings import DEFAULT_SERVER, CaFileFlag, ServerFlag, TokenFileFlag
from shim.cli.reports.explanation import render
from shim.cli.timelines import SubjectNamespaceFlag, parse_subject

KINDS = ("pod", "app", "node", "claim", "queue")


def register(app: typer.Typer) -> None:
    app.command()(explain)


def explain(
    subject: Annotated[
        str, typer.Argument(metavar="KIND/NAME", help="pod/NAME, app/ID, node/NAME, claim/NAME or queue/PATH.")
    ],
    namespace: SubjectNamespaceFlag = "default",
    server: ServerFlag = DEFAULT_SERVER,
    token_file: TokenFileFlag = None,
    ca_file: CaFileFlag = None,
    output: FormatFlag = Format.TEXT,
) -> None:
    """Say why a pod waits and what would let it run, or how a node, claim, queue or application stands."""
    from shim.cli.client import Client

    kind, name = parse_subject(subject, namespace, KINDS)
    client = Client(server, token_file, ca_file)
    answer = client.get(f"/api/v1/explain/{kind}/{quote(name, safe='', errors='replace')}", {"namespace": namespace})
    if not isinstance(answer, dict) or "summary" not in answer:
        raise client.foreign()
    typer.echo(json.dumps(answer, indent=2) if output is Format.JSON else render(answer))
