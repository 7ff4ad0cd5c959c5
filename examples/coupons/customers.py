"""Simulated customers see their offers, and some of them buy. It runs until stopped."""

import random
import time
import uuid

from checkout import place_order
from storefront import offers_for

from armstream.connect.kafka_clients import open_producer
from armstream_schemas import Connection

# Half price sells the most and earns the least. Offers picked at random earn no more than none.
CHANCE = {"none": 0.3, "ten-percent": 0.5, "half-price": 0.55}
PRICE = {"none": 1, "ten-percent": 0.9, "half-price": 0.5}
APPEAL = {"standard": 1, "free-over-30": 1.4, "express-only": 0.2}


def visit(producer, customer):
    coupon, shipping = offers_for(customer)
    if random.random() < CHANCE[coupon] * APPEAL[shipping]:
        total = random.uniform(30, 60) * PRICE[coupon]
        place_order(producer, customer, total, is_paid=random.random() < 0.95)


producer = open_producer(Connection())
while True:
    for _ in range(50):
        visit(producer, str(uuid.uuid4()))
    time.sleep(0.25)
