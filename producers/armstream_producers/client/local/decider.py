"""Decide one context with the worker's own `decide()`, and queue the record of it."""

import time
from collections import OrderedDict
from concurrent.futures import Future
from operator import is_not
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream.decide.checks import undecidable
from armstream.decide.columns import Contexts
from armstream.decide.decide import decide
from armstream.decide.privacy import with_declared_features
from armstream.decide.reading import read_context
from armstream.decide.store import Loaded
from armstream.formats.records import Refused
from armstream_producers.client.answers import RefusedDecisionError
from armstream_producers.client.events import encode
from armstream_producers.client.local.replica import Replica
from armstream_producers.client.sending.buffer import Key
from armstream_producers.client.sending.sender import Sender
from armstream_schemas import Context, DeadLetter, Decision, Experiment
from armstream_schemas.events import Decided

_REMEMBERED_IDS = 100_000
_NO_DETAILS = None, None, None, None, None


class LocalDecider:
    """Thread-safe. It remembers its latest decisions, so that the same id gets the first again."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        self._recent: OrderedDict[Key, Decision] = OrderedDict()

    def decide(self, context: Context, sender: Sender) -> Decision | None:
        """None if the worker must decide. Raises RefusedDecisionError."""
        key = context.experiment, str(context.id)
        with self.replica.lock:
            try:
                loaded = self.replica.model(context.experiment)
                if loaded is None:
                    return None
                now = time.time_ns() // 1_000_000
                first = self._recent.get(key)
                if first and _still_holds(first, loaded, now):
                    return replace(first, repeat=True, meta=context.meta)
                decision, logged = _draw(context, loaded, now)
            except Refused as refusal:
                raise RefusedDecisionError(refusal.reason, refusal.detail) from None
            if first and now < _closes_at(first, loaded):
                sender.send(logged)
                return replace(decision, repeat=True)
            sender.send_decision(key, logged, now)
            self._remember(key, decision)
        return decision

    def remember_answer(self, answer: Future[Decision | DeadLetter]) -> None:
        """A round trip's decision holds too, should its experiment become local."""
        if isinstance(decision := answer.result(), Decision):
            with self.replica.lock:
                self._remember((decision.experiment, decision.id), decision)

    def forget(self, context: Context) -> None:
        """For a decision that nobody saw. If its id comes again, the worker must hear of that."""
        with self.replica.lock:
            self._recent.pop((context.experiment, str(context.id)), None)

    def _remember(self, key: Key, decision: Decision) -> None:
        self._recent[key] = replace(decision, meta=None)
        if len(self._recent) > _REMEMBERED_IDS:
            self._recent.popitem(last=False)


def _closes_at(first: Decision, loaded: Loaded) -> int:
    terms = loaded.entry.terms
    return first.time + terms.window_ms + terms.grace_ms


def _still_holds(first: Decision, loaded: Loaded, now: int) -> bool:
    """A pause reaches repeats too."""
    is_overruled = loaded.entry.experiment.is_stopped and first.reason != "paused"
    return now < _closes_at(first, loaded) and not is_overruled


def _has_details(context: Context) -> bool:
    details = context.features, context.arms, context.unit, context.item, context.meta
    return any(map(is_not, details, _NO_DETAILS))


def _as_kept(context: Context, experiment: Experiment) -> Context:
    kept = msgspec.json.decode(with_declared_features(encode(context), experiment))
    return replace(context, features=kept.get("features"), arms=kept.get("arms"))


def _draw(context: Context, loaded: Loaded, now: int) -> tuple[Decision, Context]:
    """The caller's decision, and its record for `contexts`. Raises Refused."""
    entry = loaded.entry
    if entry.experiment.keep_features == "declared":
        context = _as_kept(context, entry.experiment)
    # Checked as the worker checks it. Features and meta are JSON from here on.
    it: Any = read_context(encode(context)) if _has_details(context) else context
    contexts = Contexts(entry.name, [it.id], [it.features], [it.arms], [it.unit], [it.meta])
    if entry.takes_offers and it is not context:
        contexts.items, contexts.arm_features = [it.item], [it.arm_features]
    for refusal in undecidable(entry, contexts, now).values():
        raise Refused(refusal.reason, refusal.detail)
    drawn = decide(entry, contexts, loaded.model, now, crowd=loaded.crowd(1))
    arm, action, chance = drawn.arms[0] or None, drawn.actions[0], drawn.probabilities[0]
    probability, density = (None, chance) if action else (chance, None)
    reason, epoch, model = drawn.reasons[0], entry.terms.epoch, loaded.version
    ranking = drawn.rankings[0] if drawn.rankings else None
    decided = Decided(now, arm, probability, action, density, reason, epoch, model, None, ranking)
    logged = Context(
        it.id, entry.name, it.features, context.arms, it.unit, it.meta, decided, it.item
    )
    if entry.arms:
        decided.arms = it.arms
    decision = Decision(
        id=it.id,
        experiment=entry.name,
        arm=arm,
        probability=probability,
        action=action,
        density=density,
        reason=reason,
        epoch=epoch,
        model=model,
        time=now,
        meta=context.meta,
        item=it.item,
        ranking=ranking,
    )
    return decision, logged
