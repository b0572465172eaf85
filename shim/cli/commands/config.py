"""`ykshim config`: work with queue configurations, without a cluster."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shim.cli.command import Command
from shim.cli.output import OutputFlag, print_result, styled
from shim.util.files import read_up_to
from shim.util.text import printable

if TYPE_CHECKING:
    from shim.config.files import Verdict

STDIN = "-"


config = typer.Typer(help="Work with queue configurations.", no_args_is_help=True)


@config.command(cls=Command)
def check(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", readable=False, help="A queues.yaml, ConfigMap manifests or Helm values; - for stdin."
        ),
    ],
    output: OutputFlag = "text",
) -> None:
    """Check a queue configuration.

    The exit status is 0 if YuniKorn would accept it, even with warnings, and 1 otherwise.
    """
    from shim.config.files import MAX_FILE_SIZE, check_file

    piped = str(file) == STDIN
    result = check_file(sys.stdin.buffer.read(MAX_FILE_SIZE + 1) if piped else read_up_to(file, MAX_FILE_SIZE))
    name = "<stdin>" if piped else str(file)
    report = {"file": name, "valid": not result.errors, **asdict(result)}
    print_result(report, output, lambda _: _text(printable(name), result))
    if result.errors:
        raise typer.Exit(1)


def _text(name: str, result: "Verdict") -> str:
    lines = []
    for label, colour, problems in (("warning", "yellow", result.warnings), ("error", "red", result.errors)):
        for problem in problems:
            place = f"{name}:{problem.line}" if problem.line else name
            message = f"queue {problem.queue}: {problem.message}" if problem.queue else problem.message
            lines.append(f"{place}: {styled(label, colour, bold=True)}: {printable(message)}")
    return "\n".join([*lines, f"{name}: {_summary(result)}"])


def _summary(result: "Verdict") -> str:
    if result.errors:
        outcome = styled("invalid", "red", bold=True)
    elif result.loadable:
        outcome = styled("valid", "green", bold=True)
    else:
        outcome = styled("valid, but the scheduler cannot load it", "yellow", bold=True)
    counts = {"error": len(result.errors), "warning": len(result.warnings)}
    tally = ", ".join(f"{count} {noun}{'s' if count > 1 else ''}" for noun, count in counts.items() if count)
    return f"{outcome} ({tally})" if tally else outcome
