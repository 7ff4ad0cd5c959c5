"""Who makes a change, and why."""

import getpass
import os
from dataclasses import dataclass

from armstream_schemas import ArmstreamError, Connection, limits


@dataclass(frozen=True)
class Signature:
    """What the history says of a change besides its effect. Raises ArmstreamError if unfit."""

    author: str | None = None
    message: str | None = None

    def __post_init__(self) -> None:
        _check("author", self.author or "", limits.NAME_CHARS)
        _check("message", self.message or "", limits.MESSAGE_CHARS)

    def by_default_author(self, connection: Connection) -> "Signature":
        """With no author, it is the name that logs in to Kafka, or else the system's user."""
        if self.author:
            return self
        login = connection.sasl_username
        if connection.uses_tokens:
            login = connection.sasl_oauth_client_id
        return Signature((login or _system_user())[: limits.NAME_CHARS], self.message)


def _check(what: str, text: str, most: int) -> None:
    if not isinstance(text, str):
        raise ArmstreamError(f"the {what} must be text")
    if len(text) > most:
        raise ArmstreamError(f"the {what} has {len(text):,} characters, and the limit is {most:,}")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ArmstreamError(f"the {what} is not valid UTF-8") from None


def _system_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container often runs as a user that has no name.
        return f"uid {os.getuid()}"


UNSIGNED = Signature()
