import json
import random
from base64 import b64encode
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from testkit import orders

NOW = 1_796_112_000_123
BY_UNIT = {"unit": "who", "reward": "amount"}


def record(name="R", **fields):
    fields = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


@pytest.fixture
def read(mapped, registry):
    return lambda values, **source: mapped(values, {"schema_registry": registry.url}, **source)


def prefix(registry, schema, kind="AVRO"):
    text = json.dumps(schema) if kind == "AVRO" else schema
    return b"\0" + registry.add("s", {"schema": text, "schemaType": kind}).to_bytes(4)


@pytest.mark.parametrize("format", orders.FORMATS)
def test_orders_are_read_through_a_change_of_schema_and_through_damage(read, registry, format):
    old, new = (orders.writer(format, registry.url, version) for version in (1, 2))
    values = [
        old(orders.order(2**60 + 1, "ann", 59.5, NOW)),
        new(orders.order(0, "bob", -0.01, NOW)),
        old(orders.order(3, "ann", 1, NOW, "cancelled")),
        new(orders.order(4, None, 1, NOW)),
    ]
    rng = random.Random(0)
    for _ in range(300):
        at = rng.randrange(5, len(values[0]))
        values.append(values[0][:at] + rng.randbytes(rng.randrange(9)) + values[0][at + 1 :])
    results = read(values, format=format, where="status == 'paid'", rewards=orders.FIELDS)
    assert results[:4] == [
        {"unit": "ann", "reward": 59.5, "reward_id": str(2**60 + 1), "time": NOW},
        {"unit": "bob", "reward": -0.01, "reward_id": "0", "time": NOW},
        None,
        "source 'orders': rewards.unit (customer.id) is missing, or null",
    ]
    assert sum(isinstance(it, str) for it in results) > 100
    assert "private" not in json.dumps([it for it in results if isinstance(it, str)])


def test_avro_has_debeziums_decimals_and_a_union_at_the_top(read, registry):
    variable = record("Variable", scale="int", value="bytes")
    variable["connect.name"] = "io.debezium.data.VariableScaleDecimal"
    whole = {"type": "fixed", "name": "Id", "size": 9, "logicalType": "decimal", "precision": 19}
    schema = [record("Other", x="int"), record(who=whole, before=variable, amount="Variable")]
    client = SchemaRegistryClient({"url": registry.url})
    write = AvroSerializer(client, json.dumps(schema), conf={"subject.name.strategy.type": "TOPIC"})
    amount = {"scale": 2, "value": b"\x17\x3e"}
    values = [
        write(
            {"who": Decimal(2**62 + 1), "before": it, "amount": it},
            SerializationContext("t", "value"),
        )
        for it in (amount, amount | {"scale": 2**31 - 1})
    ]
    assert read(values, format="avro", rewards=BY_UNIT) == [
        {"unit": str(2**62 + 1), "reward": 59.5},
        "source 'orders': rewards.reward (amount) is not a finite number within ±1e+15",
    ]


def test_an_avro_id_may_be_a_uuid_in_bytes_or_a_decimal_with_a_scale(read, registry):
    uuid = {"type": "fixed", "name": "Who", "size": 16, "logicalType": "uuid"}
    scaled = uuid | {"name": "Id", "logicalType": "decimal", "precision": 38, "scale": 10}
    who, id = UUID(int=2**127 + 5), 2**62 + 1
    value = prefix(registry, record(who=uuid, id=scaled)) + who.bytes + (id * 10**10).to_bytes(16)
    events = read([value], format="avro", rewards={"unit": "who", "reward": 1, "reward_id": "id"})
    assert events == [{"unit": str(who), "reward": 1, "reward_id": str(id)}]


def test_hostile_avro_neither_crashes_nor_hangs(read, registry):
    chain = prefix(registry, record(next=["null", "R"], who="int", amount="int"))
    nothings = record(one=record("Nothing", x="null"), many={"type": "array", "items": "Nothing"})
    numbers = prefix(registry, record(many={"type": "array", "items": "long"}))
    trillions = b"\xfe" + b"\xff" * 7 + b"\x01"
    values = [chain + b"\2\0\2\2\4\6", chain + b"\2" * 900_000]
    values += [prefix(registry, nothings) + trillions, numbers + trillions]
    shallow, *details = read(values, format="avro", rewards=BY_UNIT)
    assert shallow == {"unit": "2", "reward": 3}
    for detail, words in zip(details, ("too deeply", "hold nothing", "EOFError"), strict=True):
        assert words in detail


def test_protobuf_has_zero_values_maps_lists_and_confluents_decimal(read, registry):
    text = """syntax: "proto3"
        dependency: ["confluent/meta.proto", "confluent/type/decimal.proto"]
        message_type { name: "Cart"
            field { name: "cart_id" number: 1 type: TYPE_INT32 }
            field { name: "total" number: 2 type_name: ".confluent.type.Decimal" }
            field { name: "skus" number: 3 label: LABEL_REPEATED type: TYPE_STRING }
            field { name: "tags" number: 4 label: LABEL_REPEATED type_name: "TagsEntry" }
            field { name: "next" number: 5 type_name: "Cart" }
            nested_type { name: "TagsEntry" options { map_entry: true }
                field { name: "key" number: 1 type: TYPE_STRING }
                field { name: "value" number: 2 type: TYPE_BOOL } } }"""
    compiled = text_format.Parse(text, FileDescriptorProto()).SerializeToString()
    start = prefix(registry, b64encode(compiled).decode(), "PROTOBUF")
    cart = b"\x12\x08\x0a\x02\x17\x3e\x10\x04\x18\x02" + b"\x1a\x01a" + b"\x22\x05\x0a\x01k\x10\x01"
    features = {"total": "total", "tag": "tags.k", "next": "next"}
    contexts = {"experiment": "e", "id": "cart_id", "arms": "skus", "features": features}
    event, detail = read(
        [start + b"\0" + cart, start + b"\2\4"], format="protobuf", contexts=contexts
    )
    assert event == {
        "id": "0",
        "arms": ["a"],
        "features": {"total": 59.5, "tag": True, "next": None},
    }
    assert "cannot be read as protobuf" in detail


def test_the_wrong_format_is_named(read, registry):
    values = [{"who": 1}, prefix(registry, "", "PROTOBUF") + b"\0"]
    assert all(
        "check the source's format" in it for it in read(values, format="avro", rewards=BY_UNIT)
    )
