"""Label selectors as kubectl spells them: `pool=gpu,zone in (a,b),!spot`."""

import re

from shim.model.selectors import LabelSelector, Requirement

_KEY = r"(?P<key>(?:[a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9][-\w.]{0,62})"
_VALUE = r"[-\w.]{0,63}"
_ITEM = rf"\s*+{_VALUE}\s*+"
_PRESENCE = re.compile(rf"(?P<operator>!?)\s*{_KEY}", re.ASCII)
_EQUALITY = re.compile(rf"{_KEY}\s*(?P<operator>==?|!=)\s*(?P<values>{_VALUE})", re.ASCII)
_MEMBERSHIP = re.compile(rf"{_KEY}\s+(?P<operator>in|notin)\s*\((?!\))(?P<values>{_ITEM}(?:,{_ITEM})*)\)", re.ASCII)
_OPERATORS = {"": "Exists", "!": "DoesNotExist", "=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}


def parse_selector(text: str) -> LabelSelector:
    """Raises ValueError."""
    return LabelSelector(match_expressions=tuple(map(_requirement, re.split(r",(?![^()]*\))", text))))


def _requirement(text: str) -> Requirement:
    for form in (_PRESENCE, _EQUALITY, _MEMBERSHIP):
        if match := form.fullmatch(text.strip()):
            values = () if form is _PRESENCE else tuple(value.strip() for value in match["values"].split(","))
            return Requirement(match["key"], _OPERATORS[match["operator"]], values)
    raise ValueError(f"{text.strip()!r} is not a label requirement such as pool=gpu, zone in (a,b) or !spot")
