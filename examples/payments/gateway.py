"""The gateway sends each payment by one of three routes, and says whether it went through."""


def pay(bandit, charge):
    """Returns the route. `charge` takes a route, and returns whether the payment was accepted."""
    decision = bandit.decide("route", fallback="north")
    bandit.reward(decision, int(charge(decision.arm)))
    return decision.arm
