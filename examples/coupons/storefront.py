"""The storefront picks a customer's offers. It sends no rewards: the orders are the rewards."""


def offers_for(bandit, customer):
    """The customer's discount and way of shipping. `bandit` is the process's `Client`."""
    coupon = bandit.decide("coupon", unit=customer, fallback="none")
    shipping = bandit.decide("shipping", unit=customer, fallback="standard")
    return coupon.value or 0, shipping.arm
