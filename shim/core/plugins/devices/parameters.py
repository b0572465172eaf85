"""Checks the opaque driver parameters of claims and classes against an admin's JSON Schemas."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from shim.util.regex import compile_regex
from shim.util.text import printable, shorten

MAX_PARAMETER_BYTES = 10 * 1024
MAX_DEPTH = 32
MAX_VALUES = 20_000
MAX_STEPS = 20_000
_MAX_KEYWORD_DEPTH = 100
_COMPARISONS_PER_STEP = 20

_DOMAIN = r"[A-Za-z0-9](?:[-.A-Za-z0-9]{0,251}[A-Za-z0-9])?"
# The keys that identify an entry, each with its form and an example.
_IDENTITY = {
    "driver": (_DOMAIN, "gpu.example.com"),
    "apiVersion": (f"(?:{_DOMAIN}/)?{_DOMAIN}", "gpu.example.com/v1"),
    "kind": (r"[A-Za-z][-A-Za-z0-9]*", "GpuConfig"),
}
_DEFAULT_DRAFT = "https://json-schema.org/draft/2020-12/schema"
# Each would take jsonschema out of reach of our step limit and of RE2, or change what a $ref means.
_UNSUPPORTED = ("$schema", "$id", "$dynamicRef", "$recursiveRef", "unevaluatedItems", "unevaluatedProperties")

_Keyword = Callable[[Any, Any, Any, Any], Iterable[Any] | None]


class ParameterSchemas:
    """Each entry has a driver, apiVersion, kind and schema. Raises ValueError naming the entry and its mistake."""

    def __init__(self, entries: Sequence[Mapping[str, object]] = ()) -> None:
        self._schemas: dict[str, dict[tuple[str, str], _Schema]] = {}
        self._cached_problem = lru_cache(maxsize=1024)(self._problem)
        for number, entry in enumerate(entries, 1):
            try:
                self._add(entry)
            except ValueError as error:
                raise ValueError(_one_line(f"entry {number}{_label(entry)}: {error}")) from None

    def problem(self, driver: str, parameters: bytes) -> str | None:
        """Why the driver would refuse this JSON, or None if it is fine or the driver has no schema."""
        if driver not in self._schemas:
            return None
        if len(parameters) > MAX_PARAMETER_BYTES:
            return f"parameters for {driver} are larger than the limit of {MAX_PARAMETER_BYTES:,} bytes"
        return self._cached_problem(driver, parameters)

    def _add(self, entry: Mapping[str, object]) -> None:
        driver, api_version, kind = _identify(entry)
        kinds = self._schemas.setdefault(driver, {})
        if (api_version, kind) in kinds:
            raise ValueError("an earlier entry has the same driver, apiVersion and kind")
        kinds[api_version, kind] = _Schema(entry.get("schema"))

    def _problem(self, driver: str, parameters: bytes) -> str | None:
        try:
            document = _decode(parameters)
            _choose(self._schemas[driver], document).check(document)
        except ValueError as error:
            return _one_line(f"parameters for {driver}: {error}")
        return None


class _Schema:
    """One schema, made safe for users' input: patterns run in RE2, and every keyword counts against a limit."""

    def __init__(self, schema: object) -> None:
        # Imported here because most clusters have no schemas, and start-up time counts.
        import referencing
        from jsonschema import validators

        if not isinstance(schema, dict):
            raise ValueError("schema must be a mapping that holds a JSON Schema")
        _check_plain(schema)
        root = {key: value for key, value in schema.items() if key not in ("$schema", "$id")}
        dialect = schema.get("$schema", _DEFAULT_DRAFT)
        draft = _draft(dialect)
        _check_schema(root, draft, dialect)
        root["properties"] = {"apiVersion": {}, "kind": {}, **root.get("properties", {})}
        keywords = {name: self._metered(name, check) for name, check in {**draft.VALIDATORS, **_OWN_KEYWORDS}.items()}
        extend: Callable[..., Any] = validators.extend
        self._validator = extend(draft, keywords)(root, registry=referencing.Registry())
        self._steps = self._depth = 0

    def check(self, document: object) -> None:
        from jsonschema.exceptions import best_match

        self._steps = self._depth = 0
        if error := best_match(self._validator.iter_errors(document)):
            raise ValueError(_describe(error))

    def _metered(self, name: str, keyword: _Keyword) -> _Keyword:
        def run(validator: Any, setting: Any, value: Any, schema: Any) -> list[Any]:
            self._steps += 1 + _comparisons(name, setting, value) // _COMPARISONS_PER_STEP
            self._depth += 1
            if self._steps > MAX_STEPS or self._depth > _MAX_KEYWORD_DEPTH:
                raise ValueError(f"checking passes the limit of {MAX_STEPS:,} steps, {_MAX_KEYWORD_DEPTH} deep")
            errors = list(keyword(validator, setting, value, schema) or ())
            self._depth -= 1
            return errors

        return run


