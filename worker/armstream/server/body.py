"""Read a request's body, which has the size limit of one event."""

from starlette.requests import ClientDisconnect, Request

from armstream.server.errors import RequestError
from armstream_schemas import limits


async def read_body(request: Request) -> bytes:
    """Raises RequestError as soon as the body is known to be too large, and keeps no more of it."""
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body))
    except ClientDisconnect:
        raise RequestError("malformed", "the connection closed before the body's end") from None
    return bytes(body)


def _check_size(size: int) -> None:
    if size > limits.RECORD_BYTES:
        raise RequestError("too_large", f"a body has at most {limits.RECORD_BYTES:,} bytes")
