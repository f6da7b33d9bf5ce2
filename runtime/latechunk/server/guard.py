"""What a request must pass before its body is parsed: the key, the host and the size."""

import asyncio
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BODY_BYTES = 8 << 20
_MOST_BYTES_IN_FLIGHT = 64 << 20
_ALWAYS_ADMITTED_BYTES = 16 << 10  # so that queries still get in while documents fill the server
_BODY_SECONDS = 60


def refusal(status: int, message: str) -> JSONResponse:
    """In the shapes that all of the clients read."""
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    message = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"error": {"message": message, "code": status}, "detail": message}, status, headers)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class _Refused(Exception):
    pass


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None, local_only: bool) -> None:
        self._app, self._api_key, self._local_only = app, api_key, local_only
        self._bytes_in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/health":
            return await self._app(scope, receive, send)
        body = bytearray()
        try:
            self._check_headers(Headers(scope=scope))
            async with asyncio.timeout(_BODY_SECONDS):
                await self._read(receive, body)
        except (_Refused, TimeoutError) as refused:
            await refusal(*(refused.args or (408, "the body took too long to arrive")))(scope, receive, send)
        else:
            unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, replay, send)
        finally:
            self._bytes_in_flight -= len(body)

    def _check_headers(self, headers: Headers) -> None:
        if self._api_key:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(key.encode("latin-1"), self._api_key.encode()):
                raise _Refused(401, "the API key is missing or wrong")
        elif self._local_only and not is_loopback(_host_name(headers.get("host", ""))):
            # A web page can point its own name at this address.
            raise _Refused(403, "without an API key, this server answers only to a loopback host name")
        self._check_size(int(headers.get("content-length", 0)))

    async def _read(self, receive: Receive, body: bytearray) -> None:
        while True:
            message = await receive()
            if message["type"] != "http.request":
                raise _Refused(400, "the client left")
            body += message.get("body", b"")
            self._bytes_in_flight += len(message.get("body", b""))
            self._check_size(len(body))
            if self._bytes_in_flight > _MOST_BYTES_IN_FLIGHT and len(body) > _ALWAYS_ADMITTED_BYTES:
                raise _Refused(429, "the server is holding too much text: try again later")
            if not message.get("more_body"):
                return

    @staticmethod
    def _check_size(size: int) -> None:
        if size > MOST_BODY_BYTES:
            raise _Refused(413, f"the body is over the limit of {MOST_BODY_BYTES:,} bytes")


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
