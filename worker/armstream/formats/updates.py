"""What shards tell a learner, through the `updates` topic."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from armstream.formats.chunks import Terms
from armstream.formats.history import History
from armstream.formats.records import Write
from armstream.formats.stored import unpack
from armstream_schemas.events import DeadLetterReason, PlacementOutcome, Reason, Status

# Decisions made for these reasons count as pending pulls, and their outcomes teach the policy.
TEACHING: frozenset[Reason] = frozenset({"policy", "locked"})
# Decisions made for these reasons are evidence neither for the policy nor for the holdout.
OVERRULED: frozenset[Reason] = frozenset({"paused", "concluded", "substitute", "excluded"})
# An id that returns gets the same draw. Ids are hashed into buckets, to measure what that does.
ID_BUCKETS = 64

# What became of an input record. Each that a source has `read` meets one of the other fates.
# A reward that found no decision and had reached Kafka after more than the grace is counted once
# more, as `delayed`, always under the source "".
Fate = Literal[
    "read", "filtered", "decided", "credited", "without_decision", "duplicate", "dead_letter",
    "delayed",
]  # fmt: skip
# Counts by source, and then by fate. The source "" is armstream's own topics.
Fates = dict[str, dict[Fate, int]]

# Where records come from: ("contexts", ""), ("rewards", ""), or ("source", its name).
Input = tuple[str, str]
# What was wrong with a record. A `tight` reward joined, but only just in time.
Cause = Literal[DeadLetterReason, "delayed", "without_decision", "tight"]

Section = Literal["features", "arm_features"]
# What contexts sent in vain: the name of an undeclared feature and None, or the name of a declared
# one and a category that it does not list. A name is "" if it may be personal, or had no room.
Ignored = tuple[Section, str, str | None]
IGNORED_NAMES = 50


def add_ignored(totals: dict[Ignored, int], counts: Mapping[Ignored, int]) -> None:
    """Add counts, and keep only the names that were seen last. The others are counted as ""."""
    for key in sorted(counts, key=counts.__getitem__):
        totals[key] = totals.pop(key, 0) + counts[key]
    if len(totals) <= IGNORED_NAMES:
        return
    named = [key for key in totals if (key[1] if key[2] is None else key[2])]
    for section, feature, category in named[:-IGNORED_NAMES]:
        rest = (section, "", None) if category is None else (section, feature, "")
        totals[rest] = totals.get(rest, 0) + totals.pop((section, feature, category))


class Fault(Struct, array_like=True):
    """Records with the same fault, and one of them in words. It quotes no feature, id or unit."""

    count: int
    example: str


class Opened(Struct, omit_defaults=True):
    """The decisions of one batch, counted by arm. Continuous arms, and items' own, are all ""."""

    time: int
    pulls: dict[str, int]
    teaching: dict[str, int]
    # Those whose context limited the arms, as `count_offers` counts them.
    offers: dict[str, int] = {}
    # The pulls that are a ranking's second position or lower, and so no decisions of their own.
    lower: int = 0
    # The pulls that the policy did not choose, such as the holdout's.
    overruled: dict[str, int] = {}
    # The decisions for units outside the rollout. They are in no other field, and in no `Closed`.
    excluded: int = 0
    # Only with a limit and features: each decision's arm, and its encoded features as in `Closed`.
    arms: list[str] = []
    features: bytes = b""


class Hints(Struct, omit_defaults=True):
    """How the scaled reward, or a metric, of still open decisions has changed."""

    arms: list[str] = []
    changes: list[float] = []
    times: list[int] = []


class SampledOffer(Struct, array_like=True):
    """What the context of one `row` offered. It stands for the rows from `start` up to `stop`."""

    start: int
    stop: int
    row: int
    arms: list[str] | None = None
    # A JSON object for each arm that was given features.
    arm_features: dict[str, bytes] = {}

    def after(self, rows: int) -> "SampledOffer":
        """The same offer, with so many more rows before it."""
        return replace(self, start=self.start + rows, stop=self.stop + rows, row=self.row + rows)


