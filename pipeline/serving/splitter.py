"""One choice of a server's reply: its chunks go in, and updates come out, as if one parser had read all of it.

A `Splitter` runs no parser, so that the same code serves with an event loop and without. Its caller does this with
what `feed`, `finish`, `flush` or `abandon` returns:

    for part, delta in pieces:
        splitter.take(part, STEP)  # what the part's parser makes of the delta
    update = splitter.update()

The calls that the server parsed are held until the end, which shows whether they are whole.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import cast

from msgspec.structs import replace

from pipeline.serving.calls import ServerCall, ServerCalls, fitted_call
from pipeline.serving.chunks import READ_FIELDS, Bound, NotChat, Part, Piece, Router, delta_of, finishing, texts_of
from pipeline.serving.serial import Json, dumps, loads, present
from pipeline.serving.updates import CallEvent, Extra, Update, completes_a_call, merge
from stages.dialects import DIALECTS
from stages.events import (
    CallAborted,
    CallDelta,
    ContentDelta,
    Event,
    Finished,
    Note,
    NoteKind,
    ReasoningDelta,
    ReasoningEnded,
    Step,
    ToolCall,
)
from stages.ids import random_id
from stages.items import Finish, Reason
from stages.keywords import OptionArguments
from stages.mentions import Quotable
from stages.merger import finish_reason_for
from stages.tools import Tools

_FAILED_ENDS = frozenset(["abort", "error", "server_interrupted"])
_OWN_IN_CHOICE = frozenset(["index", "delta", "message", "finish_reason"])
_OWN_IN_DELTA = READ_FIELDS | {"role"}
_SHORTEST_CALL = 9  # tokens, and more than an empty think block takes
_COUNTED_ID = re.compile(r"(.+:)[0-9]+")  # Kimi's


class Aborted(RuntimeError):
    """The server gave up the reply, and said so with its finish reason."""


class Splitter:
    """`options` are a parser's.

    `screened` says that the parsers have a user's stages, which must see every call. `past_ids` are those of the
    conversation's calls. With `relays`, the server's first call is passed on as it comes, and again whole at the end.
    """

    def __init__(
        self,
        index: int,
        options: OptionArguments,
        *,
        screened: bool = False,
        bound: Bound = None,
        past_ids: Collection[str] = (),
        relays: bool = False,
    ) -> None:
        self.index = index
        self.reason: str | None = None  # the server's finish reason, once it has come
        self.ending: Reason | None = None  # what that was taken to mean
        self.over = False  # the last update has been made, perhaps early, because a stage ended the stream
        self._options, self._screened, self._relays = options, screened, relays and not screened
        self._router, self._server_calls = Router(options, bound), ServerCalls()
        self._calls = _Calls(past_ids)
        self._events: list[Event] = []  # of the next update
        self._extra: Extra | None = None
        self._closing = Extra()  # for the last update
        self._reasoning_ended = self._refused = self._has_failed = False

    @property
    def server_calls(self) -> list[ServerCall]:
        return self._server_calls.distinct()

    def feed(self, choice: Json) -> Iterator[Piece]:
        """Take an entry of a chunk's `choices`, or of a whole completion's. Raises `Aborted` or `NotChat`."""
        if self.over:
            return
        reasoning, content = texts_of(delta := delta_of(choice))
        if choice.get("finish_reason") or not (_OWN_IN_CHOICE.issuperset(choice) and _OWN_IN_DELTA.issuperset(delta)):
            self._take_fields(choice, delta)
        if reasoning:
            yield from self._router.reasoning(reasoning)
        if content:
            if self._server_calls.calls and not content.isspace():
                self._server_calls.see_prose()
            for piece in self._router.content(content):
                if not self.over:
                    yield piece
        if fragments := delta.get("tool_calls"):
            yield from self._until_over(self._router.answer())
            self._take_fragments(fragments)

    def finish(self, tokens: int = 0, limit: int | None = None) -> Iterator[Piece]:
        """All that was held, and `Finished`. Any reason but the model's own end of turn counts as a cut.

        `tokens` is the server's count of what the model wrote, if it gave one, and `limit` is the most that it could.
        """
        router, parsed = self._router, bool(self._server_calls.calls)
        is_full = parsed and limit is not None and 0 < limit <= tokens  # some servers then say "tool_calls"
        said = _ending_of(self.reason)
        ending: Reason = "length" if is_full else said
        self.ending = ending
        yield from self._until_over(router.end(ending))
        yield from self._until_over(self._given_calls(cut=ending == "length"))
        is_blank = not (self.over or router.answered or self._refused or self._calls.whole)
        unseen = tokens >= _SHORTEST_CALL and self._options.get("tools") and ending == "stop" and not router.reasoned
        if is_blank and (unseen or self.reason == "tool_calls"):  # the server could not read a call, and threw it away
            self._events.append(Note("malformed_call", 0, "", failed=True))
        if said == "length" and self.reason not in (None, "length"):
            self._closing.choice["finish_reason"] = self.reason
        self._end(ending)

    def flush(self) -> Iterator[Piece]:
        """For a reply that has failed: the text that was held, a note for each call that was, and no `Finished`."""
        self._has_failed = True
        yield from self._until_over(self._router.end("length"))
        for call in () if self.over else self.server_calls:
            whole = call.as_tool_call() if call.is_closed else None
            self._note("withheld_call" if whole else "cut_off_call", call, whole)
        self.over = True

    def abandon(self) -> Iterator[Piece]:
        """The server's whole calls so far, and `Finished`: for a reply whose reader wants no more text."""
        self._closing, self.ending = Extra(), "stop"
        yield from self._until_over(self._given_calls(cut=True))
        self._end("stop")

    def take(self, part: Part, step: Step) -> None:
        """What a part's parser has released, for a piece or because a stage's timer ran out."""
        for event in () if self.over else step.events:
            if type(event) is ContentDelta or type(event) is ReasoningDelta:
                self._events.append(event)
            elif isinstance(event, CallEvent):
                self._add_call(part, event)
            elif type(event) is ReasoningEnded:
                self._end_reasoning()
            elif type(event) is not Finished:
                if type(event) is not Note or self._is_true(event, part):
                    self._events.append(event)
            elif part.finish is None or (part.finish.reason, event.reason) == ("stop", "length"):  # a stage's doing
                self._end("length" if event.reason == "length" else "stop")
            elif part.is_draft:
                self._end_reasoning()

    def update(self) -> Update:
        """All that has been released since the last one."""
        update = Update(self.index, Step(tuple(self._events)), self._extra)
        self._events, self._extra = [], None
        return update

    @cached_property
    def _tools(self) -> Tools:
        return Tools(self._options.get("tools"))

    def _until_over(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        for piece in () if self.over else pieces:
            if self.over:
                return
            yield piece

    def _take_fields(self, choice: Json, delta: Json) -> None:
        fields, more = present(choice, but=_OWN_IN_CHOICE), present(delta, but=_OWN_IN_DELTA)
        self._refused |= bool(more.get("refusal"))
        if reason := str(choice.get("finish_reason") or ""):
            if reason in _FAILED_ENDS:
                raise Aborted(f"the server gave up the reply (finish reason {reason})")
            self.reason = reason
            merge(self._closing.choice, fields)
            fields = {}
        self._extra = Extra(fields, more) if fields or more else None

    def _take_fragments(self, fragments: Iterable[Json]) -> None:
        try:
            added = [self._server_calls.add(fragment) for fragment in fragments]
        except (AttributeError, TypeError):
            raise NotChat("a chunk's call is not an object") from None
        first = self._server_calls.calls[0]
        if self._relays and not self.over and first.name and first.depth > 0 and not first.is_custom:
            schema = self._tools.schema(first.name)
            if not self._calls.is_open(None, 0):
                first.id, text = first.id or self._new_id(), first.written.lstrip()
                text = text if first.will_stand(text, schema) else "{"
                self._add_call(None, CallDelta(0, text, first.id, first.name))
            elif (text := "".join([text for call, text in added if call is first])) and first.will_stand(text, schema):
                self._add_call(None, CallDelta(0, text))

    def _given_calls(self, cut: bool) -> Iterator[Piece]:
        """The server's calls. One that it also left in the text is not given twice, and none follows one that failed.

        Servers close the JSON of a call that the token limit has cut, so the last one's JSON proves nothing.
        """
        if self._calls.is_open(None, 0):
            self._add_call(None, CallAborted(0))
        calls, has_failed = self.server_calls, False
        texts = self._options.get("quotable", ()) if any(call.before_prose for call in calls) else ()
        quotable = Quotable([text for text in texts if '"arguments"' in text])
        twins = Counter(map(_meaning, self._calls.whole if calls else ()))
        for call in calls:
            is_cut = cut and call is calls[-1] and not call.before_prose
            call.id = call.id or self._new_id()
            if is_cut or (whole := call.as_tool_call()) is None:
                has_failed = True
                self._note("cut_off_call" if cut else "malformed_call", call)
                continue
            text = call.as_text(whole.arguments) if self._screened else ""
            whole, notes = fitted_call(whole, self._tools.schema(whole.name))
            if (is_quoted := call.before_prose and call.stands_in(quotable)) or has_failed:
                self._note("quoted_call" if is_quoted else "withheld_call", call, whole)
            elif twins and twins[_meaning(whole)]:
                twins[_meaning(whole)] -= 1
            else:
                self._closing.calls[id := self._calls.unused(whole.id)] = call.fields
                if self._screened:
                    yield self._rewritten(replace(whole, id=id), text)
                else:
                    self._add_call(None, replace(whole, id=id))
                    self._events += notes

    def _rewritten(self, call: ToolCall, text: str) -> Piece:
        """A user's stages must see every call, so one from the server is written out again for the graph to read."""
        tools = self._options.get("tools") or [{"type": "function", "function": {"name": call.name}}]
        changes = {"tools": tools, "tool_choice": "auto", "arguments": "whole", "ids": lambda: call.id}
        return finishing(self._router.part("content", DIALECTS["hermes"], **changes), Finish("stop", text))

    def _note(self, kind: NoteKind, call: ServerCall, whole: ToolCall | None = None) -> None:
        """It would not go through a user's stages, so under those it quotes nothing."""
        raw, calls = ("", ()) if self._screened else (call.written, (whole,) if whole else ())
        self._events.append(Note(kind, 0, raw, calls, failed=whole is None, tool=call.name))

    def _is_true(self, note: Note, part: Part) -> bool:
        """Whether a parser's note holds for the whole choice. The server has taken the closer of its reasoning away."""
        if part.is_reasoning:
            return note.kind not in ("unclosed_reasoning", "missing_call") and not (part.is_draft and note.failed)
        return not (note.kind == "missing_call" and self._server_calls.calls)

    def _add_call(self, part: Part | None, event: CallEvent) -> None:
        event = self._calls.numbered(part, event)
        if self._has_failed and completes_a_call(event):
            call = self._calls.whole.pop()
            self._events += [CallAborted(call.index)] if type(event) is CallDelta else []
            self._events.append(Note("withheld_call", 0, call.arguments, (call,), tool=call.name))
        else:
            self._events.append(event)

    def _new_id(self) -> str:
        return (self._options.get("ids") or random_id)()

    def _end_reasoning(self) -> None:
        if not self._reasoning_ended:
            self._reasoning_ended = True
            self._events.append(ReasoningEnded())

    def _end(self, ending: Reason) -> None:
        if not (self.over or self._has_failed):
            self._events.append(Finished(finish_reason_for(ending, bool(self._calls.whole))))
            self._extra = self._closing
        self.over = True


class _Calls:
    """Gives the calls of all parts one row of indexes, and ids that no other call in the conversation has.

    Kimi counts its ids from 0 in each turn, and Claude Code does not run a call whose id it has seen.
    """

    def __init__(self, past_ids: Collection[str]) -> None:
        self.whole: list[ToolCall] = []
        self._past_ids, self._ids = past_ids, set[str]()
        self._indexes, self._counter = count(), count()
        self._open: dict[tuple[Part | None, int], list[CallDelta]] = {}  # the fragments of each live call

    def is_open(self, part: Part | None, index: int) -> bool:
        return (part, index) in self._open

    def unused(self, id: str) -> str:
        """The id, or else one of the same shape: a chat template or a model may depend on that."""
        counted = _COUNTED_ID.fullmatch(id)
        while id in self._ids or id in self._past_ids:
            id = f"{counted[1]}{next(self._counter)}" if counted else random_id()[-9:] if len(id) == 9 else random_id()
        return id

    def numbered(self, part: Part | None, event: CallEvent) -> CallEvent:
        key = part, event.index
        if isinstance(event, CallAborted):
            first = self._open.pop(key)[0]
            self._ids.discard(first.id or "")  # it may be sent again
            return CallAborted(first.index)
        if event.name is None:
            event = replace(event, index=self._open[key][0].index)
        else:
            self._ids.add(id := self.unused(event.id or ""))
            event = replace(event, index=next(self._indexes), id=id)
        if isinstance(event, ToolCall):
            self.whole.append(event)
            return event
        self._open.setdefault(key, []).append(event)
        if event.done:
            first, *_ = fragments = self._open.pop(key)
            arguments = "".join([each.arguments for each in fragments])
            self.whole.append(ToolCall(first.index, first.id or "", first.name or "", arguments))
        return event


def _ending_of(reason: str | None) -> Reason:
    """A word that no API has counts as a cut, but for the two that TGI and Together have for the end of a turn."""
    with suppress(ValueError):
        return Finish("stop" if reason in ("eos", "eos_token") else cast(Reason, reason)).reason
    return "length"


def _meaning(call: ToolCall) -> tuple[str, bytes]:
    return call.name, dumps(sorted(loads(call.arguments).items()))
