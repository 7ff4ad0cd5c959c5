"""An experiment's status, as text."""

from armstream.admin.voids import in_words
from armstream.cli.commands.status_metrics import show_metrics
from armstream.cli.terminal import output
from armstream.results.figures import (
    duration,
    figure,
    moment,
    odds,
    percent,
    winner_name,
    with_interval,
)
from armstream.results.health import SourceStatus
from armstream.results.lift_words import interval_words, relative_lift
from armstream.results.status import Status

_CHANGES = 10


def show(it: Status, now: int) -> None:
    if it.unreadable:
        output.say(f"{it.name}: {it.policy}, its model CANNOT BE OPENED: {it.unreadable}")
        return
    learned = "no worker has learned anything yet"
    if it.updated:
        learned = f"model {it.model}, {duration(max(now - it.updated, 0))} old"
    output.say(f"{it.name}: {it.policy}{', PAUSED' if it.paused else ''}, {learned}")
    if guards := " and ".join(stop.metric for stop in it.stops):
        output.say(f"STOPPED by the guard on {guards}, until `armstream resume {it.name}`.")
    if it.concluded:
        winner = winner_name(it.concluded.winner)
        when = "once it is no longer paused, " * it.paused
        who = "everyone" if it.rollout == 1 else "everyone who takes part"
        output.say(f"CONCLUDED at {it.concluded.time}: {when}{who} gets {winner}.")
        output.say("Arms and lift are as they stood then. Regret goes on.")
    output.say()
    _show_arms(it)
    output.say()
    show_metrics(it)
    for label, text in _lines(it, now):
        output.say(f"{label:<14}{text}")
    for limit in it.limits:
        output.say(f"{'limit':<14}{limit.metric}: {limit.amount_words}. {limit.detail_words}")
    for problem in it.problems:
        output.say(f"{'PROBLEM':<14}{problem.words}")


def _show_arms(it: Status) -> None:
    heads = ["arm", "pulls", "share", "outcomes", "mean reward"]
    rows = [
        [
            (arm.name or ("(other arms)" if len(it.arms) > 1 else "(all)"))
            + ("" if arm.eligible else " (not eligible)"),
            f"{arm.pulls:,}",
            f"{arm.share:.1%}",
            f"{arm.outcomes:,}",
            figure(arm.mean_reward),
        ]
        for arm in it.arms
    ]
    for head, shares, write in (
        ("chance best", [arm.chance_best for arm in it.arms], odds),
        ("best for contexts", [arm.best_for for arm in it.arms], percent),
    ):
        if any(shares):
            heads.append(head)
            for row, share in zip(rows, shares, strict=True):
                row.append("-" if share is None else write(share))
    output.print_table(heads, rows)


def _lines(it: Status, now: int) -> list[tuple[str, str]]:
    join, lines = it.join, [("verdict", it.verdict.sentence)]
    lines += [*(("", detail) for detail in it.verdict.details), ("regret", _regret(it, now))]
    if it.holdout:
        lines += [("" if at else "lift", line) for at, line in enumerate(_lift(it))]
    if it.rollout < 1 or it.excluded:
        excluded = f"{it.excluded:,} excluded decisions got the baseline, and are in no result"
        lines.append(("rollout", f"{it.rollout * 100:g}% of units take part; {excluded}"))
    for place, change in enumerate(it.changes[:_CHANGES]):
        lines.append(("" if place else "changes", change.words))
    closed = f"{join.rewarded:,} rewarded, {join.defaulted:,} defaulted"
    lost = f"{join.unmatched:,} unmatched, {join.late:,} late, {join.clipped:,} clipped"
    if join.delayed:
        lost += f"; {join.delayed:,} reached Kafka after their grace"
    lines += [
        ("decisions", f"{closed}, {join.not_shown:,} not shown, {join.pending:,} pending"),
        (
            "rewards",
            f"{join.credited:,} joined, {join.without_decision:,} without a decision, {lost}",
        ),
        *(("source", f"{source.name}: {_fates(source)}") for source in it.sources),
    ]
    if join.delay_ms:
        delays = ", ".join(f"{point} {duration(ms)}" for point, ms in join.delay_ms.items())
        lines.append(("reward delay", f"{delays}; the window is {duration(join.window_ms)}"))
    if join.dead_letters:
        counts = (f"{count:,} {reason}" for reason, count in sorted(join.dead_letters.items()))
        lines.append(("dead letters", ", ".join(counts)))
    for place, ignored in enumerate(it.ignored):
        lines.append(("" if place else "ignored", f"{ignored.how_often}: {ignored.words}"))
    if it.voided:
        lines.append(("voided", f"{it.voided_outcomes:,} outcomes so far count nowhere:"))
        lines += [("", in_words(period)) for period in it.voided]
    if it.relearned:
        lines.append(("relearned", f"{duration(max(now - it.relearned, 0))} ago"))
    if it.warm_start_rows:
        lines.append(("warm start", f"{it.warm_start_rows:,} rows"))
    return lines + [("" if at else "splits", split) for at, split in enumerate(it.splits)]


def _fates(it: SourceStatus) -> str:
    if not it.read:
        return "nothing read yet"
    used = f"{it.decided:,} decided" if it.decided else f"{it.credited:,} credited"
    return (
        f"{it.read:,} read, {it.filtered:,} filtered out, {used}, {it.duplicate:,} duplicates, "
        f"{it.dead_letter:,} dead letters, {it.without_decision:,} without a decision"
    )


def _regret(it: Status, now: int) -> str:
    regret = it.regret
    if regret.estimate is None:
        parts = ["no estimate yet"]
    elif regret.lower is None:
        since = f" in the last {duration(max(now - regret.since, 0))}" if regret.since else ""
        parts = [f"estimated {figure(regret.estimate)}{since}, by what the model knows"]
    else:
        interval = f"90% interval {figure(regret.lower)} to {figure(regret.upper)}"
        parts = [f"estimated {figure(regret.estimate)} ({interval})"]
    known = {"true pseudo": regret.pseudo, "true raw": regret.raw, "bound": regret.bound}
    parts += [f"{kind} {figure(value)}" for kind, value in known.items() if value is not None]
    return "; ".join(parts)


def _lift(it: Status) -> list[str]:
    if (lift := it.lift) is None:
        return ["not yet: it needs outcomes both inside and outside the holdout"]
    if lift.doubt:
        verdict = "NO VERDICT"
    elif lift.lower is None or lift.upper is None:
        verdict = "too few units for an interval"
    elif lift.lower <= 0 <= lift.upper:
        verdict = "no clear difference yet"
    else:
        verdict = "better than the holdout" if lift.lower > 0 else "WORSE than the holdout"
    share = f", or {interval_words(lift)}" if relative_lift(lift) else ""
    lines = [
        f"{with_interval(lift.value, lift.lower, lift.upper)} per decision{share}: {verdict}",
        f"mean reward {figure(lift.policy_mean)}, against {figure(lift.holdout_mean)} in "
        f"{lift.holdout_outcomes:,} held-out outcomes",
    ]
    if lift.recent_since:
        lines.append(f"since {moment(lift.recent_since)}: {interval_words(lift.recent)}")
    return lines
