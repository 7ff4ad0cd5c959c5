"""`armstream` with one safeguard taken out, to show that the audit notices.

python -m testkit.sabotage SAFEGUARD worker
"""

import sys
import uuid


def command_without(safeguard):
    """Stands for `armstream`, as a Worker's `command`."""
    return sys.executable, "-m", "testkit.sabotage", safeguard


def _no_fencing():
    """Each owner of a slot has a transactional id of its own, so none shuts another out."""
    from armstream.runtime.kafka import transport

    real = transport.Producer
    transport.Producer = lambda cluster, _, timeout_ms: real(cluster, uuid.uuid4().hex, timeout_ms)


def _no_stored_offsets():
    """A slot restores its tables, but not how far it had read its contexts and rewards."""
    from armstream.engine.slot import Slot

    real = Slot.__init__

    def forget(self, number, topics, *others):
        real(self, number, topics, *others)
        inputs = topics.contexts, topics.rewards
        self.offsets = {at: offset for at, offset in self.offsets.items() if at[0] not in inputs}

    Slot.__init__ = forget


def _no_watermark():
    """Windows close by the clock, whatever is still unread."""
    from armstream.engine.join.watermark import Watermark, Watermarks

    def follow_the_clock(self, now, *_):
        self.current = Watermark(now, now)

    Watermarks.observe = follow_the_clock


if __name__ == "__main__":
    from armstream.cli.main import main

    removals = {
        "fencing": _no_fencing,
        "stored offsets": _no_stored_offsets,
        "watermark": _no_watermark,
    }
    removals[sys.argv.pop(1)]()
    main()
