"""A secret is given as a value, or as a file that holds it."""

from pathlib import Path

from pydantic import SecretStr

from armstream_schemas.errors import ArmstreamError


def read_secret(value: SecretStr | None, file: Path | None) -> str | None:
    """The file wins, and its final line break is dropped. Raises ArmstreamError."""
    if file is None:
        return value.get_secret_value() if value else None
    try:
        return file.read_text(encoding="utf-8").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not UTF-8"
        raise ArmstreamError(f"cannot read the secret in {file}: {cause}") from None
