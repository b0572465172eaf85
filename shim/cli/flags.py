"""Flags that the long-running commands share. Each can also be set by its environment variable."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from shim.addresses import Address, parse_address

SECURITY = "Security"  # a heading in --help


class DevicePlacement(StrEnum):
    PACK = "pack"
    SPREAD = "spread"


class LogFormat(StrEnum):
    CONSOLE = "console"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def address_option(help: str, envvar: str) -> Any:
    return typer.Option(parser=_address, metavar="HOST:PORT", help=help, envvar=envvar)


def file_option(help: str, envvar: str) -> Any:
    return typer.Option(metavar="FILE", help=help, envvar=envvar, rich_help_panel=SECURITY)


def switch_option(name: str, help: str, envvar: str) -> Any:
    return typer.Option(name, help=help, envvar=envvar, rich_help_panel=SECURITY)


def _address(text: str | Address) -> Address:
    try:
        return text if isinstance(text, Address) else parse_address(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


LogLevelFlag = Annotated[
    LogLevel | None,
    typer.Option(
        help="The least that is logged.", envvar="YKSHIM_LOG_LEVEL", case_sensitive=False, show_default="info"
    ),
]
LogFormatFlag = Annotated[LogFormat, typer.Option(help="How log lines look.", envvar="YKSHIM_LOG_FORMAT")]
KubeconfigFlag = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="The cluster to use.",
        envvar="YKSHIM_KUBECONFIG",
        show_default="KUBECONFIG, in-cluster, ~/.kube/config",
    ),
]
SchedulerNameFlag = Annotated[
    str, typer.Option(metavar="NAME", help="The spec.schedulerName of our pods.", envvar="YKSHIM_SCHEDULER_NAME")
]
NamespaceFlag = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="The scheduler's own, with its ConfigMaps.", envvar=["YKSHIM_NAMESPACE", "NAMESPACE"]
    ),
]
DevicePlacementFlag = Annotated[
    DevicePlacement,
    typer.Option(help="Keep whole nodes free for large claims, or spread claims.", envvar="YKSHIM_DEVICE_PLACEMENT"),
]
