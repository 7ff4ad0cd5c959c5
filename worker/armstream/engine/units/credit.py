"""A unit's shard: it keeps a reward until no earlier decision can come, and then credits it."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter

from armstream.decide.privacy import masked
from armstream.decide.reward_terms import NOT_BY_UNIT, bad_values
from armstream.engine.changelog import Changelog
from armstream.engine.ingest.intake import Rewards
from armstream.engine.join.watermark import Watermark
from armstream.engine.outbox import Outbox
from armstream.engine.router import runs
from armstream.engine.shared import Shared
from armstream.engine.units.candidates import CandidateStore
from armstream.engine.units.reward_ids import CountedIds
from armstream.formats.chunks import Terms
from armstream.formats.records import Record, Refused
from armstream.formats.relay import Relayed
from armstream.formats.state import SECOND_MS, StoredReward
from armstream.formats.units import Credits, UnitRewards

# A reward with the time from which its credit is final.
_Due = tuple[int, StoredReward, Record]


class UnitCredit:
    """Keeps each reward by unit until its candidates are all known, and then sends it to one.

    `waiting` counts the rewards that it keeps, which have a cap of `max_waiting`.
    """

    def __init__(self, changelog: Changelog, shared: Shared) -> None:
        self.candidates = CandidateStore(changelog)
        self._shared = shared
        self._changelog = changelog
        self._ids = CountedIds(changelog)
        self._table = changelog.table("unit-rewards", UnitRewards)
        self._due = sorted((stored.due[0], int(key)) for key, stored in self._table.rows.items())
        self.waiting = sum(len(stored.rewards) for stored in self._table.rows.values())
        # The rewards that this step has taken in, or has taken out of the table, by experiment.
        self._at_hand: defaultdict[str, list[_Due]] = defaultdict(list)

    def has_work(self, watermark: Watermark) -> bool:
        final = self._final(watermark)
        read_until = self._read_until(final, watermark)
        return (
            self._any_due(final)
            or self.candidates.any_closed(read_until)
            or self._ids.any_expired(read_until)
        )

    def add(self, rewards: Rewards, now: int, out: Outbox) -> None:
        """Take in rewards. What may be wrong with one depends on its decision, so that waits."""
        name, cap = rewards.experiment, self._shared.max_waiting
        if not (all_terms := self._terms(name)):
            for record in rewards.records:
                out.refuse(record, out.unknown_experiment(name))
            return
        # It must be credited before any window that it could go to closes.
        grace, at_hand = min(terms.grace_ms for terms in all_terms), self._at_hand[name]
        for reward, record in zip(rewards.events, rewards.records, strict=True):
            if self.waiting >= cap:
                detail = f"{cap:,} rewards by unit already wait for their credit (max_waiting)"
                out.refuse(record, Refused("overloaded", detail))
            else:
                if reward.time < 0:
                    reward.time = now
                at_hand.append((reward.time + reward.margin + grace, reward, record))
                self.waiting += 1

    def credit(self, watermark: Watermark, now: int, out: Outbox) -> None:
        """Credit what is final, and then release the windows that no reward can reach any more."""
        final = self._final(watermark)
        self._take_due(final, out.budget.rows)
        # Where the budget left some due rewards in the table, later ones must not overtake them.
        final = min(final, self._due[0][0] - 1) if self._due else final
        for name, rewards in self._at_hand.items():
            rewards.sort(key=itemgetter(0))
            self._credit(name, [due for due in rewards if due[0] <= final], now, out)
            self._store(name, [due for due in rewards if due[0] > final])
        self._at_hand.clear()
        self._ids.store()
        read_until = self._read_until(final, watermark)
        rows = out.budget.rows
        self._ids.forget_expired(read_until, rows)
        for candidates in self.candidates.take_closed(read_until):
            out.send(candidates.shard, Relayed(released=candidates.chunk))
            if (rows := rows - len(candidates.units)) <= 0:
                break

    def _terms(self, name: str) -> list[Terms]:
        """Today's terms, and then those that open decisions were made under."""
        entry = self._shared.catalog.entries.get(name)
        index = self.candidates.by_experiment.get(name)
        current = [entry.terms] if entry else []
        return current + list(index.terms if index else ())

    def _final(self, watermark: Watermark) -> int:
        """Rewards that are due by this time are credited.

        On a backlog of `rewards`, notices are complete only at its end. Near the cap, it is better
        to miss a notice that comes later in it than to refuse the rewards.
        """
        if 4 * self.waiting >= 3 * self._shared.max_waiting:
            return watermark.candidates
        return min(watermark.candidates, watermark.notices)

    def _read_until(self, final: int, watermark: Watermark) -> Callable[[str], int]:
        """A function that gives the time up to which an experiment's rewards are all credited."""
        time, feeds = min(final, watermark.notices), self._shared.catalog.feeds
        if self._due:
            # A reward with a margin is due up to a second after a window that covers it has ended.
            time = min(time, self._due[0][0] - SECOND_MS)
        return lambda name: watermark.with_sources(time, feeds.get(name, ()))

    def _any_due(self, final: int) -> bool:
        return bool(self._due) and self._due[0][0] <= final

    def _take_due(self, final: int, rows: int) -> None:
        """Take due rewards out of the table, up to about `rows`.

        Past that, it still takes all that are due as early as the first, or none would be final.
        """
        taken: list[UnitRewards] = []
        while self._any_due(final) and (rows > 0 or self._due[0][0] == taken[0].due[0]):
            taken.append(self._table.delete(str(heapq.heappop(self._due)[1])))
            rows -= len(taken[-1].rewards)
        # They were read before this step's, so among equal times they come first.
        for stored in reversed(taken):
            rewards = zip(stored.due, stored.rewards, stored.records, strict=True)
            self._at_hand[stored.experiment][:0] = rewards

    def _store(self, name: str, waiting: list[_Due]) -> None:
        """Store rewards, which are in order of time."""
        if not waiting:
            return
        due, rewards, records = map(list, zip(*waiting, strict=True))
        for run in runs(records):
            key = self._changelog.new_key()
            self._table.put(key, UnitRewards(name, due[run], rewards[run], records[run]))
            heapq.heappush(self._due, (due[run.start], int(key)))

    def _credit(self, name: str, final: list[_Due], now: int, out: Outbox) -> None:
        self.waiting -= len(final)
        index, terms = self.candidates.by_experiment.get(name), next(iter(self._terms(name)), None)
        credits: defaultdict[int, Credits] = defaultdict(lambda: Credits(name, [], [], [], []))
        missed, repeated = [], []
        declared = self._shared.catalog.metrics(name)
        for _, reward, record in final:
            if reward.reward_id is not None and self._ids.has(name, reward):
                repeated.append(record)
                continue
            if found := index and index.find(reward):
                candidates, row = found[0].candidates, found[1]
                sent = credits[candidates.shard]
                sent.chunks.append(candidates.chunk)
                sent.rows.append(row)
                sent.rewards.append(reward)
                sent.records.append(record)
                # If a value is bad, its decision's shard refuses it, and it may be sent again.
                if not bad_values(reward, candidates.terms, declared):
                    self._remember(name, reward, candidates.terms, True, now)
            elif terms and (
                refusal := bad_values(reward, terms, declared) if terms.by_unit else NOT_BY_UNIT
            ):
                out.refuse(record, refusal)
            else:
                missed.append(record)
                if terms:
                    self._remember(name, reward, terms, False, now)
        out.count("duplicates", "rewards", by=len(repeated))
        out.count_fates(name, "duplicate", repeated)
        out.count_missed(name, missed, lambda record: _no_decision(record, final))
        for shard, sent in credits.items():
            for run in runs(sent.records):
                part = Credits(
                    name, sent.chunks[run], sent.rows[run], sent.rewards[run], sent.records[run]
                )
                out.send(shard, Relayed(credits=part))

    def _remember(
        self, name: str, reward: StoredReward, terms: Terms, is_credited: bool, now: int
    ) -> None:
        """Note a `reward_id` for the length of a window.

        That of a reward with no decision is noted only if it is recent and there is room.
        """
        if reward.reward_id is None:
            return
        until = reward.time + terms.window_ms + terms.grace_ms
        if is_credited or (until > now and self._ids.count < self._shared.max_pending):
            self._ids.add(name, reward, until)


def _no_decision(record: Record, rewards: list[_Due]) -> str:
    unit = next(reward.id for _, reward, its_record in reversed(rewards) if its_record is record)
    return f"no open decision had its unit, which is written like {masked(unit)!r}"
