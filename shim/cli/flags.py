"""Flags that several commands share, and the ways to define more."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Any

import typer

from shim.util.addresses import Address, parse_address

# Headings in --help.
LOGGING = "Logging"
NODE_GROUPS = "Node groups"
SCHEDULING = "Scheduling"
SECURITY = "Security"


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


def option(help: str, envvar: str, section: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, envvar=envvar, rich_help_panel=section, **settings)


def address_option(help: str, envvar: str) -> Any:
    return option(help, envvar, parser=_address, metavar="HOST:PORT")


def pem_option(help: str, envvar: str) -> Any:
    return option(help, envvar, SECURITY, metavar="FILE")


def switch_option(name: str, help: str, envvar: str, section: str = SECURITY) -> Any:
    """One that has no `--no-` form."""
    return typer.Option(name, help=help, envvar=envvar, rich_help_panel=section)


def duration_option(help: str, envvar: str, section: str, least: float = 0, most: float = math.inf) -> Any:
    return option(help, envvar, section, metavar="DURATION", parser=duration_parser(least, most))


def size_option(help: str, envvar: str, section: str, least: str = "0") -> Any:
    def parse(text: str) -> int:
        from shim.model.quantity import whole

        with _as_bad_parameter():
            if whole(text) < whole(least):
                raise ValueError(f"{text} is less than {least}")
            return whole(text)

    return option(help, envvar, section, metavar="QUANTITY", parser=parse)


def duration_parser(least: float = 0, most: float = math.inf) -> Callable[[str], float]:
    """It takes `90`, `90s` and `1m30s` alike, and gives seconds."""

    def parse(text: str) -> float:
        from shim.model.durations import parse_time

        with _as_bad_parameter():
            if not least <= (seconds := parse_time(text)) <= most:
                raise ValueError(f"{text} is not between {least:g}s and {most:g}s")
            return seconds

    return parse


@contextmanager
def _as_bad_parameter() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _address(text: str | Address) -> Address:
    with _as_bad_parameter():
        return text if isinstance(text, Address) else parse_address(text)


LogLevelFlag = Annotated[
    LogLevel | None,
    option(
        "Minimum log level.",
        "YKSHIM_LOG_LEVEL",
        LOGGING,
        case_sensitive=False,
        show_default="log.level in the ConfigMap, or info",
    ),
]
LogFormatFlag = Annotated[LogFormat, option("Log format.", "YKSHIM_LOG_FORMAT", LOGGING)]
KubeconfigFlag = Annotated[
    str | None,
    option(
        "Path to the kubeconfig file.",
        "YKSHIM_KUBECONFIG",
        metavar="FILE",
        show_default="KUBECONFIG, in-cluster, ~/.kube/config",
    ),
]
SchedulerNameFlag = Annotated[
    str, option("The spec.schedulerName of the pods to schedule.", "YKSHIM_SCHEDULER_NAME", metavar="NAME")
]
NamespaceFlag = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="Namespace of the scheduler and its ConfigMaps.", envvar=["YKSHIM_NAMESPACE", "NAMESPACE"]
    ),
]
DevicePlacementFlag = Annotated[
    DevicePlacement,
    option(
        "Pack devices onto few nodes, which leaves whole nodes for large claims, or spread them.",
        "YKSHIM_DEVICE_PLACEMENT",
        SCHEDULING,
    ),
]
