"""The `Scanner` stage: it gathers deltas while a state sleeps, and runs the states when one is woken."""

from typing import Any, Final

from stages.base import NOTHING_TO_SKIP, Built, bare, listed
from stages.compiler import mypyc_attr
from stages.items import Finish, Reason, Token
from stages.mentions import REACH
from stages.options import Options
from stages.reports import Marker
from stages.scanner._outset import Outset
from stages.scanner._prose import Prose
from stages.scanner._scan import Scan, State
from stages.scanner._trailer import Trailer
from stages.syntax.wait import NEXT_DELTA, Wait

_ROOM: Final = 448  # characters that a state may sleep through before it is woken to slide the buffer
_MOST_ASIDE: Final = 16 * _ROOM
_OUTSET: Final = Outset()
_PROSE: Final = Prose()
_STOPPED: Final = Finish()


@mypyc_attr(allow_interpreted_subclasses=True)
class Scanner(Built):
    """The first stage. It takes the deltas, and sends on text and markup."""

    __slots__ = ("_aside", "_held_room", "_kept", "_room", "_scan", "_seen", "_state", "_trailer", "_unread", "_wait")

    def __init__(self, options: Options) -> None:
        self.skips = NOTHING_TO_SKIP
        self._scan = Scan(options, _OUTSET, _PROSE)
        self._state: State = _OUTSET
        self._wait = NEXT_DELTA
        self._unread = ""  # deltas gather here while a state sleeps
        self._seen = 0  # how much of that is in the buffer already
        self._room = 0  # how long it may grow
        self._aside = ""  # what came before the rest of it, and is not in the buffer yet
        self._held_room = min(_ROOM, self._scan.limit)
        self._kept = ""  # the start of a marker or a stop token, which comes after `_unread`
        self._trailer: Trailer | None = None

    def take(self, item: Any) -> Any:
        if type(item) is not str:
            return bare(self.feed(item))
        wait = self._wait
        wake = wait.wake
        unread = self._unread + item
        if wait.emit is None:
            if wake(unread, len(self._unread) - wait.reach) is None:
                if len(unread) < self._room:
                    self._unread = unread
                    return None
                if self._put_aside(unread):
                    return None
        elif len(unread) < self._room and wake(item) is None:
            self._unread, emit = unread, wait.emit
            return emit(item) if item else None
        elif len(unread) < _ROOM and (text := self._passed_in_context(item)) is not None:
            return wait.emit(text) if text else None
        return bare(self._wake(item)) if item else None

    def put(self, item: Any, out: list[Any]) -> None:
        if type(item) is Finish:
            self._finish(item, out)
        elif not isinstance(item, str):
            out.append(item)
        elif item:
            tokens, buffer = self._scan.tokens, self._scan.buffer
            if type(item) is Token and tokens is not None:
                waiting = len(self._aside) + len(self._unread) - self._seen + len(self._kept)
                offset = buffer.base + len(buffer.text) + waiting + (self._trailer.size if self._trailer else 0)
                tokens.update([offset + start for start in item.starts])
            out.extend(listed(self.take(str.__str__(item))))

    def _put_aside(self, unread: str) -> bool:
        """In a long call, a state that looks only at the last few characters may sleep through as much again."""
        reach, buffer = self._wait.reach, self._scan.buffer
        end, most = len(unread) - reach, min(_MOST_ASIDE, buffer.offset() - buffer.held_from)
        if not (reach and self._room and buffer.held_from >= 0 and self._seen < end < most - len(self._aside)):
            return False
        self._aside += unread[self._seen : end]
        self._unread, self._seen, self._room = unread[end:], 0, self._held_room
        return True

    def _passed_in_context(self, delta: str) -> str | None:
        """The text around a delta may show that it holds no marker, or only the start of one. Gives what can go."""
        wait, passed = self._wait, len(self._unread)
        text = self._unread + self._kept + delta
        match = wait.wake(text, passed)
        end: int = len(text) if match is None else match.start()
        if match is not None and text[end:] not in wait.unfinished:
            return None
        self._unread, self._kept, self._room = text[:end], text[end:], _ROOM if match is None else 0
        return text[passed:end]

    def _wake(self, delta: str) -> list[Any]:
        buffer = self._scan.buffer
        out: list[Any] = []
        kept = self._push(delta, False)
        wait = self._run(out)
        buffer.slide()
        self._wait = wait = NEXT_DELTA if self._trailer is not None and self._trailer.size else wait
        self._unread = buffer.text[buffer.pos :]
        self._seen = len(self._unread)
        if wait.emit is None:
            self._unread, self._kept, self._room = self._unread + kept, "", self._seen + self._held_room
        else:
            self._kept, self._room = kept, _ROOM
        if kept:  # the state has not seen that, so the next delta wakes it
            self._room = 0
        return out

    def _finish(self, finish: Finish, out: list[Any]) -> None:
        scan, buffer, stops = self._scan, self._scan.buffer, ""
        self._push(finish.text, True)
        if self._trailer is not None and self._trailer.size:
            text, stops = self._trailer.settle(buffer.text[-REACH:])
            buffer.push(text, 0)
        reason: Reason = finish.reason
        is_stated: bool = finish.stated or bool(stops)  # a stop token says as much as a stated reason
        buffer.end(reason == "length", is_stated)
        self._unread, self._seen, self._kept, self._trailer, self._wait = "", 0, "", None, NEXT_DELTA
        self._run(out)
        out.append(Marker("end", stops, buffer.offset(), scan.last_setting()))
        is_usual = reason == "stop" and is_stated and not finish.withholds
        out.append(_STOPPED if is_usual else Finish(reason, "", is_stated, (), finish.withholds))

    def _push(self, delta: str, finished: bool) -> str:
        """Give the buffer all that is new, less any stop tokens at its end. Returns the start of one, if it ends so."""
        scan, trailer = self._scan, self._trailer
        passed = 0 if self._wait.emit is None else len(self._unread)
        text, kept, self._aside = self._aside + self._unread[self._seen :] + self._kept + delta, "", ""
        if (trailer is not None and trailer.size) or scan.syntax.stop_tokens.may_end(text, finished):
            trailer = self._trailer = trailer or Trailer(scan.syntax.stop_tokens, scan.limit)
            text, kept = trailer.split(text, passed, finished)
        scan.buffer.push(text, passed)
        return kept

    def _run(self, out: list[Any]) -> Wait:
        """Let the states read all that they can. Returns what the last one waits for."""
        scan = self._scan
        scan.out = out
        while isinstance(result := self._state.read(scan), State):
            self._state = result
        return result
