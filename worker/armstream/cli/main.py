"""The entry point. It imports nothing slow until it has made sure that SIGTERM ends the process."""

import os
import signal


def main() -> None:
    # A container's first process ignores any signal that it has no handler for. This one does what
    # SIGTERM does to other processes. Commands that stop gracefully replace it once they can.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    from armstream.cli.app import run

    run()
