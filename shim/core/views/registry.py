"""Finds the views, and starts one by name."""

import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from functools import cache

import msgspec

from shim.core import views
from shim.core.machine import Core
from shim.core.simulation.query import Invalid, Records
from shim.core.views.view import View


class UnknownQuery(Exception):
    pass


def query(core: Core, name: str, arguments: Mapping[str, object]) -> Records:
    """The arguments are checked against the view's annotations. Reading the records may raise NotFound or Invalid."""
    view = _views().get(name)
    if view is None:
        raise UnknownQuery(f"the core has no query {name!r}; is it the same version as the shim?")
    signature = inspect.signature(view, eval_str=True)
    try:
        signature.bind(core, **arguments)
        typed = {key: msgspec.convert(value, signature.parameters[key].annotation) for key, value in arguments.items()}
    except (TypeError, msgspec.ValidationError) as error:
        raise Invalid(f"the arguments of query {name} are wrong: {error}") from None
    return view(core, **typed)


@cache
def _views() -> dict[str, View]:
    modules = [
        importlib.import_module(f"{views.__name__}.{each.name}") for each in pkgutil.iter_modules(views.__path__)
    ]
    return {name: view for module in modules for name, view in getattr(module, "VIEWS", {}).items()}
