"""Read a request's body, which has the size limit of one event."""

from starlette.requests import Request

from armstream.server.errors import RequestError
from armstream_schemas import limits


async def read_body(request: Request) -> bytes:
    """Raises RequestError as soon as the body is known to be too large, and keeps no more of it."""
    _check_size(int(dict(request.scope["headers"]).get(b"content-length", 0)))
    body, has_more = bytearray(), True
    while has_more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise RequestError("malformed", "the connection closed before the body's end")
        body += message.get("body", b"")
        has_more = message.get("more_body", False)
        _check_size(len(body))
    return bytes(body)


def _check_size(size: int) -> None:
    if size > limits.RECORD_BYTES:
        raise RequestError("too_large", f"a body has at most {limits.RECORD_BYTES:,} bytes")
