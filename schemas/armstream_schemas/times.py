"""Durations and dates as experiment files spell them. Everywhere else, time is Unix ms."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from dateutil import parser

_SECOND = 1_000
_DAY = 86_400 * _SECOND
_UNITS = {"ms": 1, "s": _SECOND, "m": 60 * _SECOND, "h": 3_600 * _SECOND, "d": _DAY, "w": 7 * _DAY}
_PART = r"(\d+(?:\.\d+)?) ?(ms|[smhdw]) ?"
_LONGEST = 3_650 * _DAY
_WORD_BEFORE_OFFSET = re.compile(r"(?<![A-Za-z/])([A-Z]{1,5}|(?i:utc|gmt|z)) *(?=[+-]\d)")
_DATE_BEFORE_OFFSET = re.compile(r"^\d{4}-\d\d-\d\d(?=\+)")
_KNOWN_WORDS = parser.parserinfo()


@lru_cache(maxsize=1024)
def duration_ms(text: str) -> int:
    """Read a duration such as "250ms", "1.5h" or "1h30m".

    >>> duration_ms("1h30m")
    5400000
    """
    # A capital M stays an error: it could mean minutes or months.
    spelt = re.sub("[SHDW]", lambda unit: unit[0].lower(), " ".join(text.split()))
    if not re.fullmatch(f"(?:{_PART})+", spelt):
        raise ValueError(f"{text!r} is not a duration: give a unit (ms, s, m, h, d, w), as in 10m")
    total = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, spelt))
    if total > _LONGEST:
        raise ValueError(f"{text!r} is longer than ten years")
    return round(total)


def instant_ms(text: str) -> int:
    """Read a date or time. With no offset it is UTC, and a date means its midnight.

    >>> instant_ms("2026-12-01") == instant_ms("2026/12/1") == instant_ms("1 Dec 2026")
    True
    """
    try:
        # In 2026-12-01+02:00, Python would take the offset for the time of day.
        moment = datetime.fromisoformat(_DATE_BEFORE_OFFSET.sub(r"\g<0>T00:00", text.strip()))
    except ValueError:
        moment = _only_reading(text)
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * _SECOND)


def _only_reading(text: str) -> datetime:
    """A date in another spelling, if it is whole and its day cannot be taken for its month."""
    advice = "write 2026-12-01 or 2026-12-01T09:00+01:00"
    day_first = not re.match(r"\s*\d{4}", text)
    plain = _WORD_BEFORE_OFFSET.sub(_without_zone, text)
    try:
        one: datetime = parser.parse(plain, default=datetime(2000, 1, 1), tzinfos=_zone)
        other = parser.parse(plain, default=datetime(2004, 3, 3), tzinfos=_zone, dayfirst=day_first)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a date: {advice}") from None
    # A year of two digits would be read by today's date.
    if one != other or str(one.year) not in text:
        raise ValueError(f"{text!r} could be more than one date: {advice}")
    return one


def _without_zone(word: re.Match[str]) -> str:
    """Leave only the offset of "UTC+2": after a zone's name, dateutil reverses the sign."""
    is_zone = _KNOWN_WORDS.month(word[1]) is None and _KNOWN_WORDS.ampm(word[1]) is None
    return " " if is_zone else word[0]


def _zone(name: str | None, offset: int | None) -> int | None:
    """Refuse a zone's abbreviation: it names different zones in different countries."""
    if name and offset is None:
        raise ValueError(name)
    if abs(offset or 0) * _SECOND >= _DAY:
        raise ValueError(offset)
    return offset
