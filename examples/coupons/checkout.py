"""The checkout, as it was before there were experiments. It writes each order to Kafka."""

import json
import uuid


def place_order(producer, customer, total, is_paid):
    order = {
        "order_id": str(uuid.uuid4()),
        "customer": {"id": customer},
        "total_cents": round(100 * total),
        "status": "paid" if is_paid else "declined",
    }
    producer.send("demo-shop.orders", json.dumps(order).encode())
