"""Items, rankings, units and a source, through seeded random steps, changes and crashes.

Every event reaches its topic within the grace. So the outcomes must follow from the events' times
alone, however late and in whatever order the slots read them. The reference is that rule, worked
out at the end from the decisions and the input.
"""

import random
from collections import Counter, defaultdict

import pytest

from armstream.engine.budget import Budget
from testkit.engine import FedRig

WINDOW, GRACE = 5_000, 500
REWARD = {"window": "5s", "grace": "500ms", "combine": "sum", "range": [-9, 9]}
ARMS = ["a", "b", "c", "d"]
EXPERIMENTS = {
    "last": {"arms": ARMS, "holdout": 0.2, "reward": REWARD | {"by_unit": "last"}},
    "first": {
        "arms": "any",
        "per_item": True,
        "lock": "3s",
        "reward": REWARD | {"by_unit": "first"},
    },
    "shelf": {
        "arms": "any",
        "arm_features": {"price": {"min": 0, "max": 9}},
        "positions": 3,
        "holdout": 0.2,
        "reward": REWARD,
    },
    "grid": {
        "arms": "any",
        "arm_features": {"price": {"min": 0, "max": 9}},
        "positions": 3,
        "lock": "10s",
        "reward": REWARD | {"by_unit": "last"},
    },
}
_RANKED = {"positions": 2, "reward": REWARD | {"by_unit": "last"}}
_DEVICE = {"features": {"device": ["phone", "desktop"]}}
# Each run also plays one of these, as the experiment "guest".
GUESTS = [
    *({"policy": policy, "arms": ARMS} | _RANKED for policy in ("thompson", "ucb", "kl-ucb")),
    {"policy": "epsilon-greedy", "arms": "any"} | _RANKED,
    *(
        {"policy": policy, "arms": "any", "per_item": per_item, "reward": _RANKED["reward"]}
        for policy in ("epsilon-greedy", "ucb", "kl-ucb")
        for per_item in (False, True)
    ),
    *(
        {"policy": policy, "arms": ARMS} | _DEVICE | _RANKED
        for policy in ("linucb", "kernel-ucb", "ucb-tree")
    ),
    {"arms": ARMS, "per_item": True, "reward": _RANKED["reward"]} | _DEVICE,
    {"arms": ARMS, "per_item": True} | _RANKED,
    EXPERIMENTS["grid"] | {"per_item": True, "lock": None} | _DEVICE,
]
FED = ["last", "first", "grid", "guest"]
TOPICS = ["contexts", "rewards", "relay", "updates", "orders"]


