"""Reads the upstream's chunks in a task of its own, so that all that has arrived can be parsed and sent as one."""

import math
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import cast

import httpx2
import trio

from pipeline.gateway.failure import Failure, reported, upstream_fault
from pipeline.gateway.sse import EventReader
from pipeline.gateway.upstream import LONGEST_REPLY, broken
from pipeline.wire.serial import Json, loads

_MOST_WAITING = 2**16  # bytes read ahead of a slow client, past which the upstream is made to wait


class Feed:
    def __init__(self) -> None:
        self.failure: Failure | None = None
        self.complete = False  # the upstream has said that it has no more
        self.heard = trio.current_time()  # when the upstream last sent anything; infinite while it is made to wait
        self.reading = trio.CancelScope()
        self._chunks: list[Json] = []
        self._size = 0
        self._ended = False
        self._taker: trio.lowlevel.Task | None = None  # woken for every event, so without a ParkingLot's cost
        self._room = trio.lowlevel.ParkingLot()

    async def take(self) -> list[Json]:
        """All chunks that have arrived, once there are any. None at all is the end."""
        while not (self._chunks or self._ended):
            self._taker = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(self._stop_waiting)
        chunks, self._chunks, self._size = self._chunks, [], 0
        if self.heard == math.inf:
            self._room.unpark()
        return chunks

    def _stop_waiting(self, _: object) -> trio.lowlevel.Abort:
        self._taker = None
        return trio.lowlevel.Abort.SUCCEEDED

    def _wake(self) -> None:
        if self._taker is not None:
            trio.lowlevel.reschedule(self._taker)
            self._taker = None

    def fail(self, failure: Failure) -> None:
        self.failure = self.failure or failure
        self.reading.cancel()

    async def read(self, response: httpx2.Response) -> None:
        streamed = "json" not in response.headers.get("content-type", "")
        # The layers that decode a body cost as much as parsing it, and there is seldom anything to decode.
        plain = "content-encoding" not in response.headers and isinstance(response.stream, httpx2.AsyncByteStream)
        parts = aiter(cast(httpx2.AsyncByteStream, response.stream)) if plain else response.aiter_bytes()
        try:
            with self.reading:
                async with aclosing(cast(AsyncGenerator[bytes, None], parts)):
                    await (self._read_events(parts) if streamed else self._read_whole(parts))
        except Failure as failure:
            self.fail(failure)
        except httpx2.RequestError as error:
            self.fail(broken(error))
        self._ended = True
        self._wake()

    async def _read_events(self, parts: AsyncIterator[bytes]) -> None:
        reader = EventReader(LONGEST_REPLY)
        async for part in parts:
            for data in reader.feed(part):
                if data == b"[DONE]":
                    self.complete = True
                    return
                if data:
                    self._add(data)
            while self._size > _MOST_WAITING:
                self.heard = math.inf
                await self._room.park()
            self.heard = trio.current_time()
        for data in reader.feed(b"\n\n"):  # a last event with no blank line after it
            if data.endswith(b"}"):
                self._add(data)

    async def _read_whole(self, parts: AsyncIterator[bytes]) -> None:
        data = bytearray()
        async for part in parts:
            data += part
            self.heard = trio.current_time()
            if len(data) > LONGEST_REPLY:
                raise upstream_fault("upstream_malformed", f"the upstream sent a reply of over {LONGEST_REPLY} bytes")
        self._add(bytes(data))
        self.complete = True

    def _add(self, data: bytes) -> None:
        try:
            chunk = loads(data, constants=True)
        except ValueError:
            chunk = None
        if type(chunk) is not dict:
            raise upstream_fault("upstream_malformed", "the upstream sent something that is not a JSON object")
        if chunk.get("error") or chunk.get("object") == "error":
            raise reported(chunk)
        self._wake()
        self._chunks.append(chunk)
        self._size += len(data)
