"""HTTP to the one upstream.

Each request has a transport and a connection of its own. A bare transport keeps no cookies, reads no proxy settings and
follows no redirects, so nothing passes between clients or to another host. llama.cpp drops connections that it has
offered to keep, and a pool would search all of its open streams at every request.
"""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import httpx2
import trio

from pipeline.gateway.failure import Failure, HttpHeaders, reported, upstream_fault
from pipeline.gateway.settings import Settings
from pipeline.serving.serial import Json, dumps, loads

Transports: TypeAlias = Callable[[], httpx2.AsyncBaseTransport]

LONGEST_REPLY = 2**27  # bytes in a whole reply or one event, which may repeat the prompt
_LONGEST_ERROR = 2**16
_TIMEOUTS = {"timeout": {"connect": 10.0}}
_OWN_HEADERS = [(b"accept-encoding", b"identity"), (b"connection", b"close"), (b"user-agent", b"unbraid")]
_SENT_ON = frozenset(
    b"authorization x-api-key api-key openai-organization openai-project x-request-id traceparent tracestate".split()
)
_SENT_BACK = frozenset(b"retry-after retry-after-ms www-authenticate x-request-id".split())


def forwarded(headers: HttpHeaders) -> HttpHeaders:
    """The client's credentials and trace ids. An Anthropic client's key is also put where OpenAI servers look."""
    kept = {name: value for name, value in headers if name in _SENT_ON and value}
    if b"x-api-key" in kept:
        kept.setdefault(b"authorization", b"Bearer " + kept[b"x-api-key"])
    return list(kept.items())


class Response:
    """An upstream's status and headers, and its body to be read."""

    def __init__(self, response: httpx2.Response, patience: float) -> None:
        self.status, self.content_type = response.status_code, response.headers.get("content-type", "")
        # Those that a client should see.
        self.headers = [(name.lower(), value) for name, value in response.headers.raw if name.lower() in _SENT_BACK]
        self.deadline = math.inf  # when the body counts as over, if it is not by then
        self._patience = patience
        self._parts = response.aiter_bytes()

    async def receive(self) -> bytes | None:
        """The next part of the body, or None at its end. Raises `Failure`."""
        stall = trio.current_time() + self._patience
        try:
            with trio.CancelScope(deadline=min(stall, self.deadline)):
                return await anext(self._parts, None)
        except httpx2.RequestError as error:
            raise _broken(error) from None
        if stall < self.deadline:
            raise _stalled(self._patience)
        return None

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
    async def open(self, route: str, headers: HttpHeaders, body: Json | bytes | None = None) -> AsyncIterator[Response]:
        """GET, or POST if there is a body. Raises `Failure` if no status comes. Leaving the block hangs up."""
        request = httpx2.Request(
            "GET" if body is None else "POST",
            self._base.removesuffix("/v1") + route if route.startswith("/") else f"{self._base}/{route}",
            headers=[*headers, *_OWN_HEADERS, *([] if body is None else [(b"content-type", b"application/json")])],
            content=dumps(body) if isinstance(body, dict) else body,
            extensions=_TIMEOUTS,
        )
        opened: list[httpx2.AsyncBaseTransport | httpx2.Response | Response] = [transport := self._transports()]
        try:
            try:
                with trio.fail_after(self._patience):
                    opened.append(raw := await transport.handle_async_request(request))
            except trio.TooSlowError:
                raise _stalled(self._patience) from None
            except httpx2.RequestError as error:
                raise _broken(error) from None
            opened.append(response := Response(raw, self._patience))
            yield response
        finally:
            with trio.move_on_after(1, shield=True):
                for each in reversed(opened):
                    await each.aclose()

    async def json(self, route: str, headers: HttpHeaders, body: Json | None = None) -> Any:
        """A whole reply, or `Failure`."""
        async with self.open(route, headers, body) as response:
            await response.check()
            try:
                return loads(await response.read(), constants=True)
            except ValueError:
                raise upstream_fault("upstream_malformed", f"the upstream's reply to {route} is not JSON") from None


def _broken(error: Exception) -> Failure:
    """Only the error's type is named, since its text may quote a header."""
    if isinstance(error, (httpx2.ConnectError, httpx2.ConnectTimeout)):
        return upstream_fault("upstream_unreachable", f"cannot connect to the upstream ({type(error).__name__})")
    return upstream_fault("upstream_broke", f"the connection to the upstream broke ({type(error).__name__})")


def _stalled(seconds: float) -> Failure:
    return upstream_fault("upstream_stalled", f"the upstream sent nothing for {seconds:g} seconds", 504)
