"""OpenFeature's remote evaluation protocol: an experiment is a flag, and its arm the value."""

from typing import Literal

import msgspec
from msgspec import Raw, Struct
from starlette.requests import Request
from starlette.responses import Response

from armstream.decide.reading import NULL, decode
from armstream.formats.records import Refused
from armstream.server.body import read_body
from armstream.server.errors import Failure, RequestError, failure_of
from armstream.server.events import require_known
from armstream.server.operation import Operation, json_response
from armstream_producers import AsyncClient
from armstream_schemas import Decision, OfferedArm
from armstream_schemas.events import Reason

ErrorCode = Literal[
    "PARSE_ERROR", "TARGETING_KEY_MISSING", "INVALID_CONTEXT", "FLAG_NOT_FOUND", "GENERAL"
]

_CODES: dict[int, ErrorCode] = {400: "INVALID_CONTEXT", 404: "FLAG_NOT_FOUND"}


class EvaluationContext(Struct, rename="camel"):
    """`targetingKey` is the unit, and the id too unless there is an `id`. The rest are features.

    `item` and `arms` are as in a context, for the experiments that need them.
    """

    targeting_key: str | int | None = None
    id: str | int | None = None


class EvaluationRequest(Struct):
    context: EvaluationContext


class _AllKeys(Struct):
    context: dict[str, Raw] | None = None


class Metadata(Struct, omit_defaults=True):
    """From the decision. Send rewards with this `id`."""

    id: str
    reason: Reason
    probability: float | None = None
    density: float | None = None


class Evaluation(Struct):
    """`value` and `variant` are the arm. `value` is an object for an action or a `ranking`."""

    key: str
    value: str | dict[str, float | list[str]]
    variant: str
    reason: Literal["SPLIT", "STATIC"]
    metadata: Metadata


class EvaluationFailure(Failure, rename="camel"):
    """An error, with the fields that OFREP adds."""

    key: str
    error_code: ErrorCode
    error_details: str


class _BadRequest(RequestError):
    """One for which OFREP has a code of its own."""

    def __init__(self, code: ErrorCode, refusal: Refused) -> None:
        super().__init__(refusal.reason, refusal.detail)
        self.code = code


_all_keys = msgspec.json.Decoder(_AllKeys)
_request = msgspec.json.Decoder(EvaluationRequest)
_Arms = list[str | int | OfferedArm] | None
_item: msgspec.json.Decoder[str | int | None] = msgspec.json.Decoder(str | int | None)
_arms: msgspec.json.Decoder[_Arms] = msgspec.json.Decoder(_Arms)
_NO_KEY = Refused("malformed", "the evaluation context needs a targetingKey or an id")


class Flags:
    def __init__(self, client: AsyncClient, timeout: float) -> None:
        self._client = client
        self._timeout = timeout

    def operations(self) -> list[Operation]:
        return [
            Operation(
                "POST",
                "/ofrep/v1/evaluate/flags/{experiment}",
                "Decide, as the evaluation of an OpenFeature flag.",
                self.evaluate,
                Evaluation,
                body=EvaluationRequest,
                key="API",
                errors=(404, 503),
                failure=EvaluationFailure,
                explain=_explain,
            )
        ]

    async def evaluate(self, request: Request) -> Response:
        name = request.path_params["experiment"]
        require_known(self._client, name)
        unit, id, features = _read(await read_body(request))
        item, arms = self._take_offer(name, features or {})
        # Only the worker sees all of a unit's evaluations, whichever server they come to.
        decision = await self._client.decide(
            name,
            features,
            id=id or (unit if item is None else f"{unit}/{item}"),
            unit=unit,
            item=item,
            arms=arms,
            round_trip=not id,
            timeout=self._timeout,
        )
        return json_response(_evaluation(decision))

    def _take_offer(self, name: str, keys: dict[str, Raw]) -> tuple[str | int | None, _Arms]:
        """To other experiments these two keys are features like any."""
        entry = self._client.entry(name)
        if not (entry and entry.takes_offers):
            return None, None
        item = keys.pop("item", NULL) if entry.experiment.per_item else NULL
        return decode(bytes(item), _item), decode(bytes(keys.pop("arms", NULL)), _arms)


def _read(body: bytes) -> tuple[str | None, str | None, dict[str, Raw] | None]:
    """The unit, the id and the features."""
    try:
        keys = decode(body, _all_keys).context
    except Refused as refusal:
        raise _BadRequest("PARSE_ERROR", refusal) from None
    if not keys:
        raise _BadRequest("TARGETING_KEY_MISSING", _NO_KEY)
    context = decode(body, _request).context
    unit, id = (None if it in (None, "") else str(it) for it in (context.targeting_key, context.id))
    if not (unit or id):
        raise _BadRequest("TARGETING_KEY_MISSING", _NO_KEY)
    return unit, id, {key: keys[key] for key in keys if key not in ("targetingKey", "id")} or None


def _evaluation(decision: Decision) -> Evaluation:
    value: str | dict[str, float | list[str]] = decision.arm or dict(decision.action or {})
    if decision.ranking:
        value = {"ranking": [it.arm for it in decision.ranking]}
    return Evaluation(
        key=decision.experiment,
        value=value,
        variant=decision.arm or "action",
        # Not DISABLED, which a provider may take to mean the caller's default, not this value.
        reason="STATIC" if decision.reason in ("paused", "concluded") else "SPLIT",
        metadata=Metadata(decision.id, decision.reason, decision.probability, decision.density),
    )


def _explain(request: Request, error: Exception) -> EvaluationFailure:
    it = failure_of(error)
    code = error.code if isinstance(error, _BadRequest) else _CODES.get(it.status, "GENERAL")
    return EvaluationFailure(
        it.reason, it.detail, request.path_params["experiment"], code, it.detail
    )
