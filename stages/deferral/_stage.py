"""The `Deferral` stage: it holds all from a closer in doubt on, and gives the rest to the `Turn`."""

from typing import Any, Final

from stages.base import NOTHING_TO_SKIP, Built
from stages.compiler import mypyc_attr
from stages.deferral._closers import Suspect, likeliest
from stages.deferral._turn import Turn
from stages.errors import LimitError
from stages.events import ContentDelta, Note, ReasoningDelta
from stages.items import Finish
from stages.mentions import NOWHERE, Setting
from stages.options import Options
from stages.reports import Argument, Attempt, Key, Marker, Opened, Piece, raw_text

_LIVE_PARTS: Final[frozenset[type]] = frozenset([Key, Piece, Argument])
_REASONING: Final[frozenset[type]] = frozenset([ReasoningDelta])
_CONTENT: Final[frozenset[type]] = frozenset([ContentDelta])


@mypyc_attr(allow_interpreted_subclasses=True)
class Deferral(Built):
    """The second stage. It decides which markers and calls were meant, and holds text until it can."""

    __slots__ = ("_dialect", "_end", "_held", "_limit", "_size", "_turn")

    def __init__(self, options: Options) -> None:
        self.skips = NOTHING_TO_SKIP
        self._limit: int = options.most_held
        self._dialect = options.dialect
        self._turn = Turn(options)
        self._held: list[Any] | None = None  # all from the first closer in doubt
        self._size = 0  # of that
        self._end: Marker | None = None

    def put(self, item: Any, out: list[Any]) -> None:
        turn = self._turn
        turn.output.items = out
        kind = type(item)
        if kind is Marker:
            if item.kind == "end":
                self._end = item
                return
            self._weigh(item)
        if kind is Finish:
            if self._held is not None:
                self._settle(self._held, item)
            turn.finish(self._end, item)
        elif self._held is None:
            turn.feed(item)
        else:
            self._held.append(item)
            self._size += len(raw_text(item))
        if self._size + turn.size > self._limit:
            raise LimitError("held", self._limit)
        if self._held is not None or not (turn.is_streaming or (not turn.size and turn.passes_text())):
            self.skips = NOTHING_TO_SKIP
        else:
            self.skips = _LIVE_PARTS if turn.is_streaming else _REASONING if turn.output.in_reasoning else _CONTENT

    def _weigh(self, marker: Marker) -> None:
        """A closer in doubt starts the hold, and a sure marker ends it."""
        kind = marker.kind
        if kind == "unknown" or (kind == "closer" and marker.mention):
            self._held = self._held or []
        elif self._held is not None and kind in ("closer", "answer", "think"):
            self._end_doubt(self._held, marker)

    def _end_doubt(self, held: list[Any], closer: Marker) -> None:
        """Where the closer also begins each call's message, the call before it may have been the turn's first."""
        self._were_mentions(held)
        is_break = any(closer.raw.endswith(each.start + each.role) for each in self._dialect.headers)
        earlier, call = (held[-3], held[-1]) if len(held) > 2 else (None, None)
        if isinstance(call, Attempt) and isinstance(earlier, Marker) and earlier.raw == closer.raw and is_break:
            self._turn.fail(Note("ambiguous_call", call.head.offset, call.raw, (), True, call.head.name))

    def _were_mentions(self, items: list[Any]) -> None:
        self._held, self._size = None, 0
        for item in items:
            self._turn.feed(item)

    def _settle(self, held: list[Any], finish: Finish) -> None:
        """The output has ended with closers in doubt."""
        first: Marker = held[0]
        end, is_open = self._end or first, first.kind != "unknown"
        closers = [
            Suspect(each, at, end) for at, each in enumerate(held) if isinstance(each, Marker) and each.kind == "closer"
        ]
        written = [each for each in held if raw_text(each).strip()]
        real = likeliest(closers, finish, is_open, bool(written) and isinstance(written[-1], Attempt))
        if real is None and is_open:
            self._were_mentions(held)
            return
        if real is None:  # there was no reasoning, and all of it is the answer
            self._were_mentions([Marker("answer", "", first.offset, NOWHERE), *held])
            return
        self._end_doubt(held[: real.place], real.closer)
        self._turn.doubt_answer(real.part_after(finish))
        real.closer.mention, block = "", real.closer.setting.block_offset
        for item in [*held[real.place :], end]:
            _leave_block(item, block)
        self._were_mentions(held[real.place :])


def _leave_block(item: object, offset: int) -> None:
    """A block that was open at the closer ended with the reasoning."""
    if isinstance(item, (Marker, Opened)) and item.setting.block_offset == offset:
        if isinstance(item, Marker) and item.kind != "closer" and item.mention == "block":
            item.mention = ""
        item.setting = Setting(item.setting.before, item.setting.margin)
