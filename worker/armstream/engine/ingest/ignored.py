"""Count what contexts say that their experiment has no use for, and drop undeclared features."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, Literal

import msgspec
from msgspec import Raw

from armstream.decide.columns import Contexts
from armstream.decide.privacy import safe_category_name, safe_feature_name
from armstream.decide.reading import NULL
from armstream.formats.updates import Ignored, Section
from armstream.model.features import Encoder
from armstream_schemas import Experiment
from armstream_schemas.events import Decided
from armstream_schemas.experiment import Features

_Objects = list[dict[str, Raw]]
_Categories = tuple[str | int, ...]

_read_objects = msgspec.json.Decoder(_Objects).decode
_read_list = msgspec.json.Decoder(list[Raw]).decode


def sift(contexts: Contexts, experiment: Experiment, relayed: int) -> Counter[Ignored]:
    """Count the ignored features and categories, and drop the undeclared ones unless all are kept.

    The first `relayed` contexts were counted by the shard that read them.
    """
    counts: Counter[Ignored] = Counter()
    for section, rows, json in _features_of(contexts):
        declared: Features = getattr(experiment, section)
        if _is_as_declared(json, declared):
            continue
        objects = _read_objects(json)
        fresh = [
            features
            for row, features in zip(rows, objects, strict=True)
            if row >= relayed and _is_of(experiment.epoch, contexts.decided[row])
        ]
        counts.update(_unlisted(section, fresh, declared))
        if not declared.keys() >= set().union(*objects):
            for name, count in Counter(chain.from_iterable(fresh)).items():
                if name not in declared:
                    counts[section, safe_feature_name(name), None] += count
            if experiment.keep_features == "declared":
                kept = [{name: own[name] for name in own if name in declared} for own in objects]
                _put_back(contexts, section, iter(_read_list(msgspec.json.encode(kept))))
    return counts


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


def _features_of(contexts: Contexts) -> Iterator[tuple[Section, list[int], bytes]]:
    """A JSON list of the contexts' features, and one of their arms', with the row of each."""
    if any(contexts.features):
        rows = [row for row, features in enumerate(contexts.features) if features]
        yield "features", rows, _json_list(filter(None, contexts.features))
    if any(contexts.arm_features):
        rows = [row for row, by_arm in enumerate(contexts.arm_features) for _ in by_arm or ()]
        values = (by_arm.values() for by_arm in contexts.arm_features if by_arm)
        yield "arm_features", rows, _json_list(chain.from_iterable(values))


def _json_list(objects: Iterable[Raw]) -> bytes:
    return b"[%b]" % b",".join(objects)


def _is_as_declared(json: bytes, declared: Features) -> bool:
    """Whether there is surely nothing to count. That is usual, and much quicker to check."""
    kinds = [
        (name, tuple(kind) if isinstance(kind, list) else ()) for name, kind in declared.items()
    ]
    try:
        _strict_decoder(tuple(kinds)).decode(json)
    except (ValueError, NotImplementedError):
        # A value was refused, or msgspec cannot express a name with a quote or a huge integer.
        return False
    return True


@lru_cache(maxsize=4096)
def _strict_decoder(features: tuple[tuple[str, _Categories], ...]) -> msgspec.json.Decoder[Any]:
    """Reads a list of objects that have only these features, and only their categories."""
    literal: Any = Literal
    fields = [
        (f"f{index}", literal[(*categories, None)] if categories else Raw, None)
        for index, (_, categories) in enumerate(features)
    ]
    names = {f"f{index}": name for index, (name, _) in enumerate(features)}
    row: Any = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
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