def _comparisons(keyword: str, setting: Any, value: object) -> int:
    if keyword == "uniqueItems" and setting and isinstance(value, list):
        return len(value) ** 2
    return len(setting) if keyword == "enum" else 0


def _identify(entry: object) -> tuple[str, str, str]:
    if not isinstance(entry, Mapping):
        raise ValueError("must be a mapping with driver, apiVersion, kind and schema")
    for key in entry:
        if key not in (*_IDENTITY, "schema"):
            raise ValueError(f"unknown key {key!r}: an entry has driver, apiVersion, kind and schema")
    for key, (form, example) in _IDENTITY.items():
        if not isinstance(entry.get(key), str) or not re.fullmatch(form, entry[key]):
            raise ValueError(f"{key} must be given as a name such as {example}")
    return entry["driver"], entry["apiVersion"], entry["kind"]


def _label(entry: object) -> str:
    known = [entry[key] for key in _IDENTITY if isinstance(entry.get(key), str)] if isinstance(entry, Mapping) else []
    return f" ({shorten(' '.join(known), 150)})" if known else ""


def _decode(parameters: bytes) -> dict[str, object]:
    try:
        document = msgspec.json.decode(parameters)
    except RecursionError:
        raise ValueError(f"nesting is deeper than the limit of {MAX_DEPTH} levels") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError("must be a JSON object with apiVersion and kind")
    _check_plain(document)
    return document


def _choose(kinds: Mapping[tuple[str, str], _Schema], document: Mapping[str, object]) -> _Schema:
    api_version, kind = document.get("apiVersion"), document.get("kind")
    versions = list(dict.fromkeys(version for version, _ in kinds))
    if api_version not in versions:
        raise ValueError(_unknown("apiVersion", api_version, versions))
    names = [name for version, name in kinds if version == api_version]
    if kind not in names:
        raise ValueError(_unknown("kind", kind, names))
    return kinds[str(api_version), str(kind)]


def _unknown(field: str, value: object, known: list[str]) -> str:
    mistake = f"{field} is missing" if value is None else f"unknown {field} {shorten(repr(value), 80)}"
    return f"{mistake} (known: {', '.join(known)})"


def _check_plain(document: object) -> None:
    """Refuses what is too large, too deep or not JSON, before anything recurses into it."""
    level, count = [document], 0
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for value in level:
            if isinstance(value, list):
                below += value
            elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
                below += value.values()
            elif not (isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value))):
                raise ValueError(f"{shorten(repr(value), 80)} is not a JSON value")
            if count + len(below) > MAX_VALUES:
                raise ValueError(f"there are more than the limit of {MAX_VALUES:,} values")
        level, count = below, count + len(below)
    if level:
        raise ValueError(f"nesting is deeper than the limit of {MAX_DEPTH} levels")


