"""From a log, and what the user asked of it, to an evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from armstream.csv.values import same_name
from armstream.offline.evaluate import replay, setup
from armstream.offline.evaluate.offers import replay as offer_replay
from armstream.offline.evaluate.offers import setup as offer_setup
from armstream.offline.evaluate.rounds import fill_menus, join_positions
from armstream.offline.evaluate.values import Evaluation
from armstream.offline.logs.log import Log
from armstream_schemas import Experiment


@dataclass(frozen=True)
class Question:
    policies: Sequence[str] = ()
    from_file: Mapping[str, Experiment] = field(default_factory=dict)
    # The features to use. With none named, they are the live experiment's, or all of the log's.
    features: Sequence[str] = ()
    arm_features: Sequence[str] = ()
    by_item: bool = False
    # What they are in a log with a row for each position.
    probabilities: Literal["marginal", "conditional"] | None = None


def answer(log: Log, question: Question, live: Experiment | None = None) -> Evaluation:
    """Raises ArmstreamError."""
    for name in log.passed_over:
        log.notes.append(f"the column {name!r} is not read; --{same_name(name)}-column reads it")
    _read_positions(log, question)
    experiments = {f"the candidate {name!r}": it for name, it in question.from_file.items()}
    experiments |= {"the experiment": live} if live else {}
    by_item = ["--item-column"] * question.by_item
    by_item += [called for called, it in experiments.items() if it.per_item]
    if by_item:
        log.need_items(by_item[0])
    replay.prepare(log)
    for name, candidate in question.from_file.items():
        log.note_unmatched_features(candidate, f"the candidate {name!r}")

    written = question.from_file.values()
    if not (by_item or offer_setup.has_offers(log, live, written, question.policies)):
        base = setup.experiment_of(log, live, question.features)
        candidates = setup.candidates_of(base, question.policies, question.from_file)
        return replay.evaluate(log, base, candidates)
    fill_menus(log, live.arm_names if live else ())
    names = question.features, question.arm_features
    settings = offer_setup.settings_of(log, live, *names, bool(by_item))
    base = offer_setup.fitted(log, settings, None)
    candidates = offer_setup.candidates_of(
        log, settings, base, question.policies, question.from_file
    )
    marginal = question.probabilities == "marginal"
    return offer_replay.evaluate(log, base, candidates, marginal=marginal)


def _read_positions(log: Log, question: Question) -> None:
    """No row shows which kind its probability is, and a wrong guess gives a wrong value."""
    if all(row.position is None for row in log.rows):
        if question.probabilities == "marginal" and log.positions():
            raise log.error("has whole rankings, whose probabilities are not marginal")
        if question.probabilities and not log.positions():
            raise log.error("--probabilities needs positions; give --position-column")
        return
    log.drop("with no position", lambda row: row.position is None)
    if question.probabilities is None:
        raise log.error(
            "has a row for each position, so say what its probabilities are: --probabilities "
            "marginal (as in the Open Bandit files) or conditional (given the positions above, "
            "as in armstream's outcomes)"
        )
    if question.probabilities == "conditional":
        join_positions(log)
