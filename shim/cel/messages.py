"""The protobuf messages that we exchange with the CEL library, which ships no Python classes for them."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
# A field is (name, number, type). A type is a scalar's name or a message's, with [] after it if it repeats.
_Layout = dict[str, list[tuple[str, int, str]]]

# The part of cel/expr/syntax.proto that parsed expressions use.
_SYNTAX: _Layout = {
    "Packed": [("type_url", 1, "string"), ("parsed", 2, "Parsed")],
    "Parsed": [("expr", 2, "Expr")],
    "Expr": [
        ("id", 2, "int64"),
        ("constant", 3, "Constant"),
        ("ident", 4, "Ident"),
        ("select", 5, "Select"),
        ("call", 6, "Call"),
        ("list", 7, "List"),
        ("struct", 8, "Struct"),
        ("loop", 9, "Loop"),
    ],
    "Constant": [
        ("null", 1, "int32"),
        ("bool", 2, "bool"),
        ("int", 3, "int64"),
        ("uint", 4, "uint64"),
        ("double", 5, "double"),
        ("string", 6, "string"),
        ("bytes", 7, "bytes"),
    ],
    "Ident": [("name", 1, "string")],
    "Select": [("operand", 1, "Expr"), ("field", 2, "string"), ("test_only", 3, "bool")],
    "Call": [("target", 1, "Expr"), ("function", 2, "string"), ("args", 3, "Expr[]")],
    "List": [("elements", 1, "Expr[]"), ("optional_indices", 2, "int32[]")],
    "Struct": [("message_name", 1, "string"), ("entries", 2, "Entry[]")],
    "Entry": [("id", 1, "int64"), ("key", 3, "Expr"), ("value", 4, "Expr"), ("optional", 5, "bool")],
    "Loop": [
        ("variable", 1, "string"),
        ("source", 2, "Expr"),
        ("accumulator", 3, "string"),
        ("initial", 4, "Expr"),
        ("condition", 5, "Expr"),
        ("step", 6, "Expr"),
        ("result", 7, "Expr"),
        ("second_variable", 8, "string"),
    ],
}

POOL = descriptor_pool.DescriptorPool()


def _declare(package: str, layout: _Layout) -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto2")
    for message_name, fields in layout.items():
        message = file.message_type.add(name=message_name)
        for name, number, declared in fields:
            kind = declared.removesuffix("[]")
            label = _Field.LABEL_OPTIONAL if kind == declared else _Field.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if kind in layout:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    POOL.Add(file)
    return {name: message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"{package}.{name}")) for name in layout}


Packed = _declare("syntax", _SYNTAX)["Packed"]

# The library has no opaque types, so each of ours is a message of canonical text, which == then compares by value.
_TYPES = ("Quantity", "Semver", "IP", "CIDR", "URL", "Format")
Quantity, Semver, IP, CIDR, URL, Format = _declare(
    "kubernetes", {name: [("text", 1, "string")] for name in _TYPES}
).values()