def _draft(dialect: object) -> Any:
    import jsonschema

    drafts = (jsonschema.Draft7Validator, jsonschema.Draft201909Validator, jsonschema.Draft202012Validator)
    for draft in drafts:
        if isinstance(dialect, str) and dialect.rstrip("#") == draft.META_SCHEMA["$id"].rstrip("#"):
            return draft
    raise ValueError(f"$schema must name draft 7, 2019-09 or 2020-12, such as {_DEFAULT_DRAFT}")


def _check_schema(root: dict[str, Any], draft: Any, dialect: str) -> None:
    """Checks every schema that validation can reach, which through a $ref may lie anywhere in the document."""
    from jsonschema.exceptions import best_match
    from referencing.jsonschema import specification_with

    specification = specification_with(dialect)
    seen: set[int] = set()
    targets: list[tuple[str, Any]] = [("#", root)]
    for reference, target in targets:
        if id(target) in seen:
            continue
        if error := best_match(draft(draft.META_SCHEMA).iter_errors(target)):
            where = "" if target is root else f" at {reference}"
            raise ValueError(f"not a valid JSON Schema{where}: {_describe(error)}")
        schemas = [target]
        for schema in schemas:
            if isinstance(schema, dict) and id(schema) not in seen:
                seen.add(id(schema))
                _check_keywords(schema)
                schemas += specification.subresources_of(schema)
                if "$ref" in schema:
                    targets.append((schema["$ref"], _resolve(schema["$ref"], specification.create_resource(root))))


def _check_keywords(schema: dict[str, Any]) -> None:
    for keyword in _UNSUPPORTED:
        if keyword in schema:
            where = " below the top of a schema" if keyword in ("$schema", "$id") else ""
            raise ValueError(f"{keyword} is not supported{where}")
    for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
        _compile(pattern)


def _resolve(reference: str, root: Any) -> object:
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if reference != "#" and not reference.startswith("#/"):
        raise ValueError(f"$ref {reference!r} must point into the same schema, as '#/$defs/name' does")
    try:
        return Registry().resolver_with_root(root).lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):
        raise ValueError(f"$ref {reference!r} points at nothing") from None


@lru_cache(maxsize=256)
def _compile(pattern: str) -> Any:
    try:
        return compile_regex(pattern, max_bytes=1 << 20)
    except ValueError as error:
        raise ValueError(f"pattern {pattern!r} is not valid RE2: {error}") from None


def _pattern(validator: Any, pattern: str, value: object, schema: Any) -> Iterator[Any]:
    from jsonschema import ValidationError

    if isinstance(value, str) and not _compile(pattern).search(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Mapping[str, Any], value: object, schema: Any) -> Iterator[Any]:
    for name, item in value.items() if isinstance(value, dict) else ():
        for pattern, subschema in patterns.items():
            if _compile(pattern).search(name):
                yield from validator.descend(item, subschema, path=name, schema_path=pattern)


def _additional_properties(validator: Any, subschema: Any, value: object, schema: Any) -> Iterator[Any]:
    from jsonschema import ValidationError

    known, patterns = schema.get("properties", {}), schema.get("patternProperties", ())
    for name, item in value.items() if isinstance(value, dict) else ():
        if name in known or any(_compile(pattern).search(name) for pattern in patterns):
            continue
        if subschema is False:
            hint = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(name, known, 1))
            yield ValidationError(f"unknown field{hint}", path=[name])
            return
        yield from validator.descend(item, subschema, path=name)


# jsonschema's own versions of these match with Python's re, which can take exponential time.
_OWN_KEYWORDS: dict[str, _Keyword] = {
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
}


def _describe(error: Any) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.absolute_path)
    # A message usually opens with the whole value, which would crowd out the reason.
    message: str = error.message.replace(repr(error.instance), shorten(repr(error.instance), 80), 1)
    return f"{shorten(path.removeprefix('.'), 150)}: {message}" if path else message


def _one_line(message: str) -> str:
    return shorten(printable(message), 500)
