"""One reply: the upstream is asked, again if a turn is lost, and its chunks are written in the client's protocol."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import trio
from msgspec.structs import replace

from pipeline.gateway.asgi import Exchange
from pipeline.gateway.asking import Asked, Asker
from pipeline.gateway.client import Response, forwarded
from pipeline.gateway.failure import Failure, HttpHeaders, Reported, not_chat, upstream_fault
from pipeline.gateway.usage import Usage
from pipeline.serving.chunks import Aborted, NotChat, Splitter
from pipeline.serving.history import text_of
from pipeline.serving.request import Request
from pipeline.serving.serial import Json
from pipeline.serving.terms import Terms
from pipeline.serving.updates import Extra, Update
from pipeline.wire import Reply

# Seconds that the usage may take to come: after the upstream's finish, and after the gateway has ended the reply.
_LINGER, _LINGER_STOPPED = 5.0, 1.0


class Relay:
    """`options` are those of a `Splitter` that are the same for every request."""

    def __init__(self, request: Request, reply: Reply, exchange: Exchange, options: Json, retries: int) -> None:
        self._request, self._reply, self._exchange, self._retries = request, reply, exchange, retries
        self._options = options
        insists = retries > 0 and bool(request.functions) and not request.constrained
        self._terms = [Terms(request, insists) for _ in range(request.choices)]
        self._usage = Usage(request)
        self._headers: HttpHeaders = ()
        self._indexes = list(range(request.choices))  # the client's, for the choices of this attempt
        self._splitters: dict[int, Splitter] = {}  # by the upstream's index
        self._fields: Json = {}  # at the top of the latest chunk that had choices
        self._trailing: Json = {}  # and of those that had none
        self._kept: Json = {}  # from the first attempt, so that the reply has one id
        self._out: list[bytes] = []
        self._streaming = trio.Event()
        self._alarm: trio.CancelScope | None = None

    def notes(self) -> Iterator[str]:
        return (kind for terms in self._terms for kind in terms.notes)

    async def run(self, asker: Asker) -> None:
        """Send the whole reply. After an exception, `fail` must end a stream that has begun."""
        request, exchange = self._request, self._exchange
        for _ in range(1 + self._retries):
            async with asker.ask(request, forwarded(exchange.headers), self._accepted) as asked:
                await self._relay(asked, self._maker(request, asked))
            self._indexes = [index for index, terms in enumerate(self._terms) if terms.lost]
            if not self._indexes:
                last = self._unsent() + self._reply.end(self._usage.total)
                return await (exchange.write(last) if request.streamed else exchange.respond(200, last, self._headers))
            choice = request.tool_choice if request.forced else "required"
            request = replace(request, tool_choice=choice, choices=len(self._indexes))
            self._usage.next_attempt()
            self._kept = self._kept or {name: self._fields[name] for name in ("id", "created") if name in self._fields}
        raise self._lost()

    async def fail(self, failure: Failure) -> None:
        """End a stream with the text that was held, and then the error."""
        for splitter in self._splitters.values():
            with suppress(Exception):  # the failure may be this very parser's
                self._out.append(self._reply.write(self._terms[splitter.index].flush(splitter.flush())))
        await self._exchange.write(self._unsent() + self._reply.error(failure.message, failure.status, failure.fields))

    async def keep_alive(self, interval: float) -> None:
        """Runs beside `run`."""
        await self._streaming.wait()
        while True:
            since = self._exchange.silent_since
            await trio.sleep_until((trio.current_time() if since is None else since) + interval)
            if since is not None and self._exchange.silent_since == since:
                with trio.CancelScope(shield=True):  # it may carry the start of the message
                    await self._exchange.write(self._reply.keep_alive())

    async def keep_time(self) -> None:
        """Runs beside `run`, for a user's stages that act on time."""
        while True:
            self._alarm = trio.move_on_at(self._deadline())
            with self._alarm:
                await trio.sleep_forever()
            for splitter in self._splitters.values():
                self._write(splitter, splitter.wake())
            await self._send()

    def _deadline(self) -> float:
        return min([splitter.deadline for splitter in self._splitters.values()], default=math.inf)

    async def _accepted(self, response: Response) -> None:
        """No status is sent before the upstream's is known, so that its errors keep theirs."""
        self._headers = response.headers
        if self._request.streamed and self._exchange.status is None:
            await self._exchange.begin(response.headers)
            self._streaming.set()

    def _maker(self, request: Request, asked: Asked) -> Callable[[int], Splitter]:
        options: Json = self._options | {"tools": list(request.functions.values()), "prompt": asked.prompt}
        options["quotable"] = [text_of(each) for each in request.messages if each["role"] in ("user", "tool")]
        is_live = options["arguments"] == "live" and request.streamed and not request.forced
        if not is_live or _may_hold_a_call(options["quotable"], request):
            options["arguments"] = "whole"
        return lambda index: Splitter(index, start=asked.start, bound=asked.bound, **options)

    async def _relay(self, asked: Asked, new_splitter: Callable[[int], Splitter]) -> None:
        """One attempt. Finishes wait for the end of the upstream's reply, which may still report a failure."""
        feed, self._splitters = asked.feed, {}
        for index in self._indexes:
            if self._terms[index].lost:
                self._terms[index].again()
        try:
            while chunks := await feed.take():
                for chunk in chunks:
                    self._take(chunk, asked, new_splitter)
                if self._alarm is not None:
                    self._alarm.deadline = self._deadline()
                await self._send()
                if self._has_ended(feed.complete):
                    stopped = not all(splitter.reason for splitter in self._splitters.values())
                    if stopped and self._usage.is_running:
                        break
                    linger = trio.current_time() + (_LINGER_STOPPED if stopped else _LINGER)
                    feed.response.deadline = min(feed.response.deadline, linger)
        except Failure as failure:
            if isinstance(failure, Reported) or not self._has_ended(feed.complete):
                raise
        if not self._has_ended(feed.complete):
            raise upstream_fault("upstream_unfinished", "the upstream ended with no finish reason")
        if self._trailing:
            self._reply.set_fields(self._fields | self._trailing | self._kept)
        for splitter in self._splitters.values():
            self._write(splitter, splitter.finish(self._usage.written))

    def _has_ended(self, complete: bool) -> bool:
        for splitter in self._splitters.values():
            if not (splitter.reason or splitter.over):
                return False
        # A server may ignore `n`, but only its own end shows that no further choice is coming.
        return len(self._splitters) >= (1 if complete else len(self._indexes))

    def _take(self, chunk: Json, asked: Asked, new_splitter: Callable[[int], Splitter]) -> None:
        choices = chunk.pop("choices", None) or []
        if type(choices) is not list:
            raise not_chat()
        has_news = chunk != self._fields and self._take_fields(chunk, bool(choices), asked)
        for choice in choices:
            if type(choice) is not dict or type(index := choice.get("index") or 0) is not int:
                raise not_chat()
            if "text" in choice and "delta" not in choice:  # from a completions route
                choice["delta"] = {"content": choice.pop("text")}
            splitter = self._splitters.get(index) or self._add_splitter(index, new_splitter)
            try:
                update = splitter.feed(choice)
            except Aborted as error:
                raise upstream_fault("upstream_aborted", str(error)) from None
            except NotChat:
                raise not_chat() from None
            if has_news and update.extra is None:  # so that a chunk is written to carry them
                update.extra = Extra()
            self._write(splitter, update)

    def _take_fields(self, fields: Json, has_choices: bool, asked: Asked) -> bool:
        """Whether a chunk's top-level fields hold something that the client has not been sent."""
        try:
            self._usage.take(fields, has_choices, asked.server)
        except (TypeError, ValueError, AttributeError, KeyError):
            raise not_chat() from None
        if not has_choices:
            self._trailing |= fields
        if not has_choices or fields == self._fields:
            return False
        earlier, self._fields = self._fields, fields
        self._reply.set_fields(fields | self._kept)
        return any(earlier.get(name) != value for name, value in fields.items() if name != "created")

    def _add_splitter(self, index: int, new_splitter: Callable[[int], Splitter]) -> Splitter:
        if not 0 <= index < len(self._indexes):
            raise upstream_fault("upstream_malformed", "the upstream sent a choice that was not asked for")
        splitter = self._splitters[index] = new_splitter(self._indexes[index])
        return splitter

    def _write(self, splitter: Splitter, update: Update) -> None:
        terms = self._terms[update.index]
        self._out.append(self._reply.write(terms.apply(update)))
        if terms.stop is not None and not splitter.over:
            self._out.append(self._reply.write(terms.apply(splitter.abandon())))

    async def _send(self) -> None:
        if data := self._unsent():
            await self._exchange.write(data)

    def _unsent(self) -> bytes:
        data = b"".join(self._out)
        self._out.clear()
        return data

    def _lost(self) -> Failure:
        """A status of 502 is one that clients retry."""
        request = self._request
        if not request.forced:
            kinds = ", ".join(dict.fromkeys(self.notes()))
            return upstream_fault(
                "unreadable_call", f"the model tried to call a tool, and made no valid call ({kinds})"
            )
        self._terms[self._indexes[0]].notes.append("missing_call")
        wanted = f"a call to {request.named}" if request.named else "a tool call"
        problem = f"tool_choice asked for {wanted}, and the model made no valid one"
        return upstream_fault("tool_choice_ignored", f"{problem}: `unbraid doctor` shows if this server can force it")


def _may_hold_a_call(texts: list[str], request: Request) -> bool:
    """A live call that proves to be a quotation is left open, and some clients would run what they have."""
    names = "|".join(map(re.escape, request.functions))
    return any(map(re.compile(rf"""["'=>:.\][](?:{names})\b""").search, texts))
