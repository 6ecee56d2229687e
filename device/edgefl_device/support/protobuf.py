"""Protobuf's classes for the fields of a schema that are in use. It keeps the others as they are."""

from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Mapping[int, str]]  # for each message, its fields by number, as in "float[] values"


def message_classes(schema: Schema) -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file, kinds = descriptor_pb2.FileDescriptorProto(name="schema.proto"), descriptor_pb2.FieldDescriptorProto
    for message, fields in schema.items():
        described = file.message_type.add(name=message)
        for number, declaration in fields.items():
            kind, name = declaration.split()
            label = kinds.LABEL_REPEATED if kind.endswith("[]") else kinds.LABEL_OPTIONAL
            field, kind = described.field.add(name=name, number=number, label=label), kind.removesuffix("[]")
            if kind in schema:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in schema}
