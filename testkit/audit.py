"""Check the guarantees from the public topics and /metrics, with none of the worker's code.

To trace each reward, the audit needs the rewards of one decision to be summed and to be different
powers of four. Each base-4 digit of the outcome then says how often that reward was counted.

It sorts all records by id on disk, and then checks one id at a time. Only totals stay in memory.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from hashlib import sha256

import msgspec

from testkit.audit_input import REWARD_VALUES, Asked, Event, Input, Sent, decode, times_counted
from testkit.audit_metrics import Metrics
from testkit.audit_units import Units
from testkit.spool import Groups
from testkit.topics import records

# How many arms the contexts offer, where the experiment does not list them.
OFFERED = {"stories": 3, "shelf": 4, "aisles": 4}
_EXAMPLES = 20
_PROGRESS_RECORDS = 500_000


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
    connection,
    experiments,
    samples,
    arrivals=None,
    local=(),
    read=records,
    shop=None,
    say=None,
    taught=(),
):
    """Audit a run that has come to rest.

    `experiments` maps names to Experiments, and `samples` are those of every worker's /metrics.
    `arrivals` knows by when each record was in Kafka; without it, timestamps are believed.
    `local` has what local clients did, in rows of (experiment, id or unit, kind, arm or value).
    The kinds are "served", "rewarded" and "rewarded unit". `shop` has the sources, and `say` is
    given lines about the audit's progress. `taught` has how many outcomes some models have learned
    from, by experiment and arm.
    """
    found, topics = Findings(), connection.topics

    def counted(items, name):
        for item in items:
            found.counts[name] += 1
            if say and found.counts[name] % _PROGRESS_RECORDS == 0:
                say(f"audit: {found.counts[name]:,} {name}")
            yield item

    def read_counted(topic, name):
        return counted(read(connection, topic), name)

    given, units = Input(found, experiments, arrivals, read_counted), Units(found, experiments)
    by_id = Groups(asked=Asked, sent=Sent, decision=Event, outcome=Event, served=str, rewarded=int)
    _gather_input(given, topics, shop, by_id, units)
    for record in read_counted(topics.decisions, "decisions"):
        decision = decode(record.value)
        by_id.add(decision.experiment, decision.id, "decision", decision)
    for record in read_counted(topics.outcomes, "outcomes"):
        outcome = decode(record.value)
        by_id.add(outcome.experiment, outcome.id, "outcome", outcome)
        units.add(outcome.experiment, outcome.unit, "outcome", outcome)
    for experiment, subject, kind, what in local:
        (units if kind == "rewarded unit" else by_id).add(experiment, subject, kind, what)

    totals = [check(found, experiments) for check in (_Served, _Rollouts, _Ledgers, Metrics)]
    totals.append(_Taught(found, experiments, dict(taught)))
    for key, rows in counted(by_id.drain(), "ids"):
        _check_id(found, key, rows, experiments[key[0]])
        for total in totals:
            total.add(key, rows)
    for total in (*totals, units):
        total.check(samples)
    held = sum(sample.value for sample in samples if sample.name == "armstream_waiting_rewards")
    unaccounted = found.counts["rewards still waiting"]
    found.report("lost rewards", f"{held:.0f} wait of {unaccounted}", unaccounted - int(held))
    return found


def _gather_input(given, topics, shop, by_id, units):
    given.read_dead_letters(topics)
    carts = {"carts": shop.topics["carts"]} if shop else {}
    for source, topic in {None: topics.contexts, **carts}.items():
        for context, asked in given.contexts(topic):
            by_id.add(context.experiment, context.id, "asked", asked)
            units.add_context(context, asked, source)
    for reward, sent in given.rewards(topics.rewards):
        if reward.id:
            by_id.add(reward.experiment, reward.id, "sent", sent)
        else:
            units.add(reward.experiment, reward.unit, "sent", sent)
    if shop:
        units.read_orders(shop, given)
    given.finish()


def _check_id(found, key, rows, experiment):
    settings, outcomes, sent = experiment.reward, rows["outcome"], rows["sent"]
    made = _check_decisions(found, key, rows["asked"], rows["decision"], settings)
    _check_outcomes(found, key, made, outcomes)
    if not settings.by_unit:
        _check_rewards(found, key, sent, outcomes, settings)
    for reward in sent:
        if reward.refusal and not _is_provoked(reward, outcomes, settings):
            found.report("unprovoked dead letters", (key, reward))
    if rows["rewarded"] and sorted(rows["rewarded"]) != sorted(reward.value for reward in sent):
        found.report("local rewards not sent once", key)
    for decision in rows["decision"]:
        value = experiment.values.get(decision.arm)
        found.report("wrong values", key, decision.value != (value and msgspec.json.decode(value)))


def _draw(event):
    lower = [(place.arm, place.probability) for place in event.ranking or ()]
    return event.time, event.arm, event.probability, *lower


def _check_decisions(found, key, asked, decisions, settings):
    """Guarantee 1, for contexts. Returns the decisions that are not repeats."""
    made = sorted([_draw(decision) for decision in decisions if not decision.repeat])
    if len(asked) == len(decisions) == len(made) == 1:
        return made
    # An id is free again once its window has closed. A local decision that arrives only then is
    # a new one, although it keeps the time at which it was made.
    last_local = max((context.arrived for context in asked if context.is_local), default=0)
    ends = [time + settings.window_ms for time, *_ in made]
    overlapping = sum(
        time < end and last_local < end + settings.grace_ms
        for (time, *_), end in zip(made[1:], ends, strict=False)
    )
    found.report("lost decisions", key, len(asked) - len(decisions))
    kind = "doubled decisions" if asked else "invented decisions"
    found.report(kind, key, max(len(decisions) - len(asked), overlapping))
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
    for value in REWARD_VALUES if sent or any(outcome.reward for outcome in outcomes) else ():
        counted = max([times_counted(value, outcome) for outcome in outcomes], default=0)
        copies = [reward for reward in sent if reward.value == value]
        if not (counted or copies):
            continue
        alive = [reward for reward in copies if not reward.refusal]
        if copies and (ranking := outcomes and outcomes[0].ranking):
            paid = [place.arm for place in ranking if times_counted(value, place)]
            found.report("misplaced rewards", key, bool(counted) and paid != [copies[0].arm])
            if _is_left_out(copies[0], outcomes[0]):
                found.counts["rewards still waiting"] += len(alive)
                continue
        is_owed = outcomes and any(_in_time(copy, min(deadlines), settings) for copy in copies)
        found.counts["rewards owed"] += bool(is_owed)
        if counted:
            found.counts["rewards joined"] += 1
            found.report("doubled rewards", key, counted > 1 or bool(copies and not alive))
            found.report("invented rewards", key, not copies)
            late = copies and all(reward.time >= max(deadlines) for reward in copies)
            found.report("late rewards counted", key, bool(late))
        elif is_owed:
            found.report("missed rewards", (key, min(deadlines), copies))
        else:
            found.counts["rewards still waiting"] += len(alive)


def _in_time(reward, deadline, settings):
    return reward.time < deadline and reward.arrived < deadline + settings.grace_ms


def _is_left_out(reward, outcome):
    return bool(outcome.ranking) and all(place.arm != reward.arm for place in outcome.ranking)


def _is_provoked(reward, outcomes, settings):
    """Whether a sound reward has earned the reason on its dead letter."""
    deadline = min((outcome.time + settings.window_ms for outcome in outcomes), default=None)
    if deadline is None:
        return reward.refusal == "unmatched"
    if reward.refusal == "late":
        return reward.time >= deadline
    came_after_close = reward.arrived >= deadline + settings.grace_ms
    return reward.refusal == "unmatched" and (came_after_close or _is_left_out(reward, outcomes[0]))


class _Served:
    """An outcome has the arm that the application got, and says so if it got two. Guarantee 5."""

    def __init__(self, found, experiments):
        self._found, self._experiments = found, experiments
        self._draws, self._weights = Counter(), Counter()

    def add(self, key, rows):
        found, arms, closed = self._found, rows["served"], rows["outcome"]
        if not arms:
            return
        found.counts["decided locally"] += 1
        found.report("lost local decisions", key, not closed)
        is_changed = any(outcome.arm not in arms for outcome in closed)
        found.report("changed local decisions", key, is_changed)
        if len(closed) == 1:
            found.report("wrongly mixed", key, closed[0].mixed != (len(set(arms)) > 1))
            if closed[0].reason == "policy":
                self._draws[key[0]] += 1
                self._weights[key[0]] += 1 / closed[0].probability

    def check(self, samples):
        for name, draws in self._draws.items():
            # If arms are drawn as logged, 1 / probability averages their number.
            experiment = self._experiments[name]
            arms = len(experiment.arm_names) or OFFERED[name]
            mean = self._weights[name] / draws
            spread = arms / math.sqrt(experiment.min_exploration * draws)
            self._found.report("untrue probabilities", (name, mean), abs(mean - arms) > 5 * spread)


class _Rollouts:
    """Units are excluded by the documented hash, and the ledger counts each such decision once."""

    def __init__(self, found, experiments):
        self._found, self._experiments = found, experiments
        self._excluded = Counter()

    def add(self, key, rows):
        name, id = key
        for outcome in rows["outcome"]:
            digest = sha256(f"{name}:{outcome.unit or id}".encode()).digest()
            is_outside = int.from_bytes(digest[4:8]) >= self._experiments[name].rollout * 2**32
            is_excluded = outcome.reason == "excluded"
            self._found.report("wrongly excluded or let in", key, is_excluded != is_outside)
            self._excluded[name] += is_excluded

    def check(self, samples):
        self._found.counts["excluded"] += self._excluded.total()
        for sample in samples:
            if sample.name == "armstream_excluded_decisions":
                self._excluded[sample.labels["experiment"]] -= int(sample.value)
        for name, surplus in self._excluded.items():
            self._found.report("wrong ledger entries", (name, "excluded", surplus), surplus != 0)


class _Taught:
    """Guarantee 2, for some models: each outcome teaches once, and no decision comes from none."""

    def __init__(self, found, experiments, taught):
        self._found, self._experiments, self._surplus = found, experiments, Counter(taught)
        self._names = {name for name, _ in taught}

    def add(self, key, rows):
        if (name := key[0]) not in self._names:
            return
        for outcome in rows["outcome"]:
            teaches = outcome.reason == "policy" and outcome.status != "not_shown"
            if teaches and not outcome.mixed:
                is_void = self._experiments[name].is_void(outcome.time, ())
                self._surplus[name, outcome.arm] -= not is_void
                self._found.counts["taught"] += not is_void
            relearned = self._experiments[name].relearned
            is_empty = 0 < relearned < outcome.time and not outcome.model
            self._found.report("decisions from an empty model", key, is_empty)

    def check(self, samples):
        for key, surplus in self._surplus.items():
            self._found.report("outcomes not taught once", (*key, surplus), round(abs(surplus)))


class _Ledgers:
    """Guarantee 2. Each position of a ranking counts, and undeclared arms are counted together."""

    def __init__(self, found, experiments):
        self._found, self._experiments = found, experiments
        self._expected = Counter()

    def add(self, key, rows):
        name = key[0]
        for arm, _ in self._places(name, rows["decision"]):
            self._expected["armstream_arm_pulls", name, arm] += 1
        is_void = self._experiments[name].is_void
        voided = sum(is_void(outcome.time, ()) for outcome in rows["outcome"])
        self._found.counts["voided"] += voided
        self._expected["armstream_voided_outcomes", name, None] += voided
        for arm, reward in self._places(name, rows["outcome"]):
            self._expected["armstream_arm_outcomes", name, arm] += 1
            self._expected["armstream_arm_reward_sum", name, arm] += reward

    def _places(self, name, events):
        experiment = self._experiments[name]
        is_declared = experiment.arms != "any"
        return [
            ((place.arm or "") if is_declared else "", place.reward or 0)
            for event in events
            if not event.repeat and event.reason != "excluded"
            if not experiment.is_void(event.time, ())
            for place in event.ranking or [event]
        ]

    def check(self, samples):
        expected, shown = self._expected, Counter()
        for sample in samples:
            name, labels = sample.name, sample.labels
            if name.startswith("armstream_arm_") and name != "armstream_arm_mean_reward":
                shown[name, labels["experiment"], labels["arm"]] += sample.value
            elif name == "armstream_voided_outcomes":
                shown[name, labels["experiment"], None] += sample.value
        for key in expected.keys() | shown.keys():
            if not math.isclose(expected[key], shown[key]):
                self._found.report("wrong ledger entries", (*key, shown[key], "for", expected[key]))
