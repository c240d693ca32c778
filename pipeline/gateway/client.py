"""HTTP to the one upstream.

Each request has a transport and a connection of its own. A bare transport keeps no cookies, reads no proxy settings and
follows no redirects, so nothing passes between clients or to another host. llama.cpp drops connections that it has
offered to keep, and a pool would search all of its open streams at every request.
"""

import math
import os
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import httpx2
import trio

from pipeline.gateway.bodies import HUGE, in_pieces
from pipeline.gateway.failure import Failure, HttpHeaders, reported, upstream_fault
from pipeline.gateway.settings import Settings
from pipeline.gateway.tasks import Alarm, aside
from pipeline.gateway.upstream.generic import Fetch
from pipeline.serving.request import LARGE
from pipeline.serving.serial import Json, dumps, loads

Transports: TypeAlias = Callable[[], httpx2.AsyncBaseTransport]

LONGEST_REPLY = 2**27  # bytes in a whole reply or one event, which may repeat the prompt
_LONGEST_ERROR = 2**16
_LOOK_AGAIN = 0.1  # seconds, while the reader is busy with what it has
_TIMEOUTS = {"timeout": {"connect": 10.0}}
_OWN_HEADERS = [(b"accept-encoding", b"identity"), (b"connection", b"close"), (b"user-agent", b"unbraid")]
_SENT_ON = frozenset(
    b"authorization x-api-key api-key openai-organization openai-project x-request-id traceparent tracestate".split()
)
_SENT_BACK = {name: name for name in (b"retry-after", b"retry-after-ms", b"www-authenticate")}
_SENT_BACK[b"x-request-id"] = b"x-upstream-request-id"
_CREDENTIALS = (b"authorization", b"api-key")


def forwarded(headers: HttpHeaders) -> HttpHeaders:
    """The client's credentials and trace ids. An Anthropic client's key is also put where OpenAI servers look."""
    kept = {name: value for name, value in headers if name in _SENT_ON and value}
    if b"x-api-key" in kept:
        kept.setdefault(b"authorization", b"Bearer " + kept[b"x-api-key"])
    return list(kept.items())


def credentials(headers: HttpHeaders) -> list[str]:
    """Of the headers that are forwarded, those by which a server may treat one client unlike another."""
    return [value.decode("latin-1") for name, value in headers if name in _CREDENTIALS or name.startswith(b"openai-")]


class Response:
    """An upstream's status and headers, and its body to be read."""

    def __init__(self, response: httpx2.Response, patience: float) -> None:
        self.status, self.content_type = response.status_code, response.headers.get("content-type", "")
        # Those that a client should see.
        self.headers = [(ours, value) for name, value in response.headers.raw if (ours := _SENT_BACK.get(name.lower()))]
        self._patience, self._parts = patience, response.aiter_bytes()
        self._deadline, self._alarm = math.inf, Alarm()
        self._waiting_since: float | None = None

    async def receive(self) -> bytes | None:
        """The next part of the body, or None at its end. Raises `Failure`."""
        self._waiting_since = trio.current_time()
        try:
            part = await anext(self._parts, None)
        except httpx2.RequestError as error:
            raise _broken(error) from None
        finally:
            self._waiting_since = None
        return part if trio.current_time() < self._deadline else None

    def end_within(self, seconds: float) -> None:
        """The body then counts as over, if it is not by then."""
        self._deadline = min(self._deadline, trio.current_time() + seconds)
        self._alarm.advance_to(self._deadline)

    async def watch(self) -> None:
        """Run it beside the reader. It raises `Failure` at a stall, and returns when the body counts as over.

        Start it after the first token. Before that, a server queues the request and reads its prompt, which can take
        any time. A client that tires of that hangs up.
        """
        while True:
            now, since = trio.current_time(), self._waiting_since
            if since is not None and now >= self._deadline:
                return
            if since is not None and now >= since + self._patience:
                raise upstream_fault(
                    "upstream_stalled", f"the upstream sent nothing for {self._patience:g} seconds", 504
                )
            stall = (now if since is None else since) + self._patience
            self._alarm.advance_to(min(stall, self._deadline) if now < self._deadline else now + _LOOK_AGAIN)
            await self._alarm.wait()

    async def read(self, most: int = LONGEST_REPLY) -> bytes:
        """The rest of the body, cut at `most` bytes."""
        data = bytearray()
        while len(data) < most and (part := await self.receive()) is not None:
            data += part
        return bytes(data[:most])

    async def check(self) -> None:
        """Raises `Failure` unless the status is that of a success."""
        if 300 <= self.status < 400:
            advice = "which is not followed: give --upstream the final URL"
            raise upstream_fault("upstream_redirected", f"the upstream sent a redirect ({self.status}), {advice}")
        if self.status >= 400:
            body: Any = ""
            with suppress(ValueError, Failure):
                body = (await self.read(_LONGEST_ERROR)).decode(errors="replace").strip()
                body = loads(body)
            raise reported(body, self.status, self.headers)

    async def aclose(self) -> None:
        await self._parts.aclose()


