"""The audit's part for rewards by unit and for sources. A unit's rewards are powers of four."""

from collections import Counter

from testkit.audit_input import REWARD_VALUES, Asked, Event, Sent, times_counted
from testkit.spool import Groups


class Units:
    """Gathers the records of each unit, and checks which decision each reward went to."""

    def __init__(self, found, experiments):
        self._found = found
        self._settings = {
            name: experiment.reward
            for name, experiment in experiments.items()
            if experiment.reward.by_unit
        }
        self._by_unit = Groups(local=Asked, sent=Sent, outcome=Event, **{"rewarded unit": int})
        # What /metrics should say, by experiment, source and fate.
        self._fates = Counter()

    def add(self, experiment, unit, kind, row):
        if experiment in self._settings:
            self._by_unit.add(experiment, unit, kind, row)

    def add_context(self, context, asked, source):
        if asked.is_local:
            self.add(context.experiment, context.unit, "local", asked)
        for fate in ("read", "decided") if source else ():
            self._fates[context.experiment, source, fate] += 1

    def read_orders(self, shop, given):
        for source in ("json", "avro"):
            topic = shop.topics[source]
            for record in given.read(topic, "orders"):
                order = shop.read_order(topic, record.value)
                reward = Event(reward=order["amount"], time=order["time"])
                for name in self._settings:
                    self._fates[name, source, "read"] += 1
                    if order["status"] != "paid":
                        self._fates[name, source, "filtered"] += 1
                    elif order["amount"] is None:
                        self._fates[name, source, "dead_letter"] += 1
                        given.expect_letter(topic, record, "malformed", name)
                    else:
                        sent = given.as_sent(topic, record, reward, name)
                        self.add(name, order["unit"], "sent", sent)

    def check(self, samples):
        joined = Counter()
        for key, rows in self._by_unit.drain():
            local_rewards, sent = rows["rewarded unit"], rows["sent"]
            if local_rewards and sorted(local_rewards) != sorted(reward.value for reward in sent):
                self._found.report("local rewards not sent once", key)
            for value in REWARD_VALUES:
                joined[key[0]] += self._check_credit(key, value, rows)
        self._found.counts["credited by unit"] += joined.total()
        self._check_counts(joined, samples)

    def _check_credit(self, key, value, rows):
        """Check one reward and its copies. Returns how often it was counted."""
        report, settings = self._found.report, self._settings[key[0]]
        copies, outcomes = [sent for sent in rows["sent"] if sent.value == value], rows["outcome"]
        paid = [outcome for outcome in outcomes for _ in range(times_counted(value, outcome))]
        if not copies:
            report("invented unit rewards", key, bool(paid))
            return len(paid)
        report("doubled unit rewards", key, len(paid) - 1)
        report("refused unit rewards", key, any(copy.refusal for copy in copies))
        time, arrived = copies[0].time, min(copy.arrived for copy in copies)
        # Copies may cover more or less of their second, and any of them may be the one that counts.
        surely_until, at_most_until = min(map(_until, copies)), max(map(_until, copies))
        # A decision that turns up after the reward's time and the grace moves nothing, and a
        # reward has no claim on a window that had closed when it arrived.
        final = surely_until + settings.grace_ms
        too_late = {asked.id for asked in rows["local"] if asked.arrived >= final}
        claims = [
            outcome.time
            for outcome in outcomes
            if time - settings.window_ms < outcome.time <= surely_until
            and outcome.id not in too_late
            and arrived < outcome.time + settings.window_ms + settings.grace_ms
        ]
        earliest, latest = time - settings.window_ms + 1, at_most_until
        if claims and settings.by_unit == "last":
            earliest = max(claims)
        elif claims:
            latest = min(claims)
        example = key, copies, [(outcome.time, outcome.reward) for outcome in outcomes]
        is_misplaced = any(not earliest <= outcome.time <= latest for outcome in paid)
        report("miscredited unit rewards", example, is_misplaced)
        report("missed unit rewards", example, bool(claims) and not paid)
        if claims:
            self._found.counts["owed by unit, locally" if rows["local"] else "owed by unit"] += 1
        return len(paid)

    def _check_counts(self, joined, samples):
        shown, read, ended = Counter(), Counter(), Counter()
        for sample in samples:
            if sample.name == "armstream_source_records":
                name, source, fate = map(sample.labels.get, ("experiment", "source", "fate"))
                shown[name, source, fate] += sample.value
                (read if fate == "read" else ended)[name, source] += sample.value
            elif sample.name == "armstream_rewards_joined":
                shown[sample.labels["experiment"]] += sample.value
        for key, count in (self._fates | joined).items():
            self._found.report(
                "wrong counts of fates", (key, shown[key], count), shown[key] != count
            )
        self._found.report("source records without one fate", (read, ended), read != ended)


def _until(reward):
    """The latest moment that a reward's time stands for.

    An event's own time in whole seconds covers that second, up to when its record was written.
    A timestamp that is no later than the time says nothing. An event with no time of its own
    happened at its record's timestamp, which is exact even if it falls on a whole second.
    """
    if reward.time % 1000 or not reward.has_time:
        return reward.time
    end = reward.time + 999
    return min(reward.written, end) if reward.written > reward.time else end
