"""Logs are JSON lines on standard error. A message that keeps coming is logged once in a while."""

import logging
import time
from datetime import UTC, datetime

import msgspec

_REPEAT_SECONDS = 30
_MOST_KINDS = 1_000

_log = logging.getLogger("armstream.worker")


def info(event: str, **fields: object) -> None:
    _log.info(event, extra={"fields": fields})


def warning(event: str, **fields: object) -> None:
    _log.warning(event, extra={"fields": fields})


def set_up(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    handler.addFilter(_RateLimit())
    # The libraries' debug output holds records and credentials, so it is never shown.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _log.setLevel(level.upper())


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {"logger": record.name}),
        }
        if record.exc_info and record.exc_info[1]:
            line["error"] = repr(record.exc_info[1])
        if suppressed := getattr(record, "suppressed", 0):
            line["suppressed"] = suppressed
        return msgspec.json.encode(line, enc_hook=str).decode()


class _RateLimit(logging.Filter):
    """Passes one warning or error of a kind in each period, and counts the others."""

    def __init__(self) -> None:
        self._kinds: dict[object, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        ours = record.name == _log.name
        kind = record.msg if ours else (record.pathname, record.lineno)
        quiet_until, suppressed = self._kinds.get(kind, (0.0, 0))
        if time.monotonic() < quiet_until:
            self._kinds[kind] = quiet_until, suppressed + 1
            return False
        if len(self._kinds) >= _MOST_KINDS:
            self._kinds.clear()
        self._kinds[kind] = time.monotonic() + _REPEAT_SECONDS, 0
        record.suppressed = suppressed
        return True
