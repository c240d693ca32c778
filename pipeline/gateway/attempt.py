"""One reply of the upstream: its chunks are sorted by choice, and their text goes through the actors."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from itertools import count

import trio

from pipeline._batch import Batch
from pipeline.gateway.asking import Asked
from pipeline.gateway.failure import Failure, Reported, not_chat, upstream_fault
from pipeline.gateway.outlet import Outlet
from pipeline.gateway.tasks import first_of
from pipeline.gateway.usage import Usage
from pipeline.serving.chunks import NotChat, Part, Piece
from pipeline.serving.serial import Json
from pipeline.serving.splitter import Aborted, Splitter
from pipeline.serving.updates import Extra, Update
from stages.items import Finish

# Seconds that the usage may take to come: after the upstream's finish, and after the gateway has ended the reply.
_LINGER, _LINGER_STOPPED = 5.0, 1.0
_IN_A_ROW = 8  # chunks before other tasks get a turn: a server's calls never go to the actors
_LONGEST_DELTA = 4096  # characters: the actors serve every stream, so a whole reply goes to them in slices


class Attempt:
    """`splitters` are by the upstream's index of their choice. `deliver` takes an update, and says if it wants more.

    With `timed`, another task may call `wake`.
    """

    def __init__(
        self,
        asked: Asked,
        splitters: list[Splitter],
        batch: Batch[Part],
        *,
        usage: Usage,
        outlet: Outlet,
        deliver: Callable[[Update], Awaitable[bool]],
        timed: bool,
    ) -> None:
        self._asked, self._splitters, self._batch = asked, splitters, batch
        self._usage, self._outlet, self._deliver = usage, outlet, deliver
        self.texts: defaultdict[Splitter, dict[Part, list[str]]] = defaultdict(dict)  # all that was parsed
        self._owners: dict[Part, Splitter] = {}
        self._begun: dict[int, Splitter] = {}
        self._fields: Json = {}  # at the top of the latest chunk that had choices
        self._trailing: Json = {}  # and of those that had none
        self._busy: AbstractAsyncContextManager[None] = trio.Lock() if timed else nullcontext()

    async def run(self) -> None:
        """Raises `Failure`. Finishes wait for the end of the upstream's reply, which may still report one."""
        try:
            await first_of(self._read, self._asked.feed.response.watch)
        except Failure as failure:
            if isinstance(failure, Reported) or not self._has_ended():
                raise
        if not self._has_ended():
            raise upstream_fault("upstream_unfinished", "the upstream ended with no finish reason")
        if self._trailing:
            self._outlet.reply.set_fields(self._fields | self._trailing)
        async with self._busy:
            for splitter in self._begun.values():
                await self._parse(splitter, splitter.finish(self._usage.written, self._asked.limit))
                await trio.lowlevel.checkpoint()  # all of a server's calls are read above, and encoded below
                await self._pass_on(splitter)

    async def wake(self) -> None:
        """Wake the stages whose timers have run out."""
        async with self._busy:
            await self._step({})
            for splitter in self._begun.values():
                await self._pass_on(splitter)

    async def flushed(self) -> list[Update]:
        """The text that was held, after a failure."""
        for splitter in self._begun.values():
            with suppress(Exception):  # the failure may be this very parser's
                await self._parse(splitter, splitter.flush())
        return [splitter.update() for splitter in self._begun.values()]

    async def _read(self) -> None:
        feed, numbers = self._asked.feed, count(1)
        while chunks := await feed.take():  # it gives no other task a turn while there are bytes in its buffer
            async with self._busy:
                for chunk in chunks:
                    await self._take(chunk)
                    if next(numbers) % _IN_A_ROW == 0:
                        await trio.lowlevel.checkpoint()
            await self._outlet.send()
            if self._has_ended():
                stopped = not all(splitter.reason for splitter in self._begun.values())
                if stopped and self._usage.is_running:
                    return
                feed.response.end_within(_LINGER_STOPPED if stopped else _LINGER)

    def _has_ended(self) -> bool:
        for splitter in self._begun.values():
            if not (splitter.reason or splitter.over):
                return False
        # A server may ignore `n`, but only its own end shows that no further choice is coming.
        return len(self._begun) >= (1 if self._asked.feed.complete else len(self._splitters))

    async def _take(self, chunk: Json) -> None:
        choices = chunk.pop("choices", None) or []
        if type(choices) is not list:
            raise not_chat()
        has_news = chunk != self._fields and self._take_fields(chunk, bool(choices))
        for choice in choices:
            if type(choice) is not dict or type(index := choice.get("index") or 0) is not int:
                raise not_chat()
            if not 0 <= index < len(self._splitters):
                raise upstream_fault("upstream_malformed", "the upstream sent a choice that was not asked for")
            if "text" in choice and "delta" not in choice:  # from a completions route
                choice["delta"] = {"content": choice.pop("text")}
            splitter = self._begun[index] = self._splitters[index]
            try:
                await self._parse(splitter, splitter.feed(choice))
            except Aborted as error:
                raise upstream_fault("upstream_aborted", str(error)) from None
            except NotChat:
                raise not_chat() from None
            await self._pass_on(splitter, has_news)

    def _take_fields(self, fields: Json, has_choices: bool) -> bool:
        """Whether a chunk's top-level fields hold something that the client has not been sent."""
        try:
            self._usage.take(fields, has_choices, self._asked.server)
        except (TypeError, ValueError, AttributeError, KeyError):
            raise not_chat() from None
        if not has_choices:
            self._trailing |= fields
        if not has_choices or fields == self._fields:
            return False
        earlier, self._fields = self._fields, fields
        self._outlet.reply.set_fields(fields)
        return any(earlier.get(name) != value for name, value in fields.items() if name != "created")

    async def _parse(self, splitter: Splitter, pieces: Iterable[Piece]) -> None:
        for part, delta in pieces:
            if part not in self._owners:
                self._owners[part] = splitter
                self._batch.add(part, **part.options)
            if isinstance(delta, Finish):
                await self._step({part: delta})
                continue
            self.texts[splitter].setdefault(part, []).append(delta)
            for at in range(0, len(delta), _LONGEST_DELTA):
                if not splitter.over:
                    await self._step({part: delta[at : at + _LONGEST_DELTA]})

    async def _step(self, deltas: dict[Part, str | Finish]) -> None:
        await self._batch.send(deltas)
        for part, result in (await self._batch.receive()).items():
            if isinstance(result, Exception):
                raise result
            self._owners[part].take(part, result)

    async def _pass_on(self, splitter: Splitter, has_news: bool = False) -> None:
        update = splitter.update()
        if has_news and update.extra is None:  # so that a chunk is written to carry them
            update.extra = Extra()
        if (update.step.events or update.extra) and not await self._deliver(update) and not splitter.over:
            await self._parse(splitter, splitter.abandon())
            await self._deliver(splitter.update())
