"""One reply, from the client's request to its last byte: the upstream is asked until every choice has its turn."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial

import trio
from attrs import Factory, frozen
from msgspec.structs import replace

from pipeline._batch import Batch
from pipeline._guards import Guard, Guards
from pipeline._service import Pipeline
from pipeline.gateway.asgi import Exchange
from pipeline.gateway.asking import Asked, Asker
from pipeline.gateway.attempt import Attempt
from pipeline.gateway.capture import capture
from pipeline.gateway.client import forwarded
from pipeline.gateway.failure import CallThrownAway
from pipeline.gateway.outlet import Outlet
from pipeline.gateway.settings import Settings
from pipeline.gateway.tasks import Alarm, first_of
from pipeline.gateway.turn import Plan, Turn
from pipeline.gateway.usage import Usage
from pipeline.serving.chunks import Bound, Part
from pipeline.serving.request import Request
from pipeline.serving.serial import Json
from pipeline.serving.splitter import Splitter
from pipeline.serving.updates import Extra, Update, completes_a_call
from stages.dialects import AUTO
from stages.events import Finished, Note, Step
from stages.keywords import OptionArguments

_LIVE_AFTER = 2.0  # seconds for which a call is open before `--arguments auto` sends it live
_AFTER_AN_ERROR = 30.0  # seconds to wait for a server whose parser has failed: Ollama 0.24 may never answer again
_MOST_REMEMBERED = 1024


@frozen
class Shared:
    """What all replies have in common."""

    settings: Settings
    asker: Asker
    pipe: Pipeline
    guards: Sequence[Guard]
    # Conversations in which a live call broke. The client asks again, and the model may well write the same.
    broke_live: OrderedDict[int, None] = Factory(OrderedDict)


class Relay:
    """`said` is the client's request as it came. `closes_calls` is that of its protocol."""

    def __init__(
        self, shared: Shared, exchange: Exchange, outlet: Outlet, request: Request, said: Json, closes_calls: bool
    ) -> None:
        self._shared, self._settings, self._exchange, self._outlet = shared, shared.settings, exchange, outlet
        self._request, self._said, self._closes_calls = request, said, closes_calls
        self._turns = [Turn(index, request, shared.settings) for index in range(request.choices)]
        self._guards = [Guards(shared.guards, list) for _ in self._turns] if shared.guards else None
        self._ended: set[int] = set()  # the choices whose finish has been written
        self._notes = list(request.notes)
        self._thrown_away: CallThrownAway | None = None  # what ended the last attempt
        self._usage, self._alarm = Usage(request), Alarm()
        self._asked: Asked | None = None  # in the latest attempt
        self._batch: Batch[Part] | None = None  # of that, if a user's stages may set timers

    async def run(self) -> None:
        """Send all of the reply, or raise."""
        try:
            waiting = self._turns
            while waiting and (plan := waiting[0].plan):
                await self._attempt(plan, alike := [turn for turn in waiting if turn.plan == plan])
                self._check(alike)
                waiting = [turn for turn in waiting if turn.plan and turn.index not in self._ended]
                self._usage.next_attempt()
        finally:
            report = self._exchange.report
            report.notes = [*dict.fromkeys(self._notes), *(kind for turn in self._turns for kind in turn.notes)]
            report.losses = [loss for turn in self._turns for loss in turn.losses]
        await self._outlet.end(self._usage.total)

    def _check(self, turns: list[Turn]) -> None:
        for turn in turns:
            if turn.failure is not None:
                if turn.has_sent_a_call:
                    (broke := self._shared.broke_live)[self._conversation()] = None
                    if len(broke) > _MOST_REMEMBERED:
                        broke.popitem(last=False)
                raise turn.failure

    async def _attempt(self, plan: Plan, turns: list[Turn]) -> None:
        request = replace(plan.applied_to(self._request), choices=len(turns))
        patience = math.inf if request.forced or plan.is_trial else self._patience()
        for turn in turns:
            turn.begin(request, patience)
        earlier, self._thrown_away = self._thrown_away, None
        wait = trio.move_on_after(min(_AFTER_AN_ERROR, self._settings.stall_timeout) if earlier else math.inf)
        try:
            with wait:
                async with (
                    self._shared.asker.ask(request, forwarded(self._exchange.headers)) as asked,
                    self._shared.pipe.batch() as batch,
                ):
                    wait.deadline = math.inf
                    await self._read(asked, batch, turns, self._maker(asked, request, plan, patience < math.inf))
        except CallThrownAway as failure:
            if not self._settings.retries:
                raise
            self._thrown_away, lost = failure, Step((Note("malformed_call", 0, "", failed=True), Finished("stop")))
            for turn in turns:
                await self._deliver(Update(turn.index, lost))
        if earlier and wait.cancelled_caught:
            raise earlier

    def _maker(self, asked: Asked, request: Request, plan: Plan, is_live: bool) -> partial[Splitter]:
        options: OptionArguments = {
            **asked.reading,
            "tools": list(request.functions.values()),
            "arguments": "live" if is_live else "whole",
            "stranded": self._settings.stranded,
            "quotable": request.quotable,
            "settings": {"request": self._said},
        }
        bound: Bound = asked.bound
        if plan.is_trial and not (asked.family and any(form.plain for form in asked.family.forms[:1])):
            bound = "answer"  # the prompt may ask for JSON too, and this family's calls have markers
        screened, relays = bool(self._settings.graph), is_live and self._closes_calls
        return partial(
            Splitter, options=options, screened=screened, bound=bound, past_ids=request.past_ids, relays=relays
        )

    async def _read(self, asked: Asked, batch: Batch[Part], turns: list[Turn], make: partial[Splitter]) -> None:
        self._outlet.headers, timed = asked.feed.response.headers, bool(self._settings.graph)
        self._asked = asked
        self._notes += asked.request.notes
        for turn in turns:
            turn.read_as(asked.family or AUTO)
        self._batch, splitters = batch if timed else None, [make(turn.index) for turn in turns]
        attempt = Attempt(
            asked, splitters, batch, usage=self._usage, outlet=self._outlet, deliver=self._deliver, timed=timed
        )
        try:
            await first_of(attempt.run, partial(self._keep_time, attempt, turns))
        except Exception:
            with suppress(Exception):  # the failure may be a guard's
                for update in await attempt.flushed():
                    await self._write(self._turns[update.index].flush(update))
            raise
        finally:
            for turn, splitter in zip(turns, splitters, strict=True):
                if self._settings.capture and turn.has_lost_a_call:
                    texts = attempt.texts[splitter]
                    await capture(self._settings.capture, self._exchange.report.id, asked, splitter, texts, turn.notes)
        for turn, splitter in zip(turns, splitters, strict=True):
            if not splitter.over:  # the server has ignored `n`
                turn.plan = None

    async def _deliver(self, update: Update) -> bool:
        turn = self._turns[update.index]
        if update.extra is not None and self._asked and self._asked.was_truncated(self._usage.read):
            self._notes.append("truncated_prompt")
        await self._write(turn.apply(update))
        self._alarm.advance_to(turn.deadline if self._batch is None else min(turn.deadline, self._batch.deadline))
        return turn.stop is None and turn.index not in self._ended

    async def _write(self, update: Update) -> None:
        if update.index in self._ended:
            return
        if self._settings.screens and update.extra is not None:  # such fields may repeat the text, as OpenRouter's do
            update.extra.message = {name: text for name, text in update.extra.message.items() if name == "refusal"}
        if self._guards is not None and update.step.events:
            await self._guard(self._guards[update.index], update)
        else:
            self._add(update)

    async def _guard(self, guards: Guards, update: Update) -> None:
        """A guard may say something before it waits, so each of its steps is sent at once."""
        unseen = sum(map(completes_a_call, update.step.events))  # calls are complete only in a turn's last step
        extra = update.extra
        async with aclosing(guards.run(update.step)) as steps:
            async for step in steps:
                unseen -= sum(map(completes_a_call, step.events))
                if step.finish_reason and unseen > 0:
                    self._turns[update.index].notes.append("vetoed_call")
                if update.step.finish_reason and not step.finish_reason:  # the rest waits for the finish
                    self._add(Update(update.index, step, extra and Extra(calls=extra.calls)))
                else:
                    self._add(Update(update.index, step, extra, update.stop))
                    extra = None
                await self._outlet.send()

    def _add(self, update: Update) -> None:
        if update.step.events and type(update.step.events[-1]) is Finished:
            self._ended.add(update.index)
            if kinds := list(dict.fromkeys([*self._notes, *self._turns[update.index].notes])):
                update.extra = update.extra or Extra()
                update.extra.choice["unbraid_notes"] = kinds
        self._outlet.add(update)

    async def _keep_time(self, attempt: Attempt, turns: list[Turn]) -> None:
        """Runs beside an attempt, for the calls that become due and for a user's stages that act on time."""
        while True:
            await self._alarm.wait()
            if self._batch is not None:
                await attempt.wake()
            for turn in turns:
                await self._deliver(Update(turn.index, Step()))
            with trio.CancelScope(shield=True):  # the attempt may end meanwhile, and the reply go on
                await self._outlet.send()

    def _patience(self) -> float:
        """For how long a call is open before it goes live. What approves calls must see them whole."""
        settings, broke = self._settings, self._shared.broke_live
        if settings.then or not self._request.streamed or (broke and self._conversation() in broke):
            return math.inf
        if settings.arguments == "auto" and self._closes_calls and not settings.graph:
            return _LIVE_AFTER
        return 0.0 if settings.arguments == "live" else math.inf

    def _conversation(self) -> int:
        """It is the same when a client asks again, even with what it got of the reply."""
        return hash(tuple(self._request.quotable))
