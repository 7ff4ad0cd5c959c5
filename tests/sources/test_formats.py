import json
import random
import struct
from base64 import b64encode
from decimal import Decimal
from importlib import import_module
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format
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
        new(orders.order(2, "bob", -0.01, NOW)),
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
        {"unit": "bob", "reward": -0.01, "reward_id": "2", "time": NOW},
        None,
        "source 'orders': rewards.unit (customer.id) is missing, or null",
    ]
    assert sum(isinstance(it, str) for it in results) > 100
    assert "private" not in json.dumps([it for it in results if isinstance(it, str)])


@pytest.mark.parametrize("format", ["avro", "protobuf"])
def test_a_schemas_guid_is_read_from_a_header_or_a_prefix(read, registry, format):
    write = orders.writer(format, registry.url, in_header=True)
    written = [write(orders.order(number, "ann", 59.5, NOW)) for number in range(1, 100)]
    value, [(_, guid)] = written[0]
    by_number = orders.writer(format, registry.url)(orders.order(1, "ann", 59.5, NOW))
    registry.requests.clear()
    values = [*written, guid + value, (by_number, [("trace", b"1")])]
    events = read(values, format=format, rewards=orders.FIELDS)
    assert [int(event["reward_id"]) for event in events] == [*range(1, 100), 1, 1]
    assert sum("/guids/" in request for request in registry.requests) == 1


def test_json_may_follow_a_guid(mapped):
    value = b"\1" + bytes(16) + b'{"who": "a", "amount": 1}'
    assert mapped([value], rewards=BY_UNIT) == [{"unit": "a", "reward": 1}]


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
    start = prefix(registry, compiled(text), "PROTOBUF")
    cart = b"\x12\x08\x0a\x02\x17\x3e\x10\x04\x18\x02" + b"\x1a\x01a" + b"\x22\x05\x0a\x01k\x10\x01"
    features = {"number": "cart_id", "total": "total", "tag": "tags.k", "next": "next"}
    contexts = {"experiment": "e", "id": "skus[0]", "arms": "skus", "features": features}
    event, detail = read(
        [start + b"\0" + cart, start + b"\2\4"], format="protobuf", contexts=contexts
    )
    assert event == {
        "id": "a",
        "arms": ["a"],
        "features": {"number": 0, "total": 59.5, "tag": True, "next": None},
    }
    assert "cannot be read as protobuf" in detail


def test_avros_floats_and_big_decimals_are_the_numbers_that_were_meant(read, registry):
    big = {"type": "bytes", "logicalType": "big-decimal"}
    connects = {"type": "bytes", "connect.name": "org.apache.kafka.connect.data.Decimal"}
    connects["connect.parameters"] = {"scale": "2"}
    kinds = {"price": "float", "tip": ["null", {"type": "float"}], "big": big, "fee": connects}
    price = struct.pack("<f", 9.99)
    body = price + b"\2" + price + b"\x08\x04\x17\x3e\x04" + b"\x04\x17\x3e"
    contexts = {"experiment": "e", "id": "'1'", "features": {name: name for name in kinds}}
    values = [prefix(registry, record(**kinds)) + body]
    [event] = read(values, format="avro", where="price >= `9.99`", contexts=contexts)
    assert event["features"] == {"price": 9.99, "tip": 9.99, "big": 59.5, "fee": 59.5}


SALE = """name: "sale.proto" syntax: "proto3"
    dependency: ["google/type/money.proto", "google/protobuf/wrappers.proto",
        "google/protobuf/timestamp.proto", "confluent/type/variant.proto",
        "confluent/types/decimal.proto", "confluent/type/decimal.proto"]
    message_type { name: "Sale"
        field { name: "customer" number: 1 type: TYPE_INT64 }
        field { name: "total" number: 2 type_name: ".google.type.Money" }
        field { name: "price" number: 3 type: TYPE_FLOAT }
        field { name: "tip" number: 4 type_name: ".google.protobuf.FloatValue" }
        field { name: "test" number: 5 type_name: ".google.protobuf.BoolValue" }
        field { name: "at" number: 6 type_name: ".google.protobuf.Timestamp" }
        field { name: "lines" number: 7 label: LABEL_REPEATED type_name: "Line" }
        field { name: "extra" number: 8 type_name: ".confluent.type.Variant" }
        field { name: "guest" number: 9 type: TYPE_STRING } }
    message_type { name: "Line"
        field { name: "count" number: 1 type: TYPE_INT32 }
        field { name: "price" number: 2 type_name: ".google.type.Money" } }"""


