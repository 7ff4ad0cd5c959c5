"""`keep_features: declared`: the other features go before anything is sent on or stored."""

from collections.abc import Container
from typing import Any

import msgspec
from msgspec import Raw

from armstream.decide.reading import BRACE, NULL, SQUARE, decode
from armstream_schemas import Experiment

_object = msgspec.json.Decoder(dict[str, Raw])
_list = msgspec.json.Decoder(list[Raw])


def with_declared_features(context: bytes | None, experiment: Experiment) -> bytes:
    """The JSON of a context that has been read, less its undeclared features and its arms'.

    >>> sent = b'{"id": 1, "features": {"x": 2, "email": "ann@example.com"}}'
    >>> with_declared_features(sent, Experiment(arms=["a"], features={"x": [1, 2]}))
    b'{"id":1,"features":{"x":2}}'
    """
    sent = decode(context, _object)
    if context and not sent.keys() & {"features", "arms"}:
        return context
    fields = _keeping(sent, experiment.features)
    if memoryview(fields.get("arms", NULL))[0] == SQUARE:
        fields["arms"] = [
            _keeping(_object.decode(arm), experiment.arm_features) if _is_object(arm) else arm
            for arm in _list.decode(fields["arms"])
        ]
    return msgspec.json.encode(fields)


def only_declared(features: Raw, declared: Container[str]) -> Raw:
    """Nothing is kept of what is no JSON object."""
    if not _is_object(features):
        return NULL
    kept = {name: value for name, value in _object.decode(features).items() if name in declared}
    return Raw(msgspec.json.encode(kept))


def _keeping(owner: dict[str, Raw], declared: Container[str]) -> dict[str, Any]:
    if "features" in owner:
        owner["features"] = only_declared(owner["features"], declared)
    return owner


def _is_object(value: Raw) -> bool:
    return memoryview(value)[0] == BRACE
