"""The ASGI application: routes, and the life of a request."""

import logging
import math
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import trio

from pipeline import wire
from pipeline._service import Pipeline, open_pipeline
from pipeline.gateway import replies
from pipeline.gateway.asgi import ClientLeft, Exchange, Receive, Scope, Send
from pipeline.gateway.asking import Asker
from pipeline.gateway.failure import Failure, upstream_fault
from pipeline.gateway.feed import Feed
from pipeline.gateway.messages import read_messages
from pipeline.gateway.metrics import Metrics
from pipeline.gateway.relay import Relay
from pipeline.gateway.settings import Settings
from pipeline.gateway.turn import Turn, read_chat
from pipeline.gateway.upstream import Transports, Upstream, forwarded, returned, stalled
from pipeline.wire.serial import loads
from stages.errors import LimitError

_log = logging.getLogger("unbraid.gateway")

_LEFT = 499  # nginx's status for a client that hung up


@asynccontextmanager
async def open_gateway(settings: Settings, transports: Transports | None = None) -> AsyncIterator["Gateway"]:
    """An ASGI application for a trio server. `transports` makes the httpx2 transport for each upstream request."""
    async with open_pipeline() as pipe:
        yield Gateway(settings, Upstream(settings, transports), pipe)


class Gateway:
    def __init__(self, settings: Settings, upstream: Upstream, pipe: Pipeline) -> None:
        self.pipe = pipe
        self._settings, self._upstream = settings, upstream
        self._asker = Asker(settings, upstream)
        self._metrics = Metrics()
        self._endings: set[Callable[[Failure], None]] = set()
        self._routes: dict[str, tuple[str, Callable[[Exchange, bytes], Awaitable[int]]]] = {
            "/v1/chat/completions": ("POST", self._chat),
            "/v1/messages": ("POST", self._messages),
            "/v1/models": ("GET", self._models),
            "/health": ("GET", self._health),
            "/metrics": ("GET", self._report),
        }

    def open_replies(self) -> int:
        return len(self._endings)

    def interrupt(self) -> None:
        """End every open reply with an error, because the process is about to stop."""
        for end in list(self._endings):
            end(Failure(503, "the gateway is shutting down", {"code": "shutting_down"}))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._serve(scope, Exchange(scope, receive, send))
        elif scope["type"] == "lifespan":
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})
        else:
            await send({"type": "websocket.close"})

    async def _serve(self, scope: Scope, exchange: Exchange) -> None:
        path, began, status = scope["path"].rstrip("/"), trio.current_time(), _LEFT
        try:
            body = await exchange.body(self._settings.max_body)
            handler = self._handler(path, scope["method"])
            async with _beside(lambda scope: _cancel_after(exchange.departure, scope)):
                status = await handler(exchange, body)
        except ClientLeft:
            pass
        except Exception as error:
            failure = _explained(error)
            status = failure.status
            if exchange.status is None:
                anthropic = path.startswith("/v1/messages") or b"anthropic-version" in dict(exchange.headers)
                await exchange.respond(status, _error_body(failure, anthropic), failure.headers)
        route = path if path in self._routes else "other"
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(trio.current_time() - began)
        await exchange.close()

    def _handler(self, path: str, method: str) -> Callable[[Exchange, bytes], Awaitable[int]]:
        if path not in self._routes:
            raise Failure(404, f"no such route: this gateway serves {', '.join(self._routes)}", {"code": "not_found"})
        allowed, handler = self._routes[path]
        if method != allowed and (method, allowed) != ("HEAD", "GET"):
            raise Failure(405, f"{path} takes {allowed}", headers=[(b"allow", allowed.encode())])
        return handler

    async def _health(self, exchange: Exchange, body: bytes) -> int:
        await exchange.respond(200, b'{"status":"ok"}')
        return 200

    async def _report(self, exchange: Exchange, body: bytes) -> int:
        await exchange.respond(200, self._metrics.exposition(), kind=self._metrics.content_type)
        return 200

    async def _models(self, exchange: Exchange, body: bytes) -> int:
        await exchange.respond(200, wire.dumps(await self._upstream.json("models", forwarded(exchange.headers))))
        return 200

    async def _chat(self, exchange: Exchange, body: bytes) -> int:
        turn, field = read_chat(_json(body)), self._settings.reasoning_field
        stream = replies.ChatStream(turn, field) if turn.streamed else None
        return await self._complete(exchange, turn, stream or replies.ChatWhole(turn, field), stream)

    async def _messages(self, exchange: Exchange, body: bytes) -> int:
        turn = read_messages(_json(body))
        stream = replies.MessagesStream(turn) if turn.streamed else None
        return await self._complete(exchange, turn, stream or replies.MessagesWhole(turn), stream)

    async def _complete(
        self, exchange: Exchange, turn: Turn, reply: replies.Reply, stream: replies.StreamedReply | None
    ) -> int:
        """No status is sent before the upstream's is known, so that its errors keep theirs."""
        feed, asking = Feed(), trio.CancelScope()

        def end(failure: Failure) -> None:
            feed.fail(failure)
            if relay is None:
                asking.cancel()

        relay: Relay | None = None
        self._endings.add(end)
        self._metrics.open.inc()
        try:
            with asking:
                async with self._asker.ask(turn, forwarded(exchange.headers)) as asked, self.pipe.batch() as batch:
                    relay = Relay(asked, self._settings, feed, batch, reply)
                    feed.heard = trio.current_time()
                    if stream:
                        await exchange.begin_events(returned(asked.response))
                    async with _beside(
                        lambda _: feed.read(asked.response), lambda _: self._watch(exchange, feed, stream)
                    ):
                        last = await relay.run(exchange.write)
            if asking.cancelled_caught and feed.failure:
                raise feed.failure
        except Exception as error:
            if not (stream and relay):
                raise
            failure = _explained(error)
            await exchange.write(relay.unsent() + stream.error(failure))
            return failure.status
        finally:
            self._endings.discard(end)
            self._metrics.open.dec()
            for kind in relay.notes() if relay else ():
                self._metrics.notes.labels(kind).inc()
        await (exchange.write(last) if stream else exchange.respond(200, last, returned(asked.response)))
        return 200

    async def _watch(self, exchange: Exchange, feed: Feed, stream: replies.StreamedReply | None) -> None:
        """Both timers, in a task that seldom wakes: a deadline around each read would cost as much as parsing it."""
        patience, interval = self._settings.stall_timeout, self._settings.keep_alive if stream else math.inf
        while True:
            await trio.sleep_until(min(min(feed.heard, trio.current_time()) + patience, exchange.spoke + interval))
            if trio.current_time() >= feed.heard + patience:
                return feed.fail(stalled(patience))
            if stream and trio.current_time() >= exchange.spoke + interval:
                with trio.CancelScope(shield=True):  # it may carry the start of the message
                    await exchange.write(stream.keep_alive())


@asynccontextmanager
async def _beside(*tasks: Callable[[trio.CancelScope], Awaitable[None]]) -> AsyncIterator[None]:
    """Run tasks for as long as the block lasts. An error in the block is not wrapped in a group."""
    failure: Exception | None = None
    async with trio.open_nursery() as nursery:
        for task in tasks:
            nursery.start_soon(task, nursery.cancel_scope)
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


def _error_body(failure: Failure, anthropic: bool) -> bytes:
    if anthropic:
        return wire.dumps(wire.message_error(failure.message, failure.status))
    return wire.dumps(wire.chat_error(failure.message, failure.status, failure.fields))


def _explained(error: Exception) -> Failure:
    """A fault of the gateway's own is logged by its type and place. Its text may quote a prompt."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, LimitError):
        return upstream_fault("output_limit", f"the model's output is past the {error.limit} limit of {error.value}")
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    _log.error("%s in a request:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return Failure(500, "the gateway failed: its log has the place", {"code": "gateway_fault"})
