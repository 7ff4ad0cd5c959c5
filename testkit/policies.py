"""The installed policies, by kind."""

from armstream.policies.offers import Strategy
from armstream_schemas.resolve import policy_class, policy_names


def fixed_list_policies():
    """Those that the model calls through an adapter."""
    return [name for name in policy_names() if not issubclass(policy_class(name), Strategy)]
