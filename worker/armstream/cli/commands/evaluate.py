"""`armstream evaluate`"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from armstream.cli import log_options
from armstream.cli.options import Json, with_settings
from armstream.cli.terminal import output
from armstream.results.figures import figure
from armstream_schemas import ArmstreamError, Connection, limits, load_experiments

if TYPE_CHECKING:
    from armstream.offline.evaluate.values import Estimate, Evaluation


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
    arm_feature: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The column of an arm's feature. Repeatable."),
    ] = None,
    probabilities: Annotated[
        Literal["marginal", "conditional"] | None,
        Option(
            metavar="KIND",
            help="For a log with a row for each position: marginal, or conditional on those above.",
        ),
    ] = None,
    weight: Annotated[
        list[str] | None,
        Option(metavar="METRIC=W", help="Value the log with this weight for a metric. Repeatable."),
    ] = None,
    experiment: log_options.Of = None,
    since: log_options.Since = None,
    arm_column: log_options.ArmColumn = None,
    reward_column: log_options.RewardColumn = None,
    probability_column: log_options.ProbabilityColumn = None,
    time_column: log_options.TimeColumn = None,
    item_column: log_options.ItemColumn = None,
    position_column: log_options.PositionColumn = None,
    json: Json = False,
) -> None:
    """Estimate from logged outcomes what each arm, and other policies, would have earned."""
    from armstream.offline.evaluate.run import answer
    from armstream.offline.evaluate.setup import Question
    from armstream.offline.logs.columns import Columns

    from_file = load_experiments(candidates) if candidates else {}
    weights = dict(map(_read_weight, weight or ()))
    is_topic = log_options.is_topic(connection, source)
    columns = Columns(
        arm_column,
        reward_column,
        probability_column,
        time_column,
        item_column,
        position_column,
        # Whether the topic's experiment has items is known only once its rows have named it.
        also=["item"] * is_topic + ["id"] * (probabilities == "conditional"),
        features=dict.fromkeys(feature or ()),
        arm_features=dict.fromkeys(arm_feature or ()),
        metrics=list(weights),
    )
    for candidate in from_file.values():
        columns = columns.for_experiment(candidate)
    log = log_options.read_log(connection, source, columns, experiment, since)
    live = None
    if is_topic and log.rows:
        from armstream.admin.experiments import read_experiments

        live = read_experiments(connection).get(log.rows[0].experiment or "")
    question = Question(
        policy or (),
        from_file,
        feature or (),
        arm_feature or (),
        bool(item_column),
        probabilities,
        weights,
    )
    result = answer(log, question, live)
    for note in result.notes:
        output.note(f"note: {note}")
    if json:
        output.print_json(result)
    else:
        _show(result)


def _read_weight(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    with suppress(ValueError):
        if name and abs(float(number)) <= limits.REWARD_SIZE:
            return name, float(number)
    raise ArmstreamError(f"--weight {text!r:.80}: give a metric and a number, as in discount=-2")


def _show(result: "Evaluation") -> None:
    from armstream.offline.logs.log import listing

    is_ranking = bool(result.scope)
    each = " for a whole ranking" * is_ranking
    output.say(f"{result.rows:,} rows, with a mean reward of {_reward(result.logged)}{each}")
    if result.left_out:
        output.say(f"left out: {listing(result.left_out)}")
    output.say(f"features: {', '.join(result.features) or 'none; --feature names their columns'}")
    if result.arm_features:
        output.say(f"arm features: {', '.join(result.arm_features)}")
    for sentence in result.scope:
        output.say(sentence)
    output.say("Estimated mean reward, with 95% intervals:")
    output.say()
    warnings = list(dict.fromkeys(text for it in result.results for text in it.warnings))
    output.print_table(
        [
            "policy",
            *["position"] * is_ranking,
            "IPS",
            "self-normalised",
            "doubly robust",
            "effective rows",
            "warnings",
        ],
        [
            [
                f"always {it.policy}" if it.kind == "arm" else it.policy,
                *[it.position or "all"] * is_ranking,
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
