"""`armstream simulate`: race policies in a simulated world, with no Kafka."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from armstream.cli.options import Json, WorldChange
from armstream.cli.terminal import output
from armstream_schemas import ArmstreamError

if TYPE_CHECKING:
    from armstream.offline.simulation.race import Result, Simulation
    from armstream_producers.worlds import World

_MOST_ROUNDS, _MOST_RUNS, _LARGEST_BATCH = 10**9, 10_000, 100_000
_RUNS = 10
_VARIANTS = "Variants"
# After \b the lines stay as they are, so no name is broken at its hyphen.
_WORLDS = """\b
a, b, smooth, noisy, linear, price, price-grid.
Variants: delayed, uneven, drift, weekly,
sleeping, mortal, returning.
Items: headlines, prices, prices-alike,
prices-unrelated.
Arm features: products.
Rankings: shelf, shelf-plain.
Rewards by unit: coupon. Metrics: margin.
For --change: clicks, payments, cards,
baskets, regulars."""


def simulate(
    means: Annotated[
        str | None, Option(metavar="LIST", help="Each arm's chance of paying 1, as in 0.9,0.8,0.8.")
    ] = None,
    world: Annotated[str | None, Option(metavar="NAME", help=_WORLDS)] = None,
    data: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A CSV file with a --label column, or one of test_id, impressions and clicks.",
        ),
    ] = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that holds each row's class.")
    ] = None,
    per_item: Annotated[
        bool,
        Option("--per-item", help="Play the past tests of --data as items of one experiment."),
    ] = False,
    change: WorldChange = None,
    policy: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A name, or one with options as in epsilon-greedy:k=50. Repeat it to compare.",
            show_default="the world's default; with items or rankings, all that can serve it",
        ),
    ] = None,
    rounds: Annotated[
        int | None,
        Option(
            min=1,
            max=_MOST_ROUNDS,
            metavar="N",
            help="The length of a run.",
            show_default="the world's own",
        ),
    ] = None,
    runs: Annotated[
        int | None,
        Option(
            min=1,
            max=_MOST_RUNS,
            metavar="N",
            help="Runs to average.",
            show_default=f"{_RUNS}; 1 for past tests",
        ),
    ] = None,
    seed: Annotated[
        int, Option(min=0, metavar="N", help="The same seed gives the same result.")
    ] = 0,
    delay: Annotated[
        int | None,
        Option(
            min=0,
            max=10**7,
            metavar="ROUNDS",
            help="Rounds from a decision until it teaches: the window.",
        ),
    ] = None,
    batch: Annotated[
        int | None,
        Option(
            min=1,
            max=_LARGEST_BATCH,
            metavar="N",
            help="Decisions drawn from one model.",
            show_default="1% of the rounds so far, up to 50",
        ),
    ] = None,
    min_exploration: Annotated[
        float | None,
        Option(metavar="SHARE", help="The share spread evenly over the arms.", show_default="0.01"),
    ] = None,
    holdout: Annotated[
        float | None, Option(metavar="SHARE", help="The share that is given the baseline.")
    ] = None,
    rollout: Annotated[
        float | None,
        Option(metavar="SHARE", help="The share that takes part. The rest are in no figure."),
    ] = None,
    at_most: Annotated[
        list[str] | None,
        Option(metavar="METRIC=N", help="Limit a mean, or a total as in discount=500/1h."),
    ] = None,
    min_share: Annotated[
        list[str] | None, Option(metavar="ARM=SHARE", help="The least that an arm gets.")
    ] = None,
    max_share: Annotated[
        list[str] | None, Option(metavar="ARM=SHARE", help="The most that an arm gets.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw regret into a .png, .svg or .pdf.")
    ] = None,
    learn: Annotated[
        Literal["at_close", "early"],
        Option(
            metavar="WHEN",
            help="at_close, or early: from rewards as they come.",
            rich_help_panel=_VARIANTS,
        ),
    ] = "at_close",
    reward_delay: Annotated[
        float | None,
        Option(
            metavar="ROUNDS",
            help="Mean rounds until a reward comes.",
            show_default="--delay / 16",
            rich_help_panel=_VARIANTS,
        ),
    ] = None,
    half_life: Annotated[
        str | None,
        Option(
            metavar="DURATION",
            help="Forget, as in 1h. A round is 1s; in weekly, 5m.",
            rich_help_panel=_VARIANTS,
        ),
    ] = None,
    lock: Annotated[
        str | None,
        Option(
            metavar="DURATION", help="How long a unit keeps its arm.", rich_help_panel=_VARIANTS
        ),
    ] = None,
    blind: Annotated[
        bool,
        Option(
            "--blind", help="Hide features, items, sleep and lifetimes.", rich_help_panel=_VARIANTS
        ),
    ] = False,
    notice_changes: Annotated[
        bool, Option(help="As an experiment's notice_changes.", rich_help_panel=_VARIANTS)
    ] = True,
    json: Json = False,
) -> None:
    """Run policies against a simulated world or a data file, and print or plot their regret."""
    from armstream.offline.simulation.race import Settings, Simulation, even_split, field_for

    if plot:
        from armstream.offline.simulation import plot as plotting

        plotting.check_target(plot)
    worlds = _worlds(means, world, data, label, per_item)
    if change:
        worlds = [steady.moving(change, rounds) for steady in worlds]
    settings = Settings(
        rounds=rounds,
        runs=runs or (1 if per_item or len(worlds) > 1 else _RUNS),
        seed=seed,
        batch=batch,
        delay=delay,
        reward_delay=reward_delay,
        min_exploration=min_exploration,
        learn=learn,
        half_life=half_life,
        lock=lock,
        blind=blind,
        notice_changes=notice_changes,
        holdout=holdout,
        rollout=rollout,
        at_most=at_most or (),
        min_share=min_share or (),
        max_share=max_share or (),
    )
    named = [Simulation(worlds, name, settings) for name in policy or ()]
    results = list(map(_play, named or field_for(worlds, settings)))
    seeds = [settings.seed_of(run) for run in range(settings.runs)]
    title = _title(results[0], data, len(worlds), settings.runs)
    even = even_split(worlds, rounds, seeds)
    _show(results, title, even and even * (1 if rollout is None else rollout), json)
    if plot:
        plotting.plot(results, output.plain(title), plot)
        output.note(f"drew {plot}")


def _play(simulation: "Simulation") -> "Result":
    from armstream.cli.terminal.progress import progress_of

    played, total = 0, simulation.total_rounds
    output.note(f"playing {simulation.name}: {total:,} rounds in all")
    with progress_of(simulation.name) as show:

        def advance(rounds: int) -> None:
            nonlocal played
            show(played := played + rounds, total)

        return simulation.play(advance)


def _worlds(
    means: str | None, world: str | None, data: Path | None, label: str | None, per_item: bool
) -> "list[World]":
    from armstream_producers.worlds import pick_world, read_tests

    worlds: list[World]
    if data is not None and means is world is label is None and not per_item:
        try:
            worlds = [*read_tests(data)]
        except ArmstreamError as error:
            advice = "without --label COLUMN, --data is a table of impressions and clicks"
            raise ArmstreamError(f"{error} ({advice})") from None
    else:
        worlds = [pick_world(means=means, world=world, data=data, label=label, per_item=per_item)]
    for note in worlds[0].notes:
        output.note(f"note: {note}")
    return worlds


def _title(result: "Result", data: Path | None, tests: int, runs: int) -> str:
    played = f"{result.rounds[-1]:,.0f} rounds, " + (
        f"mean of {runs} runs" if runs > 1 else "1 run"
    )
    if data is not None and tests > 1:
        return f"{data.name}: the average of {tests:,} tests, {played}"
    return f"{result.world if data else 'World ' + repr(result.world)}: {played}"


def _show(results: "list[Result]", title: str, even: float | None, json: bool) -> None:
    if json:
        fields: tuple[str, ...] = (
            "policy",
            "regret",
            "stderr",
            "bound",
            "reward",
            "shares",
            "world",
        )
        fields += ("metrics", "limits")
        rows = [{name: getattr(result, name) for name in fields} for result in results]
        output.print_json(
            {"results": rows, "rounds": round(results[0].rounds[-1]), "even_split": even}
        )
        return
    output.say(title)
    output.print_table(
        ["policy", "regret", "standard error", "bound", "mean reward", *results[0].metrics],
        [
            [
                result.policy,
                *map(_figure, (result.regret, result.stderr, result.bound)),
                *(f"{mean:.4f}" for mean in (result.reward, *result.metrics.values())),
            ]
            for result in results
        ],
    )
    for result in results:
        for metric, share in result.limits.items():
            output.say(f"{result.policy} spent {share:.1%} of the limit on {metric}.")
    if even is not None:
        output.say(f"An even split has a regret of {_figure(even)}.")


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}"
