"""Give each context its arm. The shard, the client and the simulator all decide here."""

from armstream.decide.baseline import baseline, stop_reason
from armstream.decide.catalog import Entry
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.holdout import is_held_out, takes_part
from armstream.decide.seeds import SeededByIds
from armstream.model import Model, Offers
from armstream.model.sampler import Randomness


def decide(
    entry: Entry,
    contexts: Contexts,
    model: Model,
    now: int,
    rng: Randomness | None = None,
    *,
    version: int = 0,
    crowd: int = 0,
) -> Decisions:
    """Decide for contexts that are not `undecidable`. It changes nothing, and does no I/O.

    With no `rng`, each draw follows from the experiment, its epoch and the id. `version` is the
    model's. `crowd` is how many decisions all processes may make from this same model.

    >>> from armstream_schemas import parse_experiment
    >>> entry = Entry.of("headline", parse_experiment("headline", {"arms": ["short", "long"]}))
    >>> contexts = Contexts("headline", ["view-1"], [None], [["long"]], [None], [None])
    >>> decisions = decide(entry, contexts, Model(entry.experiment), now=0)
    >>> decisions.arms, decisions.probabilities
    (['long'], [1.0])
    """
    experiment, count = entry.experiment, len(contexts.ids)
    encoded, unreadable = model.encode(contexts.features, now)
    rng = rng or SeededByIds(entry.name, experiment.epoch, contexts.ids)
    offers = Offers(encoded, contexts.arms, contexts.items, contexts.arm_features)
    picks = model.draw(offers, now, rng, crowd)
    decisions = Decisions(
        contexts,
        entry.terms,
        [now] * count,
        picks.arms,
        picks.probabilities,
        ["policy"] * count,
        [version] * count,
        [None] * count,
        [None] * count,
        encoded,
        unreadable,
        list(picks.rankings),
    )
    if picks.actions is not None:
        names = experiment.actions
        decisions.actions = [dict(zip(names, row, strict=True)) for row in picks.actions.tolist()]
    if experiment.holdout or experiment.is_stopped or experiment.rollout < 1:
        _serve_baseline(entry, decisions, now)
    if experiment.limited:
        _stop_spending(entry, decisions, model.spending.affordable(decisions.arms, now), now)
    if experiment.arm_features:
        add_shown_arms(decisions, model)
    return decisions


def add_shown_arms(decisions: Decisions, model: Model) -> None:
    """Keep the features of the arms that were chosen, after those of the context."""
    if not model.experiment.arm_features:
        return
    arms = decisions.shown_arms()
    shown = Offers(decisions.encoded, arms, arm_features=decisions.contexts.arm_features)
    positions = max(decisions.terms.positions, *map(len, arms))
    decisions.encoded, unreadable = model.with_arm_features(shown, positions)
    decisions.unreadable += unreadable


def _stop_spending(entry: Entry, decisions: Decisions, affordable: int, now: int) -> None:
    """Past a period's total it is as in a pause, for the holdout too, so that the lift is fair."""
    for row in range(affordable, decisions.count):
        served = baseline(entry, decisions.contexts.arms[row], now, "paused")
        if served and decisions.reasons[row] != "excluded":
            decisions.arms[row], decisions.probabilities[row] = served.arm, 1.0
            decisions.reasons[row] = "paused"


def _serve_baseline(entry: Entry, decisions: Decisions, now: int) -> None:
    """A pause comes first, then the rollout, a conclusion, the holdout, and last the policy."""
    contexts, experiment, rollout = decisions.contexts, entry.experiment, entry.experiment.rollout
    stopped, group = stop_reason(experiment), experiment.holdout_group or entry.name
    for row, (id, unit) in enumerate(zip(contexts.ids, contexts.units, strict=True)):
        reason = stopped
        if rollout < 1 and not takes_part(entry.name, unit or id, rollout):
            reason = stop_reason(experiment, is_excluded=True)
        elif not stopped and is_held_out(group, unit or id, experiment.holdout):
            reason = "holdout"
        if reason and (served := baseline(entry, contexts.arms[row], now, reason)):
            decisions.arms[row], decisions.actions[row], ranking = served
            decisions.probabilities[row] = 1.0
            decisions.reasons[row] = reason
            if ranking:
                decisions.rankings[row] = ranking
