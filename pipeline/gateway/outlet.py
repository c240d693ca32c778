"""The client's end of a reply. Several tasks write to it, and it keeps a silent stream alive.

A stream's status waits for the upstream's first chunk, so that an early error keeps its own. It waits no longer than a
keep-alive does: an error after that is an event.
"""

import math

import trio

from pipeline.gateway.asgi import Exchange
from pipeline.gateway.failure import Failure, HttpHeaders
from pipeline.serving.serial import Json
from pipeline.serving.updates import Update
from pipeline.wire import Reply


class Outlet:
    def __init__(self, exchange: Exchange, reply: Reply, streamed: bool) -> None:
        self.reply, self._exchange, self._streamed = reply, exchange, streamed
        self.headers: HttpHeaders = ()  # the upstream's
        self._unsent: list[bytes] = []
        self._writing = trio.Lock()
        self._silent_since = trio.current_time()
        self._is_over = False

    def add(self, update: Update) -> None:
        if data := self.reply.write(update):
            self._unsent.append(data)

    async def send(self) -> None:
        """The status, if it has not gone, and all that has been added."""
        exchange = self._exchange
        if not (self._streamed and (self._unsent or exchange.status is None)):
            return
        try:
            self._writing.acquire_nowait()  # which spares each event a trip through the scheduler
        except trio.WouldBlock:
            await self._writing.acquire()
        try:
            if exchange.status is None:
                await exchange.begin(self.headers)
            data, self._unsent = b"".join(self._unsent), []
            if data:
                await exchange.write(data)
                self._silent_since = trio.current_time()
        finally:
            self._writing.release()

    async def keep_alive(self, interval: float) -> None:
        """Runs for as long as the reply does."""
        while True:
            await trio.sleep_until((since := self._silent_since) + (interval if self._streamed else math.inf))
            if self._silent_since == since:
                self._silent_since = trio.current_time()
                if not (self._is_over or self._writing.locked()):
                    self._unsent.append(self.reply.keep_alive())
                    await self.send()

    async def end(self, usage: Json | None) -> None:
        last = self.reply.end(usage)
        if self._streamed:
            await self._end_stream(last, 200)
        else:
            await self._exchange.respond(200, last, self.headers)

    async def fail(self, failure: Failure) -> None:
        """Raises the failure unless the stream has begun, since it can still have a status of its own."""
        self._is_over = True
        if self._exchange.status is None:
            raise failure
        self._exchange.report.failure = failure
        await self._end_stream(self.reply.error(failure.message, failure.status, failure.fields), failure.status)

    async def _end_stream(self, last: bytes, status: int) -> None:
        """Codex hangs up as soon as it has the last event, so the outcome is settled first."""
        self._is_over, self._exchange.report.status = True, status
        self._unsent.append(last)
        await self.send()
