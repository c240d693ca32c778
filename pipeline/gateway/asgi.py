"""One HTTP exchange with a client, over plain ASGI."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

import trio

from pipeline.gateway.failure import Failure, HttpHeaders
from pipeline.gateway.reporting import Report, request_id
from pipeline.gateway.tasks import aside

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]

_UPLOAD_SILENCE = 60.0  # seconds that a client may pause in sending its body
_DISCARDING = 5.0  # seconds for which the rest of a refused body is read, so that the client can read the refusal
_LONG_TO_COPY = 2**20  # bytes, from which Python lets other threads run while it joins them
_UNBUFFERED = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class ClientLeft(Exception):
    pass


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"].rstrip("/")
        self.query: bytes = scope.get("query_string", b"")
        self.headers: HttpHeaders = scope["headers"]
        self.report = Report(request_id(self.headers))
        # Headers for the response, whatever it turns out to be. OpenAI's SDK reads one name, and Anthropic's the other.
        self.always = [(name, self.report.id.encode()) for name in (b"x-request-id", b"request-id")]
        self.status: int | None = None  # once it has been sent
        self._receive, self._send = receive, send
        self._unread = True

    async def body(self, most: int) -> bytes:
        """Raises `Failure` or `ClientLeft`."""
        declared = dict(self.headers).get(b"content-length", b"")
        size = int(declared) if declared.isdigit() else 0
        parts, read = [], 0
        while self._unread and max(size, read) <= most:
            with trio.move_on_after(_UPLOAD_SILENCE) as waiting:
                parts.append(await self._more())
                read += len(parts[-1])
            if waiting.cancelled_caught:
                raise Failure(408, "the rest of the request's body never came")
        if max(size, read) > most:
            raise Failure(413, f"the request's body is over the limit of {most} bytes (--max-body)")
        return await aside(read > _LONG_TO_COPY, lambda: b"".join(parts))

    async def _more(self) -> bytes:
        message = await self._receive()
        self._unread = message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise ClientLeft
        return bytes(message.get("body", b""))

    async def departure(self) -> None:
        """Returns when the client has gone. Sending to one that has gone raises nothing."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def respond(
        self, status: int, body: bytes, headers: HttpHeaders = (), kind: str = "application/json"
    ) -> None:
        self.report.status = status
        own = [(b"content-type", kind.encode()), (b"content-length", b"%d" % len(body))]
        await self._start(status, [*own, *headers, *([(b"connection", b"close")] if self._unread else [])])
        await self.write(body)

    async def begin(self, headers: HttpHeaders, status: int = 200, kind: str = "text/event-stream") -> None:
        """Start a response whose body is sent as it comes."""
        await self._start(status, [(b"content-type", kind.encode()), *_UNBUFFERED, *headers])

    async def write(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def close(self) -> None:
        if self.status is None:
            return
        async with trio.open_nursery() as nursery:
            if self._unread:  # the server cannot close while its queue to this task is full
                discarded = trio.Event()
                nursery.start_soon(self._discard, discarded)
                with trio.move_on_after(_DISCARDING):
                    await discarded.wait()
            await self._send({"type": "http.response.body", "body": b"", "more_body": False})
            nursery.cancel_scope.cancel()

    async def _discard(self, discarded: trio.Event) -> None:
        while (await self._receive()).get("more_body"):
            pass
        discarded.set()

    async def _start(self, status: int, headers: HttpHeaders) -> None:
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, *self.always]})
