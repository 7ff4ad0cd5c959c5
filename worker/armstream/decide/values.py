"""Give a decision the values of its arms. No value is stored with it, so each is today's."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from armstream.decide.repeats import arms_of
from armstream_schemas import Decision, Placement


def valued_ranking(ranking: list[Placement], values: Mapping[str, Any]) -> list[Placement]:
    return [Placement(place.arm, place.probability, values.get(place.arm)) for place in ranking]


def with_values(decision: Decision, values: Mapping[str, Any]) -> Decision:
    """A copy with these values, by arm. As `Raw`, they are written as they are, `null` included."""
    ranking = decision.ranking and valued_ranking(decision.ranking, values)
    return replace(decision, value=values.get(decision.arm or ""), ranking=ranking)


def with_read_values(decision: Decision, values: Mapping[str, Raw]) -> Decision:
    """A copy with the values as Python objects, which are the caller's own to change."""
    arms = values.keys() & arms_of(decision)
    return with_values(decision, {arm: msgspec.json.decode(values[arm]) for arm in arms})
