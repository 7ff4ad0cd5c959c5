"""The installed policies, by kind."""

from armstream_schemas.resolve import policy_class, policy_names


def fixed_list_policies():
    """Those that a `Model` wraps: they choose among declared arms."""
    return [name for name in policy_names() if not policy_class(name).takes_offers]


def offer_policies():
    """Those that an `OfferModel` wraps."""
    return [name for name in policy_names() if policy_class(name).takes_offers]
