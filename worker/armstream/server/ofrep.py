"""OpenFeature's remote evaluation protocol: an experiment is a flag, and its arm the variant."""

from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct
from starlette.requests import Request
from starlette.responses import Response

from armstream.decide.reading import NULL, SQUARE, RawArm, decode
from armstream.formats.records import Refused
from armstream.server.body import read_body
from armstream.server.errors import Failure, RequestError, failure_of
from armstream.server.events import as_answered, fields_of, offer_of, require_known
from armstream.server.operation import Operation, json_response
from armstream_producers import AsyncClient
from armstream_schemas import Decision, limits
from armstream_schemas.events import Reason

ErrorCode = Literal[
    "PARSE_ERROR", "TARGETING_KEY_MISSING", "INVALID_CONTEXT", "FLAG_NOT_FOUND", "GENERAL"
]

_CODES: dict[int, ErrorCode] = {400: "INVALID_CONTEXT", 404: "FLAG_NOT_FOUND"}


class EvaluationContext(Struct, rename="camel"):
    """`targetingKey` is the unit, and the id too unless there is an `id`. The rest are features.

    `arms` is as in a context, and so is `item` for an experiment with `per_item`.
    """

    targeting_key: str | int | None = None
    id: str | int | None = None


class EvaluationRequest(Struct):
    context: EvaluationContext


class _AllKeys(Struct):
    context: Raw = NULL


class Metadata(Struct, omit_defaults=True):
    """From the decision. Send rewards with this `id`."""

    id: str
    reason: Reason
    probability: float | None = None
    density: float | None = None


class Evaluation(Struct):
    """`variant` is the arm, and `value` is the arm's value, or else its name.

    `value` is an object for an action, and for a `ranking`, which has `values` if its arms do.
    """

    key: str
    value: Any
    variant: str
    reason: Literal["SPLIT", "STATIC"]
    metadata: Metadata


class EvaluationFailure(Failure, rename="camel"):
    """An error, with the fields that OFREP adds."""

    key: str
    error_code: ErrorCode
    error_details: str


class _BadRequest(RequestError):
    """A bad request for which OFREP has a code of its own."""

    def __init__(self, code: ErrorCode, refusal: Refused) -> None:
        super().__init__(refusal.reason, refusal.detail)
        self.code = code


_all_keys = msgspec.json.Decoder(_AllKeys)
_request = msgspec.json.Decoder(EvaluationRequest)
_Arms = list[str | int | RawArm] | None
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
            id=id or (unit if item is None else _id_of(unit, item)),
            unit=unit,
            item=item,
            arms=offer_of(arms),
            round_trip=not id,
            timeout=self._timeout,
        )
        return json_response(_evaluation(as_answered(self._client, decision)))

    def _take_offer(self, name: str, keys: dict[str, Raw]) -> tuple[str | int | None, _Arms]:
        """Take the item and the arms out of the keys, which leaves the features."""
        entry = self._client.entry(name)
        item = keys.pop("item", NULL) if entry and entry.experiment.per_item else NULL
        arms = keys.get("arms", NULL)
        # An experiment may declare a feature of this name, but a feature is never a list.
        is_feature = entry and "arms" in entry.experiment.features and bytes(arms)[0] != SQUARE
        arms = NULL if is_feature else keys.pop("arms", NULL)
        return decode(bytes(item), _item), decode(bytes(arms), _arms)


def _id_of(unit: str | None, item: str | int) -> str:
    """The id of a unit's decision for an item. Two that fit an id each may not fit one together.

    >>> _id_of("ann", 17), len(_id_of("u" * 200, "i" * 200))
    ('ann/17', 64)
    """
    both = f"{unit}/{item}"
    return both if len(both.encode()) <= limits.ID_BYTES else sha256(both.encode()).hexdigest()


def _read(body: bytes) -> tuple[str | None, str | None, dict[str, Raw] | None]:
    """The unit, the id and the features."""
    try:
        keys = fields_of("context", decode(body, _all_keys).context)
    except Refused as refusal:
        raise _BadRequest("PARSE_ERROR", refusal) from None
    if not keys:
        raise _BadRequest("TARGETING_KEY_MISSING", _NO_KEY)
    context = decode(body, _request).context
    names = context.targeting_key, context.id
    unit, id = (None if name in (None, "") else str(name) for name in names)
    if not (unit or id):
        raise _BadRequest("TARGETING_KEY_MISSING", _NO_KEY)
    return unit, id, {key: keys[key] for key in keys if key not in ("targetingKey", "id")} or None


def _evaluation(decision: Decision) -> Evaluation:
    value: Any = (decision.arm or decision.action) if decision.value is None else decision.value
    if decision.ranking:
        value = {"ranking": [placed.arm for placed in decision.ranking]}
        if any(placed.value is not None for placed in decision.ranking):
            value["values"] = [placed.value for placed in decision.ranking]
    return Evaluation(
        key=decision.experiment,
        value=value,
        variant=decision.arm or "action",
        # Not DISABLED, which a provider may take to mean the caller's default, not this value.
        reason="STATIC" if decision.reason in ("paused", "concluded") else "SPLIT",
        metadata=Metadata(decision.id, decision.reason, decision.probability, decision.density),
    )


def _explain(request: Request, error: Exception) -> EvaluationFailure:
    failure = failure_of(error)
    code = error.code if isinstance(error, _BadRequest) else _CODES.get(failure.status, "GENERAL")
    flag = request.path_params["experiment"]
    return EvaluationFailure(failure.reason, failure.detail, flag, code, failure.detail)
