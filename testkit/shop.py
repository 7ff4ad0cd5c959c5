"""The rest of the fault run's input: items, rankings, units, sources and HTTP.

Orders and refunds are rewards by unit. A shopper's three have the audit's three values, and each
comes by one way: our own topic, a JSON source, or an Avro source whose schema keeps changing.
"""

import io
import json
import time
from contextlib import ExitStack

import fastavro
import requests

from armstream.admin import sources
from armstream.admin.experiments import apply_experiments
from testkit import topics
from testkit.load import GRACE, REAL_VALUES, REWARD, WINDOW, Lane, LocalLane
from testkit.schema_registry import SchemaRegistry
from testkit.server import Server

PRODUCTS = [{"name": f"sku-{at}", "features": {"price": at}} for at in range(12)]
DEVICES = ["phone", "desktop"]
# What release 0.2.0 can run too.
RELEASED = {
    "stories": {"arms": "any", "per_item": {"forget_after": "30s"}, "reward": REWARD},
    "shelf": {
        "arms": "any",
        "arm_features": {"price": {"min": 0, "max": 12}},
        "positions": 3,
        "reward": REWARD,
    },
    "aisles": {"arms": "any", "features": {"device": DEVICES}, "positions": 3, "reward": REWARD},
    **{
        name: {
            "arms": ["a", "b"],
            "holdout": 0.1,
            "holdout_group": "shop",
            "reward": REWARD | {"by_unit": rule},
        }
        for name, rule in (("coupon", "last"), ("fee", "first"))
    },
}
EXPERIMENTS = RELEASED | {
    "aisles": RELEASED["aisles"] | {"per_item": {"forget_after": "30s"}},
    "shelf": RELEASED["shelf"] | {"rollout": 0.8},
    "coupon": RELEASED["coupon"]
    | {"rollout": 0.7, "arms": ["a", {"name": "b", "value": {"percent": 5}}]},
}
BY_UNIT = ["coupon", "fee"]
_ORDER = {"unit": "string", "amount": ["null", "double"], "status": "string", "time": "long"}


class Shop:
    """Its registry and server run for the length of a `with` block."""

    def __init__(self, connection):
        self.connection = connection
        self.topics = {name: f"{connection.prefix}.{name}" for name in ("json", "avro", "carts")}
        self.registry = SchemaRegistry()
        self._running = ExitStack()

    def __enter__(self):
        self.create_topics()
        apply_experiments(self.connection, EXPERIMENTS)
        sources.apply_sources(self.connection, self.sources())
        self._running.enter_context(self.registry)
        self.server = self._running.enter_context(Server(self.connection, timeout_ms=1_000))
        return self

    def __exit__(self, *error):
        self._running.__exit__(*error)

    def create_topics(self):
        for partitions, topic in enumerate(self.topics.values(), 5):
            topics.create(self.connection, topic, partitions)

    def lanes(self, seed, rate, load):
        return [
            Shoppers(f"shop-{seed}", self, 0.7 * rate),
            _LocalShoppers(f"local-shop-{seed}", self.connection, 0.28 * rate, load.journal),
            _HttpShoppers(f"http-{seed}", self, 0.02 * rate),
        ]

    def read_order(self, topic, value):
        """For the audit."""
        if topic == self.topics["json"]:
            return json.loads(value)
        schema = json.loads(self.registry.schemas[int.from_bytes(value[1:5]) - 1]["schema"])
        return fastavro.schemaless_reader(io.BytesIO(value[5:]), schema)

    def sources(self):
        fields = {"unit": "unit", "reward": "amount", "reward_id": "order", "time": "time"}
        orders = {"where": "status == 'paid'", "rewards": {"experiments": BY_UNIT, **fields}}
        carts = {"contexts": {"experiment": "coupon", "id": "id", "unit": "unit"}}
        return {
            "json": {"topic": self.topics["json"], **orders},
            "avro": {"topic": self.topics["avro"], "format": "avro", **orders},
            "carts": {"topic": self.topics["carts"], **carts},
        }


