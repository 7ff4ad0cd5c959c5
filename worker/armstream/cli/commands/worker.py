"""`armstream worker`"""

import os

from armstream.cli.options import with_settings
from armstream.runtime.settings import WorkerSettings


@with_settings
def worker(settings: WorkerSettings) -> None:
    """Run a worker: decide, join rewards, learn, and serve /metrics, /healthz and /readyz."""
    # Faust reads these as it is imported. They are meant for some other program.
    for name in [name for name in os.environ if name.startswith(("FAUST_", "F_"))]:
        del os.environ[name]
    from armstream.runtime.worker import run_worker

    run_worker(settings)
