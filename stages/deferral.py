"""The deferral stage: meaning. It holds calls that may be quotations until the output shows what they were.

- A call in open reasoning starts a *run*: whole calls with only blanks between them, then at most a little prose. The
  run is real if the model stops there. Anything else makes it reasoning, verbatim.
- A call in the answer's code is held, with all that follows it. It was text if the code closes.
- A run that ends right at the think closer is *stranded* if the answer then stays empty.

It also tells each text lane when the text leaves it.
"""

from collections.abc import Sequence
from typing import Any

from stages.errors import LimitError
from stages.events import ContentDelta, Note, ReasoningDelta, ReasoningEnded
from stages.options import Options
from stages.protocol import NOTHING_TO_SKIP
from stages.spans import (
    Argument,
    CallBroken,
    CallClosed,
    CallOpened,
    CallSpan,
    ContentBoundary,
    Finish,
    Key,
    Mark,
    Markup,
    Piece,
    ReasoningBoundary,
    Stranded,
    raw_text,
)

# A model that calls without closing its reasoning may add a short sentence. One that goes on was still thinking.
_MOST_PROSE = 256

_PASSING = frozenset([ReasoningDelta, ContentDelta, Key, Piece, Argument, Markup, CallClosed])


class _Held:
    def __init__(self, offset: int, in_code: bool) -> None:
        self.offset, self.in_code = offset, in_code
        self.items: list[Any] = []
        self.last_span = 0  # how many of them there are up to the end of the last call
        self.size = 0
        self.whole_calls = 0
        self.prose = 0  # characters since the first that is not blank after the last call
        self.cut_off = False

    def takes_prose(self, text: str) -> bool:
        """Count text that follows the run, and say whether the run could still be real."""
        text = text if self.prose else text.lstrip()
        self.prose += len(text)
        return self.prose <= _MOST_PROSE or text.isspace() or self.prose - len(text) + len(text.rstrip()) <= _MOST_PROSE

    def spans(self) -> tuple[CallSpan, ...]:
        return tuple(item for item in self.items if isinstance(item, CallSpan))

    def markup(self) -> str:
        """The text from the first call to the end of the last."""
        return "".join(map(raw_text, self.items[: self.last_span]))


class Deferral:
    __slots__ = ("_held", "_limit", "_reasoning", "_runs_stranded", "_stranded", "skips")

    def __init__(self, options: Options) -> None:
        self.skips: frozenset[type] = _PASSING
        self._limit = options.limits.held
        self._runs_stranded = options.runs_stranded
        self._reasoning = True  # until the scanner says that it has ended
        self._held: _Held | None = None
        self._stranded: _Held | None = None

    def feed(self, item: Any) -> Sequence[Any]:
        held = self._held
        if type(item) is ReasoningDelta and held is not None and held.takes_prose(item.text):
            self._hold(held, item, item.text)
            return ()
        out: list[Any] = []
        if self._stranded is not None:
            self._watch_stranded(self._stranded, item, out)
        if held is None:
            self._pass(item, out)
        elif held.in_code:
            self._in_code(held, item, out)
        else:
            self._in_run(held, item, out)
        self.skips = _PASSING if self._held is None and self._stranded is None else NOTHING_TO_SKIP
        return tuple(out)

    def _pass(self, item: Any, out: list[Any]) -> None:
        kind = type(item)
        if kind is CallOpened and item.inside != "answer":
            self._held = _Held(item.offset, item.inside == "code")
            self._hold(self._held, item, item.raw)
        elif kind is CallBroken and self._reasoning:
            out += [ReasoningDelta(item.raw), Note(item.why, item.offset, item.raw)]
        elif kind is Mark:
            if item.note is not None:
                out.append(item.note)
            if item.kind == "reasoning_ended":
                self._end_reasoning(out, drops_space=False)
        else:
            self._send(item, out)

    def _send(self, item: Any, out: list[Any]) -> None:
        kind = type(item)
        if kind is CallOpened or kind is CallBroken:
            out.append(ContentBoundary(kind is CallOpened and item.drops_space))
        out.append(item)

    def _end_reasoning(self, out: list[Any], drops_space: bool) -> None:
        self._reasoning = False
        out += [ReasoningBoundary(drops_space), ReasoningEnded()]

    def _hold(self, held: _Held, item: Any, raw: str) -> None:
        held.items.append(item)
        held.size += len(raw)
        if isinstance(item, CallSpan):
            held.last_span = len(held.items)
        if held.size > self._limit:
            raise LimitError("held", self._limit)

    def _in_run(self, held: _Held, item: Any, out: list[Any]) -> None:
        kind = type(item)
        if kind is ReasoningDelta:
            holds = False
        elif kind is Finish:
            holds = False
            if item.reason == "stop" and held.whole_calls:
                self._end_reasoning(out, drops_space=True)
                self._release_as_calls(held, out)
                out.append(item)
                return
        elif kind is Mark:
            holds = item.kind == "dropped"
            if item.kind == "reasoning_ended" and held.whole_calls and not (held.prose or held.cut_off):
                self._stranded = held
                if self._runs_stranded:
                    self._held, self._reasoning = None, False
                    out.append(ReasoningEnded())
                    return
        elif kind is CallBroken:
            holds = held.cut_off = item.why == "cut_off_call" and not held.prose
            if not (holds or held.prose):  # it may be the end of a call that is held
                self._hold(held, item, raw_text(item))
                self._release_as_text(held, out)
                return
        else:
            holds = not (kind is CallOpened and held.prose)
            held.whole_calls += kind is CallClosed
        if holds:
            self._hold(held, item, raw_text(item))
        else:
            self._release_as_text(held, out)
            self._pass(item, out)

    def _in_code(self, held: _Held, item: Any, out: list[Any]) -> None:
        ending = item.reason if type(item) is Finish else item.kind if type(item) is Mark else None
        if ending in ("stop", "code_lapsed"):
            self._release_as_calls(held, out)
        elif ending in ("length", "code_closed"):
            self._release_as_text(held, out)
        else:
            self._hold(held, item, raw_text(item))
            return
        self._pass(item, out)

    def _watch_stranded(self, held: _Held, item: Any, out: list[Any]) -> None:
        kind = type(item)
        if not (kind in (Finish, CallOpened, CallBroken) or (kind is ContentDelta and not item.text.isspace())):
            return
        self._stranded = None
        is_stranded = kind is Finish and item.reason == "stop"
        if is_stranded:
            out.append(Stranded(held.spans(), held.offset, held.markup()))
        if self._runs_stranded:
            if is_stranded:
                out.append(ReasoningBoundary(True))
                self._release_as_calls(held, out)
            else:
                self._release_as_text(held, out)
                out.append(ReasoningBoundary())

    def _release_as_text(self, held: _Held, out: list[Any]) -> None:
        self._held = None
        text = ContentDelta if held.in_code else ReasoningDelta
        broken = next((item for item in held.items if type(item) is CallBroken), None)
        out.append(Note(broken.why if broken and not held.whole_calls else "quoted_call", held.offset, held.markup()))
        pieces: list[str] = []
        for item in held.items:
            if type(item) is text:
                pieces.append(item.text)
            elif isinstance(item, CallSpan):
                pieces.append(item.raw)
            elif type(item) is not Mark:  # from a stage of the user's
                out += [text("".join(pieces)), item]
                pieces.clear()
        out.append(text("".join(pieces)))

    def _release_as_calls(self, held: _Held, out: list[Any]) -> None:
        self._held = None
        for item in held.items:
            if type(item) is not Mark:
                self._send(ContentDelta(item.text) if type(item) is ReasoningDelta else item, out)
