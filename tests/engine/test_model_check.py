"""Drive shards and learners through any order of events and crashes, beside a plain reference.

The reference sees each record at the moment when its shard takes it, one by one, with no batches,
no chunks, no tables and no restores. The arm is the engine's to draw, so the reference is told
it. Any other answer, as in a pause or to a repeated id, the reference works out by itself.
"""

import json
from collections import Counter
from hashlib import sha256
from itertools import takewhile

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from armstream.formats.relay import Relayed
from armstream.formats.stored import unpack
from armstream.model import Model, Offers, Shown
from armstream.results.books.metric_totals import MetricTotals
from armstream_schemas import slot_of
from testkit.engine import INPUTS, Rig

SLOTS = 3
WAIT = 120_000
DAY = 86_400_000

names = st.sampled_from(["e", "e", "e", "f"])
ids = st.integers(0, 5)
slots = st.integers(0, SLOTS - 1)
reward_settings = st.fixed_dictionaries(
    {
        "window": st.sampled_from(["1000ms", "5000ms"]),
        "grace": st.sampled_from(["0ms", "500ms"]),
        "default": st.sampled_from([0, None]),
        "combine": st.sampled_from(["first", "last", "sum", "max"]),
        "needs_shown": st.booleans(),
    }
).flatmap(
    lambda it: st.sampled_from(
        [
            it,
            it,
            it | {"learn": "on_reward", "combine": "first", "default": None},
            it | {"learn": "early", "default": 0, "needs_shown": False},
        ]
    )
)
metric_settings = st.dictionaries(
    st.sampled_from(["cost", "days"]),
    st.fixed_dictionaries(
        {
            "combine": st.sampled_from(["first", "last", "sum", "max"]),
            "default": st.sampled_from([0, 2, None]),
        }
    ),
)
# An epoch that is odd has this metric too, with a weight.
SALES = {"sales": {"weight": 0.5, "combine": "sum", "default": 0}}


def is_copy(event, earlier):
    """They have one `reward_id` and a value in common. No value here is negative."""

    def names(reward):
        metrics = set(reward.get("metrics", ()))
        return metrics if metrics and reward["reward"] is None else metrics | {"reward"}

    has_its_id = event["reward_id"] and event["reward_id"] == earlier["reward_id"]
    return has_its_id and names(event) & names(earlier)


