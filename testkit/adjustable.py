"""A broker that can be given a quota, or another address."""

import subprocess

from testkit.kafka import Cluster, free_port


class AdjustableCluster(Cluster):
    """`brokers` also lists the address that a single node will have after `move`."""

    def __init__(self, **options):
        super().__init__(**options)
        self._next_port = free_port()
        self.brokers += f",127.0.0.1:{self._next_port}"

    def move(self):
        self.kill()
        self._ports["PLAINTEXT"] = [self._next_port]
        self._configure(0, self._settings(0))
        self.start()

    def limit_workers(self, bytes_a_second):
        """Set a quota on what all workers together may write."""
        command = (
            f"kafka.admin.ConfigCommand --bootstrap-server {self.address('PLAINTEXT')} --alter "
            f"--client armstream --add-config producer_byte_rate={bytes_a_second}"
        )
        tool = self._java(command.split(), subprocess.PIPE)
        said = tool.communicate()
        if tool.returncode:
            raise RuntimeError(f"the quota was not set: {said}")
