"""How to reach a schema registry. Every field is also an environment variable."""

from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from armstream_schemas import Connection


class SourceSettings(Connection):
    # A URL may hold a password, so it is left out when the settings are printed.
    schema_registry: str | None = Field(
        default=None, repr=False, description="The registry's URL, for Avro and Protobuf sources."
    )
    schema_registry_username: str | None = Field(default=None, description="For its basic auth.")
    schema_registry_password: SecretStr | None = Field(default=None, description="Its password.")
    schema_registry_password_file: Path | None = Field(
        default=None, description="Holds the registry's password."
    )
    schema_registry_ca_file: Path | None = Field(
        default=None, description="PEM file of authorities to trust for the registry."
    )
    schema_registry_cert_file: Path | None = Field(
        default=None, description="PEM certificate, for mutual TLS with the registry."
    )
    schema_registry_key_file: Path | None = Field(default=None, description="Its PEM private key.")
    schema_registry_key_password: SecretStr | None = Field(
        default=None, description="Unlocks that key."
    )
    schema_registry_key_password_file: Path | None = Field(
        default=None, description="Holds that key's password."
    )

    @field_validator("schema_registry")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        try:
            parts = urlsplit(url or "")
            is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_sound = False
        # A password with a raw "/" would end up in the path, and be shown in messages.
        if url and not (is_sound and "@" not in parts.path + parts.query + parts.fragment):
            raise ValueError("give one URL, as in https://registry:8081")
        return url
