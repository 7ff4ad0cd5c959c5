"""`armstream evaluate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from armstream.cli import log_options
from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream.cli.terminal.figures import figure
from armstream_schemas import Connection, load_experiments

if TYPE_CHECKING:
    from armstream.analysis.evaluate.replay import Evaluation
    from armstream.analysis.evaluate.values import Estimate


@with_settings
def evaluate(
    connection: Connection,
    source: log_options.LogSource,
    policy: Annotated[
        list[str] | None, Option(metavar="NAME", help="A candidate policy. Repeatable.")
    ] = None,
    candidates: Annotated[
        Path | None, Option(metavar="FILE", help="An experiment file: each entry is a candidate.")
    ] = None,
    feature: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A feature's column. Repeatable. Default: all of `features`."),
    ] = None,
    experiment: log_options.Of = None,
    since: log_options.Since = None,
    arm_column: log_options.ArmColumn = None,
    reward_column: log_options.RewardColumn = None,
    probability_column: log_options.ProbabilityColumn = None,
    time_column: log_options.TimeColumn = None,
    json: Json = False,
) -> None:
    """Estimate from logged outcomes what each arm, and other policies, would have earned."""
    from armstream.analysis.evaluate import replay as evaluating
    from armstream.analysis.evaluate.setup import candidates_of, experiment_of
    from armstream.analysis.logs.outcome import Columns

    from_file = load_experiments(candidates) if candidates else {}
    features = {name: kind for it in from_file.values() for name, kind in it.features.items()}
    columns = Columns(
        arm_column,
        reward_column,
        probability_column,
        time_column,
        features={**dict.fromkeys(feature or ()), **features},
        arms=[arm for it in from_file.values() for arm in it.arm_names],
    )
    log = log_options.read_log(connection, source, columns, experiment, since)
    evaluating.prepare(log)
    live = None
    if log_options.is_topic(connection, source):
        from armstream_producers.registry import read_experiments

        live = read_experiments(connection).get(log.rows[0].experiment or "")
    base = experiment_of(log, live, feature or ())
    for name, candidate in from_file.items():
        log.note_unmatched_features(candidate, f"the candidate {name!r}")
    result = evaluating.evaluate(log, base, candidates_of(base, policy or (), from_file))
    for note in result.notes:
        output.note(f"note: {note}")
    if json:
        output.print_json(result)
    else:
        _show(result)


def _show(result: "Evaluation") -> None:
    from armstream.analysis.logs.log import listing

    output.say(f"{result.rows:,} rows, with a mean reward of {_reward(result.logged)}")
    if result.left_out:
        output.say(f"left out: {listing(result.left_out)}")
    output.say(f"features: {', '.join(result.features) or 'none; --feature names their columns'}")
    output.say("Estimated mean reward, with 95% intervals:")
    output.say()
    warnings = list(dict.fromkeys(text for it in result.results for text in it.warnings))
    output.print_table(
        ["policy", "IPS", "self-normalised", "doubly robust", "effective rows", "warnings"],
        [
            [
                f"always {it.policy}" if it.kind == "arm" else it.policy,
                *map(_interval, (it.ips, it.snips, it.dr)),
                f"{it.effective_rows:,.0f}",
                " ".join(f"({warnings.index(text) + 1})" for text in it.warnings),
            ]
            for it in result.results
        ],
    )
    for number, text in enumerate(warnings, start=1):
        output.say(f"warning ({number}): {text}")


def _interval(estimate: "Estimate | None") -> str:
    if estimate is None:
        return "unknown"
    return f"{_reward(estimate.value)} ({_reward(estimate.lower)} to {_reward(estimate.upper)})"


def _reward(value: float) -> str:
    """Three significant digits, however small the unit is."""
    return figure(value) if abs(value) >= 1 else f"{value + 0:.3g}"
