"""Protobuf, read by Google's library with the descriptors that the registry has compiled."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, partial
from importlib import import_module
from io import BytesIO
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pool, json_format, message_factory, text_format
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from armstream.sources.decoding import Decode
from armstream.sources.registry import RegistryDown, Schema
from armstream.sources.values import Variant, Wrapped, from_float32, from_unscaled

SCHEMA_TYPE, QUERY = "PROTOBUF", "format=serialized"

Convert = Callable[[Any], Any]

_WRAPPERS = ("Double", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
# The messages that stand for one value. They keep their fields too.
_AS_VALUE: dict[str, Convert] = {
    "google.protobuf.Timestamp": lambda time: time.seconds * 1000 + time.nanos // 1_000_000,
    "google.protobuf.FloatValue": lambda wrapper: from_float32(wrapper.value),
    "google.type.Decimal": lambda decimal: float(decimal.value or 0),
    "google.type.Money": lambda money: (money.units * 10**9 + money.nanos) / 10**9,
    "confluent.type.Decimal": lambda decimal: from_unscaled(decimal.value, decimal.scale),
    **{f"google.protobuf.{name}Value": attrgetter("value") for name in _WRAPPERS},
}
# The messages whose fields are only an encoding.
_ENCODINGS: dict[str, Convert] = {
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "google.protobuf.ListValue": json_format.MessageToDict,
    "confluent.type.Variant": Variant,
}
# Confluent's files that declare types. Its serializers list them as no reference.
_CONFLUENT_FILES = {
    "confluent/type/decimal.proto": """package: "confluent.type" message_type { name: "Decimal"
        field { name: "value" number: 1 type: TYPE_BYTES }
        field { name: "scale" number: 3 type: TYPE_INT32 } }""",
    "confluent/types/decimal.proto": """
        dependency: "confluent/type/decimal.proto" public_dependency: 0""",
    "confluent/type/variant.proto": 'package: "confluent.type" message_type { name: "Variant" }',
}
_UNSET = Wrapped(0, is_unset=True)
_RECORD_FILE = "armstream/record.proto"


def decoder_for(schema: Schema) -> Decode:
    pool, files = descriptor_pool.DescriptorPool(), dict[str, Any]()
    _add(pool, _RECORD_FILE, schema.references | {_RECORD_FILE: schema.text}, files)
    file = files[_RECORD_FILE]
    # A file that is only an `import public` stands for the file that it imports.
    while not file.message_type and file.public_dependency:
        file = files[file.dependency[file.public_dependency[0]]]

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

    def get(self, name: str, default: Any = None) -> Any:
        getter = self._getters.get(name)
        return getter(self._message) if getter else default

    def __contains__(self, name: object) -> bool:
        return name in self._getters

    def __iter__(self) -> Iterator[str]:
        return iter(self._getters)

    def __len__(self) -> int:
        return len(self._getters)


def _of_message(message: Any) -> Any:
    return _converter(message.DESCRIPTOR)(message)


@lru_cache(maxsize=4096)
def _converter(kind: Any) -> Convert:
    as_fields = partial(_Fields, {field.name: _getter(field) for field in kind.fields})
    if as_value := _AS_VALUE.get(kind.full_name):
        return lambda message: Wrapped(as_value(message), as_fields(message))
    return _ENCODINGS.get(kind.full_name, as_fields)


def _getter(field: Any) -> Convert:
    name, get, convert = field.name, attrgetter(field.name), _of_field(field)
    if field.message_type and field.message_type.GetOptions().map_entry:
        of_value = _of_field(field.message_type.fields_by_name["value"])
        return lambda message: {str(key): of_value(value) for key, value in get(message).items()}
    if field.is_repeated:
        return lambda message: list(map(convert, get(message)))
    if field.has_presence and not field.has_default_value:
        return lambda message: convert(get(message)) if message.HasField(name) else None
    # A plain field of proto3 has no presence: where it was left out, it is zero.
    if not (field.has_presence or field.enum_type) and type(field.default_value) is int:
        return lambda message: get(message) or _UNSET
    return lambda message: convert(get(message))


def _of_field(field: Any) -> Convert:
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    if field.type == FieldDescriptorProto.TYPE_FLOAT:
        return from_float32
    return _of_message if field.message_type else lambda value: value


def _index(stream: BytesIO) -> int:
    """A zigzag varint that is not negative."""
    value = 0
    for shift in (0, 7, 14):
        value |= ((byte := stream.read(1)[0]) & 0x7F) << shift
        if byte < 0x80 and not value & 1:
            return value >> 1
    raise ValueError("not an index")


def _add(pool: Any, name: str, texts: dict[str, str], files: dict[str, Any]) -> None:
    """Add a file to the pool and to `files`, after those that it imports."""
    file = files[name] = _compiled(texts[name]) if name in texts else _built_in(name)
    file.name = name
    for imported in file.dependency:
        if imported not in files:
            _add(pool, imported, texts, files)
    pool.AddSerializedFile(file.SerializeToString())


def _compiled(text: str) -> Any:
    if re.search(r"[;{]", text):
        raise RegistryDown(
            "the schema registry gives .proto text; it must know ?format=serialized, "
            "which Confluent's does for references from 7.5.7, 7.6.4 and 7.7.2"
        )
    return FileDescriptorProto.FromString(b64decode(text))


def _built_in(name: str) -> Any:
    """A file that registries know, and so list as no reference."""
    if re.fullmatch(r"google/(protobuf|type)/[a-z_]+\.proto", name):
        module = import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
        return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    # Any other stays empty. That will do for one that only declares options, as meta.proto does.
    return text_format.Parse(_CONFLUENT_FILES.get(name, ""), FileDescriptorProto(syntax="proto3"))
