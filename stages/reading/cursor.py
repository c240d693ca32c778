"""The text that readers read, and the two ways to read it: `peek` here, or search `until` something.

The cursor keeps a window on the output: a little of what has been read, to look back at, and what has not. Readers see
it up to `end`, which hides a stop token at the very end of the output and, in reasoning, all from the think closer on.
A reader decides only when more text could not change its mind, which is why no cut changes the result.

A reader that has to wait leaves word of what it is waiting for (`alarm`, `undecided` or `dozing`), and the scanner
wakes it only for a delta that holds that. The cursor knows nothing of calls or dialects.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

from stages.errors import LimitError
from stages.reading.choice import PREFIX, Choice, Match, Matcher, Option, Tag, finder, searcher
from stages.reading.quotes import WINDOW, first_unquoted
from stages.reading.stop_tokens import StopTokens

Result = TypeVar("Result")
Reader: TypeAlias = Generator[None, None, Result]
Hit: TypeAlias = tuple[Tag, Match]
Accept: TypeAlias = Callable[[Tag, Match, bool], bool]  # (tag, match, whether it is whole)

_KEPT = WINDOW + 36  # Markdown may be a run of backticks behind, and looks back from there


class Cursor:
    __slots__ = (
        "alarm",
        "anchor",
        "base",
        "closed",
        "dozing",
        "emit",
        "end",
        "finish",
        "knock",
        "limit",
        "mark",
        "out",
        "paused",
        "pos",
        "spill",
        "stop_tokens",
        "text",
        "undecided",
        "wall",
        "walled",
    )

    def __init__(self, stop_tokens: StopTokens, limit: int) -> None:
        self.stop_tokens = stop_tokens
        self.limit = limit
        self.text = ""
        self.base = 0  # the offset of text[0] in the output
        self.pos = self.end = 0  # indexes into text
        self.mark = 0  # the offset of the first character that is in no span yet
        self.anchor: int | None = None  # the offset from which text is held
        self.spill: tuple[()] | list[str] = ()  # held text that has left the window
        self.out: list[Any] = []
        self.finish: str | None = None
        self.closed = False  # nothing will follow `end`
        self.wall: Choice[Any] | None = None
        self.walled: tuple[Any, int] | None = None  # the tag and length of the wall's marker at `end`
        self.alarm: Matcher | None = None  # finds what would stop the reader's search
        self.emit: Callable[[str], Any] | None = None  # makes the span for text that does not
        self.undecided: Matcher | None = None  # matches at `pos` while the reader still could not decide
        self.paused: Matcher | None = None  # the alarm, while only the last character sets it off
        self.dozing: Matcher | None = None  # finds the markers that are worth waking for
        self.knock = ""  # a delta that completes one of them holds this

    @property
    def offset(self) -> int:
        return self.base + self.pos

    @property
    def cut(self) -> bool:
        """Whether the text stops at `end` because the output was cut short."""
        return self.finish == "length" and self.walled is None

    def push(self, delta: str, finish: str | None) -> None:
        """Add text before the reader is woken, and catch up with the deltas that it slept through."""
        seen = len(self.text)
        self.text += delta
        self.finish = finish
        if self.alarm is None:
            self._find_end(self.end)
        else:
            self._find_end(seen)
            self.pos = seen if seen < self.end else self.end
            if self.emit is not None:
                self.mark = self.base + self.pos
        self.alarm = self.undecided = self.paused = None

    def pause_at_last(self, text: str) -> None:
        """Take text whose last character may start a marker. Most often the next delta shows that it does not."""
        self.text, self.pos = text, len(text) - 1
        self.end, self.mark = self.pos, self.base + self.pos
        self.alarm, self.paused = None, self.alarm

    def slide(self) -> None:
        """Move the window on, once the reader is waiting again."""
        cut = self.pos - _KEPT
        cut -= self.escaped(cut)
        if self.anchor is not None:
            self.spill = self.spill or []
            self.spill.append(self.text[:cut])
        self.text = self.text[cut:]
        self._shift(-cut)

    def doze(self, markers: Choice[Any]) -> None:
        """Until further notice the reader has nothing to send before one of these markers, so wake it only for them."""
        self.dozing, self.knock = finder(markers, self.wall), "" if self.wall else markers.last

    def set_wall(self, wall: Choice[Any] | None) -> None:
        """Hide the text from the first of these markers that is not quoted."""
        self.wall, self.walled = wall, None
        self._find_end(self.pos)

    def peek(self, choice: Choice[Tag], accept: Accept[Tag] | None = None) -> Reader[Hit[Tag] | None]:
        """The first option that matches here, if any does. `pos` stays."""
        while (hit := self.decide(choice, accept)) is True:
            yield
        return hit or None

    def may_be(self, choice: Choice[Any]) -> bool:
        """False if `peek` is sure to find nothing."""
        return choice.sieve(self.text, self.pos, self.end) is not None

    def until(
        self,
        choice: Choice[Tag],
        emit: Callable[[str], Any] | None = None,
        accept: Accept[Tag] | None = None,
    ) -> Reader[Hit[Tag] | None]:
        """Move to the next place where an option matches, or to the end. `emit` makes spans of the text passed."""
        while (hit := self.search(choice, emit, accept)) is True:
            yield
        return hit or None

    def search(
        self, choice: Choice[Tag], emit: Callable[[str], Any] | None = None, accept: Accept[Tag] | None = None
    ) -> Hit[Tag] | bool:
        """`until`, as far as the text goes: the hit, False at the end, or True if the reader must wait."""
        while (start := choice.find(self.text, self.pos, self.end)) >= 0:
            self.pos = start
            if hit := self.decide(choice, accept):
                break
            self.pos += 1
        else:
            self.pos, hit = self.end, not self.closed
            if hit and self.end == len(self.text) and self.dozing is None:
                self.emit = emit
                self.alarm = (
                    searcher(choice, self.wall, self.stop_tokens.choice) if emit or self.wall else choice.search
                )
        if emit is not None and self.mark < self.base + self.pos:
            self.flush(emit)
        return hit

    def unfinished(self, choice: Choice[Tag], accept: Accept[Tag] | None = None) -> bool:
        """Whether the output ended in the middle of one of these options."""
        if self.finish is None or self.walled is not None:
            return False
        return self.decide(choice, accept, wait=True) is True

    def take(self) -> str:
        """The text that has been read and is in no span yet."""
        start = self.mark - self.base
        raw = self.text[start : self.pos] if start >= 0 else self.since(self.mark)
        self.mark = self.base + self.pos
        return raw

    def flush(self, emit: Callable[[str], Any]) -> None:
        raw = self.take()
        if len(raw) > self.limit:  # in parts, so that a later stage counts what it holds as it would in a stream
            self.out += [emit(raw[i : i + self.limit]) for i in range(0, len(raw), self.limit)]
        elif raw:
            self.out.append(emit(raw))

    def since(self, offset: int) -> str:
        """The text from an offset, at or after the anchor, to here."""
        start = offset - self.base
        if start >= 0:
            return self.text[start : self.pos]
        pieces = [self.text[: self.pos]]
        for chunk in reversed(self.spill):
            pieces.append(chunk[start:])
            if (start := start + len(chunk)) >= 0:
                break
        return "".join(reversed(pieces))

    def behind(self, most: int = WINDOW) -> str:
        start = self.pos - (most if most < WINDOW else WINDOW)
        return self.text[start if start > 0 else 0 : self.pos]

    def escaped(self, index: int) -> bool:
        """Whether an odd number of backslashes stand before text[index]. The window never starts at such a place."""
        start = index
        while start and self.text[start - 1] == "\\":
            start -= 1
        return (index - start) % 2 == 1

    def hold(self) -> int:
        """Keep all text from here, counted against the limit, until `release`."""
        if self.anchor is not None:
            self.release()
        self.anchor = self.base + self.pos
        return self.anchor

    def release(self) -> None:
        self.check_size()
        self.anchor, self.spill = None, ()

    def check_size(self) -> None:
        if self.anchor is not None and self.base + self.pos - self.anchor > self.limit:
            raise LimitError("held", self.limit)

    def rewind(self, offset: int) -> None:
        """Go back to an offset at or after the anchor, to read the text again."""
        self.check_size()
        spilled = "".join(self.spill)
        self.text, self.spill = spilled + self.text, ()
        self._shift(len(spilled))
        self.pos, self.mark = offset - self.base, offset

    def _shift(self, by: int) -> None:
        self.base -= by
        self.pos += by
        self.end += by

    def _find_end(self, cleared: int) -> None:
        """Set `end` and `closed`. No marker of the wall starts before `cleared`."""
        self.closed = self.finish is not None
        self.end = self.stop_tokens.start(self.text, self.pos, self.closed)
        if self.wall is not None:
            self.end, self.walled = first_unquoted(self.wall, self.text, min(cleared, self.end), self.end, self.closed)
            self.closed = self.closed or self.walled is not None

    def decide(self, choice: Choice[Tag], accept: Accept[Tag] | None = None, wait: bool = False) -> Hit[Tag] | bool:
        """The first option that matches at `pos`; False if none does; True if it is too early to say."""
        text, pos, end = self.text, self.pos, self.end
        wait = wait or not self.closed
        options: tuple[Option[Tag], ...] = choice.options
        if choice.led:
            options = choice.starting(text[pos : pos + PREFIX if pos + PREFIX < end else end])
        for option in options:
            match = option.partial(text, pos, end) if wait else None
            is_whole = match is None
            if match is None and (match := option.whole(text, pos, end)) is None:
                continue
            if match.end() - pos > self.limit:
                raise LimitError("held", self.limit)
            if not (is_whole or option.fickle):
                self.undecided = option.partial
                return True
            if accept is None or accept(option.tag, match, is_whole):
                return (option.tag, match) if is_whole else True
        return False
