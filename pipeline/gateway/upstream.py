"""HTTP to the one upstream.

Each request has a transport and a connection of its own. A bare transport keeps no cookies, reads no proxy settings and
follows no redirects, so nothing passes between clients or to another host. llama.cpp drops connections that it has
offered to keep, and a pool would search all of its open streams at every request.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import httpx2
import trio

from pipeline.gateway.failure import Failure, Headers, reported, upstream_fault
from pipeline.gateway.settings import Settings
from pipeline.wire.serial import Json, dumps, loads

Transports: TypeAlias = Callable[[], httpx2.AsyncBaseTransport]

LONGEST_REPLY = 2**27  # bytes in a whole reply or one event, which may repeat the prompt
_LONGEST_ERROR = 2**16
_TIMEOUTS = {"timeout": {"connect": 10.0}}
_OWN_HEADERS = [(b"accept-encoding", b"identity"), (b"connection", b"close"), (b"user-agent", b"unbraid")]
_SENT_ON = frozenset(
    b"authorization x-api-key api-key openai-organization openai-project x-request-id traceparent tracestate".split()
)
_SENT_BACK = frozenset(b"retry-after retry-after-ms www-authenticate x-request-id".split())


def forwarded(headers: Headers) -> Headers:
    """The client's credentials and trace ids. An Anthropic client's key is also put where OpenAI servers look."""
    kept = {name: value for name, value in headers if name in _SENT_ON and value}
    if b"x-api-key" in kept:
        kept.setdefault(b"authorization", b"Bearer " + kept[b"x-api-key"])
    return list(kept.items())


def returned(response: httpx2.Response) -> Headers:
    return [(name.lower(), value) for name, value in response.headers.raw if name.lower() in _SENT_BACK]


def broken(error: Exception) -> Failure:
    """Only the error's type is named, since its text may quote a header."""
    if isinstance(error, (httpx2.ConnectError, httpx2.ConnectTimeout)):
        return upstream_fault("upstream_unreachable", f"cannot connect to the upstream ({type(error).__name__})")
    return upstream_fault("upstream_broke", f"the connection to the upstream broke ({type(error).__name__})")


def stalled(seconds: float) -> Failure:
    return upstream_fault("upstream_stalled", f"the upstream sent nothing for {seconds:g} seconds", 504)


class Upstream:
    def __init__(self, settings: Settings, transports: Transports | None = None) -> None:
        self._base, self._patience = settings.upstream, settings.stall_timeout
        self._transports = transports or partial(httpx2.AsyncHTTPTransport, verify=httpx2.create_ssl_context())

    @asynccontextmanager
    async def open(self, route: str, headers: Headers, body: Json | None = None) -> AsyncIterator[httpx2.Response]:
        """A successful response with its body unread, or `Failure`. Leaving the block hangs up.

        A `route` that starts with a slash is beside the base URL's `/v1`, and any other is under it.
        """
        url = self._base.removesuffix("/v1") + route if route.startswith("/") else f"{self._base}/{route}"
        request = httpx2.Request(
            "GET" if body is None else "POST",
            url,
            headers=[*headers, *_OWN_HEADERS, *([] if body is None else [(b"content-type", b"application/json")])],
            content=None if body is None else dumps(body),
            extensions=_TIMEOUTS,
        )
        transport, response = self._transports(), None
        try:
            try:
                with trio.fail_after(self._patience):
                    response = await transport.handle_async_request(request)
                    if not response.is_success:
                        raise await _refusal(response)
            except trio.TooSlowError:
                raise stalled(self._patience) from None
            except httpx2.RequestError as error:
                raise broken(error) from None
            _read_directly(response)
            yield response
        finally:
            with trio.move_on_after(1, shield=True):
                if response is not None:
                    await response.aclose()
                await transport.aclose()

    async def json(self, route: str, headers: Headers, body: Json | None = None) -> Any:
        """A whole reply, or `Failure`."""
        async with self.open(route, headers, body) as response:
            try:
                with trio.fail_after(self._patience):
                    return loads(await _read(response, LONGEST_REPLY), constants=True)
            except trio.TooSlowError:
                raise stalled(self._patience) from None
            except httpx2.RequestError as error:
                raise broken(error) from None
            except ValueError:
                raise upstream_fault("upstream_malformed", f"the upstream's reply to {route} is not JSON") from None


def _read_directly(response: httpx2.Response) -> None:
    """Take off the deadline that httpx2 sets around each read of a plain socket, which costs more than parsing it."""
    stream = response.extensions.get("network_stream")
    if stream is None or stream.get_extra_info("ssl_object") is not None:
        return
    socket = stream.get_extra_info("socket")

    async def read(max_bytes: int, timeout: None = None) -> Any:
        try:
            return await socket.recv(max_bytes)
        except OSError as error:
            raise httpx2.ReadError(str(error)) from error

    stream.read = read


async def _read(response: httpx2.Response, most: int) -> bytes:
    data = bytearray()
    async for part in response.aiter_bytes():
        data += part
        if len(data) > most:
            break
    return bytes(data[:most])


async def _refusal(response: httpx2.Response) -> Failure:
    if response.status_code < 400:
        advice = "which is not followed: give --upstream the final URL"
        return upstream_fault("upstream_redirected", f"the upstream sent a redirect ({response.status_code}), {advice}")
    body: Any = ""
    with suppress(ValueError, httpx2.RequestError):
        body = (await _read(response, _LONGEST_ERROR)).decode(errors="replace").strip()
        body = loads(body)
    return reported(body, response.status_code, returned(response))