def compiled(text):
    return b64encode(text_format.Parse(text, FileDescriptorProto()).SerializeToString()).decode()


@pytest.fixture(scope="module")
def sale():
    """The body of a sale to a guest, with no `customer`."""
    pool, file = descriptor_pool.DescriptorPool(), text_format.Parse(SALE, FileDescriptorProto())
    for name in reversed(file.dependency):
        package = "confluent_kafka.schema_registry." * name.startswith("confluent")
        module = import_module(package + name.removesuffix(".proto").replace("/", ".") + "_pb2")
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    yen = {"currency_code": "JPY", "units": 450}
    euros = {"currency_code": "EUR", "units": 1, "nanos": 140_000_000}
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Sale"))(
        total=yen,
        price=9.99,
        tip={"value": 9.99},
        test={"value": False},
        at={"seconds": NOW // 1000},
        lines=[{"price": yen}, {"count": 2, "price": euros}],
        extra={"metadata": b"\1\0\0", "value": b"\0"},
        guest="g-1",
    )
    return b"\0" + message.SerializeToString()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("total", 450),
        ("total > `100`", True),
        ("total.currency_code != 'JPY'", False),
        ("total.currency_code == 'JPY'", True),
        ("total | units", 450),
        ("lines[?price.currency_code == 'EUR'].price", [1.14]),
        ("sum(lines[].price)", 451.14),
        ("max_by(lines, &price).price.currency_code", "JPY"),
        ("not_null(missing, total).currency_code", "JPY"),
        ("[price, tip, tip.value, price >= `9.99`]", [9.99, 9.99, 9.99, True]),
        ("[test, test.value, !test, test || 'no']", [False, False, True, "no"]),
        ("[at, at.seconds]", [NOW // 1000 * 1000, NOW // 1000]),
        ("[keys(lines[0]), length(@), type(lines[0])]", [["count", "price"], 9, "object"]),
        ("to_string(lines[1])", '{"count":2,"price":1.14}'),
        ("[customer, customer == `0`, lines[0].count < `1`]", [0, True, True]),
    ],
)
def test_jmespath_reads_protobuf_messages(read, registry, sale, expression, expected):
    contexts = {"experiment": "e", "id": "guest", "features": {"x": expression}}
    value = prefix(registry, compiled(SALE), "PROTOBUF") + sale
    assert read([value], format="protobuf", contexts=contexts)[0]["features"] == {"x": expected}


def test_an_unset_proto3_integer_names_nobody(read, registry, sale):
    values = [prefix(registry, compiled(SALE), "PROTOBUF") + sale]

    def mapped(**fields):
        return read(values, format="protobuf", rewards={"reward": "customer", **fields})[0]

    for fields in ({"unit": "customer"}, {"id": "to_string(customer)"}):
        assert "is missing" in mapped(**fields)
    assert "rewards.reward_id (customer) is missing" in mapped(unit="guest", reward_id="customer")
    assert mapped(unit="customer || guest", arm="customer") == {
        "unit": "g-1",
        "reward": 0,
        "arm": "0",
    }
    contexts = {"experiment": "e", "id": "guest", "unit": "customer"}
    assert read(values, format="protobuf", contexts=contexts) == [{"id": "g-1", "unit": None}]


def test_a_variant_is_refused_only_by_a_source_that_reads_it(read, registry, sale):
    values = [prefix(registry, compiled(SALE), "PROTOBUF") + sale]
    source = {"format": "protobuf", "rewards": {"unit": "guest", "reward": 1}}
    assert read(values, **source) == [{"unit": "g-1", "reward": 1}]
    assert "reads a variant" in read(values, where="extra.status == 'paid'", **source)[0]


def test_a_protobuf_file_may_be_only_a_public_import(read, registry, sale):
    registry.add("sale", {"schema": compiled(SALE), "schemaType": "PROTOBUF"})
    alias = compiled('syntax: "proto3" dependency: "sale.proto" public_dependency: 0')
    references = [{"name": "sale.proto", "subject": "sale", "version": 1}]
    id = registry.add("s", {"schema": alias, "schemaType": "PROTOBUF", "references": references})
    rewards = {"unit": "guest", "reward": "total"}
    events = read([b"\0" + id.to_bytes(4) + sale], format="protobuf", rewards=rewards)
    assert events == [{"unit": "g-1", "reward": 450}]


def test_the_wrong_format_is_named(read, registry):
    values = [{"who": 1}, prefix(registry, "", "PROTOBUF") + b"\0"]
    assert all(
        "check the source's format" in it for it in read(values, format="avro", rewards=BY_UNIT)
    )
