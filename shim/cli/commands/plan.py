"""`ykshim plan`."""

from pathlib import Path
from typing import Any

import typer

from shim.cli.client import Client
from shim.cli.flags import flag, namespace_flag, switch, with_flag_groups
from shim.cli.output import OutputFlag, complain, print_result
from shim.cli.reports.plan import render
from shim.util.errors import UserError

EXIT_NO, EXIT_ERROR, EXIT_UNKNOWN = 1, 2, 3


@with_flag_groups
def plan(
    client: Client,
    files: list[str] | None = flag(None, "Manifests to try; - for stdin. May be repeated.", "FILE", "--filename", "-f"),
    namespace: str | None = namespace_flag("Namespace for objects that do not set one."),
    queues: Path | None = flag(None, "A new queue configuration to try.", "FILE"),
    drain: list[str] | None = flag(None, "A node to drain. May be repeated.", "NODE"),
    consolidate: bool = switch("List the fewest moves that would let a waiting or new job start.", "--consolidate"),
    output: OutputFlag = "text",
) -> None:
    """Dry-run new workloads, a queue configuration, a node drain or consolidation against the live cluster.

    The exit status is 0 for yes, 1 for no, 2 for an error, and 3 if the answer cannot be known.
    """
    try:
        if not (files or queues or drain or consolidate):
            raise UserError("give -f FILE, --queues FILE, --drain NODE or --consolidate")
        work, notes = _read_manifests(client, files or [], client.use_namespace(namespace))
        request = work | {"drain": drain or [], "queues": queues and read_queues(queues)}
        answer = client.post("plan", encode_request(request | {"consolidate": consolidate}), expect="yes")
    except UserError as error:
        complain(str(error))
        raise typer.Exit(EXIT_ERROR) from None
    answer["notes"] += [note for note in notes if note not in answer["notes"]]
    print_result(answer, output, render)
    raise typer.Exit(0 if answer["yes"] else EXIT_UNKNOWN if answer.get("unknown") else EXIT_NO)


def _read_manifests(client: Client, files: list[str], namespace: str) -> tuple[dict[str, Any], list[str]]:
    """Their part of the request, and notes on what does not bear on the plan. So no Secret leaves this machine."""
    from shim.cli.dry_run import dry_run
    from shim.manifests.reading import parse, read_file
    from shim.manifests.relevance import relevant
    from shim.manifests.workloads import SUPPORTING_KINDS, workloads

    texts = [read_file(file) for file in dict.fromkeys(files)]
    everything = [manifest for text, source in texts for manifest in parse(text, source, namespace)]
    wanted, notes = relevant(everything)
    # Decoding here lets an error name the file and line.
    if files and not workloads(wanted):
        sources = ", ".join(source for _, source in texts)
        raise UserError("; ".join([f"there is no Pod, Job or other workload in {sources}", *notes]))
    for each in wanted:
        if model := SUPPORTING_KINDS.get(each.kind):
            each.decode(model)
    if len(used := {each.namespace for each in wanted} - {""}) == 1:
        client.use_namespace(*used)
    cluster = client.api_server if files else None
    wanted, dry_runs = cluster.call(dry_run(cluster.api, wanted, everything)) if cluster else (wanted, {})
    # The scheduler makes the parts of a JobSet and its like again.
    objects = [{**each.body, "kind": each.kind} for each in wanted if each.whole is None]
    return {"objects": objects} | ({"dryRuns": dry_runs} if dry_runs else {}), notes


def read_queues(path: Path) -> str:
    from shim.config.files import read_queue_file
    from shim.config.load import InvalidConfiguration, load

    text = read_queue_file(path)
    try:
        load(text)
    except InvalidConfiguration as error:
        raise UserError(f"{path}: {error}") from None
    return text


def encode_request(request: dict[str, Any]) -> bytes:
    import msgspec

    from shim.model.plans import MAX_REQUEST_BYTES

    body = msgspec.json.encode(request)
    if len(body) > MAX_REQUEST_BYTES:
        raise UserError(f"the input is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB for one plan")
    return body
