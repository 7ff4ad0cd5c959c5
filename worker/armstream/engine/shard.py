"""A shard: it decides for the ids that hash to it, and opens a window for each decision."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, repeat

from msgspec import Raw

from armstream.decide.catalog import Entry
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.decide import decide
from armstream.decide.store import UnreadableModel
from armstream.decide.values import valued_ranking
from armstream.engine import admission
from armstream.engine.changelog import Changelog
from armstream.engine.chunking import to_chunks
from armstream.engine.events import choices, keyed_events
from armstream.engine.ingest.logged import LoggedDecisions
from armstream.engine.join.rewards import Join
from armstream.engine.join.waiting import Waiting
from armstream.engine.join.watermark import Watermark
from armstream.engine.join.windows import Windows
from armstream.engine.locks import Locks
from armstream.engine.outbox import Outbox
from armstream.engine.repeats import answer_repeats
from armstream.engine.shared import Shared
from armstream.engine.units.credit import UnitCredit
from armstream.engine.units.messages import send_candidates
from armstream.formats.records import Refused
from armstream.formats.relay import Relayed
from armstream.formats.updates import TEACHING, Opened
from armstream.results.books.ledger import is_one_choice, ledger_names
from armstream.results.books.offers import count_offers
from armstream_schemas import Decision


class Shard:
    """The pending decisions, waiting rewards and locks of one slot, and the work on them."""

    def __init__(self, shared: Shared, changelog: Changelog) -> None:
        self.windows = Windows(changelog, shared.catalog)
        self.waiting = Waiting(changelog, shared)
        self.locks = Locks(changelog, shared.catalog)
        self.join = Join(self.windows, self.waiting, shared)
        self.units = UnitCredit(changelog, shared)
        self._shared = shared
        self._repeats: list[Contexts] = []
        self._acknowledged: dict[str, int] = {}

    @property
    def room(self) -> int:
        """How many more contexts fit under the cap. A lock counts as a pending decision does."""
        return self._shared.max_pending - self.windows.load - self.locks.load

    def has_work(self, now: int, watermark: Watermark) -> bool:
        is_announced = self._acknowledged != self._shared.catalog.relearnings
        return self.is_overdue(watermark) or self.locks.has_work(now) or is_announced

    def acknowledge_relearnings(self, out: Outbox) -> None:
        """Tell the command of each new relearning that this shard now sends its outcomes whole."""
        catalog = self._shared.catalog
        for name, relearning in catalog.relearnings.items() - self._acknowledged.items():
            if lineage := catalog.lineage(name):
                out.update(name, lineage).relearning = relearning
        self._acknowledged = dict(catalog.relearnings)

    def is_overdue(self, watermark: Watermark) -> bool:
        """Whether there is something to credit or close. A step does a bounded amount of that."""
        return self.join.has_work(watermark) or self.units.has_work(watermark)

    def load_models(self, batches: list[Contexts]) -> None:
        """Open their new snapshots in a row, which is quicker than each before its decisions."""
        entries, models = self._shared.catalog.entries, self._shared.models
        for contexts in batches if len(batches) > 1 else ():
            if entry := entries.get(contexts.experiment):
                # Admission refuses the contexts of such a model.
                with suppress(UnreadableModel):
                    models.get(entry)

    def decide(self, contexts: Contexts, now: int, out: Outbox) -> Iterator[Decisions]:
        """Decisions for the contexts that are new and sound. A logged one brings its own."""
        shared = self._shared
        refused = admission.refusals(contexts, shared, now)
        # The ids of contexts that came by their unit are checked after the draw, in `open`.
        contexts = contexts.pick(
            self._admit(contexts, refused, out, check_ids=not contexts.by_unit)
        )
        if any(contexts.decided):
            made = contexts.pick([row for row, logged in enumerate(contexts.decided) if logged])
            yield from LoggedDecisions(shared.catalog, shared.models).decisions(made, now)
            contexts = contexts.pick(
                [row for row, logged in enumerate(contexts.decided) if not logged]
            )
        if contexts.ids:
            entry = shared.catalog.entries[contexts.experiment]
            loaded = shared.models.get(entry)
            decisions = decide(
                entry, contexts, loaded.model, now, shared.rng, version=loaded.version
            )
            if contexts.by_unit:
                self.locks.apply(entry, decisions, loaded.model, now, shared.rng)
            out.count("unreadable_features", entry.name, by=decisions.unreadable)
            yield decisions

    def open(self, decisions: Decisions, now: int, out: Outbox) -> None:
        """Store and write the decisions, tell their learner, and join the rewards that waited."""
        if decisions.contexts.by_unit:
            decisions = decisions.pick(self._admit(decisions.contexts, {}, out, check_ids=True))
            # They were drawn a hop ago, but the window begins with the answer.
            decisions.times = [now] * len(decisions.times)
        contexts = decisions.contexts
        if not contexts.ids:
            return
        entry = self._shared.catalog.entries.get(contexts.experiment)
        for chunk, part in to_chunks(decisions, now):
            key = self.windows.open(chunk)
            if chunk.terms.by_unit:
                self.windows.await_shards(key, send_candidates(key, chunk, part, out))
            update = out.update(chunk.experiment, chunk.terms.lineage)
            update.opened = _pulls(part, chunk.time, entry)
            self._shared.models.add_pulls(update)
            self._shared.models.add_spend(update)
        _write(decisions, entry.experiment.values if entry else {}, out)
        self.join.add_waiting(contexts.experiment, contexts.ids, now, out)

    def answer_repeats(self, now: int, out: Outbox) -> None:
        """Answer the contexts whose id was open. Call it once the step's decisions are."""
        while self._repeats:
            contexts = self._repeats.pop(0)
            entry = self._shared.catalog.entries.get(contexts.experiment)
            answer_repeats(entry, contexts, self.windows, self.join, now, out)

    def take_unit_messages(self, messages: list[Relayed], now: int, out: Outbox) -> None:
        """Take in what other shards say of units. `engine/units` has the whole exchange."""
        for message in messages:
            if message.candidates:
                self.units.candidates.add(message.candidates)
            elif message.notice:
                self.units.candidates.note(message.notice)
            elif message.credits:
                self.join.add_credits(message.credits, now, out)
            elif message.released:
                self.windows.release(message.released)

    def _admit(
        self, contexts: Contexts, refused: dict[int, Refused], out: Outbox, *, check_ids: bool
    ) -> Sequence[int]:
        """The rows that get a new decision. Repeats are put aside, and the rest are refused."""
        open_ids = self.windows.by_id.get(contexts.experiment, {}) if check_ids else None
        # Relayed contexts cannot be paused, as rewards share their topic: they get more room.
        cap = self._shared.max_pending
        room = 0 if self.windows.has_too_many_blocked(contexts.experiment, cap) else self.room + cap
        new, repeats = admission.admit(contexts, refused, open_ids, room, out)
        if repeats:
            self._repeats.append(contexts.pick(repeats))
        return new


