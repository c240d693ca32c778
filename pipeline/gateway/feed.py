"""The chunks of an upstream's reply, whether it streams them or sends one whole completion."""

from collections.abc import Callable
from itertools import groupby

from pipeline.gateway.client import LONGEST_REPLY, Response
from pipeline.gateway.failure import Failure, reported, upstream_fault
from pipeline.gateway.sse import EventReader
from pipeline.serving.serial import Json, loads, without

_TEXTS = ("content", "reasoning", "reasoning_content")


class Feed:
    def __init__(self, response: Response, translated: Callable[[Json], Json] | None = None) -> None:
        self.response, self._translated = response, translated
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
        return chunks if len(chunks) < 2 else _joined(chunks)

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
        reply = _chunk(await self.response.read())
        self._chunks.append(self._translated(reply) if self._translated else reply)
        self.complete = self._ended = True


def _joined(chunks: list[Json]) -> list[Json]:
    """Chunks in a row that differ only in their text become one. So a gateway that has fallen behind catches up."""
    joined: list[Json] = []
    for shape, run in groupby(chunks, _shape):
        if shape is None:
            joined += run
            continue
        first, *_ = alike = list(run)
        holders = [chunk["choices"][0].get("delta", chunk["choices"][0]) for chunk in alike]
        holders[0][shape[0]] = "".join([holder[shape[0]] for holder in holders])
        joined.append(first)
    return joined


def _shape(chunk: Json) -> tuple[str, object, Json] | None:
    """For a chunk that has only text: the field of that text, its choice's index, and the fields at its top."""
    match chunk.get("choices"):
        case [dict(choice)] if not any(without(choice, "index", "delta", "text").values()):
            holder = choice["delta"] if "delta" in choice else {"text": choice.get("text")}
            if type(holder) is dict and len(holder) == 1:
                [(field, text)] = holder.items()
                if type(text) is str and (field in _TEXTS or "delta" not in choice):
                    return field, choice.get("index"), without(chunk, "choices")
    return None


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
