"""Which rows of a log can teach an experiment."""

from armstream.formats.updates import OVERRULED
from armstream.offline.logs.log import Log, quoted
from armstream.offline.logs.outcome import LoggedOutcome
from armstream.offline.logs.weights import weigh_as
from armstream_schemas import Experiment, Feature
from armstream_schemas.times import duration_ms


def prepare(log: Log, name: str, experiment: Experiment) -> None:
    """Keep the rows that can teach the experiment, in order of time. Raises ArmstreamError."""
    log.drop_void(experiment)
    weigh_as(log, experiment)
    _one_arm_a_row(log, experiment)
    log.drop(
        "of the live epoch",
        lambda row: row.epoch == experiment.epoch and row.experiment in (name, None),
    )
    log.drop_unusable("holdout", *OVERRULED)
    if experiment.per_item:
        log.need_items("an experiment with per_item")
    if experiment.actions:
        log.drop("with other actions", lambda row: not _has_actions(row, experiment))
    elif any(row.action and not row.arm for row in log.rows):
        raise log.error("has continuous actions, and the experiment has arms")
    elif log.rows and not {row.arm for row in log.rows} & known_arms(log, experiment):
        raise log.error(f"has none of the experiment's arms; its first is {log.rows[0].arm!r}")
    if not log.rows and "of the live epoch" not in log.left_out:
        raise log.error("has no row that can teach")
    _check_rewards(log, experiment)
    untimed = sum(row.time is None for row in log.rows)
    if 0 < untimed < len(log.rows):
        raise log.error(f"{untimed:,} rows have no time; give one for every row, or for none")
    if untimed and any(isinstance(it, Feature) and it.cycle for it in experiment.features.values()):
        raise log.error("a cycle feature needs the rows' times; name them with --time-column")
    log.rows.sort(key=lambda row: row.time or 0)
    if unknown := {row.arm for row in log.rows} - known_arms(log, experiment):
        log.notes.append(f"the experiment has no arm {quoted(unknown)}")
    if log.rows:
        log.note_unmatched_features(experiment)


def _one_arm_a_row(log: Log, experiment: Experiment) -> None:
    if experiment.positions > 1:
        log.need_positions("an experiment with positions")
    if any(row.position is not None for row in log.rows):
        log.drop("with no position", lambda row: row.position is None)
    log.rows = [placed for row in log.rows for placed in row.by_position()]
    log.drop(
        "in positions that the experiment lacks",
        lambda row: (row.position or 0) >= experiment.positions,
    )


def known_arms(log: Log, experiment: Experiment) -> set[str]:
    if experiment.any_arms:
        return {row.arm for row in log.rows}
    return set(experiment.arm_names or [""])


def note_old_items(log: Log, experiment: Experiment, now: int) -> None:
    """Point out items that have been quiet for longer than the experiment remembers one."""
    if not (settings := experiment.item_settings):
        return
    latest = {row.item: row.time or now for row in log.rows}
    if old := sum(time < now - duration_ms(settings.forget_after) for time in latest.values()):
        log.notes.append(
            f"{old:,} of {len(latest):,} items have no row in the last {settings.forget_after}, "
            "so they will be forgotten; see per_item.forget_after"
        )


def _has_actions(row: LoggedOutcome, experiment: Experiment) -> bool:
    action = row.action or {}
    return all(
        name in action and limit.min <= action[name] <= limit.max
        for name, limit in experiment.actions.items()
    )


def _check_rewards(log: Log, experiment: Experiment) -> None:
    low, high = experiment.reward.bounds
    outside = [row.reward for row in log.rows if not low <= (row.reward or 0) <= high]
    if outside and experiment.reward.range is None:
        raise log.error(f"the reward {outside[0]:g} is outside [0, 1]; declare reward.range")
    if outside:
        log.notes.append(f"{len(outside):,} rewards are clipped to the range")
