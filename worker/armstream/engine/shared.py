"""What the slots of one worker have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armstream.decide.catalog import Catalog
from armstream.decide.store import ModelStore
from armstream.formats.snapshots import Snapshots


@dataclass
class Shared:
    slots: int
    max_pending: int
    max_waiting: int
    catalog: Catalog
    snapshots: Snapshots
    rng: np.random.Generator

    @cached_property
    def models(self) -> ModelStore:
        return ModelStore(self.catalog, self.snapshots)
