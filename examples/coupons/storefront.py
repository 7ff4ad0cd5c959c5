"""The storefront picks a customer's offers. It sends no rewards: the orders are the rewards."""

from armstream_producers import Client

bandit = Client(local=True)


def offers_for(customer):
    coupon = bandit.decide("coupon", unit=customer, fallback="none")
    shipping = bandit.decide("shipping", unit=customer, fallback="standard")
    return coupon.value or 0, shipping.arm
