"""A shop's orders in each format, written by confluent-kafka's own serializers.

The customer's type is a reference to another schema. The amount is the format's own decimal, and
the time its own timestamp.
"""

import json
from datetime import UTC, datetime
from decimal import Decimal

from confluent_kafka.admin import NewTopic
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.type import decimal_pb2

from testkit import topics

FORMATS = "json", "avro", "protobuf"
FIELDS = {"unit": "customer.id", "reward": "amount", "reward_id": "order_id", "time": "created_at"}
# Or else each serializer would first ask the registry which subject a topic has.
_CONFIG = {"subject.name.strategy.type": "TOPIC"}

_AVRO_CUSTOMER = {
    "type": "record",
    "name": "shop.Customer",
    "fields": [{"name": "id", "type": "string"}, {"name": "email", "type": ["null", "string"]}],
}
_AVRO_FIELDS = {
    "order_id": "long",
    "status": {"type": "enum", "name": "Status", "symbols": ["paid", "cancelled", "refunded"]},
    "customer": ["null", "shop.Customer"],
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2},
    "created_at": {"type": "long", "logicalType": "timestamp-micros"},
}
_PROTO_CUSTOMER = """
    name: "shop/customer.proto" package: "shop" syntax: "proto3"
    message_type { name: "Customer"
        field { name: "id" number: 1 type: TYPE_STRING }
        field { name: "email" number: 2 type: TYPE_STRING } }"""
# `paid` is the enum's zero, which proto3 does not write. Order is not the file's first message.
_PROTO_ORDER = """
    name: "shop/v%(v)d.proto" package: "shop.v%(v)d" syntax: "proto3"
    dependency: ["shop/customer.proto", "google/protobuf/timestamp.proto",
        "google/type/decimal.proto"]
    enum_type { name: "Status" value { name: "paid" number: 0 }
        value { name: "cancelled" number: 1 } value { name: "refunded" number: 2 } }
    message_type { name: "Cart" }
    message_type { name: "Events" nested_type { name: "Order"
        field { name: "order_id" number: 1 type: TYPE_INT64 }
        field { name: "status" number: 2 type: TYPE_ENUM type_name: "Status" }
        field { name: "customer" number: 3 type_name: ".shop.Customer" }
        field { name: "amount" number: 4 type_name: ".google.type.Decimal" }
        field { name: "created_at" number: 5 type_name: ".google.protobuf.Timestamp" }
        field { name: "note_%(v)d" number: 1%(v)d type: TYPE_STRING } } }"""


def order(number, customer, amount, time_ms, status="paid"):
    """With no customer, it is a guest's."""
    return {
        "order_id": number,
        "status": status,
        "customer": customer and {"id": customer, "email": "private@example.com"},
        "amount": Decimal(f"{amount:.2f}"),
        "created_at": datetime.fromtimestamp(time_ms / 1000, UTC),
    }


def writer(format, registry_url=None, version=1, in_header=False):
    """What turns an `order` into a record's value. Each version has a schema of its own.

    With `in_header` it returns the value and the headers, of which one has the schema's GUID.
    """
    if format == "json":
        return _to_json
    client = SchemaRegistryClient({"url": registry_url})
    config = _CONFIG | ({"schema.id.serializer": header_schema_id_serializer} if in_header else {})
    serialize = {"avro": _avro, "protobuf": _protobuf}[format](client, version, config)

    def write(order):
        place = SerializationContext(f"orders-{format}-{version}", MessageField.VALUE, [])
        value = serialize(order, place)
        return (value, place.headers) if in_header else value

    return write


def make_topic(connection, name, partitions):
    """A topic that is none of armstream's. Returns its full name."""
    client, topic = topics.admin(connection), f"{connection.prefix}-{name}"
    client.create_topics([NewTopic(topic, partitions)])[topic].result()
    topics.end_offsets(connection, topic)
    return topic


def _to_json(it):
    plain = {"amount": float(it["amount"]), "created_at": it["created_at"].isoformat()}
    return json.dumps(it | plain).encode()


def _avro(client, version, config):
    client.register_schema("shop/customer", Schema(json.dumps(_AVRO_CUSTOMER), "AVRO"))
    # The later version's first field moves all the others.
    fields = [{"name": "note", "type": "string", "default": "none"}] * (version > 1)
    fields += [{"name": name, "type": kind} for name, kind in _AVRO_FIELDS.items()]
    text = json.dumps({"type": "record", "name": "shop.Order", "fields": fields})
    schema = Schema(text, "AVRO", [SchemaReference("shop.Customer", "shop/customer", 1)])
    return AvroSerializer(client, schema, conf=config)


def _protobuf(client, version, config):
    pool = descriptor_pool.DescriptorPool()
    for module in (timestamp_pb2, decimal_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for text in (_PROTO_CUSTOMER, _PROTO_ORDER % {"v": version}):
        pool.AddSerializedFile(text_format.Parse(text, FileDescriptorProto()).SerializeToString())
    found = pool.FindMessageTypeByName(f"shop.v{version}.Events.Order")
    kind = message_factory.GetMessageClass(found)
    serialize = ProtobufSerializer(kind, client, config)
    return lambda it, place: serialize(kind(**it | {"amount": {"value": str(it["amount"])}}), place)
