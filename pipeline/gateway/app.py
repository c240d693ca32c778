"""The ASGI application: routes, and the life of a request."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeAlias

import trio
from msgspec.structs import replace

from pipeline import wire
from pipeline._service import Pipeline, open_pipeline
from pipeline.gateway import passing
from pipeline.gateway.admission import check_host, cors_headers
from pipeline.gateway.asgi import ClientLeft, Exchange, Receive, Scope, Send
from pipeline.gateway.asking import Asker
from pipeline.gateway.bodies import decoded
from pipeline.gateway.client import Client, Transports, forwarded
from pipeline.gateway.failure import Failure, Reported
from pipeline.gateway.metrics import Metrics
from pipeline.gateway.outlet import Outlet
from pipeline.gateway.relay import Relay, Shared
from pipeline.gateway.reporting import explained
from pipeline.gateway.settings import Settings
from pipeline.gateway.tasks import aside, first_of
from pipeline.serving.request import LARGE
from pipeline.serving.serial import dumps, without

_Handler: TypeAlias = Callable[[Exchange, bytes], Awaitable[None]]  # takes the body

_ASK_FOR_TOKENS = ("logprobs", "top_logprobs", "n_probs", "return_token_ids", "return_output_ids_in_sglext", "verbose")
_READY_WITHIN = 5.0  # seconds


@asynccontextmanager
async def open_gateway(settings: Settings, transports: Transports | None = None) -> AsyncIterator["Gateway"]:
    """An ASGI application for a trio server. `transports` makes the httpx2 transport for each upstream request."""
    async with open_pipeline(settings.load_graph()) as pipe:
        yield Gateway(settings, Client(settings, transports), pipe)


class Gateway:
    def __init__(self, settings: Settings, client: Client, pipe: Pipeline) -> None:
        self._settings, self._client, self._metrics = settings, client, Metrics()
        self._shared = Shared(settings, Asker(settings, client), pipe, settings.load_guards())
        self._replies: set[trio.CancelScope] = set()
        self._routes: dict[str, tuple[str, _Handler]] = {
            **{protocol.route: ("POST", partial(self._complete, protocol)) for protocol in wire.PROTOCOLS},
            "/v1/messages/count_tokens": ("POST", self._count),
            "/health": ("GET", self._health),
            "/ready": ("GET", self._ready),
            "/metrics": ("GET", self._report),
        }
        for route, method in passing.METHODS.items():
            if not (settings.screens and route in passing.GENERATING):  # their text would not be screened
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
        route, began, report = passing.route_of(exchange.path), trio.current_time(), exchange.report
        is_whole = True
        try:
            check_host(exchange, self._settings)
            exchange.always += cors_headers(exchange, self._settings.cors)
            body = await exchange.body(self._settings.max_body)
            handler = self._handler(route, exchange.method)
            await first_of(partial(handler, exchange, body), exchange.departure)
        except ClientLeft:
            pass
        except Exception as error:
            report.failure = failure = explained(error)
            report.status, is_whole = failure.status, exchange.status is None
            if exchange.status is None:
                said = _protocol_of(exchange).error(failure.message, failure.status, failure.fields)
                await exchange.respond(failure.status, dumps(said), failure.headers)
        label, seconds = route if route in self._routes else "other", trio.current_time() - began
        report.write(exchange.method, label, seconds)
        report.failure = None  # whose traceback would keep the request until a full collection
        self._metrics.count(report, label, seconds)
        if is_whole:  # or the connection is dropped, so that the client cannot take a part for the whole
            await exchange.close()

    def _handler(self, route: str, method: str) -> _Handler:
        if route not in self._routes:
            served = f"no such route: this gateway serves {', '.join(self._routes)}"
            raise Failure(404, served, {"code": "not_found"}, cause="no such route")
        allowed, handler = self._routes[route]
        if method == "OPTIONS":
            return self._health
        if method != allowed and (method, allowed) != ("HEAD", "GET"):
            raise Failure(405, f"{route} takes {allowed}", headers=[(b"allow", allowed.encode())])
        return handler

    async def _health(self, exchange: Exchange, body: bytes) -> None:
        await exchange.respond(200, b'{"status":"ok"}')

    async def _ready(self, exchange: Exchange, body: bytes) -> None:
        """A server that wants a key, or has no list of models, is there all the same. One that is loading gives 503."""
        problem = f"the upstream did not answer in {_READY_WITHIN:g} seconds"
        with trio.move_on_after(_READY_WITHIN):
            try:
                await self._client.json("models", forwarded(exchange.headers))
                problem = ""
            except Failure as failure:
                problem = "" if isinstance(failure, Reported) and failure.status < 502 else failure.cause
        if problem:
            raise Failure(503, problem, {"code": "not_ready"})
        await exchange.respond(200, b'{"status":"ready"}')

    async def _report(self, exchange: Exchange, body: bytes) -> None:
        await exchange.respond(200, self._metrics.exposition(), kind=self._metrics.content_type)

    async def _count(self, exchange: Exchange, body: bytes) -> None:
        said = await aside(is_large := len(body) > LARGE, partial(decoded, body, self._settings.max_body))
        request = replace(await aside(is_large, partial(wire.read_messages, said)), size=len(body))
        count, exact = await self._shared.asker.count(request, forwarded(exchange.headers))
        how = (b"x-unbraid-count", b"exact" if exact else b"estimate")
        await exchange.respond(200, dumps({"input_tokens": count}), [how])

    async def _complete(self, protocol: wire.Protocol, exchange: Exchange, body: bytes) -> None:
        settings, is_large = self._settings, len(body) > LARGE
        said = await aside(is_large, partial(decoded, body, settings.max_body))
        request, reply = await aside(is_large, partial(protocol.read, said, settings.reasoning_field))
        # Tokens would show a client what has been taken out of the text.
        fields = without(request.fields, *_ASK_FOR_TOKENS) if settings.screens else request.fields
        request, outlet = replace(request, fields=fields, size=len(body)), Outlet(exchange, reply, request.streamed)
        relay = Relay(self._shared, exchange, outlet, request, said, protocol.closes_calls)
        with self._metrics.open.track_inprogress():
            await first_of(partial(self._reply, relay, outlet), partial(outlet.keep_alive, settings.keep_alive))

    async def _reply(self, relay: Relay, outlet: Outlet) -> None:
        self._replies.add(scope := trio.CancelScope())
        try:
            with scope:
                return await relay.run()
            raise Failure(503, "the gateway is shutting down", {"code": "shutting_down"})
        except Exception as error:
            await outlet.fail(explained(error))
        finally:
            self._replies.discard(scope)


def _protocol_of(exchange: Exchange) -> wire.Protocol:
    """The one in which an error is worded."""
    path = "/v1/messages" if b"anthropic-version" in dict(exchange.headers) else exchange.path
    return next((each for each in wire.PROTOCOLS if path.startswith(each.route)), wire.PROTOCOLS[0])