class Reference:
    def __init__(self, arm_of):
        self.arm_of = arm_of
        self.experiments, self.open, self.waiting = {}, {}, []
        self.decisions, self.outcomes, self.dead = Counter(), Counter(), Counter()
        self.duplicates = 0

    def context(self, record, event, now):
        key = event["experiment"], str(event["id"])
        experiment, decided = self.experiments.get(key[0]), event.get("decision")
        eligible = [arm for arm in experiment["arms"] if arm in event.get("arms", arm)]
        if decided and decided["probability"] > 1:
            self.refuse(record, "out_of_range")
        elif not (decided or eligible):
            self.refuse(record, "no_eligible_arm")
        elif key in self.open:
            was_excluded = self.open[key]["answer"][1] == "excluded"
            stays_out = was_excluded and not experiment["paused"]
            overruling = None if stays_out else overruled(experiment, eligible)
            self.repeat(key, decided, overruling, eligible)
        else:
            time = decided["time"] if decided else now
            if decided:
                answer = decided["arm"], decided["reason"]
            elif is_excluded(*key, experiment["rollout"]) and not experiment["paused"]:
                answer = eligible[0], "excluded"
            elif not (answer := overruled(experiment, eligible)):
                answer = self.arm_of(*key), "policy"
                assert answer[0] in eligible
            self.open[key] = {
                **experiment["reward"],
                **{"time": time, "events": [], "done": False, "requests": 1, "mixed": False},
                "held": now + min(now - time, 30_000),
                "answer": answer,
                "epoch": experiment["epoch"],
                "metrics": experiment["metrics"],
            }
            self.decisions[*key, time, experiment["epoch"], *answer, False] += 1
            for waiter in [it for it in self.waiting if it[0] == key]:
                self.waiting.remove(waiter)
                self.reward(*waiter[1:3], now)

    def repeat(self, key, decided, overruling, eligible):
        decision = self.open[key]
        answer = first = decision["answer"]
        if decided and decided["reason"] != "policy":
            answer = decided["arm"], decided["reason"]
        elif not decided:
            answer = overruling or (first if first[0] in eligible else (eligible[0], "substitute"))
        self.decisions[*key, decision["time"], decision["epoch"], *answer, True] += 1
        decision["requests"] += 1
        decision["mixed"] |= (decided["arm"] if decided else answer[0]) != first[0]

    def reward(self, record, event, now):
        key = event["experiment"], str(event["id"])
        event = event | {"time": min(event.get("time", record.timestamp), now)}
        decision, sent = self.open.get(key), event.get("metrics", {})
        declared = self.experiments.get(key[0], {}).get("metrics", {})
        if decision is None and key[0] not in self.experiments:
            self.refuse(record, "unknown_experiment")
        elif decision is None:
            self.waiting.append((key, record, event, now))
        elif any(is_copy(event, earlier) for earlier in decision["events"]):
            self.duplicates += 1
        elif decision["done"] and sent and event["reward"] is None:
            self.refuse(record, "late")
        elif decision["done"]:
            self.duplicates += 1
        elif event["time"] >= decision["time"] + int(decision["window"][:-2]):
            self.refuse(record, "late")
        elif not 0 <= (event["reward"] or 0) <= 1 or event["time"] < record.timestamp - DAY:
            self.refuse(record, "out_of_range")
        elif sent.keys() - decision["metrics"].keys() - declared.keys():
            self.refuse(record, "malformed")
        else:
            decision["events"].append(event)
            if decision.get("learn") == "on_reward" and event["reward"] is not None:
                self.close(key, decision)

    def advance(self, slot, watermark):
        for key, it in list(self.open.items()):
            closes = max(it["time"] + int(it["window"][:-2]) + int(it["grace"][:-2]), it["held"])
            if owner(key[1]) == slot and closes <= watermark.rewards:
                self.close(key, self.open.pop(key))
        for waiter in list(self.waiting):
            if owner(waiter[0][1]) == slot and waiter[3] + WAIT <= watermark.contexts:
                self.waiting.remove(waiter)
                self.refuse(waiter[1], "unmatched")

    def close(self, key, decision):
        if decision["done"]:
            return
        decision["done"] = True
        events = sorted(decision["events"], key=lambda it: it["time"])
        rewards = [it["reward"] for it in events if it["reward"] is not None]
        said = [it["shown"] for it in events if it["shown"] is not None and "fallback" not in it]
        values = {
            name: [event["metrics"][name] for event in events if name in event.get("metrics", ())]
            for name in decision["metrics"]
        }
        weighted = SALES.keys() & decision["metrics"].keys()
        unrewarded = takewhile(
            lambda event: event["reward"] is None and weighted.isdisjoint(event.get("metrics", ())),
            events,
        )
        all_fell_back = sum("fallback" in it for it in unrewarded) >= decision["requests"]
        shown = [False if all_fell_back else None, *said][-1]
        if rewards or values.get("sales"):
            reward = combined(rewards, decision) or 0
            reward += 0.5 * sum(values.get("sales", ()))
            status = "not_shown" if shown is False else "rewarded"
        elif shown is False or (decision["needs_shown"] and not shown):
            reward, status = None, "not_shown"
        else:
            reward, status = decision["default"], "defaulted"
        metrics = tuple(
            (
                name,
                combined(values[name], metric) if values[name] or status != "not_shown" else None,
            )
            for name, metric in decision["metrics"].items()
        )
        self.outcomes[*key, decision["time"], reward, status, metrics, decision["mixed"]] += 1

    def refuse(self, record, reason):
        self.dead[record.topic, record.partition, record.offset, reason] += 1


def combined(values, settings):
    if not values:
        return settings["default"]
    ways = {"first": values[0], "last": values[-1], "sum": sum(values), "max": max(values)}
    return ways[settings["combine"]]


def overruled(experiment, eligible):
    """The arm and the reason, if the policy has no say."""
    if not eligible or not (experiment["paused"] or experiment["winner"]):
        return None
    if experiment["paused"]:
        return eligible[0], "paused"
    return experiment["winner"] if experiment["winner"] in eligible else eligible[0], "concluded"


def is_excluded(name, id, rollout):
    return int.from_bytes(sha256(f"{name}:{id}".encode()).digest()[4:8]) >= rollout * 2**32


def owner(id):
    return slot_of(str(id).encode(), SLOTS)


