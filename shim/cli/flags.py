"""Flags that several commands share, and the ways to define more."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from shim.addresses import Address, parse_address

# Headings in --help.
LOGGING = "Logging"
NODE_GROUPS = "Node groups"
SCHEDULING = "Scheduling"
SECURITY = "Security"


class DevicePlacement(StrEnum):
    PACK = "pack"
    SPREAD = "spread"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class LogFormat(StrEnum):
    CONSOLE = "console"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def option(help: str, envvar: str, section: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, envvar=envvar, rich_help_panel=section, **settings)


def address_option(help: str, envvar: str) -> Any:
    return option(help, envvar, parser=_address, metavar="HOST:PORT")


def pem_option(help: str, envvar: str) -> Any:
    return option(help, envvar, SECURITY, metavar="FILE")


def switch_option(name: str, help: str, envvar: str, section: str = SECURITY) -> Any:
    """One that has no `--no-` form."""
    return typer.Option(name, help=help, envvar=envvar, rich_help_panel=section)


def _address(text: str | Address) -> Address:
    try:
        return text if isinstance(text, Address) else parse_address(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


FormatFlag = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
LogLevelFlag = Annotated[
    LogLevel | None,
    option("The least that is logged.", "YKSHIM_LOG_LEVEL", LOGGING, case_sensitive=False, show_default="info"),
]
LogFormatFlag = Annotated[LogFormat, option("How log lines look.", "YKSHIM_LOG_FORMAT", LOGGING)]
KubeconfigFlag = Annotated[
    str | None,
    option(
        "The cluster to use.",
        "YKSHIM_KUBECONFIG",
        metavar="FILE",
        show_default="KUBECONFIG, in-cluster, ~/.kube/config",
    ),
]
SchedulerNameFlag = Annotated[
    str, option("The spec.schedulerName of our pods.", "YKSHIM_SCHEDULER_NAME", metavar="NAME")
]
NamespaceFlag = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="The scheduler's own, with its ConfigMaps.", envvar=["YKSHIM_NAMESPACE", "NAMESPACE"]
    ),
]
DevicePlacementFlag = Annotated[
    DevicePlacement,
    option("Keep whole nodes free for large claims, or spread claims.", "YKSHIM_DEVICE_PLACEMENT", SCHEDULING),
]