def _pulls(decisions: Decisions, time: int, entry: Entry | None) -> Opened:
    if excluded := decisions.reasons.count("excluded"):
        rows = [row for row, reason in enumerate(decisions.reasons) if reason != "excluded"]
        opened = _pulls(decisions.pick(rows), time, entry)
        opened.excluded = excluded
        return opened
    arms, reasons = decisions.arms, decisions.reasons
    if decisions.rankings:
        ranked = list(zip(decisions.rankings, reasons, strict=True))
        arms = [placement.arm for ranking, _ in ranked for placement in ranking]
        reasons = [reason for ranking, reason in ranked for _ in ranking]
    experiment = entry.experiment if entry else None
    names = ledger_names(arms, experiment) if experiment else arms
    pulls = teaching = Counter(names)
    overruled: dict[str, int] = {}
    if not TEACHING.issuperset(reasons):
        teaching = Counter(compress(names, map(TEACHING.__contains__, reasons)))
        overruled = pulls - teaching
    if experiment and (experiment.any_arms or experiment.per_item):
        # Pending pulls are counted only for a single list of declared arms.
        teaching = Counter()
    counts_offers = experiment and is_one_choice(experiment)
    offers = count_offers(decisions.contexts.arms) if counts_offers else {}
    opened = Opened(
        time, pulls, teaching, offers, lower=len(arms) - decisions.count, overruled=overruled
    )
    if experiment and experiment.limited and experiment.features:
        opened.arms, opened.features = decisions.arms, decisions.encoded.tobytes()
    return opened


def _write(decisions: Decisions, values: dict[str, Raw], out: Outbox) -> None:
    contexts, rankings = decisions.contexts, decisions.rankings
    if values:
        served = chain(decisions.arms, (place.arm for ranking in rankings for place in ranking))
        out.spend(sum(map(len, map(values.get, served, repeat(b"")))))
        rankings = [valued_ranking(ranking, values) for ranking in rankings]
    out.decisions += keyed_events(
        Decision,
        contexts.ids,
        experiment=repeat(contexts.experiment),
        **choices(decisions.arms, decisions.probabilities, decisions.actions),
        reason=decisions.reasons,
        epoch=repeat(decisions.terms.epoch),
        model=decisions.models,
        time=decisions.times,
        locked_until=decisions.locked_until,
        meta=contexts.metas,
        item=contexts.items,
        ranking=rankings,
        value=map(values.get, decisions.arms) if values else [],
    )
    out.count_fates(
        contexts.experiment, "decided", [record for record in contexts.records if record.source]
    )
    out.count("decisions", contexts.experiment, by=len(contexts.ids))
    # Nobody waits for a decision that was made elsewhere, so it has no latency.
    if not any(contexts.decided):
        out.context_times += [
            record.timestamp for record in contexts.records if record.timestamp >= 0
        ]
    else:
        out.count("unreadable_features", contexts.experiment, by=decisions.unreadable)
