"""Colour and weight, for a terminal whose user has not set NO_COLOR."""

import os
import sys

import typer


def styled(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    if (colour or bold) and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return typer.style(text, fg=colour, bold=bold or None)
    return text
