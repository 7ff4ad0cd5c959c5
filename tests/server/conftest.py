"""One worker and one server with keys, which the tests of a file share."""

import uuid
from functools import partial
from types import SimpleNamespace

import pytest

from armstream.admin.experiments import apply_experiments
from testkit import topics
from testkit.server import Server
from testkit.workers import Worker

API_KEY, READ_KEY = "key-of-the-shop", "key-of-the-analyst"
_CLOSED_BY_REWARD = {"window": "1h", "learn": "on_reward", "default": None}
_EXPERIMENTS = {
    "headline": {
        "arms": ["short", "long", "question"],
        "features": {"device": ["phone", "desktop"]},
        "reward": _CLOSED_BY_REWARD,
    },
    "shop/é price": {"arms": ["9.99", "14.90"], "reward": {"range": [0, 40]}},
    "discount": {"actions": {"percent": {"min": 0, "max": 30}}, "baseline": {"percent": 0}},
    "locked": {"arms": ["a", "b"], "lock": "1h"},
    "paused": {"arms": ["a", "b"], "baseline": "b", "paused": True},
    "dark-mode": {"arms": [{"name": "off", "value": False}]},
    "voucher": {
        "arms": [{"name": "five-off", "value": {"percent": 5}}, {"name": "none", "value": None}],
        "rollout": 0,
    },
    "vouchers": {
        "arms": [{"name": "none", "value": None}, {"name": "ten", "value": 10}],
        "positions": 2,
        "paused": True,
    },
    "banner": {"arms": "any"},
    "concluded": {"arms": ["a", "b"], "concluded": {"winner": "b", "time": "2026-01-01T00:00:00Z"}},
    "story": {"arms": "any", "per_item": True, "reward": _CLOSED_BY_REWARD},
    "shelf": {
        "arms": "any",
        "positions": 2,
        "arm_features": {"price": {"min": 0, "max": 99}},
        "reward": {"window": "4s"},
    },
    "coupon": {"arms": ["none", "five-off"], "reward": {**_CLOSED_BY_REWARD, "by_unit": "last"}},
}


@pytest.fixture(scope="session")
def site(cluster):
    """`post` and `get` call the server with the right key, and `read` waits for a topic's event."""
    connection = cluster.connection()
    apply_experiments(connection, _EXPERIMENTS)

    def read(topic, **fields):
        return topics.read(connection, getattr(connection.topics, topic), at_least=1, **fields)

    keys = {"api_keys": f"an-older-key, {API_KEY}", "read_keys": READ_KEY}
    worker = Worker(connection)
    with Server(connection, **keys) as server, worker:
        yield SimpleNamespace(
            connection=connection,
            server=server,
            api_key=API_KEY,
            read_key=READ_KEY,
            experiments=sorted(_EXPERIMENTS),
            post=partial(server.call, key=API_KEY),
            get=partial(server.call, key=READ_KEY),
            read=read,
        )


@pytest.fixture
def id():
    return str(uuid.uuid4())
