"""Protobuf classes for the few fields that we need of other projects' messages. Other fields are kept as unknown."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# Each message's fields, as (name, number, type). A type is a scalar's name or a message's, with [] if it repeats.
Layout = Mapping[str, Sequence[tuple[str, int, str]]]


def message_classes(package: str, layout: Layout, pool: descriptor_pool.DescriptorPool | None = None) -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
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
    classes = message_factory.GetMessages([file], pool)
    return {name: classes[f"{package}.{name}"] for name in layout}
