"""Stand-ins for a later release, and for a user's own policy."""

import msgspec
import pytest

from armstream.policies.thompson import Thompson
from armstream_schemas import resolve


@pytest.fixture
def set_options(monkeypatch):
    """Give a policy more options, or other defaults."""

    def set_options(policy, **defaults):
        kind = resolve.policy_class(policy)
        fields = [(key, type(value), value) for key, value in defaults.items()]
        monkeypatch.setattr(
            kind, "Options", msgspec.defstruct("Options", fields, bases=(kind.Options,))
        )

    return set_options


@pytest.fixture
def own_policy(monkeypatch):
    """Installs the policy "own", with one option."""

    class Own(Thompson):
        class Options(Thompson.Options):
            sharpness: float = 1.0

        @classmethod
        def load(cls):
            return cls

    monkeypatch.setitem(resolve._installed(), "own", Own)
    yield
    resolve.policy_class.cache_clear()
