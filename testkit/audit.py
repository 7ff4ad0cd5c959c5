"""Check the guarantees from the public topics and /metrics, with none of the worker's code.

To trace each reward, the audit needs the rewards of one decision to be summed and to be different
powers of four. Each base-4 digit of the outcome then says how often that reward was counted.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from testkit.audit_metrics import check_metrics
from testkit.audit_units import REWARD_VALUES, Units
from testkit.topics import records

# How many arms the contexts offer, where the experiment does not list them.
OFFERED = {"stories": 3, "shelf": 4, "aisles": 4}
_EXAMPLES = 3


class Place(msgspec.Struct, gc=False):
    arm: str
    probability: float
    reward: float | None = None


class Event(msgspec.Struct, gc=False):
    """The fields of any public event that the audit looks at."""

    id: str | None = None
    experiment: str | None = None
    arm: str | None = None
    probability: float | None = None
    time: int | None = None
    repeat: bool = False
    mixed: bool = False
    reward: float | None = None
    reason: str | None = None
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    unit: str | int | None = None
    ranking: list[Place] | None = None
    decision: msgspec.Raw = None
    value: Any = None
    model: int | None = None
    metrics: dict[str, float | None] | None = None


class Sent(NamedTuple):
    """One reward record."""

    value: float
    time: int
    acknowledged: int
    dead: bool
    arm: str | None = None


@dataclass
class Findings:
    """`counts` is what was read. `damage` counts each kind of broken guarantee."""

    counts: Counter = field(default_factory=Counter)
    damage: Counter = field(default_factory=Counter)
    examples: dict = field(default_factory=lambda: defaultdict(list))

    def report(self, kind, example, times=1):
        if times > 0:
            self.damage[kind] += times
            if len(self.examples[kind]) < _EXAMPLES:
                self.examples[kind].append(example)

    def __str__(self):
        lines = [f"{kind}: {n}, such as {self.examples[kind]}" for kind, n in self.damage.items()]
        return "\n".join([str(dict(self.counts)), *lines])


def audit(
    connection, experiments, samples, acknowledged=None, served=None, read=records, shop=None
):
    """Audit a run that has come to rest.

    `experiments` maps names to Experiments, and `samples` are those of every worker's /metrics.
    `acknowledged` maps a reward's (topic, partition, offset) to when the broker confirmed it, where
    that was after its timestamp: a reward that the broker did not yet hold has not come in time.
    `served` maps (experiment, id) to the arms that applications decided on by themselves.
    `shop` has the sources.
    """
    found, topics = Findings(), connection.topics

    def events(topic, name):
        for record in read(connection, topic):
            found.counts[name] += 1
            yield record, _decode(record.value, experiments)

    given = _Input(found, topics, events, acknowledged or {}, Units(found, experiments))
    given.read_contexts(topics.contexts)
    given.read_rewards()
    if shop:
        given.read_contexts(shop.topics["carts"], source="carts")
        given.units.read_sources(shop, partial(read, connection), given.as_sent)
    found.report("invented dead letters", next(iter(given.letters), None), len(given.letters))

    asked, sent = given.asked, given.sent
    decisions = _by_id(events(topics.decisions, "decisions"))
    outcomes = _by_id(events(topics.outcomes, "outcomes"))
    for key in asked.keys() | decisions.keys() | outcomes.keys() | sent.keys():
        settings, closed = experiments[key[0]].reward, outcomes.get(key, [])
        made = _check_decisions(found, key, asked[key], decisions.get(key, []), settings.window_ms)
        _check_outcomes(found, key, made, closed)
        if (closed or key in sent) and not settings.by_unit:
            _check_rewards(found, key, sent.get(key, []), closed, settings)
    given.units.check(outcomes, samples)
    held = sum(s.value for s in samples if s.name == "armstream_waiting_rewards")
    unaccounted = found.counts["rewards still waiting"]
    found.report("lost rewards", f"{held:.0f} wait of {unaccounted}", unaccounted - int(held))
    _check_served(found, served or {}, outcomes, experiments)
    _check_values(found, decisions, experiments)
    _check_rollouts(found, outcomes, samples, experiments)
    decisions, outcomes = map(_taking_part, (decisions, outcomes))
    _check_ledgers(found, decisions, outcomes, samples, experiments)
    check_metrics(found, decisions, outcomes, samples, experiments)
    return found


class _Input:
    """What was sent. Each dead letter is taken from `letters` when its record is read."""

    def __init__(self, found, topics, events, acknowledged, units):
        self.asked, self.sent, self.units = Counter(), defaultdict(list), units
        self._found, self._topics, self._events = found, topics, events
        self._acknowledged = acknowledged
        # A source's record has a dead letter for each of its experiments.
        self.letters = Counter(
            (e.topic, e.partition, e.offset, None if e.topic in topics else e.experiment)
            for _, e in events(topics.dead_letters, "dead letters")
        )
        for place, count in self.letters.items():
            found.report("doubled dead letters", place, count - 1)

    def read_contexts(self, topic, source=None):
        for record, context in self._events(topic, "contexts"):
            dead = self._is_dead(topic, record, context)
            if context:
                self.asked[context.experiment, context.id] += not dead
                self._found.report("refused contexts", context.id, dead)
                self.units.asked(context, source)

    def read_rewards(self):
        for record, reward in self._events(self._topics.rewards, "rewards"):
            if it := self.as_sent(self._topics.rewards, record, None, reward):
                by = self.sent[reward.experiment, reward.id] if reward.id else self.units.of(reward)
                by.append(it)

    def as_sent(self, topic, record, experiment, reward):
        dead = self._is_dead(topic, record, reward, experiment)
        if not (value := reward and (reward.reward or (reward.metrics or {}).get("sales"))):
            return None
        arrived = self._acknowledged.get((topic, record.partition, record.offset), record.timestamp)
        return Sent(value, reward.time or record.timestamp, arrived, dead, reward.arm)

    def _is_dead(self, topic, record, event, experiment=None):
        place = topic, record.partition, record.offset, experiment
        dead = self.letters.pop(place, 0) > 0
        self._found.report("lost dead letters", place, event is None and not dead)
        return dead


_decoder = msgspec.json.Decoder(Event)


def _decode(value, experiments):
    """None stands for input that deserves a dead letter."""
    try:
        event = _decoder.decode(value or b"")
    except msgspec.DecodeError:
        return None
    is_dead_letter = event.topic is not None
    is_sound = (event.id or event.unit) and event.experiment in experiments
    return event if is_dead_letter or is_sound else None


def _by_id(events):
    grouped = defaultdict(list)
    for _, event in events:
        grouped[event.experiment, event.id].append(event)
    return grouped


def _draw(event):
    lower = [(it.arm, it.probability) for it in event.ranking or ()]
    return event.time, event.arm, event.probability, *lower


def _check_decisions(found, key, asked, decisions, window):
    """Guarantee 1, for contexts. Returns the decisions that are not repeats."""
    made = sorted(_draw(decision) for decision in decisions if not decision.repeat)
    overlapping = sum(made[at][0] < made[at - 1][0] + window for at in range(1, len(made)))
    found.report("lost decisions", key, asked - len(decisions))
    kind = "doubled decisions" if asked else "invented decisions"
    found.report(kind, key, max(len(decisions) - asked, overlapping))
    # Once a guard has stopped the experiment, a repeat gets the baseline.
    repeats = (
        decision for decision in decisions if decision.repeat and decision.reason != "paused"
    )
    changed = sum(_draw(decision) not in made for decision in repeats)
    found.report("changed repeats", key, changed)
    return made


def _check_outcomes(found, key, made, outcomes):
    """Guarantee 1, for decisions."""
    closed = sorted(map(_draw, outcomes))
    if closed != made:
        found.report("lost outcomes", key, (Counter(made) - Counter(closed)).total())
        found.report("doubled outcomes", key, (Counter(closed) - Counter(made)).total())


def _check_rewards(found, key, sent, outcomes, settings):
    """Guarantee 3. Records with the same value are one reward and its duplicates."""
    deadlines = [outcome.time + settings.window_ms for outcome in outcomes]
    for value in REWARD_VALUES:
        counted = max((int(o.reward or 0) // value % 4 for o in outcomes), default=0)
        copies = [reward for reward in sent if reward.value == value]
        if not (counted or copies):
            continue
        alive = [reward for reward in copies if not reward.dead]
        if copies and (ranking := outcomes and outcomes[0].ranking):
            paid = [it.arm for it in ranking if int(it.reward or 0) // value % 4]
            found.report("misplaced rewards", key, bool(counted) and paid != [copies[0].arm])
            if all(it.arm != copies[0].arm for it in ranking):
                found.counts["rewards still waiting"] += len(alive)
                continue
        if counted:
            found.counts["rewards joined"] += 1
            found.report("doubled rewards", key, counted > 1 or bool(copies and not alive))
            found.report("invented rewards", key, not copies)
            late = copies and all(reward.time >= max(deadlines) for reward in copies)
            found.report("late rewards counted", key, bool(late))
        elif outcomes and any(_in_time(it, min(deadlines), settings.grace_ms) for it in copies):
            found.report("missed rewards", (key, min(deadlines), copies))
        else:
            found.counts["rewards still waiting"] += len(alive)


def _in_time(reward, deadline, grace):
    return reward.time < deadline and reward.acknowledged < deadline + grace


def _check_served(found, served, outcomes, experiments):
    """An outcome has the arm that the application got, and says so if it got two. Guarantee 5."""
    weights = defaultdict(list)
    for key, arms in served.items():
        found.counts["decided locally"] += 1
        closed = outcomes.get(key, [])
        found.report("lost local decisions", key, not closed)
        found.report("changed local decisions", key, any(it.arm not in arms for it in closed))
        if len(closed) == 1:
            found.report("wrongly mixed", key, closed[0].mixed != (len(set(arms)) > 1))
            if closed[0].reason == "policy":
                weights[key[0]].append(1 / closed[0].probability)
    for name, values in weights.items():
        # If arms are drawn as logged, 1 / probability averages their number.
        arms = len(experiments[name].arm_names) or OFFERED[name]
        floor = experiments[name].min_exploration
        mean, spread = sum(values) / len(values), arms / math.sqrt(floor * len(values))
        found.report("untrue probabilities", (name, mean), abs(mean - arms) > 5 * spread)


def _check_values(found, decisions, experiments):
    for key, made in decisions.items():
        values = experiments[key[0]].values
        for decision in made:
            expected = msgspec.json.decode(values.get(decision.arm, b"null"))
            found.report("wrong values", key, decision.value != expected)


def _check_rollouts(found, outcomes, samples, experiments):
    """Units are excluded by the documented hash, and the ledger counts each such decision once."""
    excluded = Counter()
    for (name, id), closed in outcomes.items():
        for outcome in closed:
            digest = sha256(f"{name}:{outcome.unit or id}".encode()).digest()
            is_outside = int.from_bytes(digest[4:8]) >= experiments[name].rollout * 2**32
            is_excluded = outcome.reason == "excluded"
            found.report("wrongly excluded or let in", (name, id), is_excluded != is_outside)
            excluded[name] += is_excluded
    found.counts["excluded"] += excluded.total()
    for sample in samples:
        if sample.name == "armstream_excluded_decisions":
            excluded[sample.labels["experiment"]] -= int(sample.value)
    for name, surplus in excluded.items():
        found.report("wrong ledger entries", (name, "excluded", surplus), surplus != 0)


def _taking_part(by_id):
    return {
        key: [event for event in events if event.reason != "excluded"]
        for key, events in by_id.items()
    }


def _check_ledgers(found, decisions, outcomes, samples, experiments):
    """Guarantee 2. Each position of a ranking counts, and undeclared arms are counted together."""

    def places(by_id):
        for (name, _), events in by_id.items():
            for place in (it for e in events if not e.repeat for it in e.ranking or [e]):
                arm = "" if experiments[name].arms == "any" else place.arm or ""
                yield name, arm, place.reward or 0

    expected = Counter()
    for name, arm, _ in places(decisions):
        expected["armstream_arm_pulls", name, arm] += 1
    for name, arm, reward in places(outcomes):
        expected["armstream_arm_outcomes", name, arm] += 1
        expected["armstream_arm_reward_sum", name, arm] += reward
    shown = Counter()
    for sample in samples:
        if sample.name.startswith("armstream_arm_") and sample.name != "armstream_arm_mean_reward":
            shown[sample.name, sample.labels["experiment"], sample.labels["arm"]] += sample.value
    for key in expected.keys() | shown.keys():
        if not math.isclose(expected[key], shown[key]):
            found.report("wrong ledger entries", (*key, shown[key], "for", expected[key]))
