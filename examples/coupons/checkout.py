"""The checkout, as it was before there were experiments. It writes orders and refunds to Kafka."""

import json
import os
import uuid

from confluent_kafka import Producer

producer = Producer({"bootstrap.servers": os.environ["ARMSTREAM_BROKERS"]})


def place_order(customer, profit, discount, is_paid):
    """`profit` is what the order would earn with no discount."""
    cents = {"profit_cents": round(100 * profit), "discount_cents": round(100 * discount)}
    _publish(customer, "paid" if is_paid else "declined", **cents)


def refund(customer):
    _publish(customer, "refunded", refunded_items=1)


def _publish(customer, status, **fields):
    event = {"event_id": str(uuid.uuid4()), "customer": {"id": customer}, "status": status}
    producer.produce("demo-shop.orders", json.dumps(event | fields))
    producer.poll(0)
