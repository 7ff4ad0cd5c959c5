"""How to reach a cluster. Every field is also an environment variable, ARMSTREAM_<FIELD>."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from armstream_schemas.errors import ArmstreamError
from armstream_schemas.secret_files import read_secret
from armstream_schemas.topics import Topics

TOPIC_NAME = r"^[A-Za-z0-9._-]{1,200}$"
TopicName = Annotated[str, Field(pattern=TOPIC_NAME)]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]

EXTENSION = r"([A-Za-z]+)=([!-+\--~]+)"


class Connection(BaseSettings):
    """Brokers, topic names and credentials, shared by the worker, the client and the commands."""

    model_config = SettingsConfigDict(
        env_prefix="ARMSTREAM_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    brokers: str = Field(
        default="localhost:9092", description="Bootstrap servers, comma-separated."
    )
    prefix: TopicName = Field(default="armstream", description="Starts every topic, group and id.")
    contexts_topic: TopicName | None = Field(
        default=None, description="Replaces <prefix>.contexts."
    )
    rewards_topic: TopicName | None = Field(default=None, description="Replaces <prefix>.rewards.")
    decisions_topic: TopicName | None = Field(
        default=None, description="Replaces <prefix>.decisions."
    )
    outcomes_topic: TopicName | None = Field(
        default=None, description="Replaces <prefix>.outcomes."
    )
    dead_letters_topic: TopicName | None = Field(
        default=None, description="Replaces <prefix>.dead-letters."
    )
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        default="PLAINTEXT", description="As in Kafka's security.protocol."
    )
    ssl_ca_file: Path | None = Field(default=None, description="PEM file of authorities to trust.")
    ssl_cert_file: Path | None = Field(default=None, description="PEM certificate, for mutual TLS.")
    ssl_key_file: Path | None = Field(default=None, description="PEM private key, for mutual TLS.")
    ssl_key_password: SecretStr | None = Field(default=None, description="Unlocks the private key.")
    ssl_key_password_file: Path | None = Field(
        default=None, description="Holds the key's password."
    )
    sasl_mechanism: Mechanism = Field(default="PLAIN", description="As in Kafka's sasl.mechanism.")
    sasl_username: str | None = Field(default=None, description="The SASL user.")
    sasl_password: SecretStr | None = Field(default=None, description="The SASL password.")
    sasl_password_file: Path | None = Field(default=None, description="Holds the SASL password.")
    sasl_oauth_token_url: str | None = Field(
        default=None, description="Where OAUTHBEARER gets its tokens."
    )
    sasl_oauth_client_id: str | None = Field(default=None, description="The OAuth client.")
    sasl_oauth_client_secret: SecretStr | None = Field(default=None, description="Its secret.")
    sasl_oauth_client_secret_file: Path | None = Field(
        default=None, description="Holds the OAuth client's secret."
    )
    sasl_oauth_scope: str | None = Field(default=None, description="The scope to ask for.")
    sasl_oauth_extensions: str | None = Field(
        default=None, description="Sent with the token, as in logicalCluster=a,identityPoolId=b."
    )
    sasl_aws_region: str | None = Field(
        default=None,
        pattern=r"^[a-z0-9-]+$",
        description="For AWS_MSK_IAM, if the brokers' names do not show it.",
    )
    check_crcs: bool = Field(default=True, description="Verify the checksum of what is read.")
    api_version: str | None = Field(
        default=None, pattern=r"^\d+(\.\d+)+$", description="Broker version, if it cannot be asked."
    )

    @field_validator("brokers")
    @classmethod
    def _check_addresses(cls, brokers: str) -> str:
        for broker in map(str.strip, brokers.split(",")):
            match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?", broker, re.ASCII)
            if not match or int(match[1] or 0) > 65_535:
                raise ValueError("give host:port, or several with commas, as in a:9092,b:9092")
        return brokers

    @field_validator("sasl_oauth_token_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https?://[\w.:\[\]-]+([/?][!-~]*)?", url, re.ASCII):
            raise ValueError("give a URL that starts with https:// or http://, with no password")
        return url

    @field_validator("sasl_oauth_extensions")
    @classmethod
    def _check_extensions(cls, pairs: str | None) -> str | None:
        if pairs and not re.fullmatch(f"{EXTENSION}(, ?{EXTENSION})*", pairs):
            raise ValueError("give name=value, or several with commas; a name has only letters")
        return pairs

    @property
    def uses_tokens(self) -> bool:
        return self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    @property
    def topics(self) -> Topics:
        return Topics._make(
            getattr(self, f"{name}_topic", None) or f"{self.prefix}.{name.replace('_', '-')}"
            for name in Topics._fields
        )

    def unreachable(self, cause: object) -> str:
        """Say why no connection was made. A broker that refuses a login often just hangs up."""
        suspects = ["the address", "the security protocol"]
        if self.security_protocol.endswith("SSL"):
            suspects.append("the certificates")
        if self.security_protocol.startswith("SASL"):
            login = ["the token's claims"] if self.uses_tokens else ["the user", "the password"]
            suspects += ["the SASL mechanism", *login]
        return (
            f"cannot reach Kafka at {self.brokers} over {self.security_protocol}: {cause}; "
            f"check {', '.join(suspects[:-1])} and {suspects[-1]}"
        )

    def ssl_context(self) -> ssl.SSLContext:
        """The TLS files, loaded. Raises ArmstreamError."""
        reading = self.ssl_ca_file
        try:
            context = ssl.create_default_context(cafile=self.ssl_ca_file)
            if reading := self.ssl_cert_file:
                # Never None: OpenSSL would then ask on the terminal.
                password = read_secret(self.ssl_key_password, self.ssl_key_password_file) or ""
                context.load_cert_chain(reading, self.ssl_key_file, password)
        except OSError as error:
            raise ArmstreamError(
                f"cannot load {reading} for TLS: {error.strerror}; check the file, key and password"
            ) from None
        return context
