"""Add a period to an experiment's voided ones, or bring one back. No Kafka here."""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from armstream_schemas import ArmstreamError, Experiment, limits
from armstream_schemas.experiment_parts import Void


def period_of(start: int, until: int, arm: str | None = None) -> Void:
    """A period, with its times spelt in one way."""
    return Void(spelt(start), spelt(until), arm)


def spelt(time: int) -> str:
    """
    >>> spelt(1_798_639_200_000), spelt(1_798_639_200_250)
    ('2026-12-30T14:00:00Z', '2026-12-30T14:00:00.250Z')
    """
    moment = datetime.fromtimestamp(time / 1000, UTC).replace(tzinfo=None)
    return moment.isoformat(timespec="milliseconds").removesuffix(".000") + "Z"


def in_words(period: Void) -> str:
    served = f" that served {period.arm!r}" if period.arm else ""
    return f"the decisions{served} from {period.start} until {period.until}"


def with_void(experiment: Experiment, period: Void) -> Experiment:
    """It is unchanged if all of the period is void already."""
    left = [period]
    for void in experiment.voided:
        if void.arm in (None, period.arm):
            left = [part for whole in left for part in _outside(whole, void)]
    return _with(experiment, [*experiment.voided, period]) if left else experiment


def without_void(experiment: Experiment, period: Void) -> Experiment:
    """Bring back whatever is void within the period, or with an arm, what is void for that arm."""
    kept: list[Void] = []
    for void in experiment.voided:
        outside = list(_outside(void, period))
        if period.arm and not void.arm and outside != [void]:
            raise ArmstreamError(
                f"--arm: {in_words(void)} are void for every arm; bring them all back, and then "
                "void the arms that should stay out"
            )
        kept += outside if period.arm in (None, void.arm) else [void]
    return experiment if kept == experiment.voided else _with(experiment, kept)


def _outside(period: Void, other: Void) -> Iterator[Void]:
    """The parts of a period that lie before or after another."""
    (start, until), (cut_start, cut_until) = period.span, other.span
    if until <= cut_start or cut_until <= start:
        yield period
        return
    if start < cut_start:
        yield period_of(start, cut_start, period.arm)
    if cut_until < until:
        yield period_of(cut_until, until, period.arm)


def _with(experiment: Experiment, voided: list[Void]) -> Experiment:
    if len(voided) > limits.VOIDED_PERIODS:
        raise ArmstreamError(
            f"an experiment keeps at most {limits.VOIDED_PERIODS} voided periods; "
            "make room with --undo, for those whose outcomes Kafka no longer has"
        )
    return replace(experiment, voided=voided)
