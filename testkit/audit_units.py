"""The audit's part for rewards by unit and for sources. A unit's rewards are powers of four."""

from collections import Counter, defaultdict
from functools import partial
from types import SimpleNamespace

REWARD_VALUES = (1, 4, 16, 64)


class Units:
    def __init__(self, found, experiments):
        self._found = found
        self._settings = {name: it.reward for name, it in experiments.items() if it.reward.by_unit}
        self._sent = defaultdict(list)
        self._decided_locally = set()
        # What /metrics should say, by experiment, source and fate.
        self._fates = Counter()

    def asked(self, context, source):
        if context.decision is not None and context.experiment in self._settings:
            self._decided_locally.add(context.unit)
        if source:
            self._fates.update((context.experiment, source, it) for it in ("read", "decided"))

    def of(self, reward):
        return self._sent[reward.experiment, reward.unit]

    def read_sources(self, shop, read, as_sent):
        for source in ("json", "avro"):
            topic = shop.topics[source]
            for record in read(topic):
                self._found.counts["orders"] += 1
                order = shop.read_order(topic, record.value)
                for name in self._settings:
                    self._take_order(name, source, order, partial(as_sent, topic, record, name))

    def _take_order(self, name, source, order, as_sent):
        self._fates[name, source, "read"] += 1
        if order["status"] != "paid":
            self._fates[name, source, "filtered"] += 1
        elif order["amount"] is None:
            self._fates[name, source, "dead_letter"] += 1
            as_sent(None)
        else:
            reward = SimpleNamespace(reward=order["amount"], time=order["time"], arm=None)
            self._sent[name, order["unit"]].append(as_sent(reward))

    def check(self, outcomes, samples):
        of_unit = defaultdict(list)
        for (name, _), closed in outcomes.items():
            if name in self._settings:
                of_unit[name, closed[0].unit] += closed
        joined = Counter()
        for key in of_unit.keys() | self._sent.keys():
            for value in REWARD_VALUES:
                copies = [it for it in self._sent.get(key, ()) if it.value == value]
                joined[key[0]] += self._check_credit(key, value, copies, of_unit.get(key, []))
        self._found.counts["credited by unit"] += joined.total()
        self._check_counts(joined, samples)

    def _check_credit(self, key, value, copies, outcomes):
        """Returns how often the reward was counted."""
        report, settings = self._found.report, self._settings[key[0]]
        paid = [it for it in outcomes for _ in range(int(it.reward or 0) // value % 4)]
        report("doubled unit rewards", key, len(paid) - 1)
        report("invented unit rewards", key, bool(paid) and not copies)
        report("refused unit rewards", key, any(it.dead for it in copies))
        if not copies:
            return len(paid)
        time, arrived = copies[0].time, min(it.acknowledged for it in copies)
        covering = [it.time for it in outcomes if it.time <= time < it.time + settings.window_ms]
        report("miscredited unit rewards", key, any(it.time not in covering for it in paid))
        right = (max if settings.by_unit == "last" else min)(covering, default=None)
        # A local decision that an outage held up may come after the credit is final.
        is_sure = right is not None and key[1] not in self._decided_locally
        if is_sure and arrived < right + settings.window_ms + settings.grace_ms:
            report("missed unit rewards", (key, right, copies), not paid)
            report("miscredited unit rewards", key, any(it.time != right for it in paid))
        return len(paid)

    def _check_counts(self, joined, samples):
        shown, read, ended = Counter(), Counter(), Counter()
        for it in samples:
            if it.name == "armstream_source_records":
                name, source, fate = (it.labels[key] for key in ("experiment", "source", "fate"))
                shown[name, source, fate] += it.value
                (read if fate == "read" else ended)[name, source] += it.value
            elif it.name == "armstream_rewards_joined":
                shown[it.labels["experiment"]] += it.value
        for key, count in (self._fates | joined).items():
            self._found.report(
                "wrong counts of fates", (key, shown[key], count), shown[key] != count
            )
        self._found.report("source records without one fate", (read, ended), read != ended)
