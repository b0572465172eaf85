"""The protobuf messages that we exchange with the CEL library, which ships no Python classes for them."""

from google.protobuf import descriptor_pool

from shim.util.protobuf import Layout, message_classes

# The part of cel/expr/syntax.proto that parsed expressions use.
_SYNTAX: Layout = {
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
Packed = message_classes("syntax", _SYNTAX, POOL)["Packed"]

# The library has no opaque types, so each of ours is a message of canonical text, which == then compares by value.
_TYPES = ("Quantity", "Semver", "IP", "CIDR", "URL", "Format")
_VALUES = {name: [("text", 1, "string")] for name in _TYPES}
# A zero whose sign says how the quantity was spelled. The two zeros are equal, so == does not see the difference.
_VALUES["Quantity"].append(("spelling", 2, "double"))
Quantity, Semver, IP, CIDR, URL, Format = message_classes("kubernetes", _VALUES, POOL).values()
