"""POST /v1/decide and /v1/rewards: the events of the input topics, with the worker's checks."""

from functools import partial

import msgspec
from msgspec import Raw, Struct
from starlette.requests import Request
from starlette.responses import Response

from armstream.decide.reading import NULL, RawArm, as_object, decode
from armstream.decide.reward_terms import refusal_under
from armstream.engine.ingest.decoding import read_reward
from armstream.formats.chunks import ABSENT
from armstream.formats.records import Record, Refused
from armstream.formats.state import StoredReward
from armstream.runtime.clock import now_ms
from armstream.server.body import read_body
from armstream.server.errors import RequestError
from armstream.server.operation import Operation, json_response
from armstream_producers import AsyncClient, RefusedError
from armstream_schemas import Decision, OfferedArm, Placement, Reward


class Context(Struct, gc=False):
    """A request for a decision. With no `id`, the server makes one."""

    experiment: str
    id: str | int | None = None
    features: dict[str, Raw] | None = None
    arms: list[str | int | OfferedArm] | None = None
    unit: str | int | None = None
    meta: Raw = ABSENT
    item: str | int | None = None


class _AsSent(Context, gc=False):
    """A context before its checks. It has `decision`, which only the topic takes, to refuse it."""

    features: Raw = ABSENT  # type: ignore[assignment]
    arms: list[str | int | RawArm] | None = None  # type: ignore[assignment]
    decision: Raw = ABSENT


class Accepted(Struct):
    """How many rewards Kafka now has."""

    accepted: int


_context = msgspec.json.Decoder(_AsSent)
_features = msgspec.json.Decoder(dict[str, Raw])
_reward = msgspec.json.Decoder(Reward)
_one_or_many = msgspec.json.Decoder(dict[str, Raw] | list[Raw])


class Events:
    def __init__(self, client: AsyncClient, timeout: float) -> None:
        self._client = client
        self._timeout = timeout

    def operations(self) -> list[Operation]:
        posting = partial(Operation, "POST", key="API", errors=(404, 503))
        return [
            posting("/v1/decide", "Decide for a context.", self.decide, Decision, body=Context),
            posting(
                "/v1/rewards",
                "Report a reward, or a list of them.",
                self.rewards,
                Accepted,
                body=Reward | list[Reward],
                status=202,
            ),
        ]

    async def decide(self, request: Request) -> Response:
        context = decode(await read_body(request), _context)
        if context.decision and context.decision != NULL:
            detail = "a decision that was made elsewhere goes to the contexts topic, not here"
            raise RequestError("malformed", detail)
        decision = await self._client.decide(
            context.experiment,
            fields_of("features", context.features),
            id=context.id,
            arms=offer_of(context.arms),
            unit=context.unit,
            meta=None if context.meta == NULL else context.meta,
            item=context.item,
            timeout=self._timeout,
        )
        return json_response(as_answered(self._client, decision))

    async def rewards(self, request: Request) -> Response:
        """One bad reward refuses its whole list, so the mended list can be sent as it is."""
        body = await read_body(request)
        given = decode(body, _one_or_many)
        if isinstance(given, list):
            rewards = [self._checked(bytes(raw), f"item {at}: ") for at, raw in enumerate(given)]
        else:
            rewards = [self._checked(body)]
        await self._client.send_rewards(rewards, self._timeout)
        return json_response(Accepted(len(rewards)), 202)

    def _checked(self, value: bytes, where: str = "") -> Reward:
        now = now_ms()
        try:
            name, read = read_reward(Record("", 0, 0, now, None, value), now)
            require_known(self._client, name)
            self._check_terms(name, read)
        except (Refused, RefusedError) as refusal:
            raise RequestError(refusal.reason, where + refusal.detail) from None
        return decode(value, _reward)

    def _check_terms(self, name: str, reward: StoredReward) -> None:
        if (entry := self._client.entry(name)) is None:
            return
        declared = entry.experiment.metrics.keys()
        refusal = refusal_under(entry.terms, reward, declared)
        # A pending decision keeps the terms that it was made under, so those may still take it.
        if refusal and all(refusal_under(terms, reward, declared) for terms in entry.former_terms):
            raise Refused(refusal.reason, refusal.detail)


def fields_of(name: str, value: Raw) -> dict[str, Raw] | None:
    """The fields of an object that may be absent. Raises Refused."""
    checked = as_object(name, value)
    return _features.decode(checked) if checked else None


def as_answered(client: AsyncClient, decision: Decision) -> Decision:
    """The decision with each value that is `null` spelt out, which Python cannot tell from none."""
    entry = client.entry(decision.experiment)
    if not (entry and (declared := entry.experiment.values)):
        return decision
    places: list[Decision | Placement] = [decision, *(decision.ranking or ())]
    for place in places:
        if place.value is None:
            place.value = declared.get(place.arm or "")
    return decision


def offer_of(arms: list[str | int | RawArm] | None) -> list[str | int | OfferedArm] | None:
    """A request's arms as the client takes them. Raises Refused."""
    if arms is None:
        return None
    return [
        OfferedArm(arm.name, fields_of("an arm's features", arm.features))
        if isinstance(arm, RawArm)
        else arm
        for arm in arms
    ]


def require_known(client: AsyncClient, name: str) -> None:
    """Raises Refused. A round trip would say the same, but only while a worker runs."""
    try:
        client.model_age(name)
    except RefusedError:
        raise Refused("unknown_experiment", f"no experiment {name!r:.200}") from None
