"""How large the regression may be. Every snapshot carries all of it."""

from typing import Any

from msgspec.structs import replace

from armstream.policies.crosses.fits import fit_bytes
from armstream.policies.crosses.regression import JOINT_TERMS, joint_columns
from armstream.policies.crosses.side import Side

NAMES = 20_000
# For the arm features that are fitted apart, and as much again for the names.
PART_BYTES = 16_000_000
# Added categories may take a model past its limits by this factor.
_GROWTH = 2


def filled_in(options: Any, contexts: Side, arms: Side) -> Any:
    """The options of `squarecb`, with the defaults that depend on the features."""
    crossed = options.cross_names
    if crossed is None:
        crossed = not arms.features or NAMES * fit_bytes(contexts.first_width) <= PART_BYTES
    room = _room(contexts.first_width, crossed)
    return replace(options, cross_names=crossed, max_names=options.max_names or min(NAMES, room))


def has_room_to_grow(options: Any, contexts: Side, arms: Side) -> bool:
    """Whether a model that was laid out for the first categories can hold the added ones."""
    joint = fit_bytes(joint_columns(contexts, arms) * contexts.width)
    names = _room(contexts.width, options.cross_names)
    return bool(joint <= _GROWTH * fit_bytes(JOINT_TERMS) and options.max_names <= _GROWTH * names)


def check_crosses(contexts: Side, arms: Side) -> None:
    cure = "declare fewer categories or buckets, above all under features"
    if contexts.width > JOINT_TERMS:
        raise ValueError(
            f"features make {contexts.width:,} columns (one for each number, category or bucket), "
            f"and squarecb takes {JOINT_TERMS}: {cure}"
        )
    size = (arms.width - joint_columns(contexts, arms)) * fit_bytes(contexts.width)
    if size > PART_BYTES:
        raise ValueError(
            f"crossing the {contexts.width:,} columns of features with the {arms.width:,} of "
            f"arm_features would take {size / 1e6:,.0f} MB, and the limit is "
            f"{PART_BYTES / 1e6:.0f} MB: {cure}"
        )


def check_names(options: Any, contexts: Side, declared: int) -> None:
    room = _room(contexts.first_width, options.cross_names)
    fit = f"{PART_BYTES / 1e6:.0f} MB hold {room:,} names"
    if declared > room:
        raise ValueError(
            f"{fit}, not {declared:,}, when each is crossed with {contexts.width:,} columns: "
            "declare fewer categories or buckets under features, or set cross_names: false"
        )
    # The export of a model that has grown spells out the `max_names` that it began with.
    if options.max_names > _GROWTH * room:
        raise ValueError(f"max_names: {fit}, and it can be no higher than {_GROWTH * room:,}")
    if declared > options.max_names:
        raise ValueError(f"max_names: must be at least the {declared:,} declared arms")


def _room(columns: int, crossed: bool) -> int:
    """How many names fit. Each also has its text, and a few numbers of bookkeeping."""
    return PART_BYTES // (fit_bytes(columns if crossed else 1) + 64)
