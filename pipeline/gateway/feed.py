"""The chunks of an upstream's reply, whether it streams them or sends one whole completion."""

from pipeline.gateway.client import LONGEST_REPLY, Response
from pipeline.gateway.failure import Failure, reported, upstream_fault
from pipeline.gateway.sse import EventReader
from pipeline.serving.serial import Json, loads


class Feed:
    def __init__(self, response: Response) -> None:
        self.response = response
        self.complete = False  # the upstream has said that it has no more
        self._reader = EventReader(LONGEST_REPLY)
        self._chunks: list[Json] = []
        self._ended = False
        self._failure: Failure | None = None  # raised once the chunks before it have been taken

    async def wait(self) -> None:
        """Until there are chunks or the reply has ended. Raises `Failure`."""
        while not (self._chunks or self._ended):
            try:
                await (self._read_whole() if "json" in self.response.content_type else self._read_events())
            except Failure as failure:
                self._failure, self._ended = failure, True
        if self._failure and not self._chunks:
            raise self._failure

    async def take(self) -> list[Json]:
        """The chunks of one read, so that they can be answered with one write. None at all is the end."""
        await self.wait()
        chunks, self._chunks = self._chunks, []
        return chunks

    async def _read_events(self) -> None:
        part = await self.response.receive()
        self._ended = part is None
        for data in self._reader.feed(b"\n\n" if part is None else part):
            if data == b"[DONE]":
                self.complete = self._ended = True
                return
            if data.endswith(b"}") if part is None else data:  # a last event may lack its blank line, or be cut
                self._chunks.append(_chunk(data))

    async def _read_whole(self) -> None:
        self._chunks.append(_chunk(await self.response.read()))
        self.complete = self._ended = True


def _chunk(data: bytes) -> Json:
    try:
        chunk = loads(data, constants=True)
    except ValueError:
        chunk = None
    if type(chunk) is not dict:
        raise upstream_fault("upstream_malformed", "the upstream sent something that is not a JSON object")
    if chunk.get("error") or chunk.get("object") == "error":
        raise reported(chunk)
    return chunk
