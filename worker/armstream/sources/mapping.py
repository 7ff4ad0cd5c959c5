"""From a source's records to events, as armstream's own JSON."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from armstream.formats.records import Refused
from armstream.sources import values
from armstream.sources.decoding import Decode, Decoder, Undecodable
from armstream.sources.expressions import Search, compile_expression, is_true
from armstream.sources.registry import Registry
from armstream_schemas import Source, limits

# An event that does not name its experiment yet; None if the record is filtered out.
Mapped = bytes | Refused | None

_CHECKS: dict[str, Callable[[Any], Any]] = {
    "where": is_true,
    "rewards.id": values.as_name,
    "rewards.unit": values.as_name,
    "rewards.arm": values.as_name,
    "rewards.reward_id": values.as_name,
    "rewards.time": values.as_time,
    "contexts.id": values.as_name,
    "contexts.unit": values.as_optional_name,
    "contexts.item": values.as_optional_name,
    "contexts.arms": values.as_arms,
}
_FEATURE = "contexts.features."
# A Protobuf message is a mapping, but no dict.
_encode = msgspec.json.Encoder(enc_hook=dict).encode


class _Field(NamedTuple):
    key: str
    search: Search
    check: Callable[[Any], Any]
    # How a dead letter names it.
    title: str


class Mapper:
    def __init__(self, name: str, source: Source, registry: Registry) -> None:
        self._name = name
        self._format = source.format
        self._decoder = Decoder(source.format, registry)
        self._constants: dict[str, Any] = {}
        self._fields: list[_Field] = []
        self._features: list[_Field] = []
        self._where: list[_Field] = []
        checks = dict(_CHECKS)
        if rewards := source.rewards:
            checks["rewards.reward"] = partial(values.as_reward, rewards.scale)
            if not isinstance(rewards.reward, str):
                self._constants["reward"] = rewards.reward * rewards.scale
        for place, text in source.expressions():
            search, title = compile_expression(text), f"{place} ({text:.200})"
            if place.startswith(_FEATURE):
                key = place.removeprefix(_FEATURE)
                self._features.append(_Field(key, search, lambda it: it, title))
            else:
                fields = self._where if place == "where" else self._fields
                fields.append(_Field(place.rpartition(".")[2], search, checks[place], title))

    async def map(self, records: Sequence[bytes | None]) -> list[Mapped]:
        """What becomes of each record's value. Raises RegistryDown, and nothing for any record."""
        decode = await self._decoder.prepare(records)
        mapped: list[Mapped] = []
        for value in records:
            try:
                # A tombstone follows each deleted row of a database. It is no event.
                mapped.append(self._map(self._read(value, decode)) if value else None)
            except Refused as refusal:
                # A new one, since the old one's traceback would keep the record in memory.
                mapped.append(Refused(refusal.reason, f"source {self._name!r}: {refusal.detail}"))
        return mapped

    def _read(self, value: bytes, decode: Decode) -> Any:
        if len(value) > limits.SOURCE_RECORD_BYTES:
            raise Refused("too_large", f"larger than {limits.SOURCE_RECORD_BYTES:,} bytes")
        try:
            return decode(value)
        except Undecodable as problem:
            raise Refused("malformed", str(problem)) from None
        except RecursionError:
            raise Refused("too_large", "nested too deeply") from None
        except Exception as error:
            detail = f"cannot be read as {self._format} ({type(error).__name__})"
            raise Refused("malformed", detail) from None

    def _map(self, data: Any) -> bytes | None:
        if self._where and not _pick(self._where, data, {})["where"]:
            return None
        event = _pick(self._fields, data, self._constants.copy())
        if self._features:
            event["features"] = _pick(self._features, data, {})
        try:
            encoded = _encode(event)
        except Exception:
            raise Refused("malformed", "its features or arms cannot be written as JSON") from None
        if len(encoded) > limits.RECORD_BYTES:
            raise Refused("too_large", f"its event is larger than {limits.RECORD_BYTES:,} bytes")
        return encoded


def ending_for(experiment: str) -> bytes:
    """What takes the place of a mapped event's last brace, to name its experiment."""
    return b',"experiment":%s}' % _encode(experiment)


def _pick(fields: list[_Field], data: Any, found: dict[str, Any]) -> dict[str, Any]:
    for key, search, check, title in fields:
        try:
            found[key] = check(search(data))
        except values.Unfit as problem:
            raise Refused("malformed", f"{title} {problem}") from None
        except Exception as error:
            # The message of a JMESPath error quotes the value.
            detail = f"{title} met a value that it cannot use ({type(error).__name__})"
            raise Refused("malformed", detail) from None
    return found
