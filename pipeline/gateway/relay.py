"""One reply: the upstream's chunks are parsed on the shared actors, and written in the client's protocol."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import trio

from pipeline._batch import Batch
from pipeline.gateway.asking import Asked
from pipeline.gateway.choice import Choice, Lane
from pipeline.gateway.failure import Failure, Reported, not_chat, upstream_fault
from pipeline.gateway.feed import Feed
from pipeline.gateway.replies import Reply
from pipeline.gateway.settings import Settings
from pipeline.wire import Extra
from pipeline.wire.serial import Json
from stages.dialects import resolve
from stages.options import Start
from stages.spans import Finish, Reason

# Seconds that the usage may take to come: after the upstream's finish, and after a stop string that it writes past.
_LINGER, _LINGER_STOPPED = 5.0, 1.0


class Relay:
    def __init__(self, asked: Asked, settings: Settings, feed: Feed, batch: Batch[Lane], reply: Reply) -> None:
        self._turn, self._profile, self._opening = asked.turn, asked.profile, asked.opening
        self._settings, self._feed, self._batch, self._reply = settings, feed, batch, reply
        self._choices: dict[int, Choice] = {}
        self._touched: dict[int, Choice] = {}  # since the last parse
        self._fields: Json = {}  # at the top of the latest chunk that had choices
        self._fields_unsent = False
        self._trailing: Json = {}  # and of those that had none
        self._usage: Json | None = None
        self._counting = False  # the usage is a running count
        self._out: list[bytes] = []

    def notes(self) -> Iterator[str]:
        return (kind for choice in self._choices.values() for kind in choice.notes)

    def unsent(self) -> bytes:
        data = b"".join(self._out)
        self._out.clear()
        return data

    async def run(self, send: Callable[[bytes], Awaitable[None]]) -> bytes:
        """Send the reply as it comes, and return its end. After a `Failure`, `unsent` has the text that was held."""
        feed = self._feed
        try:
            while chunks := await feed.take():
                for chunk in chunks:
                    if self._take(chunk):
                        await self._advance()
                await self._advance()
                if data := self.unsent():
                    await send(data)
                if self._ended():
                    stopped = not all(choice.reason for choice in self._choices.values())
                    if stopped and self._counting:
                        break
                    linger = _LINGER_STOPPED if stopped else _LINGER
                    feed.reading.deadline = min(feed.reading.deadline, trio.current_time() + linger)
            if not self._ended() or isinstance(feed.failure, Reported):
                raise feed.failure or upstream_fault("upstream_unfinished", "the upstream ended with no finish reason")
        except Failure:
            await self._advance(last=True, failed=True)
            raise
        if self._trailing:
            self._reply.set_fields(self._fields | self._trailing)
        await self._advance(last=True)
        return self.unsent() + self._reply.end(self._usage)

    def _ended(self) -> bool:
        for choice in self._choices.values():
            if not (choice.reason or choice.over):
                return False
        # A server may ignore `n`, but only its own end shows that no further choice is coming.
        return len(self._choices) >= (1 if self._feed.complete else self._turn.choices)

    def _take(self, chunk: Json) -> bool:
        """Whether the chunk must be parsed and written before the next is taken."""
        try:
            choices = chunk.pop("choices", None)
            if urgent := chunk != self._fields:
                self._own_fields(chunk, bool(choices))
                urgent = chunk != self._fields
            if not choices:
                self._trailing |= chunk
                return False
            if urgent:
                self._fields_unsent = any(self._fields.get(name) != chunk[name] for name in chunk)
                self._fields = chunk
                self._reply.set_fields(chunk)
            for each in choices:
                index = each.get("index") or 0
                choice = self._touched[index] = self._choices.get(index) or self._new_choice(index)
                urgent |= choice.take(each)
            return urgent
        except (TypeError, AttributeError, KeyError):
            raise not_chat() from None

    def _own_fields(self, chunk: Json, has_choices: bool) -> None:
        """Take out what only the gateway asked for."""
        turn = self._turn
        prompt = chunk.get("prompt_text") if turn.body.get("return_prompt_text") else chunk.pop("prompt_text", None)
        if prompt and isinstance(prompt, str):
            self._opening.see(prompt)
        running = has_choices and turn.stream_options.get("continuous_usage_stats")
        if usage := chunk.get("usage") if running else chunk.pop("usage", None):
            if self._profile.counts_in_timings and self._usage and turn.choices > 1:
                written = usage["completion_tokens"] + self._usage["completion_tokens"]
                usage |= {"completion_tokens": written, "total_tokens": usage["prompt_tokens"] + written}
            self._usage, self._counting = dict(usage), has_choices and turn.choices == 1
        elif self._profile.counts_in_timings and turn.stops and turn.choices == 1 and has_choices:
            timings = chunk.get("timings") if turn.body.get("timings_per_token") else chunk.pop("timings", None)
            if timings:
                self._usage, self._counting = _usage_of(timings), True

    def _new_choice(self, index: Any) -> Choice:
        if type(index) is not int or not 0 <= index < self._turn.choices:
            raise upstream_fault("upstream_malformed", "the upstream sent a choice that was not asked for")
        think = resolve(self._settings.dialect).think
        closer = "\n" + think[0].closer[0] if think else ""
        choice = self._choices[index] = Choice(index, self._turn, self._opening, self._open_lane, closer)
        return choice

    def _open_lane(self, lane: Lane, start: Start) -> None:
        turn, settings = self._turn, self._settings
        self._batch.add(
            lane,
            tools=list(turn.functions.values()),
            dialect=settings.dialect,
            start=start,
            arguments=settings.arguments if turn.streamed and not turn.forced else "whole",
            stranded=settings.stranded,
        )

    async def _advance(self, last: bool = False, failed: bool = False) -> None:
        """Parse what has been taken, and write what that releases."""
        choices: list[tuple[Choice, Reason | None]] = []
        deltas: dict[Lane, str | Finish] = {}
        for choice in (self._choices if last else self._touched).values():
            if not choice.over:
                ending: Reason | None = None if not last else "length" if failed else choice.ending()
                choice.submit(deltas, ending)
                choices.append((choice, ending))
        self._touched.clear()
        steps: dict[Lane, Any] = {}
        if deltas:
            await self._batch.send(deltas)
            steps = await self._batch.receive()
            for step in steps.values():
                if isinstance(step, Exception):
                    raise step
        for choice, ending in choices:
            piece = choice.release(steps, ending, failed)
            if self._fields_unsent:
                piece.extra, self._fields_unsent = piece.extra or Extra(), False
            self._out.append(self._reply.write(piece))


def _usage_of(timings: Json) -> Json:
    cached, written = timings.get("cache_n", 0), timings.get("predicted_n", 0)
    read = cached + timings.get("prompt_n", 0)
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return counts | {"prompt_tokens_details": {"cached_tokens": cached}}