class Closed(Struct, omit_defaults=True):
    """Outcomes, one column a field. Rewards are in the user's units and not clipped."""

    arms: list[str] = []
    reasons: list[Reason] = []
    statuses: list[Status] = []
    rewards: list[float | None] = []
    times: list[int] = []
    delays: list[int | None] = []
    # Encoded features and, for continuous arms, actions in the user's units: float32, row by row.
    features: bytes = b""
    actions: bytes = b""
    # The sum of each decision's hints. Empty unless they were made under `learn: early`.
    hinted: list[float] = []
    # The holdout share that these were decided under and, if it is not 0, `unit_mark` of each.
    holdout: float = 0.0
    units: list[int] = []
    # True regret, summed over the `truths` outcomes that carried truth.
    truths: int = 0
    pseudo_regret: float = 0.0
    raw_regret: float | None = None
    # The rows whose id was served two arms. They count as outcomes, but are no evidence.
    mixed: list[int] = []
    # Each is empty unless the experiment has them.
    items: list[str] = []
    rankings: list[list[PlacementOutcome]] = []
    # For each metric that these were decided under, a float64 for each outcome, or NaN where it has
    # no value; and the same for each position of each ranking.
    metrics: dict[str, bytes] = {}
    placed_metrics: dict[str, bytes] = {}
    # For the contest among the arms, where one can win: each draw's probability or density as a
    # float32, a byte with its id's bucket and, once any context has limited the arms, the offers.
    probabilities: bytes = b""
    id_buckets: bytes = b""
    offers: list[list[str] | None] = []
    # For the regret estimate. Rows that none of these stands for had every arm on offer.
    sampled_offers: list[SampledOffer] = []
    # The rollout that these were decided under.
    rollout: float = 1.0

    def shown_rewards(self) -> NDArray[np.float64]:
        """Each outcome's reward, or NaN if it is null or the decision was not shown."""
        rewards = np.array(self.rewards, np.float64)
        if "not_shown" in self.statuses:
            rewards[[status == "not_shown" for status in self.statuses]] = np.nan
        return rewards

    def shown_metric(self, name: str) -> NDArray[np.float64]:
        """A metric's value for each outcome. It is NaN where there is none, or nobody saw it."""
        values = self.metric(name)
        if "not_shown" not in self.statuses:
            return values
        return np.where(np.array(self.statuses, object) == "not_shown", np.nan, values)

    def metric(self, name: str) -> NDArray[np.float64]:
        """A metric's value for each outcome, or NaN."""
        column = self.metrics.get(name)
        return np.frombuffer(column) if column else np.full(len(self.arms), np.nan)


class WholeOutcomes(Struct):
    """Records of `outcomes`, in place of `Closed` where another model may need to read them."""

    terms: Terms
    records: list[bytes]


class Update(Struct, omit_defaults=True, tag=True):
    """News of one experiment from one batch of a shard.

    It is used only by a model that continues its `lineage`.
    """

    experiment: str
    lineage: str
    shard: int
    batch: int
    opened: Opened | None = None
    hints: Hints | None = None
    closed: Closed | None = None
    dead_letters: dict[str, int] = {}
    fates: Fates = {}
    ignored: dict[Ignored, int] = {}
    time: int = 0
    faults: dict[tuple[Input, Cause], Fault] = {}
    # By limited metric. `hints` are for the reward, under `learn: early`.
    costs: dict[str, Hints] = {}
    outcomes: WholeOutcomes | None = None
    # The relearning for which this shard sends all outcomes whole, from this update on.
    relearning: int = 0

    @property
    def is_only_counts(self) -> bool:
        return not (self.opened or self.hints or self.closed or self.outcomes)


class Handover(Struct, tag=True):
    """Records of a standby, which a command asks the learner to write to `policies`.

    Its items come first. Then each `part` of its snapshot has a handover of its own.
    """

    experiment: str
    lineage: str
    relearning: int
    records: list[Write]
    part: int = 0
    parts: int = 0

    @property
    def is_last(self) -> bool:
        return self.part + 1 == self.parts


AnyUpdate = Update | History | Handover


def read_update(value: bytes | None) -> AnyUpdate:
    """Any record of `updates`."""
    return unpack(value or b"", AnyUpdate)  # type: ignore[arg-type]
