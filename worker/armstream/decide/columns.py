"""A batch of one experiment's contexts or decisions, as columns: one list for each field."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from msgspec import Raw, Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

from armstream.decide.reading import RawContext
from armstream.formats.chunks import Terms
from armstream.formats.records import Record
from armstream_schemas.events import Decided, Placement, Reason


class _Batch(Struct, gc=False):
    def pick(self, rows: Sequence[int] | slice) -> Self:
        """A batch of only these rows, which must be in order. It is this one if they are all."""
        if not isinstance(rows, slice) and len(rows) == self.count:
            return self
        return type(self)(*[_pick(column, rows) for column in astuple(self)])

    @property
    def count(self) -> int:
        raise NotImplementedError


def _pick(field: Any, rows: Sequence[int] | slice) -> Any:
    if isinstance(field, _Batch):
        return field.pick(rows)
    if isinstance(field, list):
        return field[rows] if isinstance(rows, slice) else field and [field[row] for row in rows]
    return field[rows] if isinstance(field, np.ndarray) else field


class Contexts(_Batch, gc=False):
    """Some contexts of one experiment. Features and meta are JSON, or None.

    A column after `metas` may be empty, which means that all of its values are None.
    """

    experiment: str
    ids: list[str]
    features: list[Raw | None]
    arms: list[list[str] | None]
    units: list[str | None]
    metas: list[Raw | None]
    items: list[str | None] = []
    arm_features: list[dict[str, Raw] | None] = []
    # Only a worker fills these.
    decided: list[Decided | None] = []
    records: list[Record] = []
    # Under `lock`, a context is decided on its unit's shard, before its id can be checked.
    by_unit: bool = False

    @property
    def count(self) -> int:
        return len(self.ids)

    @classmethod
    def of(cls, contexts: Sequence[RawContext], records: Sequence[Record] = ()) -> Self:
        """The columns of some contexts of one experiment."""
        items = [context.item for context in contexts]
        arm_features = [context.arm_features for context in contexts]
        return cls(
            contexts[0].experiment,
            [context.id for context in contexts],
            [context.features for context in contexts],
            [context.arms for context in contexts],
            [context.unit for context in contexts],
            [context.meta for context in contexts],
            items if any(items) else [],
            arm_features if any(arm_features) else [],
            [context.decision for context in contexts],
            list(records),
        )


class Decisions(_Batch, gc=False):
    """A decision for each context. For actions, arms are "" and probabilities are densities."""

    contexts: Contexts
    terms: Terms
    times: list[int]
    arms: list[str]
    probabilities: list[float]
    reasons: list[Reason]
    models: list[int]
    actions: list[dict[str, float] | None]
    locked_until: list[int | None]
    # The features as the model reads them, and how many values were of the wrong type.
    encoded: NDArray[np.float32]
    unreadable: int = 0
    # Empty unless the experiment has `positions`. The first of each is also in `arms`.
    rankings: list[list[Placement]] = []

    @property
    def count(self) -> int:
        return len(self.arms)

    def shown_arms(self) -> list[list[str]]:
        """Each decision's arms, from the top."""
        ranked = [[placement.arm for placement in ranking] for ranking in self.rankings]
        return ranked or [[arm] for arm in self.arms]
