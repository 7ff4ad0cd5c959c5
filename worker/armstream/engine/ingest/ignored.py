"""Count what contexts say that their experiment has no use for, and drop undeclared features."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, compress, repeat
from operator import and_
from typing import Any, Literal

import msgspec
from msgspec import Raw

from armstream.decide.columns import Contexts
from armstream.decide.privacy import safe_category_name, safe_feature_name
from armstream.decide.reading import NULL
from armstream.formats.updates import IGNORED_NAMES, Ignored, Section
from armstream.model.features import Encoder
from armstream_schemas import Experiment
from armstream_schemas.events import Decided
from armstream_schemas.experiment import Features

_Objects = list[dict[str, Raw]]
_Categories = tuple[str | int, ...]

_read_objects = msgspec.json.Decoder(_Objects).decode
_WORTH_A_DECODER = 20

_read_object = msgspec.json.Decoder(dict[str, Raw]).decode
_EMPTY = Raw(b"{}")


def sift(contexts: Contexts, experiment: Experiment, relayed: int) -> Counter[Ignored]:
    """Count the ignored features and categories, and drop the undeclared ones unless all are kept.

    The first `relayed` contexts were counted by the shard that read them.
    """
    counts: Counter[Ignored] = Counter()
    for section, rows, objects in _features_of(contexts):
        declared: Features = getattr(experiment, section)
        is_fresh = [row >= relayed for row in rows] if relayed else [True] * len(rows)
        if any(contexts.decided):
            epochs = (_is_of(experiment.epoch, contexts.decided[row]) for row in rows)
            is_fresh = list(map(and_, is_fresh, epochs))
        # An application mostly sends the same names each time, and they are quicker to confirm
        # than to count. That needs a decoder of their own, which a few contexts do not repay.
        names = _read_object(objects[0]) if len(objects) >= _WORTH_A_DECODER else ()
        undeclared = tuple(name for name in names if name not in declared)[:IGNORED_NAMES]
        json = b"[%b]" % b",".join(objects)
        given: _Objects = []
        if _has_only(json, declared, undeclared):
            ignored = dict.fromkeys(undeclared, sum(is_fresh))
        else:
            given = _read_objects(json)
            fresh = list(compress(given, is_fresh))
            counts.update(_unlisted(section, fresh, declared))
            sent = Counter(chain.from_iterable(fresh))
            ignored = {
                name: sent[name] for name in dict.fromkeys(chain(*given)) if name not in declared
            }
        for name, count in ignored.items():
            counts[section, safe_feature_name(name), None] += count
        if ignored and experiment.keep_features == "declared":
            kept = _only(declared, given or _read_objects(json)) if declared else repeat(_EMPTY)
            _put_back(contexts, section, kept)
    return +counts


def _only(declared: Features, objects: _Objects) -> Iterator[Raw]:
    kept = [{name: own[name] for name in own if name in declared} for own in objects]
    return map(Raw, map(msgspec.json.encode, kept))


def _put_back(contexts: Contexts, section: Section, kept: Iterator[Raw]) -> None:
    """Replace the objects that `_features_of` listed."""
    if section == "features":
        contexts.features = [features and next(kept) for features in contexts.features]
    else:
        contexts.arm_features = [
            by_arm and {arm: next(kept) for arm in by_arm} for by_arm in contexts.arm_features
        ]


def _is_of(epoch: int, logged: Decided | None) -> bool:
    """A decision of an earlier epoch may have had a use for other features."""
    return logged is None or logged.epoch in (None, epoch)


def _features_of(contexts: Contexts) -> Iterator[tuple[Section, list[int], list[Raw]]]:
    """The contexts' features, and then their arms', as JSON objects with the row of each."""
    if any(contexts.features):
        rows = list(compress(range(contexts.count), contexts.features))
        yield "features", rows, list(filter(None, contexts.features))
    if any(contexts.arm_features):
        rows = [row for row, by_arm in enumerate(contexts.arm_features) for _ in by_arm or ()]
        values = (by_arm.values() for by_arm in contexts.arm_features if by_arm)
        yield "arm_features", rows, list(chain.from_iterable(values))


def _has_only(json: bytes, declared: Features, undeclared: tuple[str, ...]) -> bool:
    """Whether each object has all these undeclared names, and surely nothing else to count."""
    kinds = [
        (name, tuple(kind) if isinstance(kind, list) else ()) for name, kind in declared.items()
    ]
    try:
        _strict_decoder(tuple(kinds), undeclared).decode(json)
    except (ValueError, NotImplementedError):
        # A value was refused, or msgspec cannot express a name with a quote or a huge integer.
        return False
    return True


@lru_cache(maxsize=4096)
def _strict_decoder(
    features: tuple[tuple[str, _Categories], ...], required: tuple[str, ...]
) -> msgspec.json.Decoder[Any]:
    """Reads a list of objects that have the `required` names, and else only these features."""
    literal: Any = Literal
    fields = [
        (f"f{index}", literal[(*categories, None)] if categories else Raw, None)
        for index, (_, categories) in enumerate(features)
    ]
    names = {f"f{index}": name for index, (name, _) in enumerate(features)}
    others = {f"r{index}": name for index, name in enumerate(required)}
    names |= others
    row: Any = msgspec.defstruct(
        "Row",
        [*((field, Raw) for field in others), *fields],
        rename=names,
        forbid_unknown_fields=True,
        gc=False,
    )
    return msgspec.json.Decoder(list[row])


def _unlisted(section: Section, objects: _Objects, declared: Features) -> Counter[Ignored]:
    counts: Counter[Ignored] = Counter()
    for name, categories in declared.items():
        if not isinstance(categories, list):
            continue
        values = Counter([bytes(features.get(name, NULL)) for features in objects])
        # The model also takes other spellings, such as 3 for "3", so we ask its encoder.
        encoder = _encoder_of(tuple(categories))
        codes, _ = encoder.encode([b'{"category":%b}' % value for value in values], 0)
        for (value, count), code in zip(values.items(), codes[:, 0].tolist(), strict=True):
            if code == len(categories):
                text = str(msgspec.json.decode(value)) if value[0] == ord('"') else value.decode()
                counts[section, name, safe_category_name(text)] += count
    return counts


@lru_cache(maxsize=4096)
def _encoder_of(categories: _Categories) -> Encoder:
    return Encoder({"category": list(categories)})
