"""The server's options. Every field is also an environment variable, ARMSTREAM_<FIELD>."""

from ipaddress import ip_address
from typing import Self

from pydantic import Field, SecretStr, model_validator

from armstream_schemas import Connection


class ServerSettings(Connection):
    http_host: str = Field(default="127.0.0.1", description="Where to listen.")
    http_port: int = Field(default=8080, ge=0, le=65535, description="0 picks a free port.")
    api_keys: SecretStr | None = Field(default=None, description="May decide and reward.")
    read_keys: SecretStr | None = Field(default=None, description="May read results.")
    no_auth: bool = Field(default=False, description="Listen beyond loopback with no keys.")
    allowed_hosts: str | None = Field(
        default=None, description="Public names by which it is called with no key, with commas."
    )
    timeout_ms: int = Field(
        default=2_000, ge=1, le=60_000, description="Longest wait for Kafka or for a worker."
    )
    drain_seconds: int = Field(
        default=0, ge=0, le=300, description="Time after SIGTERM in which it still takes requests."
    )

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        for name, keys in (("API", self.api_keys), ("READ", self.read_keys)):
            if keys is not None and not split_keys(keys):
                raise ValueError(f"ARMSTREAM_{name}_KEYS is set, but holds no key")
        if not (self.api_keys or self.read_keys or self.no_auth or _is_loopback(self.http_host)):
            raise ValueError(
                f"anyone who can reach {self.http_host!r} could decide and read results: "
                "set ARMSTREAM_API_KEYS and ARMSTREAM_READ_KEYS, or give --no-auth"
            )
        return self


def split_keys(keys: SecretStr | None) -> list[str]:
    """Keys are parted by commas or white space."""
    return keys.get_secret_value().replace(",", " ").split() if keys else []


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