class Engine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig, self.reference = Rig(SLOTS, reward_partitions=5), Reference(self.arm_of)
        self.epochs = {}
        self.sent, self.delivered = [], set()

    def arm_of(self, name, id):
        firsts = (it for it in reversed(self.rig.decisions) if "repeat" not in it)
        return next(it["arm"] for it in firsts if (it["experiment"], it["id"]) == (name, id))

    @initialize(reward=reward_settings, metrics=metric_settings)
    def start(self, reward, metrics):
        self.apply(
            "e", ["a", "b"], reward, metrics, reset=True, paused=False, winner=None, rollout=0.7
        )

    @rule(
        name=names,
        arms=st.lists(st.sampled_from("abc"), min_size=1, unique=True),
        reward=reward_settings,
        metrics=metric_settings,
        reset=st.sampled_from([False, False, False, True]),
        paused=st.sampled_from([False, False, False, True]),
        winner=st.sampled_from([None, None, None, 0, -1]),
        rollout=st.sampled_from([1, 1, 0.7, 0.3]),
    )
    def apply(self, name, arms, reward, metrics, reset, paused, winner, rollout):
        if reset or name not in self.reference.experiments:
            self.epochs[name] = self.epochs.get(name, 0) + 1
        settings = {"epoch": self.epochs[name], "arms": arms, "reward": reward, "paused": paused}
        settings["rollout"] = rollout
        settings["metrics"] = metrics | (SALES if self.epochs[name] % 2 else {})
        winner = None if winner is None else arms[winner]
        self.reference.experiments[name] = settings | {"winner": winner}
        concluded = winner and {"winner": winner, "time": "2027-01-01"}
        self.rig.apply(name, **settings, concluded=concluded)

    @precondition(lambda self: "f" in self.reference.experiments)
    @rule()
    def delete(self):
        del self.reference.experiments["f"]
        self.rig.delete("f")

    @rule(
        name=names,
        some=st.lists(ids, min_size=1, max_size=5),
        partition=st.none() | slots,
        extra=st.sampled_from([{}, {}, {"arms": ["a"]}, {"arms": ["c", "b"]}, {"arms": []}]),
    )
    def contexts(self, name, some, partition, extra):
        self.sent += [self.rig.context(id, name, partition=partition, **extra) for id in some]

    @rule(
        name=names,
        some=st.lists(ids, min_size=1, max_size=5),
        partition=st.integers(0, 4),
        value=st.sampled_from([1, 0.5, 0.25, 0, 7, None]),
        shown=st.sampled_from([None, None, True, False]),
        reward_id=st.sampled_from([None, "x", "y"]),
        ago=st.sampled_from([None, None, None, 700, -(10**12), 30 * DAY]),
        metrics=st.sampled_from([{}, {}, {"sales": 1}, {"cost": 3}, {"days": 1, "sales": 0.5}]),
    )
    def rewards(self, name, some, partition, value, shown, reward_id, ago, metrics):
        is_empty = value is shown is None and not metrics
        fields = {"shown": True if is_empty else shown, "reward_id": reward_id, "metrics": metrics}
        if ago:
            fields["time"] = self.rig.now - ago
        self.sent += [
            self.rig.reward(id, value, name, partition=partition, **fields) for id in some
        ]

    @rule(
        some=st.lists(ids, min_size=1, max_size=5),
        partition=st.none() | slots,
        arm=st.sampled_from("ab"),
        probability=st.sampled_from([0.5, 0.5, 1, 1.5]),
        ago=st.sampled_from([0, 2_000, 60_000]),
        reason=st.sampled_from(["policy", "policy", "concluded", "substitute", "excluded"]),
    )
    def decisions_made_elsewhere(self, some, partition, arm, probability, ago, reason):
        """Times are whole seconds, since the decisions of one second close together."""
        time = (self.rig.now - ago) // 1_000 * 1_000
        decided = {"arm": arm, "probability": probability, "time": time, "reason": reason}
        self.sent += [self.rig.context(id, partition=partition, decision=decided) for id in some]

    @rule(name=names, id=ids, partition=st.integers(0, 4))
    def fall_back(self, name, id, partition):
        fields = {"shown": False, "fallback": True, "reward_id": None}
        self.sent.append(self.rig.reward(id, None, name, partition=partition, **fields))

    @rule(ms=st.sampled_from([1, 300, 999, 1_000, 5_000, WAIT]))
    def pass_time(self, ms):
        self.rig.now += ms
        self.rig.tick()

    @rule(slot=slots)
    def crash_and_restore(self, slot):
        self.rig.restore(slot)

    @rule(slot=slots, most=st.sampled_from([1, 2, None]))
    def abort(self, slot, most):
        self.rig.step(slot, most=most, abort=True)

    @rule(
        slot=slots,
        most=st.sampled_from([1, 2, None]),
        topics=st.sets(st.sampled_from(INPUTS), min_size=2),
    )
    def step(self, slot, most=None, topics=INPUTS):
        batch = self.rig.step(slot, most=most, topics=topics)
        relayed = [unpack(record.value, Relayed) for record in batch.relay]
        reference, now = self.reference, self.rig.now
        for record in [it for one in relayed for it in one.contexts] + batch.contexts:
            event = json.loads(record.value)
            if event["experiment"] not in reference.experiments:
                reference.refuse(record, "unknown_experiment")
            elif owner(event["id"]) == slot:
                reference.context(record, event, now)
            else:
                continue
            self.delivered.add((record.topic, record.partition, record.offset))
        for record in [it for one in relayed for it in one.rewards] + batch.rewards:
            if owner((event := json.loads(record.value))["id"]) == slot:
                reference.reward(record, event, now)
                self.delivered.add((record.topic, record.partition, record.offset))
        reference.advance(slot, self.rig.watermarks.current)

    @rule()
    def step_all(self):
        for slot in [*range(SLOTS)] * 2:
            self.step(slot)
            self.rig.tick()

    @invariant()
    def outputs_equal_the_reference(self):
        rig, reference = self.rig, self.reference
        answers = tally(rig.decisions, "experiment id time epoch arm reason", repeat=False)
        assert answers == reference.decisions
        outcomes = [
            outcome | {"metrics": tuple(outcome.get("metrics", {}).items())}
            for outcome in rig.outcomes
        ]
        closed = tally(outcomes, "experiment id time reward status metrics", mixed=False)
        assert closed == reference.outcomes
        assert tally(rig.dead_letters, "topic partition offset reason") == reference.dead
        assert rig.counts["duplicates", ("rewards",)] == reference.duplicates
        pending = sum(slot.shard.windows.pending for slot in rig.slots.values())
        assert pending == sum(not it["done"] for it in reference.open.values())

    @invariant()
    def the_watermark_never_passes_a_record_that_is_on_its_way(self):
        watermark = self.rig.watermarks.current
        for it in self.sent:
            if it.timestamp < getattr(watermark, it.topic):
                assert (it.topic, it.partition, it.offset) in self.delivered

    def teardown(self):
        for ms in (0, 10**6, 10**6, 1_000, 1_000):
            self.pass_time(ms)
            self.step_all()
        self.outputs_equal_the_reference()
        rig = self.rig
        assert len(self.delivered) == len(self.sent)
        drawn = "experiment id time arm probability reason epoch model"
        firsts = [it for it in rig.decisions if "repeat" not in it]
        assert tally(rig.outcomes, drawn) == tally(firsts, drawn)
        again = [it for it in rig.decisions if it["reason"] == "policy"]
        assert tally(again, drawn).keys() <= tally(firsts, drawn).keys()
        assert all(rig.stored("state", slot).keys() <= {b"position"} for slot in range(SLOTS))
        assert rig.snapshots.latest.keys() <= self.reference.experiments.keys()
        for name in self.reference.experiments:
            epoch = name, self.epochs[name]
            self.check_learner(
                name, [o for o in rig.outcomes if (o["experiment"], o["epoch"]) == epoch]
            )

    def check_learner(self, name, outcomes):
        if not outcomes:
            return
        ledger = self.rig.ledger(name)
        assert ledger.excluded == sum(outcome["reason"] == "excluded" for outcome in outcomes)
        outcomes = [outcome for outcome in outcomes if outcome["reason"] != "excluded"]
        for arm in "abc":
            own = [it["reward"] or 0 for it in outcomes if it["arm"] == arm]
            totals = ledger.arm(arm)
            assert (totals.pulls, totals.outcomes, totals.reward_sum) == (
                len(own),
                len(own),
                sum(own),
            )
            # The other metrics come and go, and their totals with them.
            sales = [
                outcome["metrics"]["sales"] or 0
                for outcome in outcomes
                if outcome["arm"] == arm and "weights" in outcome
            ]
            assert ledger.metrics.get("sales", {}).get(arm, MetricTotals()).sent == sum(sales)
        experiment = self.rig.catalog.entries[name].experiment
        learned, expected = (
            Model(experiment, self.rig.snapshots.latest[name].model),
            Model(experiment),
        )
        for it in outcomes:
            if (
                it["reason"] == "policy"
                and it["status"] != "not_shown"
                and it["reward"] is not None
                and "mixed" not in it
            ):
                x = expected.encode([b""], 0)[0]
                reward = min(it["reward"], 1.0)
                expected.learn(Shown.of(experiment, [it["arm"]], x, [reward], [it["time"]]))
        offers = Offers(expected.encode([b""], 0)[0])
        assert learned.predict(offers, 0) == pytest.approx(expected.predict(offers, 0))


def tally(events, fields, **defaults):
    return Counter(
        (*(it[field] for field in fields.split()), *(it.get(k, v) for k, v in defaults.items()))
        for it in events
    )


TestEngine = Engine.TestCase
TestEngine.settings = settings(
    max_examples=150,
    stateful_step_count=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