class Client:
    """A `route` that starts with a slash is beside the base URL's `/v1`, and any other is under it."""

    def __init__(self, settings: Settings, transports: Transports | None = None) -> None:
        self._base, self._patience = settings.upstream, settings.stall_timeout
        self._transports = transports or partial(httpx2.AsyncHTTPTransport, verify=httpx2.create_ssl_context())

    @asynccontextmanager
    async def open(
        self, route: str, headers: HttpHeaders, body: Json | bytes | None = None, size: int = 0
    ) -> AsyncIterator[Response]:
        """GET, or POST if there is a body. Raises `Failure` if no status comes. Leaving the block hangs up.

        `size` is about that of the body, in bytes.
        """
        content: bytes | AsyncIterator[bytes] | None
        own = [*_OWN_HEADERS, *([] if body is None else [(b"content-type", b"application/json")])]
        if not isinstance(body, dict):
            content = body
        elif size <= HUGE:
            content = await aside(size > LARGE, partial(dumps, body))
        else:
            pieces = await aside(True, partial(in_pieces, body))
            content = _one_by_one(pieces)
            own.append((b"content-length", b"%d" % sum(map(len, pieces))))
        request = httpx2.Request(
            "GET" if body is None else "POST",
            self._base.removesuffix("/v1") + route if route.startswith("/") else f"{self._base}/{route}",
            headers=[*headers, *own],
            content=content,
            extensions=_TIMEOUTS,
        )
        opened: list[httpx2.AsyncBaseTransport | httpx2.Response | Response] = [transport := self._transports()]
        try:
            try:
                opened.append(raw := await transport.handle_async_request(request))
            except httpx2.RequestError as error:
                raise _broken(error) from None
            opened.append(response := Response(raw, self._patience))
            yield response
        finally:
            with trio.move_on_after(1, shield=True):
                for each in reversed(opened):
                    await each.aclose()

    def fetcher(self, headers: HttpHeaders, size: int = 0) -> Fetch:
        return lambda route, body: self.json(route, headers, body, size)

    async def json(self, route: str, headers: HttpHeaders, body: Json | None = None, size: int = 0) -> Any:
        """A whole reply, or `Failure`."""
        async with self.open(route, headers, body, size) as response:
            await response.check()
            try:
                return await aside(size > LARGE, partial(loads, await response.read(), constants=True))
            except ValueError:
                raise upstream_fault("upstream_malformed", f"the upstream's reply to {route} is not JSON") from None


async def _one_by_one(pieces: list[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece


def _broken(error: Exception) -> Failure:
    if isinstance(error, (httpx2.ConnectError, httpx2.ConnectTimeout)):
        return upstream_fault("upstream_unreachable", f"cannot connect to the upstream ({_reason(error)})")
    return upstream_fault("upstream_broke", f"the connection to the upstream broke ({type(error).__name__})")


def _reason(error: BaseException) -> str:
    """What the system said, if it is among an error's causes. The error's own text may quote a header."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted: {cause.verify_message}; name one to trust in SSL_CERT_FILE"
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {cause.reason}; if it does not use TLS, write http://"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno) if cause.errno > 0 else str(cause.strerror)
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return type(error).__name__
