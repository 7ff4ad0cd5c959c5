"""What an experiment's results are worked out from: its snapshot, or how it stood at its end."""

from functools import cached_property

from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import unpack
from armstream.model import Model, NoticedChange, changes_in
from armstream.results.books.ledger import Ledger
from armstream.results.books.lift import Lift
from armstream_schemas import Experiment
from armstream_schemas.times import instant_ms


class Results:
    """`live` goes on counting all traffic. `ledger`, `model` and `time` stop at a conclusion.

    Raises ArmstreamError if the snapshot is unreadable, and so may `model`.
    """

    def __init__(self, experiment: Experiment, snapshot: Snapshot) -> None:
        self.experiment = experiment
        self.live = self.ledger = unpack(snapshot.ledger, Ledger)
        self.time = snapshot.time
        self.spends = snapshot.spends
        self._state: bytes | None = snapshot.model or None
        if conclusion := experiment.concluded:
            self.time = instant_ms(conclusion.time)
            # If no update has come since, the snapshot itself is how things stood.
            if (saved := self.live.concluded) and saved.time == conclusion.time:
                self.ledger, self._state = unpack(saved.ledger, Ledger), saved.model or self._state

    @cached_property
    def lift(self) -> Lift | None:
        return self.ledger.holdout.lift(self.experiment) if self.ledger.holdout else None

    @cached_property
    def gone(self) -> set[str]:
        """Under `arms: any`, the arms that contexts no longer offer."""
        return self.ledger.gone() if self.experiment.any_arms else set()

    @cached_property
    def changes(self) -> list[NoticedChange]:
        """`model.changes`, without the cost of opening the model."""
        return changes_in(self._state) if self._state and self.experiment.notice_changes else []

    @cached_property
    def model(self) -> Model:
        return Model(self.experiment, self._state)
