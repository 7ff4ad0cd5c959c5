"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class ArmstreamError(Exception):
    """Something the user can mend. The message is one line that names the cause."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return "; did you mean 'x'?" for the closest choice, or nothing if none is close."""
    spellings = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f"; did you mean {spellings[close[0]]!r}?" if close else ""


def no_such(kind: str, name: str, names: Iterable[str]) -> ArmstreamError:
    """The error for a name that is not among `names`.

    >>> no_such("experiment", "prise", ["price", "headline"])
    ArmstreamError("no experiment 'prise'; did you mean 'price'?")
    """
    return ArmstreamError(f"no {kind} {name!r}{did_you_mean(name, names)}")
