"""Decide one context with the worker's own `decide()`, and queue the record of it."""

import time
from concurrent.futures import Future
from typing import Any

from msgspec.structs import replace

from armstream.decide.catalog import Entry
from armstream.decide.checks import undecidable
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.decide import decide
from armstream.decide.privacy import only_declared, with_declared_features
from armstream.decide.reading import RawContext, read_context
from armstream.decide.repeats import answer_repeat, arms_of, is_mixed
from armstream.decide.store import Loaded
from armstream.decide.values import with_read_values, with_values
from armstream.formats.records import Refused
from armstream_producers.client.events import encode
from armstream_producers.client.local.state import LocalState
from armstream_producers.client.sending.sender import Sender
from armstream_schemas import Context, DeadLetter, Decision, Experiment, OfferedArm
from armstream_schemas.events import Decided


class LocalDecider:
    """Decides for any thread of the application. An id that is still open is a repeat."""

    def __init__(self, state: LocalState) -> None:
        self.state = state

    def decide(self, context: Context, sender: Sender) -> Decision | None:
        """The decision, or None if the worker must decide. Raises Refused."""
        state = self.state
        with state.lock:
            loaded = state.model(context.experiment)
            if loaded is None:
                return None
            entry, now = loaded.entry, time.time_ns() // 1_000_000
            checked = _checked(context, entry.experiment)
            key = entry.name, checked.id
            if kept := state.open_ids.first(entry.name, checked.id, now):
                first, top_of_offer = kept
                first_offer = top_of_offer + arms_of(first)
                decision = answer_repeat(entry, first, checked.arms, now, first_offer)
                if is_mixed(first, decision) or decision.reason != first.reason:
                    sender.send_context(key, _logged(checked, decision, entry, now), now)
            else:
                decision = self._draw(checked, loaded, now)
                sender.send_decision(key, _logged(checked, decision, entry, now), now)
                # Under `arms: any`, these are the baseline of a repeat that lists no arms.
                top = [] if entry.arms else (checked.arms or [])[: entry.terms.positions]
                state.open_ids.add(entry, decision, top)
        decision.meta, values = context.meta, entry.experiment.values
        return with_read_values(decision, values) if values else decision

    def as_kept(self, context: Context) -> bytes:
        """A context's JSON for the worker, less what its experiment does not keep. Raises Refused.

        The names of the dropped features stay, so that the worker can count them.
        """
        entry, value = self.state.entry(context.experiment), encode(context)
        if entry is None or entry.experiment.keep_features == "all":
            return value
        return with_declared_features(value, entry.experiment, keep_names=True)

    def remember_answer(self, answer: Future[Decision | DeadLetter]) -> None:
        """A round trip's decision holds too, should its id come again and be decided here."""
        decision = answer.result()
        # A repeat may have been given another arm than the first decision's.
        if isinstance(decision, Decision) and decision.reason != "substitute":
            with self.state.lock:
                ids, entry = self.state.open_ids, self.state.entry(decision.experiment)
                if entry and not ids.first(entry.name, decision.id, decision.time):
                    ids.add(entry, replace(with_values(decision, {}), meta=None), [])

    def forget(self, context: Context) -> None:
        """Forget a decision that nobody saw. If its id comes again, the worker must hear of it."""
        with self.state.lock:
            self.state.open_ids.forget(context.experiment, str(context.id))

    def _draw(self, context: RawContext, loaded: Loaded, now: int) -> Decision:
        """Raises Refused."""
        entry = loaded.entry
        contexts = Contexts(
            entry.name,
            [context.id],
            [context.features],
            [context.arms],
            [context.unit],
            [context.meta],
            [context.item] if context.item else [],
            [context.arm_features] if context.arm_features else [],
        )
        if refusals := undecidable(entry, contexts, now):
            # The refusal is shared, and raising it would make it keep each caller's frames.
            raise Refused(refusals[0].reason, refusals[0].detail)
        drawn = self._choose(contexts, loaded, now)
        action, chance = drawn.actions[0], drawn.probabilities[0]
        return Decision(
            id=context.id,
            experiment=entry.name,
            arm=drawn.arms[0] or None,
            probability=None if action else chance,
            action=action,
            density=chance if action else None,
            reason=drawn.reasons[0],
            epoch=entry.terms.epoch,
            model=loaded.version,
            time=now,
            locked_until=drawn.locked_until[0],
            item=context.item,
            ranking=drawn.rankings[0] if drawn.rankings else None,
        )

    def _choose(self, contexts: Contexts, loaded: Loaded, now: int) -> Decisions:
        """Decide for one context that is not `undecidable`, and count it against any limit."""
        drawn = decide(loaded.entry, contexts, loaded.model, now, crowd=loaded.crowd(1))
        if loaded.entry.experiment.limited and drawn.reasons[0] != "excluded":
            loaded.model.spending.served({drawn.arms[0]: 1}, now)
        return drawn


def _checked(context: Context, experiment: Experiment) -> RawContext:
    """The context as the worker would read and keep it, with JSON for features. Raises Refused."""
    given, arms = context.features, context.arms
    has_no_json = given is None and arms is None and context.meta is None
    if has_no_json and context.unit is None and context.item is None:
        return RawContext(str(context.id), context.experiment)
    checked = read_context(encode(context))
    if experiment.keep_features == "declared":
        if given and not given.keys() <= experiment.features.keys():
            checked.features = only_declared(checked.features, experiment.features, keep_names=True)
        if checked.arm_features:
            checked.arm_features = {
                arm: only_declared(features, experiment.arm_features, keep_names=True)
                for arm, features in checked.arm_features.items()
            }
    return checked


def _logged(context: RawContext, decision: Decision, entry: Entry, now: int) -> bytes:
    """The record for `contexts` that tells the worker what was served."""
    arms: Any = context.arms
    decided = Decided(
        now,
        decision.arm,
        decision.probability,
        decision.action,
        decision.density,
        decision.reason,
        entry.terms.epoch,
        decision.model,
        arms if entry.arms else None,
        decision.ranking,
    )
    features: Any = context.features
    arm_features: Any = context.arm_features
    if arm_features:
        arms = [OfferedArm(arm, arm_features[arm]) if arm in arm_features else arm for arm in arms]
    unit, meta, item = context.unit, context.meta, context.item
    return encode(Context(context.id, entry.name, features, arms, unit, meta, decided, item))
