"""Rows of a log as a model is taught them: one for each arm that was shown."""

from collections.abc import Sequence

from armstream.model import Model, Offers
from armstream.offline.logs.outcome import LoggedOutcome
from armstream.policies.arrays import Encoded


def encode_shown(model: Model, rows: Sequence[LoggedOutcome]) -> tuple[Encoded, int]:
    """The context's features and then the arm's, and how many values were unreadable."""
    times = [int(row.time or 0) for row in rows]
    x, unreadable = model.encode([row.features for row in rows], times)
    if not (rows and model.experiment.arm_features):
        return x, unreadable
    shown = Offers(x, [[row.arm] for row in rows], (), [row.features_by_arm() for row in rows])
    x, more = model.with_arm_features(shown, 1)
    return x, unreadable + more
