"""Write the JSON of many events at once, from columns."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import NODEFAULT, UNSET, Struct

from armstream.formats.chunks import is_all
from armstream.formats.records import Write

_encode = msgspec.json.Encoder().encode


def keyed_events(kind: type[Struct], id: list[str], **columns: Iterable[Any]) -> Iterator[Write]:
    """A key and a value for each id. Each keyword is a field of `kind`; [] leaves it out.

    >>> from armstream_schemas import Reward
    >>> list(keyed_events(Reward, ["1"], experiment=["e"], reward=[0.5], shown=[None]))
    [(b'1', b'{"id":"1","experiment":"e","reward":0.5}')]
    """
    defaults = _defaults(kind)
    columns = {
        name: column
        for name, column in columns.items()
        if not (isinstance(column, (list, tuple)) and is_all(column, defaults[name]))
    }
    event = _positional(kind, tuple(columns))
    values = map(_encode, map(event, id, *columns.values()))
    return zip(map(str.encode, id), values, strict=True)


def choices(
    arms: Sequence[str], probabilities: Sequence[float], actions: Sequence[dict[str, float] | None]
) -> dict[str, Iterable[Any]]:
    """The columns that say what was chosen, which have other names for continuous arms."""
    if actions[0]:
        return {"action": actions, "density": probabilities}
    return {"arm": arms, "probability": probabilities}


@cache
def _defaults(kind: type[Struct]) -> dict[str, Any]:
    return {field.name: field.default for field in msgspec.structs.fields(kind)}


@cache
def _positional(kind: type[Struct], names: tuple[str, ...]) -> type[Struct]:
    """`kind` with only these fields, and no keywords: `map` then builds it with no Python code."""
    defaults = _defaults(kind)
    fields = [
        (name, Any, UNSET if defaults[name] is NODEFAULT else defaults[name])
        for name in ("id", *names)
    ]
    return msgspec.defstruct(kind.__name__, fields, omit_defaults=True, gc=False)
