"""Opaque driver parameters against their schemas."""

import json
import re

import pytest

from shim.core.plugins.devices.parameters import ParameterSchemas

DRIVER = "gpu.example.com"
HEADER = {"apiVersion": "example.com/v1", "kind": "Config"}
SCHEMA = {
    "additionalProperties": False,
    "patternProperties": {"^x-": {"type": "string"}},
    "properties": {
        "sharing": {"required": ["strategy"], "properties": {"strategy": {"enum": ["Time", "Space"]}}},
        "limits": {"type": "array", "items": {"$ref": "#/$defs/size"}},
        "labels": {"additionalProperties": {"type": "string"}},
    },
    "$defs": {"size": {"type": "string", "pattern": "^[0-9]+Gi$"}},
}


def entry(schema=SCHEMA, **changes):
    return {"driver": DRIVER, **HEADER, "schema": schema, **changes}


def problem(fields, schema=SCHEMA):
    return ParameterSchemas([entry(schema)]).problem(DRIVER, json.dumps(HEADER | fields).encode())


def nested(depth, key):
    value = {}
    for _ in range(depth):
        value = {key: value}
    return value


def test_valid_parameters_pass():
    assert problem({"sharing": {"strategy": "Time"}, "limits": ["4Gi"], "x-note": "a", "labels": {"a": "b"}}) is None


def test_a_driver_without_a_schema_passes_anything():
    assert ParameterSchemas([entry()]).problem("nic.example.com", b"not even JSON") is None
    assert ParameterSchemas().problem(DRIVER, b"{}") is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"apiVersion": "other.com/v1"}, "unknown apiVersion 'other.com/v1' (known: example.com/v1)"),
        ({"apiVersion": None}, "apiVersion is missing (known: example.com/v1)"),
        ({"kind": ["Config"]}, "unknown kind ['Config'] (known: Config)"),
        ({"sharing": {"strategy": "time"}}, "sharing.strategy: 'time' is not one of ['Time', 'Space']"),
        ({"sharing": {}}, "sharing: 'strategy' is a required property"),
        ({"shareing": {}}, "shareing: unknown field; did you mean sharing?"),
        ({"limits": ["4Gi", "4Gi\n"]}, r"limits[1]: '4Gi\n' does not match '^[0-9]+Gi$'"),
        ({"labels": {"a": 1}}, "labels.a: 1 is not of type 'string'"),
        ({"x-note": 1}, "x-note: 1 is not of type 'string'"),
        ({"\x1b[2J": 1}, r"\x1b[2J: unknown field"),
        ({"labels": nested(40, "a")}, "nesting is deeper than the limit of 32 levels"),
    ],
)
def test_a_problem_names_its_field(fields, message):
    assert problem(fields) == f"parameters for {DRIVER}: {message}"


def test_a_long_value_leaves_space_for_the_reason():
    assert problem({"limits": "x" * 5000}).endswith("is not of type 'array'")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"a": "\xff"}', "not valid JSON"),
        (b'{"a": 1e999}', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"[" * 10_000, "nesting is deeper"),
        (b" " * 20_000, "larger than the limit of 10,240 bytes"),
    ],
    ids=range(6),
)
def test_malformed_parameters_are_a_problem(parameters, message):
    assert message in ParameterSchemas([entry()]).problem(DRIVER, parameters)


@pytest.mark.parametrize(
    "dialect", ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"]
)
def test_patterns_never_backtrack_even_behind_a_reference_to_the_root(dialect):
    slow, text = "^(a+)+$", "a" * 200 + "!"
    schema = {
        "$schema": dialect,
        "properties": {"inner": {"$ref": "#"}, "name": {"pattern": slow}},
        "patternProperties": {slow: True},
        "additionalProperties": False,
    }
    assert "does not match" in problem({"inner": {"name": text}}, schema)
    assert "unknown field" in problem({"inner": {text: 1}}, schema)


@pytest.mark.parametrize(
    ("schema", "fields"),
    [
        ({"$ref": "#"}, {}),
        ({"properties": {"a": {"allOf": [{"$ref": "#"}, {"$ref": "#"}]}}}, nested(25, "a")),
        ({"properties": {"a": {"uniqueItems": True}}}, {"a": [{}, *range(1500)]}),
        ({"properties": {"a": {"items": {"enum": list(range(5000))}}}}, {"a": [0] * 2000}),
    ],
)
def test_endless_checks_are_cut_short(schema, fields):
    assert "passes the limit of 20,000 steps" in problem(fields, schema)


@pytest.mark.parametrize(
    ("mistaken", "message"),
    [
        ("text", "entry 2: must be a mapping"),
        (entry(), f"entry 2 ({DRIVER} example.com/v1 Config): an earlier entry has the same"),
        (entry(kind="Config."), "kind must be given as a name such as GpuConfig"),
        (entry(group="a"), "unknown key 'group'"),
    ],
)
def test_a_mistaken_entry_is_named(mistaken, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ParameterSchemas([entry(), mistaken])


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (None, "schema must be a mapping"),
        ({"properties": {"a": {"type": "text"}}}, "not a valid JSON Schema: properties.a.type: 'text'"),
        ({"$schema": "draft-99"}, "$schema must name draft 7"),
        ({"items": {"$schema": "http://json-schema.org/draft-07/schema#"}}, "$schema is not supported below the top"),
        ({"unevaluatedProperties": False}, "unevaluatedProperties is not supported"),
        ({"items": {"$ref": "other.json"}}, "$ref 'other.json' must point into the same schema"),
        ({"$ref": "#/$defs/absent"}, "$ref '#/$defs/absent' points at nothing"),
        ({"$ref": "#/title", "title": "a"}, "not a valid JSON Schema at #/title"),
        ({"$ref": "#/aside", "aside": {"pattern": "(?=a)"}}, "pattern '(?=a)' is not valid RE2"),
        ({"maximum": float("nan")}, "nan is not a JSON value"),
        ({"enum": list(range(30_000))}, "more than the limit of 20,000 values"),
        (nested(40, "not"), "deeper than the limit of 32 levels"),
    ],
)
def test_a_mistaken_schema_is_refused_when_loaded(schema, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ParameterSchemas([entry(schema)])
