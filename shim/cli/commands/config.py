"""`ykshim config`: work with queue configurations, without a cluster."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shim.cli.colours import styled
from shim.cli.flags import Format, FormatFlag
from shim.errors import UserError
from shim.model.text import printable

if TYPE_CHECKING:
    from shim.queuedoc.files import Verdict

STDIN = "-"


def register(app: typer.Typer) -> None:
    config = typer.Typer(help="Work with queue configurations.", no_args_is_help=True)
    config.command()(check)
    app.add_typer(config, name="config")


def check(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", readable=False, help="A queues.yaml, ConfigMap manifests or Helm values; - for stdin."
        ),
    ],
    output: FormatFlag = Format.TEXT,
) -> None:
    """Check a queue configuration.

    The exit status is 0 if YuniKorn would accept it, warnings or not, and otherwise 1.
    """
    from shim.queuedoc.files import MAX_FILE_SIZE, check_file

    verdict = check_file(_read(file, MAX_FILE_SIZE + 1))
    name = "<stdin>" if str(file) == STDIN else str(file)
    if output is Format.JSON:
        typer.echo(json.dumps({"file": name, "valid": not verdict.errors, **asdict(verdict)}, indent=2))
    else:
        _print_text(printable(name), verdict)
    if verdict.errors:
        raise typer.Exit(1)


def _read(file: Path, most: int) -> bytes:
    try:
        if str(file) == STDIN:
            return sys.stdin.buffer.read(most)
        with file.open("rb") as stream:
            return stream.read(most)
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None


def _print_text(name: str, verdict: "Verdict") -> None:
    for label, colour, problems in (("warning", "yellow", verdict.warnings), ("error", "red", verdict.errors)):
        for problem in problems:
            place = f"{name}:{problem.line}" if problem.line else name
            message = f"queue {problem.queue}: {problem.message}" if problem.queue else problem.message
            typer.echo(f"{place}: {styled(label, colour, bold=True)}: {printable(message)}")
    typer.echo(f"{name}: {_summary(verdict)}")


def _summary(verdict: "Verdict") -> str:
    if verdict.errors:
        outcome = styled("invalid", "red", bold=True)
    elif verdict.loadable:
        outcome = styled("valid", "green", bold=True)
    else:
        outcome = styled("valid, but the scheduler cannot load it", "yellow", bold=True)
    counts = {"error": len(verdict.errors), "warning": len(verdict.warnings)}
    tally = ", ".join(f"{count} {noun}{'s' if count > 1 else ''}" for noun, count in counts.items() if count)
    return f"{outcome} ({tally})" if tally else outcome