class Play:
    def __init__(self, seed):
        self.random, self.rig = random.Random(seed), FedRig(FED, reward_partitions=4)
        self.experiments = EXPERIMENTS | {"guest": GUESTS[seed // 2 % len(GUESTS)]}
        for name, definition in self.experiments.items():
            self.rig.apply(name, **definition)
        self.units, self.by_id, self.by_unit = {}, defaultdict(list), defaultdict(list)
        self.orders, self.local_times = Counter(), set()
        # The `by_unit` that each decision was made under.
        self.rules, self.noted = {}, 0
        # What each context offered, and then its repeat if it has one.
        self.offers = defaultdict(list)
        # The experiments whose ledgers cannot count every order, as after a reset.
        self.disturbed = set()
        self.changes = seed % 2
        # Some runs leave a topic unread for long stretches.
        self.neglected = self.random.choice([None, *TOPICS])

    def play(self, moves):
        kinds = {
            self.context: 6,
            self.reward_by_id: 4,
            self.reward_by_unit: 5,
            self.step: 14,
            self.pass_time: 6,
            self.crash: 1,
            self.repeat: 1,
            self.change: self.changes,
        }
        for move in self.random.choices(list(kinds), list(kinds.values()), k=moves):
            move()
        self.rig.finish()
        self.note_rules()

    def note_rules(self):
        """The decisions that are new since the last change were made under today's rules."""
        for decision in self.rig.decisions[self.noted :]:
            terms = self.rig.catalog.entries[decision["experiment"]].terms
            self.rules[decision["experiment"], decision["id"]] = terms.by_unit
        self.noted = len(self.rig.decisions)

    def change(self):
        """Reset an experiment, or change its rule. Under `lock`, a rule may be a hop old."""
        self.note_rules()
        self.rig.now += 2
        name = self.random.choice(FED)
        definition, terms = self.experiments[name], self.rig.catalog.entries[name].terms
        epoch, rule = terms.epoch, terms.by_unit
        if definition.get("lock") or self.random.random() < 0.3:
            epoch += 1
        else:
            rule = self.random.choice(["first", "first", "last", "last", None])
        if epoch > 1 or rule is None:
            self.disturbed.add(name)
        self.rig.apply(name, epoch, **definition | {"reward": REWARD | {"by_unit": rule}})

    def context(self):
        pick, name, id = (
            self.random.choice,
            self.random.choice([*self.experiments]),
            len(self.units),
        )
        self.units[name, str(id)] = unit = pick(["ann", "bo", "cy", None])
        arms = self.random.sample(ARMS, pick([2, 4]))
        fields = {"unit": unit, "item": pick(["x", "y"]), "arms": arms}
        fields["features"] = {"device": pick(["phone", "desktop"])}
        positions = self.experiments[name].get("positions", 1)
        # The clock is always even. Where rules change, no two that may differ share a time.
        time = self.rig.now - pick([1, GRACE - 1] if self.changes else [0, GRACE])
        if self.random.random() < 0.3 and not (self.changes and time in self.local_times):
            self.local_times.add(time)
            ranking = [{"arm": arm, "probability": 0.5} for arm in arms[:positions]]
            fields["decision"] = {"time": time, "ranking": ranking}
        if "arm_features" in self.experiments[name]:
            fields["arms"] = [{"name": it, "features": {"price": id % 9}} for it in arms]
        self.rig.context(id, name, partition=pick([None, 0]), **fields)
        self.offers[name, str(id)].append(arms)

    def repeat(self):
        """Ask again with another offer. It is read at once, before the id's window can close."""
        for decision in self.rig.decisions[-10:]:
            offers = self.offers[decision["experiment"], decision["id"]]
            is_open = self.rig.now < decision["time"] + WINDOW
            if decision["experiment"] == "shelf" and len(offers) == 1 and is_open:
                offers.append(self.random.sample(ARMS, self.random.choice([1, 3, 4])))
                record = self.rig.context(decision["id"], "shelf", arms=offers[-1])
                self.rig.step(record.partition, topics=["contexts"])

    def reward_by_id(self):
        if not self.units:
            return
        pick = self.random.choice
        name, id = pick([*self.units][-6:])
        event = pick([{"reward": 1}, {"reward": 2}, {"reward": None, "shown": False}])
        event |= {"time": self.rig.now} | (
            {"arm": pick(ARMS)} if "positions" in self.experiments[name] else {}
        )
        self.by_id[name, id].append(event)
        self.rig.reward(id, experiment=name, partition=pick(range(4)), **event)

    def reward_by_unit(self):
        """Each copy of one goes to our own topic, or to the source."""
        pick = self.random.choice
        now = self.rig.now
        time = now - pick([0, GRACE, min(now % 1000, GRACE)])
        order = {
            "arm": pick(ARMS),
            "unit": pick(["ann", "bo", "cy", "nobody"]),
            "reward": pick([3, 5, -3]),
            "time": time,
            "reward_id": len(self.by_unit["last"]),
        }
        # A whole second stands for any moment in it, up to when its record was written.
        until = time if time % 1000 else time + 999 if time == now else now
        for name in FED:
            self.by_unit[name].append(order | {"until": until})
        for _ in range(pick([1, 1, 2])):
            self.orders["copies"] += 1
            if self.random.random() < 0.3:
                for name in FED:
                    self.rig.reward_unit(experiment=name, partition=pick(range(4)), **order)
            else:
                self.order(order, "read")
        if self.random.random() < 0.2:
            self.order(kind := pick(["cancelled", "unmappable"]), kind)

    def order(self, order, kind):
        self.rig.order(order, self.random.randrange(5))
        self.orders.update({"read", kind})

    def step(self):
        pick = self.random.choice
        topics = [
            it for it in TOPICS if self.random.random() > (0.9 if it == self.neglected else 0.1)
        ]
        self.rig.budget = pick([Budget(), Budget(rows=1)])
        abort = self.random.random() < 0.1
        self.rig.step(pick(range(3)), most=pick([1, None, None]), topics=topics, abort=abort)
        self.rig.budget = Budget()

    def pass_time(self):
        self.rig.tick()
        self.rig.now += self.random.choice([2, 2, 100, GRACE, 1_500])

    def crash(self):
        self.rig.restore(self.random.randrange(3))


def in_window(play, decision):
    events = play.by_id[decision["experiment"], decision["id"]]
    return [it for it in events if it["time"] < decision["time"] + WINDOW]


def could_lead_to(play, decision, order):
    """Whether its window covers the order's time, and it was shown, in a ranking with that arm."""
    key, time, until = (decision["experiment"], decision["id"]), order["time"], order["until"]
    events = in_window(play, decision)
    if "ranking" in decision:
        if order["arm"] not in arms_of(decision):
            return False
        events = [event for event in events if event["arm"] == order["arm"]]
    return (
        play.units[key] == order["unit"]
        and play.rules[key]
        and time - WINDOW < decision["time"] <= until
        and not any("shown" in event and event["time"] <= until + GRACE for event in events)
    )


def credited_time(play, name, order):
    """When the decision that an order goes to was made, if there is one."""
    candidates = [
        (decision["time"], decision["epoch"], play.rules[name, decision["id"]])
        for decision in play.rig.decisions
        if decision["experiment"] == name and could_lead_to(play, decision, order)
    ]
    if not candidates:
        return None
    latest = max(candidates)
    if latest[2] == "last":
        return latest[0]
    return min(candidate[0] for candidate in candidates if candidate[1:] == latest[1:])


def arms_of(event):
    return [place["arm"] for place in event.get("ranking", [event])]


def check_units(play, name, outcomes):
    """Sums go by unit and time, since either of two decisions of one millisecond may win."""
    expected, found, credited = Counter(), Counter(), 0
    is_ranking = "positions" in play.experiments[name]
    for order in play.by_unit[name]:
        if (time := credited_time(play, name, order)) is not None:
            expected[order["unit"], time, is_ranking and order["arm"]] += order["reward"]
            credited += 1
    for outcome in outcomes:
        for place in outcome.get("ranking", [outcome]):
            events = in_window(play, outcome)
            own = [event for event in events if event.get("arm", place["arm"]) == place["arm"]]
            by_id = [event["reward"] for event in own if event["reward"]]
            key = outcome.get("unit"), outcome["time"], is_ranking and place["arm"]
            expected[key] += sum(by_id)
            found[key] += place["reward"] or 0
            credited += len(by_id)
    assert found == expected
    if name in play.disturbed:
        return 0

    fates = play.rig.ledger(name).fates
    own, source = Counter(fates.get("")), Counter(fates.get("orders"))
    assert source["read"] == play.orders["read"] == source.total() - source["read"]
    assert source["filtered"] == play.orders["cancelled"]
    assert source["dead_letter"] == play.orders["unmappable"]
    both, by_unit = (
        own + source,
        sum(credited_time(play, name, it) is not None for it in play.by_unit[name]),
    )
    assert both["credited"] == credited
    assert both["duplicate"] + both["without_decision"] == play.orders["copies"] - by_unit
    return by_unit


def check_ranking(play, outcome):
    for place in outcome["ranking"]:
        events = [it for it in in_window(play, outcome) if it["arm"] == place["arm"]]
        rewards, shown = [it["reward"] for it in events if it["reward"]], place.get("shown", True)
        assert shown == all("shown" not in it for it in events)
        assert place["reward"] == (sum(rewards) if rewards or shown else None)


def check_repeats(play, firsts, repeats):
    first_of = {first["id"]: first for first in firsts}
    assert len(repeats) == sum(len(offers) - 1 for offers in play.offers.values())
    mixed = set()
    for repeat in repeats:
        expected, offer = arms_of(first_of[repeat["id"]]), play.offers["shelf", repeat["id"]][1]
        if not set(expected) <= set(offer):
            kept = [arm for arm in expected if arm in offer]
            expected = (kept + [arm for arm in offer if arm not in kept])[:3]
            mixed.add(repeat["id"])
        assert arms_of(repeat) == expected
    assert {outcome["id"] for outcome in play.rig.outcomes if "mixed" in outcome} == mixed


def check_locks(play, name):
    """A locked decision begins with all that it offers of another decision under the same lock."""
    by_lock = defaultdict(list)
    for decision in play.rig.decisions:
        if decision["experiment"] == name and "locked_until" in decision:
            by_lock[play.units[name, decision["id"]], decision["locked_until"]].append(decision)
    locked = 0
    for decisions in by_lock.values():
        assert any(decision["reason"] == "policy" for decision in decisions)
        for decision in (decision for decision in decisions if decision["reason"] == "locked"):
            [offer], served = play.offers[name, decision["id"]], arms_of(decision)
            assert len(served) == min(len(offer), EXPERIMENTS[name].get("positions", 1))
            others = (arms_of(other) for other in decisions if other is not decision)
            kept = ([arm for arm in arms if arm in offer] for arms in others)
            assert any(arms and served[: len(arms)] == arms for arms in kept)
            locked += 1
    return locked


def check_ledger(ledger, definition, outcomes):
    # The arms that an item brings have no totals of their own.
    is_by_item = definition.get("per_item") and definition["arms"] == "any"
    expected = defaultdict(lambda: [0, 0, 0])
    for place in (place for it in outcomes for place in it.get("ranking", [it])):
        totals = expected["" if is_by_item else place["arm"]]
        totals[:] = totals[0] + 1, totals[1] + 1, totals[2] + (place["reward"] or 0)
    assert {
        arm: [it.pulls, it.outcomes, it.reward_sum] for arm, it in ledger.arms.items()
    } == expected
    assert ledger.decisions == sum(ledger.statuses.values()) == len(outcomes)


def drawn(event):
    arms = tuple((it["arm"], it["probability"]) for it in event.get("ranking", [event]))
    return event["experiment"], event["id"], event["time"], event["item"], event["reason"], arms


@pytest.mark.parametrize("seeds", [range(start, start + 10) for start in range(0, 40, 10)], ids=str)
def test_outcomes_follow_from_the_times_of_events_alone(seeds):
    credited = locked = repeated = 0
    for seed in seeds:
        play = Play(seed)
        play.play(moves=360)
        rig = play.rig
        firsts = [decision for decision in rig.decisions if "repeat" not in decision]
        assert sorted((first["experiment"], first["id"]) for first in firsts) == sorted(play.units)
        assert Counter(map(drawn, rig.outcomes)) == Counter(map(drawn, firsts))
        for first in firsts:
            assert set(arms_of(first)) <= set(play.offers[first["experiment"], first["id"]][0])
        check_repeats(
            play, firsts, [decision for decision in rig.decisions if "repeat" in decision]
        )
        repeated += len(rig.decisions) - len(firsts)
        locked += check_locks(play, "first") + check_locks(play, "grid")
        for name in play.experiments:
            outcomes = [it for it in rig.outcomes if it["experiment"] == name]
            epoch = rig.catalog.entries[name].terms.epoch
            if current := [outcome for outcome in outcomes if outcome["epoch"] == epoch]:
                check_ledger(rig.ledger(name), play.experiments[name], current)
            if name in FED:
                credited += check_units(play, name, outcomes)
            else:
                for outcome in outcomes:
                    check_ranking(play, outcome)
        letters = [it for it in rig.dead_letters if it["detail"] == "no amount"]
        assert [it["payload_base64"] for it in letters] == [""] * len(FED) * play.orders[
            "unmappable"
        ]
        assert all(rig.stored("state", slot).keys() <= {b"position"} for slot in range(3))
    assert credited > 100
    assert locked > 20
    assert repeated > 10
