"""How flags are declared in groups, and the groups that several commands share."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import copy
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_type_hints

import typer

from shim.util.addresses import Address, parse_address

if TYPE_CHECKING:
    from shim.util.tls import TlsFiles

SECURITY = "Security"  # a heading in --help


class FlagGroup:
    """Each annotated attribute is a flag. A command may take the whole group, or one flag as a parameter's default."""

    def __init_subclass__(cls, heading: str | None = None, prefix: str | None = "YKSHIM_") -> None:
        """`heading` is for `--help`. A flag's environment variable is its name after `prefix`, unless that is None."""
        for name in get_type_hints(cls):
            if not hasattr(cls, name):
                continue  # a subclass defines it
            option = copy(getattr(cls, name))
            option.rich_help_panel = option.rich_help_panel or heading
            option.envvar = option.envvar or (prefix and prefix + name.upper())
            setattr(cls, name, option)

    def __init__(self, **values: object) -> None:
        vars(self).update(values)


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Gives Typer the flags of each `FlagGroup` among a command's parameters. A context manager is also entered."""
    groups: dict[str, type[FlagGroup]] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        group, parameter = parameter.annotation, parameter.replace(kind=parameter.KEYWORD_ONLY)
        if isinstance(group, type) and issubclass(group, FlagGroup):
            groups[parameter.name] = group
            for name, kind in get_type_hints(group).items():
                parameters.append(parameter.replace(name=name, annotation=kind, default=getattr(group, name)))
        else:
            parameters.append(parameter)
    parameters.sort(key=lambda each: bool(getattr(each.default, "rich_help_panel", None)))  # as --help lists them

    @wraps(command)
    def grouped(**values: Any) -> None:
        made = {key: kind(**{name: values.pop(name) for name in get_type_hints(kind)}) for key, kind in groups.items()}
        with ExitStack() as stack:
            for each in made.values():
                if isinstance(each, AbstractContextManager):
                    stack.enter_context(each)
            command(**made, **values)

    grouped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    grouped.__annotations__ = {each.name: each.annotation for each in parameters}
    return grouped


def flag(default: object, help: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    """Where it has a parser, its default is spelled as a user would."""
    return typer.Option(default, *names, help=help, metavar=metavar, **settings)


def switch(help: str, *names: str, **settings: Any) -> Any:
    """Off by default, and without a `--no-` form."""
    return flag(False, help, None, *names, **settings)


def pem_flag(help: str) -> Any:
    return flag(None, help, "FILE", rich_help_panel=SECURITY)


def namespace_flag(help: str, unless_given: str = "the context's, or default") -> Any:
    return flag(None, help, "NAME", "--namespace", "-n", show_default=unless_given)


def address_flag(default: str | None, help: str) -> Any:
    def parse(text: str) -> Address:
        with as_bad_parameter():
            return parse_address(text)

    return flag(default, help, "HOST:PORT", parser=parse)


def size_flag(default: str | None, help: str, least: str = "0") -> Any:
    def parse(text: str) -> int:
        from shim.model.quantity import whole

        with as_bad_parameter():
            if whole(text) < whole(least):
                raise ValueError(f"{text} is less than {least}")
            return whole(text)

    return flag(default, help, "QUANTITY", parser=parse)


def duration_flag(default: str | None, help: str, least: float = 0, most: float = math.inf) -> Any:
    """It takes `90`, `90s` and `1m30s` alike, and gives seconds."""

    def parse(text: str) -> float:
        from shim.model.times import parse_time

        with as_bad_parameter():
            if not least <= (seconds := parse_time(text)) <= most:
                raise ValueError(f"{text} is not between {least:g}s and {most:g}s")
            return seconds

    return flag(default, help, "DURATION", parser=parse)


@contextmanager
def as_bad_parameter(name: str | None = None) -> Iterator[None]:
    """Reports a ValueError as a mistake in a flag, which outside its own parser must be named."""
    try:
        yield
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=name and f"'{name}'") from None


class Installation(FlagGroup):
    kubeconfig: str | None = flag(
        None, "Path to the kubeconfig file.", "FILE", show_default="KUBECONFIG, in-cluster, ~/.kube/config"
    )
    scheduler_name: str = flag("yunikorn", "The spec.schedulerName of the pods to schedule.", "NAME")
    namespace: str = flag(
        "yunikorn", "Namespace of the scheduler and its ConfigMaps.", "NAME", envvar=["YKSHIM_NAMESPACE", "NAMESPACE"]
    )


class Logging(FlagGroup, heading="Logging"):
    log_level: Literal["debug", "info", "warning", "error"] | None = flag(
        None, "Minimum log level.", case_sensitive=False, show_default="log.level in the ConfigMap, or info"
    )
    log_format: Literal["console", "json"] = flag("console", "Log format.")

    def start(self) -> None:
        from shim.util import logs

        logs.configure(self.log_level, as_json=self.log_format == "json")


class GrpcPort(FlagGroup, prefix=None):
    """Each server's subclass has its own prefix and address."""

    listen: Address
    tls_cert: Path | None = pem_flag("Certificate for mutual TLS. It is reloaded when it changes.")
    tls_key: Path | None = pem_flag("Private key of --tls-cert.")
    tls_ca: Path | None = pem_flag("CA certificates that verify clients.")
    insecure: bool = switch("Allow connections from other hosts without TLS.", "--insecure", rich_help_panel=SECURITY)

    def tls(self) -> "TlsFiles | None":
        from shim.util.tls import require_protection, tls_files

        files = tls_files(self.tls_cert, self.tls_key, self.tls_ca, mutual=True)
        require_protection(self.listen, files, self.insecure)
        return files
