"""`ykshim plan`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from shim.cli.output import OutputFlag, complain, print_result
from shim.cli.reports.plan import render
from shim.cli.server_flags import DEFAULT_SERVER, CaFileFlag, ServerFlag, TokenFileFlag
from shim.util.errors import UserError
from shim.util.text import shorten

EXIT_NO, EXIT_ERROR = 1, 2


def plan(
    files: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="FILE", help="Manifests to submit; - for stdin. May be repeated."),
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace of objects that name none.")
    ] = "default",
    queues: Annotated[Path | None, typer.Option(metavar="FILE", help="A new queue document.")] = None,
    drain: Annotated[str, typer.Option(metavar="NODE", help="A node to cordon and empty.")] = "",
    server: ServerFlag = DEFAULT_SERVER,
    token_file: TokenFileFlag = None,
    ca_file: CaFileFlag = None,
    output: OutputFlag = "text",
) -> None:
    """Try new work, a queue document or a drain against the live state, changing nothing.

    The exit status is 0 for yes, 1 for no and 2 for an error.
    """
    from shim.cli.client import Client

    try:
        if not (files or queues or drain):
            raise UserError("give -f FILE, --queues FILE or --drain NODE")
        objects, notes = _read_manifests(files or [], namespace)
        request = {"objects": objects, "drain": drain, "queues": queues and _read_queues(queues)}
        answer = Client(server, token_file, ca_file).post("/api/v1/plan", _encode(request), expect="yes")
    except UserError as error:
        complain(str(error))
        raise typer.Exit(EXIT_ERROR) from None
    answer["notes"] += notes
    print_result(answer, output, render)
    raise typer.Exit(0 if answer["yes"] else EXIT_NO)


def _read_manifests(files: list[str], namespace: str) -> tuple[list[dict[str, Any]], list[str]]:
    """The objects that bear on the plan, so no Secret leaves this machine, and notes on the rest."""
    from shim.manifests.reading import parse, read_file
    from shim.manifests.workloads import KINDS, SUPPORTING_KINDS, workloads

    texts = [read_file(file) for file in dict.fromkeys(files)]
    manifests = [manifest for text, source in texts for manifest in parse(text, source, namespace)]
    wanted = [each for each in manifests if each.kind in (*KINDS, *SUPPORTING_KINDS)]
    skipped = Counter(each.kind for each in manifests if each.kind not in (*KINDS, *SUPPORTING_KINDS))
    listed = ", ".join(f"{count} {kind}" for kind, count in skipped.items())
    # Decoding here lets an error name the file and line.
    if files and not workloads(wanted):
        found = f", only {shorten(listed, 500)}" if listed else ""
        sources = ", ".join(source for _, source in texts)
        raise UserError(f"there is no {', '.join(KINDS[:-1])} or {KINDS[-1]} in {sources}{found}")
    for each in wanted:
        if model := SUPPORTING_KINDS.get(each.kind):
            each.decode(model)
    notes = [f"left out: {shorten(listed, 500)}"] if listed else []
    return [{**each.body, "kind": each.kind} for each in wanted], notes


def _read_queues(path: Path) -> str:
    from shim.config.files import read_queue_file
    from shim.config.load import InvalidConfiguration, load

    text = read_queue_file(path)
    try:
        load(text)
    except InvalidConfiguration as error:
        raise UserError(f"{path}: {error}") from None
    return text


def _encode(request: dict[str, Any]) -> bytes:
    import msgspec

    from shim.model.plans import MAX_REQUEST_BYTES

    body = msgspec.json.encode(request)
    if len(body) > MAX_REQUEST_BYTES:
        raise UserError(f"the input is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB for one plan")
    return body
