"""The worker's options. Every field is also an environment variable, ARMSTREAM_<FIELD>."""

from typing import Literal

from pydantic import Field

from armstream.sources.settings import SourceSettings


class WorkerSettings(SourceSettings):
    http_host: str = Field(default="127.0.0.1", description="Where /metrics and the probes listen.")
    http_port: int = Field(
        default=9464, ge=0, le=65535, description="Their port; 0 picks a free one."
    )
    allowed_hosts: str | None = Field(
        default=None, description="Public names by which /metrics is called, with commas."
    )
    commit_interval_ms: int = Field(
        default=20, ge=0, le=1_000, description="Least time between two transactions of a slot."
    )
    group_timeout_ms: int = Field(
        default=10_000,
        ge=2_000,
        le=300_000,
        description="Silence after which a worker loses its slots.",
    )
    max_pending: int = Field(
        default=2_000_000,
        ge=1,
        description="Pending decisions at which a slot pauses its contexts.",
    )
    max_waiting: int = Field(
        default=500_000, ge=1, description="Rewards that a slot holds ahead of their decisions."
    )
    skip_lost_input: bool = Field(
        default=False, description="Go on past input that retention removed before it was read."
    )
    stuck_after_ms: int = Field(
        default=120_000, ge=2_000, description="Time with no progress after which /healthz fails."
    )
    log_level: Literal["info", "warning", "error"] = Field(
        default="info", description="The least severe messages to log."
    )

    @property
    def transaction_timeout_ms(self) -> int:
        """A dead worker's open transaction blocks readers until it is fenced or times out."""
        return max(self.group_timeout_ms, 10_000)
