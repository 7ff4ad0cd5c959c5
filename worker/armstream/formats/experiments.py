"""An experiment as the `experiments` topic stores it: JSON, with every default spelt out."""

import zlib
from typing import Any

import msgspec

from armstream.formats.records import Headers
from armstream.formats.upgrade import TUNING_HEADER, is_spelt_out, upgrade
from armstream_schemas import ArmstreamError, Experiment
from armstream_schemas.resolve import model_basis

# Lists the keys that the definition gave, since the value spells out the defaults too.
GIVEN_HEADER = "armstream-given"
# With an experiment's name after it, this key announces a relearning. The value is its time.
RELEARNING_KEY = b"\xffrelearning/"
# The headers that `read_stored` looks at.
HEADERS = (GIVEN_HEADER, TUNING_HEADER)
# Clients of release 0.2.0 refuse a key that they do not know, so these defaults are not stored.
_LEFT_OUT = [
    ("first_categories", {}),
    ("goal", "reward"),
    ("notice_changes", True),
    ("metrics", {}),
    ("rollout", 1),
    ("resumed", {}),
    ("voided", []),
    ("relearned", 0),
]


class UnreadableExperiment(ArmstreamError):
    """A record that cannot be read here, and that must not be passed over as a mistake.

    It comes from a later release, or needs a policy that is not installed. To go on from the
    definition before it could miss a pause.
    """


def read_stored(name: str, value: bytes, headers: Headers | None = None) -> Experiment:
    """Check and resolve a record. Raises ArmstreamError, which may be an UnreadableExperiment."""
    found = dict(headers or ())
    given = frozenset((found.get(GIVEN_HEADER) or b"").decode(errors="replace").split())
    record = None
    try:
        record = msgspec.json.decode(value)
        tuning = msgspec.json.decode(found.get(TUNING_HEADER) or b"{}", type=dict[str, Any])
        return upgrade(name, record, tuning, given)
    except ArmstreamError as error:
        problem = str(error)
    except (ValueError, RecursionError) as error:
        problem = f"experiments.{name}: {error}"
    # `apply` checks what it writes, so a record of its own is never a mistake.
    if given or is_spelt_out(record) or (isinstance(record, dict) and record.get("paused")):
        raise UnreadableExperiment(problem)
    raise ArmstreamError(problem)


def write_stored(experiment: Experiment, given_keys: frozenset[str]) -> tuple[bytes, Headers]:
    """The value and the headers of a resolved experiment's record."""
    record = {
        key: value
        for key, value in msgspec.structs.asdict(experiment).items()
        if (key, value) not in _LEFT_OUT
    }
    if experiment.reward.guard is None:
        record["reward"] = msgspec.structs.asdict(experiment.reward)
        del record["reward"]["guard"]
    return msgspec.json.encode(record), [(GIVEN_HEADER, " ".join(sorted(given_keys)).encode())]


def lineage_of(experiment: Experiment) -> str:
    """The name of the model that a stored experiment needs.

    It is the epoch and a checksum, so that a program that publishes other features under the same
    epoch gets a fresh model instead of a broken one. After a relearning, it ends in its time.
    """
    basis = msgspec.json.encode(model_basis(experiment), order="deterministic")
    relearned = f".{experiment.relearned}" if experiment.relearned else ""
    return f"{experiment.epoch}-{zlib.crc32(basis):08x}{relearned}"


def epoch_in(lineage: str) -> str:
    return lineage.partition("-")[0]


def relearning_in(lineage: str) -> int:
    """The time of the relearning that made a lineage, or 0."""
    time = lineage.partition(".")[2]
    return int(time) if time.isdecimal() else 0
