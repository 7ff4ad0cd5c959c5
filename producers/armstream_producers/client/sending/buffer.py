"""The records that wait to be sent, and which of them to give up when there are too many."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import count

from armstream.connect.producer import Outgoing

# An experiment's name and a decision's id.
Key = tuple[str, str]

# What Python needs for a record beside its JSON.
OVERHEAD_BYTES = 400
# The rest is kept for rewards.
_SHARE_FOR_CONTEXTS = 0.75
_DROPPED_KEYS = 100_000


class Buffer:
    """A thread-safe queue of records, bounded in bytes.

    A decision that arrived without its reward would be learned as a failure. So the rewards of a
    waiting decision are kept with it, and both are sent or both are dropped. Rewards for decisions
    that have left push the newest waiting decisions out.
    """

    def __init__(self, capacity: int, on_drop: Callable[[Outgoing], None]) -> None:
        self._capacity = capacity
        self._on_drop = on_drop
        self._size = 0
        self._decisions: OrderedDict[Key, list[Outgoing]] = OrderedDict()
        self._others: deque[Outgoing] = deque()
        self._dropped: OrderedDict[int, None] = OrderedDict()
        self._numbers = count()
        # A signal handler may interrupt a thread that holds this, and then call the client.
        self.lock = threading.RLock()

    def add_decision(self, key: Key, record: Outgoing) -> None:
        """Add the first record of a decision that this process made."""
        with self.lock:
            if not self._admit(record, _SHARE_FOR_CONTEXTS):
                self._remember_drop(key)
                return
            self._decisions.setdefault(key, []).append(record)
            if self._dropped:
                self._dropped.pop(hash(key), None)

    def add_context(self, key: Key, record: Outgoing) -> bool:
        """Return whether it found room."""
        with self.lock:
            if admitted := self._admit(record, _SHARE_FOR_CONTEXTS):
                self._decisions.get(key, self._others).append(record)
            return admitted

    def add_reward(self, key: Key, record: Outgoing) -> None:
        with self.lock:
            while (
                self._size + record.size > self._capacity
                and self._decisions
                and not self._is_lost(key)
            ):
                self._drop_newest_decision()
            if self._is_lost(key):
                self._on_drop(record)
            elif self._admit(record, 1):
                self._decisions.get(key, self._others).append(record)

    def take(self, size: int) -> list[Outgoing]:
        """Remove the oldest records, about `size` bytes of them at most."""
        taken: list[Outgoing] = []
        decisions, others = self._decisions, self._others
        with self.lock:
            until = self._size - size
            while self._size > until and (decisions or others):
                records = decisions.popitem(last=False)[1] if decisions else []
                if others:
                    records.append(others.popleft())
                for record in records:
                    self._size -= record.size
                taken += records
        return taken

    def unrelated(self) -> list[Outgoing]:
        """The waiting records that are not kept with a decision of this process."""
        with self.lock:
            return list(self._others)

    def mark(self) -> int:
        """A number above that of every record so far."""
        with self.lock:
            return next(self._numbers)

    def holds_before(self, mark: int) -> bool:
        with self.lock:
            queues = next(iter(self._decisions.values()), None), self._others
            return any(records[0].number < mark for records in queues if records)

    def _admit(self, record: Outgoing, share: float) -> bool:
        if self._size + record.size > self._capacity * share:
            self._on_drop(record)
            return False
        self._size += record.size
        record.number = next(self._numbers)
        return True

    def _is_lost(self, key: Key) -> bool:
        return hash(key) in self._dropped and key not in self._decisions

    def _drop_newest_decision(self) -> None:
        key, records = self._decisions.popitem()
        self._remember_drop(key)
        for record in records:
            self._size -= record.size
            self._on_drop(record)

    def _remember_drop(self, key: Key) -> None:
        self._dropped[hash(key)] = None
        if len(self._dropped) > _DROPPED_KEYS:
            self._dropped.popitem(last=False)
