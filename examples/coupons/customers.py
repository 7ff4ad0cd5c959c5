"""Simulated customers see their offers, and some of them buy. It runs until stopped."""

import random
import time
import uuid

from checkout import place_order, refund
from storefront import offers_for

from armstream_producers import Client

# The largest discount sells the most and earns the least. Random offers earn no more than none.
CHANCE = {0: 0.3, 5: 0.5, 25: 0.55}
APPEAL = {"standard": 1, "free-over-30": 1.4, "express-only": 0.2}
# The guard lets these pass.
REFUNDED_WITH_A_COUPON, REFUNDED_WITHOUT = 0.03, 0.02


def visit(bandit, customer):
    discount, shipping = offers_for(bandit, customer)
    if random.random() < CHANCE[discount] * APPEAL[shipping]:
        is_paid = random.random() < 0.95
        place_order(customer, random.uniform(30, 60), discount, is_paid)
        if is_paid and random.random() < (REFUNDED_WITH_A_COUPON if discount else REFUNDED_WITHOUT):
            refund(customer)


bandit = Client(local=True)
while True:
    for _ in range(50):
        visit(bandit, str(uuid.uuid4()))
    time.sleep(0.25)
