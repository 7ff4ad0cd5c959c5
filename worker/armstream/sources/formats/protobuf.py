"""Protobuf, read by Google's library with the descriptors that the registry has compiled."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, partial
from importlib import import_module
from io import BytesIO
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from armstream.sources.decimals import from_unscaled
from armstream.sources.decoding import Decode
from armstream.sources.registry import RegistryDown, Schema

SCHEMA_TYPE, QUERY = "PROTOBUF", "format=serialized"

Convert = Callable[[Any], Any]

_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
# The messages that stand for one value.
_AS_VALUE: dict[str, Convert] = {
    "google.protobuf.Timestamp": lambda it: it.seconds * 1000 + it.nanos // 1_000_000,
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "google.type.Decimal": lambda it: float(it.value or 0),
    "google.type.Money": lambda it: it.units + it.nanos / 1e9,
    "confluent.type.Decimal": lambda it: from_unscaled(it.value, it.scale),
    **{f"google.protobuf.{name}Value": lambda it: it.value for name in _WRAPPED},
}


def decoder_for(schema: Schema) -> Decode:
    pool = descriptor_pool.DescriptorPool()
    file = _add(pool, _compiled(schema.text, "armstream/record.proto"), schema.references, set())

    @cache
    def class_at(indexes: tuple[int, ...]) -> Any:
        names, messages = [file.package], file.message_type
        for index in indexes:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        found = pool.FindMessageTypeByName(".".join(filter(None, names)))
        return message_factory.GetMessageClass(found)

    def decode(body: bytes) -> Any:
        # Which of the file's messages it is: a count, and an index at each level of nesting.
        stream = BytesIO(body)
        indexes = tuple([_index(stream) for _ in range(_index(stream))]) or (0,)
        return _of_message(class_at(indexes).FromString(stream.read()))

    return decode


class _Fields(Mapping[str, Any]):
    """A message's fields, named as in its .proto. Only those that are asked for are converted."""

    def __init__(self, getters: dict[str, Convert], message: Any) -> None:
        self._getters = getters
        self._message = message

    def __getitem__(self, name: str) -> Any:
        return self._getters[name](self._message)

    def __iter__(self) -> Iterator[str]:
        return iter(self._getters)

    def __len__(self) -> int:
        return len(self._getters)


def _of_message(message: Any) -> Any:
    return _converter(message.DESCRIPTOR)(message)


@lru_cache(maxsize=4096)
def _converter(kind: Any) -> Convert:
    return _AS_VALUE.get(kind.full_name) or partial(
        _Fields, {field.name: _getter(field) for field in kind.fields}
    )


def _getter(field: Any) -> Convert:
    name, get, convert = field.name, attrgetter(field.name), _of_field(field)
    if field.message_type and field.message_type.GetOptions().map_entry:
        of_entry = _of_field(field.message_type.fields_by_name["value"])
        return lambda message: {str(key): of_entry(it) for key, it in get(message).items()}
    if field.is_repeated:
        return lambda message: list(map(convert, get(message)))
    if field.has_presence and not field.has_default_value:
        return lambda message: convert(get(message)) if message.HasField(name) else None
    # A plain field of proto3 has no presence: where it was left out, it is zero.
    return lambda message: convert(get(message))


def _of_field(field: Any) -> Convert:
    if field.enum_type:
        names = {it.number: it.name for it in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    return _of_message if field.message_type else lambda it: it


def _index(stream: BytesIO) -> int:
    """A zigzag varint that is not negative."""
    value = 0
    for shift in (0, 7, 14):
        value |= ((byte := stream.read(1)[0]) & 0x7F) << shift
        if byte < 0x80 and not value & 1:
            return value >> 1
    raise ValueError("not an index")


def _add(pool: Any, file: Any, references: dict[str, str], added: set[str]) -> Any:
    """Add a file after those that it imports."""
    for name in file.dependency:
        if name not in added:
            added.add(name)
            imported = _compiled(references[name], name) if name in references else _built_in(name)
            _add(pool, imported, references, added)
    pool.AddSerializedFile(file.SerializeToString())
    return file


def _compiled(text: str, name: str) -> Any:
    if re.search(r"[;{]", text):
        raise RegistryDown("the schema registry gives .proto text; it must know ?format=serialized")
    file = FileDescriptorProto.FromString(b64decode(text))
    file.name = name
    return file


def _built_in(name: str) -> Any:
    """A file that registries know, and so list as no reference."""
    if re.fullmatch(r"google/(protobuf|type)/[a-z_]+\.proto", name):
        module = import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
        return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    file = FileDescriptorProto(name=name, syntax="proto3")
    if re.fullmatch(r"confluent/types?/decimal\.proto", name):
        file.package, kinds = "confluent.type", FieldDescriptorProto
        fields = file.message_type.add(name="Decimal").field
        fields.add(name="value", number=1, type=kinds.TYPE_BYTES, label=kinds.LABEL_OPTIONAL)
        fields.add(name="scale", number=3, type=kinds.TYPE_INT32, label=kinds.LABEL_OPTIONAL)
    # Any other stays empty. That will do for one that only declares options, as meta.proto does.
    return file
