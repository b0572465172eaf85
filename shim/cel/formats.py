"""Kubernetes' URL and named format functions. URLs are read as Go's `net/url` reads them."""

import re
from collections.abc import Callable
from datetime import date
from ipaddress import IPv6Address
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote, unquote, unquote_to_bytes

from shim.cel import tree
from shim.cel.callbacks import MESSAGE, Callback, succeeds, text_of, without_nul
from shim.cel.messages import URL, Format

_URL = re.compile(r"(?:([A-Za-z][-+.A-Za-z0-9]*):)?(?://([^/?]*))?([^?]*)(?:\?(.*))?")
_AUTHORITY = re.compile(
    r"(?:[-\w.:~!$&'()*+,;=%@]*@)?"
    r"((\[[^]]*\]|(?:[-\w.~!$&'()*+,;=:<>\"]|[^\x00-\x7f]|%(?:25|[89a-fA-F]\w))*?)(?::(\d*))?)",
    re.ASCII,
)
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_ESCAPED_PATH = re.compile(r"[-\w.~!$&'()*+,;=:@\[\]%/]*", re.ASCII)
_MAX_URL_LENGTH = 2048


class _Url(NamedTuple):
    scheme: str
    host: str
    hostname: str
    port: str
    path: str
    query: str


def _split(text: str) -> _Url:
    """Raises ValueError unless it is an absolute URL or an absolute path."""
    parts = _URL.fullmatch(text) if len(text) <= _MAX_URL_LENGTH and not re.search(r"[\x00-\x1f\x7f]", text) else None
    if parts is None or not (parts[1] or text.startswith("/") or text == "*"):
        raise ValueError(f"{text!r} is neither an absolute URL nor an absolute path")
    scheme, authority, path, query = parts.groups("")
    if scheme and not path.startswith("/"):
        path = ""
    host = _AUTHORITY.fullmatch(authority)
    if host is None or (":" in host[2] and not host[2].startswith("[")) or _BAD_ESCAPE.search(authority + path):
        raise ValueError(f"{text!r} has an invalid host, port or escape")
    if host[2].startswith("["):
        IPv6Address(unquote(host[2][1:-1]))
    escaped = path if _ESCAPED_PATH.fullmatch(path) else quote(unquote_to_bytes(path), safe="/$&+,:;=@")
    return _Url(scheme.lower(), unquote(host[1]), unquote(host[2].strip("[]")), host[3] or "", escaped, query)


def _url(text: str) -> Any:
    _split(text)
    return URL(text=text)


def _parts(url: Any) -> _Url:
    return _split(text_of(url, URL).partition("#")[0])


def _query(url: Any) -> dict[str, list[str]]:
    pairs = (pair for pair in _parts(url).query.split("&") if ";" not in pair and not _BAD_ESCAPE.search(pair))
    query = "&".join(pairs)
    without_nul(unquote(query))
    return parse_qs(query, keep_blank_values=True)


def _pattern(pattern: str, most: int) -> Callable[[str], bool]:
    compiled = re.compile(pattern, re.ASCII)
    return lambda text: len(text) <= most and compiled.fullmatch(text) is not None


def _prefix_of(is_name: Callable[[str], bool]) -> Callable[[str], bool]:
    """A prefix may end in a dash, as more is to follow."""
    return lambda text: is_name(text[:-2] + "a" if len(text) > 1 and text.endswith("-") else text)


def _is_qualified_name(text: str) -> bool:
    domain, slash, name = text.rpartition("/")
    return bool(name) and _is_label_value(name) and (not slash or _is_subdomain(domain))


def _is_date(text: str) -> bool:
    return re.fullmatch(r"\d{4}-\d\d-\d\d", text, re.ASCII) is not None and succeeds(date.fromisoformat)(text)


def _is_date_time(text: str) -> bool:
    day, _, time = text.lower().partition("t")
    return _is_date(day) and _is_time(time)


_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_is_label = _pattern(_LABEL, 63)
_is_letter_first_label = _pattern(f"(?=[a-z]){_LABEL}", 63)
_is_subdomain = _pattern(rf"{_LABEL}(?:\.{_LABEL})*", 253)
_is_label_value = _pattern(r"(?:[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?)?", 63)
_is_time = _pattern(r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:.\d+)?(?:z|[-+]\d\d:\d\d)", 256)

FORMATS: dict[str, Callable[[str], bool]] = {
    "dns1123Label": _is_label,
    "dns1123Subdomain": _is_subdomain,
    "dns1035Label": _is_letter_first_label,
    "dns1123LabelPrefix": _prefix_of(_is_label),
    "dns1123SubdomainPrefix": _prefix_of(_is_subdomain),
    "dns1035LabelPrefix": _prefix_of(_is_letter_first_label),
    "qualifiedName": _is_qualified_name,
    "labelValue": _is_label_value,
    "uri": succeeds(_split),
    "uuid": _pattern(r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", 36),
    "byte": _pattern(r"(?=.)(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?", 1 << 20),
    "date": _is_date,
    "datetime": _is_date_time,
}
FORMAT_FUNCTIONS = tuple(f"format.{name}" for name in (*FORMATS, "named"))


def _format_problem(named: Any, text: str) -> str:
    name = text_of(named, Format)
    return "" if FORMATS[name](text) else f"not a valid {name}"


FORMAT_CALLBACKS = [
    Callback("url", ("string",), URL.DESCRIPTOR.full_name, _url),
    Callback("isURL", ("string",), "bool", succeeds(_split)),
    Callback(".getScheme", (MESSAGE,), "string", lambda url: _parts(url).scheme),
    Callback(".getHost", (MESSAGE,), "string", lambda url: _parts(url).host),
    Callback(".getHostname", (MESSAGE,), "string", lambda url: _parts(url).hostname),
    Callback(".getPort", (MESSAGE,), "string", lambda url: _parts(url).port),
    Callback(".getEscapedPath", (MESSAGE,), "string", lambda url: _parts(url).path),
    Callback(".getQuery", (MESSAGE,), "map<string, list<string>>", _query),
    Callback(tree.FORMAT, ("string",), Format.DESCRIPTOR.full_name, lambda name: Format(text=name)),
    Callback(tree.FORMAT_PROBLEM, (MESSAGE, "string"), "string", _format_problem),
]
