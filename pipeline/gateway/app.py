"""The ASGI application: routes, and the life of a request."""

import logging
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeAlias

import trio
from msgspec.structs import replace

from pipeline import wire
from pipeline.gateway import passing
from pipeline.gateway.asgi import ClientLeft, Exchange, Receive, Scope, Send
from pipeline.gateway.asking import Asker
from pipeline.gateway.client import Client, Transports, forwarded
from pipeline.gateway.cors import admission
from pipeline.gateway.failure import Failure, upstream_fault
from pipeline.gateway.metrics import Metrics
from pipeline.gateway.relay import Relay
from pipeline.gateway.settings import Settings
from pipeline.gateway.upstream.generic import without
from pipeline.serving.request import RequestError
from pipeline.serving.serial import dumps, loads
from stages.errors import LimitError

_Handler: TypeAlias = Callable[[Exchange, bytes], Awaitable[int]]  # takes the body, and gives the status

_log = logging.getLogger("unbraid.gateway")

_ASK_FOR_TOKENS = ("logprobs", "top_logprobs", "n_probs", "return_token_ids", "return_output_ids_in_sglext", "verbose")
_LEFT = 499  # nginx's status for a client that hung up


@asynccontextmanager
async def open_gateway(settings: Settings, transports: Transports | None = None) -> AsyncIterator["Gateway"]:
    """An ASGI application for a trio server. `transports` makes the httpx2 transport for each upstream request."""
    yield Gateway(settings, Client(settings, transports))


class Gateway:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._settings, self._asker, self._metrics = settings, Asker(settings, client), Metrics()
        self._options = {
            "graph": settings.load_graph(),
            "dialect": settings.load_dialect(),
            "arguments": settings.arguments,
            "stranded": settings.stranded,
            "clock": trio.current_time,
        }
        self._replies: set[trio.CancelScope] = set()
        self._routes: dict[str, tuple[str, _Handler]] = {
            **{protocol.route: ("POST", partial(self._complete, protocol)) for protocol in wire.PROTOCOLS},
            "/v1/messages/count_tokens": ("POST", self._count),
            "/health": ("GET", self._health),
            "/metrics": ("GET", self._report),
        }
        for route, method in passing.METHODS.items():
            if not (settings.graph and route in passing.GENERATING):  # their text would not go through the graph
                self._routes[route] = (method, partial(passing.pass_through, client))

    def interrupt(self) -> None:
        """End every open reply with an error, because the process is about to stop."""
        for scope in self._replies:
            scope.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._serve(Exchange(scope, receive, send))
        elif scope["type"] == "lifespan":
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})
        else:
            await send({"type": "websocket.close"})

    async def _serve(self, exchange: Exchange) -> None:
        route, began, status = passing.route_of(exchange.path), trio.current_time(), _LEFT
        is_whole = True
        try:
            exchange.always = admission(exchange, self._settings.cors)
            body = await exchange.body(self._settings.max_body)
            handler = self._handler(route, exchange.method)
            with trio.CancelScope() as scope:
                async with _beside(partial(_cancel_after, exchange.departure, scope)):
                    status = await handler(exchange, body)
        except ClientLeft:
            pass
        except Exception as error:
            failure = _explained(error)
            status, is_whole = failure.status, exchange.status is None
            if exchange.status is None:
                said = _protocol_of(exchange).error(failure.message, status, failure.fields)
                await exchange.respond(status, dumps(said), failure.headers)
        label = route if route in self._routes else "other"
        self._metrics.requests.labels(label, status).inc()
        self._metrics.seconds.labels(label).observe(trio.current_time() - began)
        if is_whole:  # or the connection is dropped, so that the client cannot take a part for the whole
            await exchange.close()

    def _handler(self, route: str, method: str) -> _Handler:
        if route not in self._routes:
            raise Failure(404, f"no such route: this gateway serves {', '.join(self._routes)}", {"code": "not_found"})
        allowed, handler = self._routes[route]
        if method == "OPTIONS":
            return self._health
        if method != allowed and (method, allowed) != ("HEAD", "GET"):
            raise Failure(405, f"{route} takes {allowed}", headers=[(b"allow", allowed.encode())])
        return handler

    async def _health(self, exchange: Exchange, body: bytes) -> int:
        await exchange.respond(200, b'{"status":"ok"}')
        return 200

    async def _report(self, exchange: Exchange, body: bytes) -> int:
        await exchange.respond(200, self._metrics.exposition(), kind=self._metrics.content_type)
        return 200

    async def _count(self, exchange: Exchange, body: bytes) -> int:
        count, exact = await self._asker.count(wire.read_messages(_json(body)), forwarded(exchange.headers))
        how = (b"x-unbraid-count", b"exact" if exact else b"estimate")
        await exchange.respond(200, dumps({"input_tokens": count}), [how])
        return 200

    async def _complete(self, protocol: wire.Protocol, exchange: Exchange, body: bytes) -> int:
        settings = self._settings
        request, reply = protocol.read(said := _json(body), settings.reasoning_field)
        if settings.graph:  # tokens would show a client what a stage has taken out of the text
            request = replace(request, fields=without(request.fields, *_ASK_FOR_TOKENS))
        relay = Relay(request, reply, exchange, self._options | {"settings": {"request": said}}, settings.retries)
        timers: list[Callable[[], Awaitable[None]]] = [partial(relay.keep_alive, settings.keep_alive)]
        if settings.graph:
            timers.append(relay.keep_time)
        scope = trio.CancelScope()
        self._replies.add(scope)
        self._metrics.open.inc()
        try:
            with scope:
                async with _beside(*timers):
                    await relay.run(self._asker)
                return 200
            raise Failure(503, "the gateway is shutting down", {"code": "shutting_down"})
        except Exception as error:
            if exchange.status is None:
                raise
            await relay.fail(failure := _explained(error))
            return failure.status
        finally:
            self._replies.discard(scope)
            self._metrics.open.dec()
            for kind in relay.notes():
                self._metrics.notes.labels(kind).inc()


@asynccontextmanager
async def _beside(*tasks: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Run tasks for as long as the block lasts. An error in the block is not wrapped in a group."""
    failure: Exception | None = None
    async with trio.open_nursery() as nursery:
        for task in tasks:
            nursery.start_soon(task)
        try:
            yield
        except Exception as error:
            failure = error
        nursery.cancel_scope.cancel()
    if failure is not None:
        try:
            raise failure
        finally:
            del failure  # or this frame and the error would keep each other, and the request, until a full collection


async def _cancel_after(event: Callable[[], Awaitable[None]], scope: trio.CancelScope) -> None:
    await event()
    scope.cancel()


def _json(body: bytes) -> Any:
    try:
        return loads(body)
    except ValueError as error:
        raise Failure(400, f"the body is not JSON: {error}") from None


def _protocol_of(exchange: Exchange) -> wire.Protocol:
    """The one in which an error is worded."""
    path = "/v1/messages" if b"anthropic-version" in dict(exchange.headers) else exchange.path
    return next((each for each in wire.PROTOCOLS if path.startswith(each.route)), wire.PROTOCOLS[0])


def _explained(error: Exception) -> Failure:
    """A fault of the gateway's own is logged by its type and place. Its text may quote a prompt."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, RequestError):
        return Failure(400, str(error), {"param": error.param or None})
    if isinstance(error, RecursionError):
        return Failure(400, "the request is nested too deeply")
    if isinstance(error, LimitError):
        return upstream_fault("output_limit", f"the model's output is past the {error.limit} limit of {error.value}")
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    _log.error("%s in a request:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return Failure(500, "the gateway failed: its log has the place", {"code": "gateway_fault"})
