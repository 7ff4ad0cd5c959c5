"""`armstream worker`"""

from armstream.cli.options import with_settings
from armstream.runtime.settings import WorkerSettings


@with_settings
def worker(settings: WorkerSettings) -> None:
    """Run a worker: decide, join rewards, learn, and serve /metrics, /healthz and /readyz."""
    from armstream.runtime.worker import run_worker

    run_worker(settings)
