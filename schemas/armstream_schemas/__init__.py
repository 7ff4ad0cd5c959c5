"""What armstream and its users agree on: events, experiments, topics and connection settings."""

from armstream_schemas.connection import Connection
from armstream_schemas.errors import ArmstreamError
from armstream_schemas.events import (
    Context,
    DeadLetter,
    Decision,
    OfferedArm,
    Outcome,
    Placement,
    Reward,
    Truth,
)
from armstream_schemas.experiment import Action, Arm, Experiment, Feature, Metric, RewardSettings
from armstream_schemas.experiment_file import load_experiments, parse_experiment
from armstream_schemas.source import Source
from armstream_schemas.source_file import load_sources
from armstream_schemas.topics import Topics, slot_of

__all__ = [
    "Action",
    "Arm",
    "ArmstreamError",
    "Connection",
    "Context",
    "DeadLetter",
    "Decision",
    "Experiment",
    "Feature",
    "Metric",
    "OfferedArm",
    "Outcome",
    "Placement",
    "Reward",
    "RewardSettings",
    "Source",
    "Topics",
    "Truth",
    "load_experiments",
    "load_sources",
    "parse_experiment",
    "slot_of",
]
