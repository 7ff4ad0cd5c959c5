"""Numbers, dates and missing values, as tables spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from armstream_schemas.times import instant_ms

NO_TEXT = {"", "?", "n/a", "nan", "null", "\\n", "<na>", "#n/a"}
# "NA" is a region and "none" a fair name for an arm: these are missing only as numbers or dates.
_NO_VALUE = NO_TEXT | {"na", "none", "nat", "-", "--", "–", "—", "."}
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_PLAIN = re.compile(r"-?(?:\d+|\d+\.(?:\d{1,2}|\d{4,}))", re.ASCII)
_FLOAT = re.compile(r"-?\d+(?:\.\d+(?:e[-+]?\d+)?|e[-+]\d+)", re.ASCII | re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})(?!\d)")
_SHORT_YEAR = re.compile(r"^(\d{1,2}[ -][a-z]{3,9}[ -])(\d{2})(?![\d:])", re.I)
_WHOLE_DATE = re.compile(
    r"\d{1,4}([./-])\d{1,2}\1\d{2}|\d{1,2}[ -][a-z]{3,9}[ -]\d{2}|[a-z]{3,9} \d{1,2},? \d{4}", re.I
)
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d(?:\d{4}|\d{6})?", re.ASCII)
_SPREADSHEET_DAY_OF_1970 = 25_569
_LONGEST_VALUE = 400


def is_missing(cell: str) -> bool:
    return cell.casefold() in _NO_VALUE


def looks_like_date(cell: str) -> bool:
    """Whether it starts with a day, a month and a year, which "20-29" and "May" do not."""
    return bool(_WHOLE_DATE.match(cell))


def is_compact_date(cell: str) -> bool:
    """Whether digits spell a date, as 20261231 and 20261231120000 do."""
    return bool(_COMPACT_DATE.fullmatch(cell))


def whole_name(cell: str) -> str:
    """A name that a table held as a float, as the integer that it was. Raises ValueError.

    pandas turns a column of integers into floats as soon as one value is missing.

    >>> whole_name("17.0"), whole_name("1.7e1"), whole_name("9.50"), whole_name("v1.0")
    ('17', '17', '9.50', 'v1.0')
    """
    if not _FLOAT.fullmatch(cell):
        return cell
    whole, _, decimals = cell.partition(".")
    if len(decimals) > 1 and not decimals.strip("0"):
        return whole  # A warehouse's decimal type, which is exact at any size.
    if abs(number := float(cell)) >= 2**53:
        raise ValueError(f"the name {cell:.40} may have lost digits as a float; export it as text")
    return str(int(number)) if number.is_integer() else cell


def same_text(cell: str) -> str:
    """A key that is equal for spellings of one value: "Phone." and "phone", "2" and "2.0"."""
    folded = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0$|(?<=\w)\.$", r"\1", folded)


@lru_cache(maxsize=4096)
def same_name(name: str) -> str:
    """A key that is equal for spellings of one column's name: "Test ID" and "test_id"."""
    return re.sub(r"[\s_-]+", "", same_text(name))


def readings(cell: str) -> dict[str, float]:
    """The number that a cell is, for each decimal mark under which it is one.

    >>> readings("1,234"), readings("(1 234,5)"), readings("old")
    ({'.': 1234.0, ',': 1.234}, {',': -1234.5}, {})
    """
    if len(cell) > _LONGEST_VALUE:
        return {}
    if _PLAIN.fullmatch(cell) and math.isfinite(plain := float(cell)):
        return {".": plain} if "." in cell else {".": plain, ",": plain}
    text = unicodedata.normalize("NFKC", cell).lower().replace("−", "-")
    if text in _TRUTH:
        return dict.fromkeys(_SPELLINGS, _TRUTH[text])
    text = re.sub(r"\s*[$€£¥]\s*", "", text)
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)
    scale = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").strip()
    found = {
        mark: float(re.sub(rf"[^-+\de{mark}]", "", text).replace(",", ".")) / scale
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(text)
    }
    return {mark: number for mark, number in found.items() if math.isfinite(number)}


def day_comes_first(cells: Iterable[str]) -> bool:
    """Whether a column's dates are day, month, year. Raises ValueError if it cannot be told."""
    dates = [found for cell in cells if (found := _DAY_AND_MONTH.match(cell))]
    day_first = any(int(date[1]) > 12 for date in dates)
    month_first = any(int(date[3]) > 12 for date in dates)
    if day_first != month_first:
        return day_first
    for date in dates:
        if int(date[1]) != int(date[3]) and (month_first or date[2] != "."):
            raise ValueError(date.string)
    return bool(dates)


def date_ms(cell: str, day_first: bool) -> float:
    """A written date as Unix ms, in UTC unless it has an offset. NaN if it is no date.

    Unlike a lone date, it may have a year of two digits, and its column has told the day's place.
    """
    if date := _DAY_AND_MONTH.match(cell):
        day, month = date.group(1, 3) if day_first else date.group(3, 1)
        cell = f"{_full_year(date[4])}-{month:0>2}-{day:0>2}{cell[date.end() :]}"
    cell = _SHORT_YEAR.sub(lambda date: date[1] + _full_year(date[2]), cell)
    try:
        return instant_ms(cell[:_LONGEST_VALUE])
    except (ValueError, ArithmeticError):
        return math.nan


def _full_year(year: str) -> str:
    return year if len(year) == 4 else str(datetime.strptime(year, "%y").year)


def spreadsheet_day(ms: NDArray[np.float64]) -> NDArray[np.float64]:
    return ms / 86_400_000 + _SPREADSHEET_DAY_OF_1970


def numbers_ms(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Times given as numbers, as Unix ms. Their size tells the unit; small ones only give an order.

    >>> numbers_ms(np.array([1798718400, 1798718400000])).tolist(), numbers_ms(np.array([46387.5]))
    ([1798718400000.0, 1798718400000.0], array([1.7987184e+12]))
    """
    given = numbers[~np.isnan(numbers)]
    if ((given > 30_000) & (given < 70_000)).all():
        return ((numbers - _SPREADSHEET_DAY_OF_1970) * 86_400_000).round()
    # Nanoseconds, microseconds, milliseconds and seconds.
    sizes = [numbers >= least for least in (1e17, 1e14, 1e11, 1e8)]
    return np.select(sizes, [(numbers * ms).round() for ms in (1e-6, 1e-3, 1, 1e3)], numbers)