class _Plans:
    """What a visitor does. The lanes differ in how they send it."""

    def _plan_round(self, now):
        self._random.choice([self._read_story, self._see_shelf, self._shop])(now)

    def _new_context(self, when, experiment, **fields):
        self.contexts += 1
        context = {"id": f"{self.name}-{self.contexts}", "experiment": experiment, **fields}
        self._plan_context(when, context)
        return context["id"]

    def _plan_context(self, when, context):
        self._plan(when, self._topics.contexts, context)

    def _plan_reward(self, when, id, reward):
        self._plan(when, self._topics.rewards, {"id": id, **reward})

    def _plan_order(self, when, unit, value):
        for name in BY_UNIT:
            reward = {"unit": unit, "experiment": name, "reward": value, "reward_id": str(value)}
            self._plan(when, self._topics.rewards, reward)

    def _values(self):
        return [value for value in REAL_VALUES if self._random.random() < 0.35]

    def _read_story(self, now):
        item = f"story-{int(now) + self._random.randrange(200)}"
        id = self._new_context(now, "stories", item=item, arms=["h1", "h2", "h3"])
        for value in self._values():
            reward = {"experiment": "stories", "reward": value, "reward_id": value}
            self._plan_reward(now + self._random.random() * self.SLOWEST, id, reward)

    def _see_shelf(self, now):
        """One reward in four is for the product that was left out."""
        arms = self._random.sample(PRODUCTS, 4)
        name, fields = "shelf", {"arms": arms}
        if self._random.random() < 0.3:
            name, fields = "aisles", {"arms": [arm["name"] for arm in arms]}
            fields["item"] = f"aisle-{int(now) + self._random.randrange(20)}"
            fields["features"] = {"device": self._random.choice(DEVICES)}
        id = self._new_context(now, name, **fields)
        for value in self._values():
            arm = self._random.choice(arms)["name"]
            reward = {"experiment": name, "reward": value, "reward_id": value, "arm": arm}
            self._plan_reward(now + self._random.random() * self.SLOWEST, id, reward)

    def _shop(self, now):
        chance, unit = self._random.random, f"{self.name}-{self.contexts}"
        for _ in range(self._random.randint(1, 3)):
            self._new_context(now + chance(), self._random.choice(BY_UNIT), unit=unit)
        for value in self._values():
            self._plan_order(now + chance() * (WINDOW + 1), unit, value)


class Shoppers(_Plans, Lane):
    SLOWEST = WINDOW + GRACE / 2
    # A new schema must be looked up, so that an outage of the registry is felt.
    _SCHEMA_SECONDS = 2

    def __init__(self, name, shop, rate):
        super().__init__(name, shop.connection, rate)
        self.order_topics = shop.topics["json"], shop.topics["avro"]
        self._its_shop, self._schemas = shop, {}

    def _plan_context(self, when, context):
        is_cart = context["experiment"] == "coupon" and self._random.random() < 0.3
        self._plan(
            when, self._its_shop.topics["carts"] if is_cart else self._topics.contexts, context
        )

    def _plan_order(self, when, unit, value):
        chance, way = self._random.random, self._random.choice(["own", "json", "avro"])
        if way == "own":
            return super()._plan_order(when, unit, value)
        order = {"unit": unit, "amount": value, "status": "paid", "order": str(value)}
        order["time"] = int(when * 1000)
        orders = [order] * (1 + (chance() < 0.05))
        if chance() < 0.05:
            orders.append(order | self._random.choice([{"status": "cancelled"}, {"amount": None}]))
        for copy in orders:
            self._plan(
                when, self._its_shop.topics[way], copy if way == "json" else self._avro(copy)
            )

    def _avro(self, order):
        version = int(time.time() / self._SCHEMA_SECONDS)
        if version not in self._schemas:
            kinds = _ORDER | {"order": "string"}
            fields = [{"name": name, "type": kind} for name, kind in kinds.items()]
            schema = {"type": "record", "name": f"Order{version}", "fields": fields}
            id = self._its_shop.registry.add("orders-value", {"schema": json.dumps(schema)})
            self._schemas = {version: (b"\0" + id.to_bytes(4), fastavro.parse_schema(schema))}
        prefix, schema = self._schemas[version]
        fastavro.schemaless_writer(value := io.BytesIO(), schema, order)
        return prefix + value.getvalue()


class _LocalShoppers(_Plans, LocalLane):
    SLOWEST = 1
    NAMES = tuple(EXPERIMENTS)

    def _plan_reward(self, when, id, reward):
        self._plan(when, self._topics.rewards, {"decision": id, **reward})


class _HttpShoppers(_Plans, Lane):
    """Only decisions: a reward would wait for Kafka, and hold up the lane."""

    SLOWEST = 0

    def __init__(self, name, shop, rate):
        super().__init__(name, shop.connection, rate)
        self._url, self._session = f"{shop.server.url}/v1/decide", requests.Session()
        self._session.trust_env = False

    def _values(self):
        return []

    def _send(self, batch):
        for _, context in batch:
            self._session.post(self._url, json=context, timeout=60).raise_for_status()
