"""Give each context its arm. The shard, the client and the simulator all decide here."""

from armstream.decide.catalog import Entry
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.holdout import is_held_out
from armstream.decide.seeds import SeededByIds
from armstream.formats.records import Refused
from armstream.model.model import Model
from armstream.model.sampler import Randomness

NO_ELIGIBLE_ARM = Refused("no_eligible_arm", "no arm is both offered and in the experiment now")


def without_an_arm(entry: Entry, contexts: Contexts, now: int) -> list[int]:
    """The rows that must be refused with NO_ELIGIBLE_ARM, and left out of `decide`."""
    if not entry.arms:
        return []
    available, offers = entry.available(now), contexts.arms
    if not available:
        return list(range(len(offers)))
    if offers.count(None) == len(offers):
        return []
    return [row for row, it in enumerate(offers) if it is not None and available.isdisjoint(it)]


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
    """Decide for contexts that each have an eligible arm. It changes nothing, and does no I/O.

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
    offered = contexts.arms if entry.arms and any(contexts.arms) else None
    rng = rng or SeededByIds(entry.name, experiment.epoch, contexts.ids)
    draw = model.decide(encoded, offered, now, rng, crowd)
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
    )
    if draw.actions is not None:
        names = experiment.actions
        decisions.actions = [dict(zip(names, it, strict=True)) for it in draw.actions.tolist()]
    if experiment.paused or experiment.holdout:
        _serve_baseline(entry, decisions, now)
    return decisions


def baseline(
    entry: Entry, offered: list[str] | None, now: int
) -> tuple[str, dict[str, float] | None] | None:
    """The arm and action of a pause or the holdout: the baseline, or else the first eligible arm.

    None if no arm is eligible.
    """
    experiment = entry.experiment
    if experiment.actions:
        return "", {name: experiment.baseline_action[name] for name in experiment.actions}
    eligible = entry.available(now)
    if offered is not None:
        eligible = eligible.intersection(offered)
    if experiment.baseline_arm in eligible:
        return experiment.baseline_arm, None
    return next(((arm, None) for arm in experiment.arm_names if arm in eligible), None)


def _serve_baseline(entry: Entry, decisions: Decisions, now: int) -> None:
    """A pause comes before the holdout, and both before the policy."""
    contexts, paused, share = decisions.contexts, entry.experiment.paused, entry.experiment.holdout
    for row, (id, unit) in enumerate(zip(contexts.ids, contexts.units, strict=True)):
        if (paused or is_held_out(entry.name, unit or id, share)) and (
            served := baseline(entry, contexts.arms[row], now)
        ):
            decisions.arms[row], decisions.actions[row] = served
            decisions.probabilities[row] = 1.0
            decisions.reasons[row] = "paused" if paused else "holdout"
