"""The program that `armstream demo` starts: the command line, but it ends when the demo does."""

import os
import signal
import sys
import threading
import time

from armstream.cli.commands.demo.worker_process import STOP_SECONDS
from armstream.cli.main import main


def _end_with_the_demo() -> None:
    """Standard input is a pipe from the demo, so it closes even if the demo is killed with -9."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOP_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_demo, daemon=True).start()
    main()
