"""From a log, and what the user asked of it, to an evaluation."""

from armstream.csv.values import same_name
from armstream.offline.evaluate.replay import evaluate
from armstream.offline.evaluate.rounds import join_positions, prepare
from armstream.offline.evaluate.setup import Question, Setup
from armstream.offline.evaluate.values import Evaluation
from armstream.offline.logs.log import Log
from armstream.offline.logs.weights import reweigh, weigh_as
from armstream_schemas import ArmstreamError, Experiment


def answer(log: Log, question: Question, live: Experiment | None = None) -> Evaluation:
    """Raises ArmstreamError."""
    for name in log.passed_over:
        log.notes.append(f"the column {name!r} is not read; --{same_name(name)}-column reads it")
    for experiment in filter(None, [live, *question.from_file.values()]):
        log.drop_void(experiment)
    _weigh(log, question, live)
    _read_positions(log, question)
    candidates = {f"the candidate {name!r}": own for name, own in question.from_file.items()}
    experiments = candidates | ({"the experiment": live} if live else {})
    by_item = ["--item-column"] * question.by_item
    by_item += [called for called, experiment in experiments.items() if experiment.per_item]
    if by_item:
        log.need_items(by_item[0])
    prepare(log)
    for called, candidate in candidates.items():
        log.note_unmatched_features(candidate, called)
    setup = Setup(log, question, live)
    marginal = question.probabilities == "marginal"
    return evaluate(log, setup.base, setup.candidates(), marginal=marginal)


def _weigh(log: Log, question: Question, live: Experiment | None) -> None:
    """Give all rows one objective: the candidates', or the live one, and then --weight on top."""
    weighted = [candidate for candidate in question.from_file.values() if candidate.weights]
    if any(candidate.weights != weighted[0].weights for candidate in weighted):
        raise ArmstreamError(
            "the candidates give their metrics different weights, so their rewards cannot be "
            "compared; evaluate them one at a time"
        )
    if chosen := (weighted[0] if weighted else live):
        weigh_as(log, chosen, question.weights)
    elif question.weights:
        reweigh(log, question.weights)
    if len({frozenset((row.weights or {}).items()) for row in log.rows}) > 1:
        log.notes.append("its rewards were made under different weights; give them with --weight")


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
