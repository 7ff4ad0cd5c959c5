"""Turn a source's records into events, as armstream's own JSON."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from armstream.formats.records import Record, Refused
from armstream.sources import values
from armstream.sources.changes import find_change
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
    "rewards.arm": values.as_arm_name,
    "rewards.reward_id": values.as_name,
    "rewards.time": values.as_times,
    "contexts.id": values.as_name,
    "contexts.unit": values.as_optional_name,
    "contexts.item": values.as_optional_name,
    "contexts.arms": values.as_arms,
}
# A zero that a format gives for an unset field may be a reward, an arm or a feature, but not these.
_NULL_IF_UNSET = {"where", "id", "unit", "item", "reward_id"}
_FEATURE = "contexts.features."
_METRIC = "rewards.metrics."
_NO_OLD_ROW = (
    "an update does not have the old row, so each later edit of a matching row counts again: "
    "have the database log whole rows (REPLICA IDENTITY FULL in PostgreSQL) and keep them in the "
    "record, or map the time of a reward to the column that says when it happened"
)
_encode = msgspec.json.Encoder().encode


class _Field(NamedTuple):
    key: str
    search: Search
    check: Callable[[Any], Any]
    # How a dead letter names it.
    title: str


class Mapper:
    """One source's mapping. `warnings` gathers what may make its events wrong, in words."""

    def __init__(self, name: str, source: Source, registry: Registry) -> None:
        self.warnings: set[str] = set()
        self._name = name
        self._format = source.format
        self._decoder = Decoder(source, registry)
        self._constants: dict[str, Any] = {}
        self._fields: list[_Field] = []
        self._features: list[_Field] = []
        self._metrics: list[_Field] = []
        self._constant_metrics: dict[str, float] = {}
        self._where: list[_Field] = []
        # The keys that say whether an updated row is still the same event.
        self._identity = ["id"]
        self._has_own_time = False
        checks = dict(_CHECKS)
        if rewards := source.rewards:
            scales = defaultdict(lambda: 1.0, rewards.scales)
            checks["rewards.reward"] = partial(values.as_reward, scales["reward"])
            if isinstance(rewards.reward, int | float):
                self._constants["reward"] = rewards.reward * scales["reward"]
            for metric, given in rewards.metrics.items():
                checks[_METRIC + metric] = partial(values.as_metric, scales[metric])
                if not isinstance(given, str):
                    self._constant_metrics[metric] = given * scales[metric]
            is_named_by_row = "after" in (rewards.reward_id or "")
            self._identity += ["unit", "arm", "reward_id" if is_named_by_row else "reward"]
            self._has_own_time = rewards.time is not None and "ts_" not in rewards.time
        for place, text in source.expressions():
            title = f"{place} ({text:.200})"
            if place.startswith(_FEATURE):
                key, search = place.removeprefix(_FEATURE), compile_expression(text)
                self._features.append(_Field(key, search, lambda value: value, title))
            elif place.startswith(_METRIC):
                key, search = place.removeprefix(_METRIC), compile_expression(text)
                self._metrics.append(_Field(key, search, checks[place], title))
            else:
                key = place.rpartition(".")[2]
                search = compile_expression(text, key in _NULL_IF_UNSET)
                fields = self._where if place == "where" else self._fields
                fields.append(_Field(key, search, checks[place], title))

    async def map(self, records: Sequence[Record], oldest: int = 0) -> list[Mapped]:
        """What becomes of each record. Raises RegistryDown, and nothing for any record.

        An event whose record was written before `oldest` is expired.
        """
        decode, encoded = await self._decoder.prepare(records)
        mapped: list[Mapped] = []
        for record, value in zip(records, encoded, strict=True):
            try:
                # A tombstone follows each deleted row of a database. It is no event.
                event = self._map(self._read(value, decode), record.timestamp) if value else None
                if event and 0 <= record.timestamp < oldest:
                    cause = "it was older than the experiment's window when the source was applied"
                    raise Refused("expired", f"{cause}; max_age sets another limit")
                mapped.append(event)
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

    def _map(self, data: Any, written: int) -> bytes | None:
        if not self._passes(data) or self._repeats_a_row(data):
            return None
        event = _pick(self._fields, data, self._constants.copy())
        if "time" in event:
            earliest, latest = event["time"]
            event["time"] = latest if written >= latest else max(written, earliest)
        if self._metrics or self._constant_metrics:
            event["metrics"] = metrics = _pick(self._metrics, data, self._constant_metrics.copy())
            if "reward" not in event and all(value is None for value in metrics.values()):
                titles = " and ".join(field.title for field in self._metrics)
                raise Refused("malformed", f"{titles} found nothing; `where` passes over records")
        if self._features:
            event["features"] = _pick(self._features, data, {})
        try:
            encoded = _encode(event)
        except Exception:
            raise Refused("malformed", "its features or arms cannot be written as JSON") from None
        if len(encoded) > limits.RECORD_BYTES:
            raise Refused("too_large", f"its event is larger than {limits.RECORD_BYTES:,} bytes")
        return encoded

    def _passes(self, data: Any) -> bool:
        return not self._where or _pick(self._where, data, {})["where"]

    def _repeats_a_row(self, data: Any) -> bool:
        """Whether it is a database's change event that only shows what its row was already."""
        try:
            if not (change := find_change(data)):
                return False
            if change.is_copy:
                # A filter that passes only because of the kind of change has asked for it.
                return self._passes(change.unmarked())
            if change.is_update and (before := change.before()):
                return self._passes(before) and self._identify(before) == self._identify(data)
        except Exception:
            # A row that could not be mapped before has become an event now.
            return False
        if change.is_update and not self._has_own_time:
            self.warnings.add(_NO_OLD_ROW)
        return False

    def _identify(self, data: Any) -> list[Any]:
        fields = [field for field in self._fields if field.key in self._identity]
        metrics = self._metrics if "reward" in self._identity else []
        return [_pick(fields, data, {}), _pick(metrics, data, {})]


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
            # The error's own message may quote the value.
            detail = f"{title} met a value that it cannot use ({type(error).__name__})"
            raise Refused("malformed", detail) from None
    return found
