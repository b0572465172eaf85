"""`ykshim config`: check a queue configuration, or put it in force."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shim.cli.client import Client
from shim.cli.command import Command
from shim.cli.flags import duration_flag, switch, with_flag_groups
from shim.cli.output import OutputFlag, print_result, styled
from shim.util.errors import UserError
from shim.util.files import read_up_to
from shim.util.text import printable

if TYPE_CHECKING:
    from shim.config.load import Report

STDIN = "-"

FileArgument = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", readable=False, help="A queues.yaml, ConfigMap manifests or Helm values; - for stdin."
    ),
]

config = typer.Typer(help="Check or apply a queue configuration.", no_args_is_help=True)


@config.command(cls=Command)
def check(file: FileArgument, output: OutputFlag = "text") -> None:
    """Check a queue configuration.

    The exit status is 0 if YuniKorn would accept it, even with warnings, and 1 otherwise.
    """
    from shim.config.files import check_file

    name, content = _read(file)
    result = check_file(content)
    report = {
        "file": name,
        "valid": not result.errors,
        "errors": list(map(asdict, result.errors)),
        "warnings": list(map(asdict, result.warnings)),
        "loadable": not result.obstacles,
        "checksum": result.checksum,
    }
    print_result(report, output, lambda _: _text(printable(name), result))
    if result.errors:
        raise typer.Exit(1)


@config.command(cls=Command)
@with_flag_groups
def apply(
    client: Client,
    file: FileArgument,
    force: bool = switch("Apply it even if it conflicts with running work.", "--force"),
    dry_run: bool = switch("Check it and show the plan, but write nothing.", "--dry-run"),
    timeout: float = duration_flag("1m", "How long to wait for the scheduler."),
) -> None:
    """Check a queue configuration, show its effect, write it to the cluster, and wait until it is loaded.

    Only the queues are written. Any other settings in FILE are ignored.
    """
    from shim.cli.commands.plan import encode_request
    from shim.cli.queue_configuration import Target
    from shim.cli.reports.plan import render
    from shim.config.files import check_file, queue_text_in
    from shim.config.load import load

    name, content = _read(file)
    result = check_file(content)
    typer.echo(_text(printable(name), result))
    if result.obstacles:
        raise typer.Exit(1)
    text = queue_text_in(content, name)
    target, checksum = Target(client), load(text).checksum
    if target.has(checksum):
        typer.echo("It is in force already.")
        return
    if target.is_scheduling:
        answer = client.post("plan", encode_request({"queues": text}), expect="yes")
        typer.echo(f"\n{render(answer)}\n")
        if not (answer["yes"] or force):
            raise UserError("nothing was written, as it conflicts with running work; --force applies it anyway")
    else:
        typer.echo("There is no plan to show, as the scheduler is not scheduling.")
    if dry_run:
        typer.echo("Nothing was written, as this is a dry run.")
        return
    typer.echo(f"Wrote {target.write(text)}.")
    target.wait_for(checksum, timeout)
    typer.echo("It is in force.")


def _read(file: Path) -> tuple[str, bytes]:
    from shim.config.files import MAX_FILE_SIZE

    if str(file) == STDIN:
        return "<stdin>", sys.stdin.buffer.read(MAX_FILE_SIZE + 1)
    return str(file), read_up_to(file, MAX_FILE_SIZE)


def _text(name: str, result: "Report") -> str:
    lines = []
    for label, colour, problems in (("warning", "yellow", result.warnings), ("error", "red", result.errors)):
        for problem in problems:
            place = f"{name}:{problem.line}" if problem.line else name
            message = f"queue {problem.queue}: {problem.message}" if problem.queue else problem.message
            lines.append(f"{place}: {styled(label, colour, bold=True)}: {printable(message)}")
    return "\n".join([*lines, f"{name}: {_summary(result)}"])


def _summary(result: "Report") -> str:
    if result.errors:
        outcome = styled("invalid", "red", bold=True)
    elif not result.obstacles:
        outcome = styled("valid", "green", bold=True)
    else:
        outcome = styled("valid, but the scheduler cannot load it", "yellow", bold=True)
    counts = {"error": len(result.errors), "warning": len(result.warnings)}
    tally = ", ".join(f"{count} {noun}{'s' if count > 1 else ''}" for noun, count in counts.items() if count)
    return f"{outcome} ({tally})" if tally else outcome
