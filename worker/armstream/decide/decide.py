"""Give each context its arm. The shard, the client and the simulator all decide here."""

from armstream.decide.baseline import baseline, stop_reason
from armstream.decide.catalog import Entry
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.holdout import is_held_out
from armstream.decide.seeds import SeededByIds
from armstream.model.model import Draw, Model
from armstream.model.offer_model import AnyModel, Offered, OfferModel
from armstream.model.sampler import Randomness


def decide(
    entry: Entry,
    contexts: Contexts,
    model: AnyModel,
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
    if isinstance(model, Model):
        offers = contexts.arms if entry.arms and any(contexts.arms) else None
        draw, rankings = model.decide(encoded, offers, now, rng, crowd), []
    else:
        offered = Offered(entry.eligible(contexts.arms, now), contexts.items, contexts.arm_features)
        rankings = model.decide(encoded, offered, now, rng)
        draw = Draw([it[0].arm for it in rankings], [it[0].probability for it in rankings])
    decisions = Decisions(
        contexts,
        entry.terms,
        [now] * count,
        draw.arms,
        draw.probabilities,
        ["policy"] * count,
        [version] * count,
        [None] * count,
        [None] * count,
        encoded,
        unreadable,
        rankings if experiment.positions > 1 else [],
    )
    if draw.actions is not None:
        names = experiment.actions
        decisions.actions = [dict(zip(names, it, strict=True)) for it in draw.actions.tolist()]
    if experiment.holdout or experiment.is_stopped:
        _serve_baseline(entry, decisions, now)
    if isinstance(model, OfferModel):
        add_shown_arms(decisions, model)
    return decisions


def add_shown_arms(decisions: Decisions, model: OfferModel) -> None:
    """Keep the features of the arms that were chosen, after those of the context."""
    arms = [[it.arm for it in ranking] for ranking in decisions.rankings]
    shown = Offered(arms or [[it] for it in decisions.arms], (), decisions.contexts.arm_features)
    positions = max(decisions.terms.positions, *map(len, shown.arms))
    decisions.encoded, unreadable = model.with_shown(decisions.encoded, shown, positions)
    decisions.unreadable += unreadable


def _serve_baseline(entry: Entry, decisions: Decisions, now: int) -> None:
    """A pause comes before the holdout, and both before the policy."""
    contexts, experiment = decisions.contexts, entry.experiment
    stopped, group = stop_reason(experiment), experiment.holdout_group or entry.name
    for row, (id, unit) in enumerate(zip(contexts.ids, contexts.units, strict=True)):
        if (stopped or is_held_out(group, unit or id, experiment.holdout)) and (
            served := baseline(entry, contexts.arms[row], now)
        ):
            decisions.arms[row], decisions.actions[row], ranking = served
            decisions.probabilities[row] = 1.0
            decisions.reasons[row] = stopped or "holdout"
            if ranking:
                decisions.rankings[row] = ranking
