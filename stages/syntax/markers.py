"""Finds any of a dialect's many markers in prose, and compiles a marker's patterns only when it first turns up.

A marker's *lead* is the literal text that it starts with. A small regular expression finds the places where a lead
could start. The lead that really stands there then picks the `Choice` to try.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, Final, TypeAlias

from stages.events import ContentDelta, ReasoningDelta
from stages.syntax.choice import Branches, Choice
from stages.syntax.patterns import Pattern, anonymous, lead_of
from stages.syntax.wait import ALL_UNREAD, Wait

# Some leads, and a function that makes the options that start with them.
Source: TypeAlias = tuple[Iterable[str], Callable[[], Branches]]

_DEPTH: Final = 3  # characters of a lead that the search looks at
_PARTS: Final = 7  # parts of a pattern that it looks at, if the lead is shorter than that
_FAR: Final = 64  # from this length on, a text is searched for one character at a time
_STRIDE: Final = 8192
_MOST_SEEN: Final = 4096


def source(options: list[tuple[Any, Pattern]]) -> Source:
    return [lead_of(pattern) for _, pattern in options], lambda: options


def starts(literals: Iterable[str], depth: int = _DEPTH) -> dict[str, str]:
    """For each first character, a regular expression for the start of any of these, which the text may end in."""
    rests: dict[str, set[str]] = {}
    for literal in literals:
        rests.setdefault(literal[0], set()).add(literal[1:depth])
    return {
        first: re.escape(first) + ("" if "" in rest else rf"(?:{'|'.join(starts(sorted(rest), depth).values())}|\Z)")
        for first, rest in rests.items()
    }


def prefixes(literals: Iterable[str]) -> frozenset[str]:
    """Every start of these that is shorter than the whole."""
    return frozenset([literal[:length] for literal in literals for length in range(1, len(literal))])


def _never(match: Callable[[str], Any], before: str) -> str:
    """The ASCII characters with which a loose expression cannot go on."""
    return "".join([each for each in map(chr, range(128)) if match(before + each) is None])


class _First:
    """A character that markers start with, and what must follow it."""

    def __init__(self, character: str, regex: str) -> None:
        self.character = character
        self._match = re.compile(regex, re.DOTALL).match
        self._never = _never(self._match, character)
        self._seen: dict[str, bool] = {}  # whether it could start one, by the character before it and the two after

    def find(self, text: str, pos: int, stop: int) -> int:
        """The character stands at `pos`. Where could a marker start with it, before `stop`?"""
        character, never, seen, last = self.character, self._never, self._seen, len(text) - 1
        while 0 < pos < last:
            if text[pos + 1] not in never:
                could = seen.get(around := text[pos - 1 : pos + 3])
                if could or (could is None and self._could_start(around)):
                    break
            pos = text.find(character, pos + 1, stop)
        return stop if pos < 0 else pos

    def _could_start(self, around: str) -> bool:
        could = self._match(around, 1) is not None
        if len(self._seen) < _MOST_SEEN:
            self._seen[around] = could
        return could


class _Lead:
    def __init__(self, text: str) -> None:
        self.text = text
        self.choice: Choice | None = None  # until it first turns up


class Markers:
    """Markers that stand only at one place. Earlier options win, but those led by a bracket or a name come last."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._sources = [(set(leads), make) for leads, make in sources]
        self.leads = sorted({lead for leads, _ in self._sources for lead in leads}, key=lambda lead: (-len(lead), lead))
        # The leads that are worth trying, longest first: by the text's first characters, or else by its very first.
        self._by_start: dict[str, list[_Lead]] = {}
        for text in self.leads:
            self._by_start.setdefault(text[:_DEPTH] if len(text) >= _DEPTH else text[:1], []).append(_Lead(text))
        for start, leads in self._by_start.items():
            for shorter in dict.fromkeys([start[:1], ""]):
                leads += [lead for lead in self._by_start.get(shorter, []) if shorter != start and lead not in leads]
        self._by_nothing = self._by_start.get("", [])
        self._no_start = _never(self._choice(self._by_nothing[0]).regex(False).match, "") if self._by_nothing else ""
        self._prefixes = prefixes(self.leads)
        self._longest = len(self.leads[0]) if self.leads else 0
        self._in_lead = Wait(self._has_left_lead, ALL_UNREAD)

    def at(self, text: str, pos: int, finished: bool) -> Choice | Wait | None:
        """The choice for the longest lead at `pos`, if there is one."""
        if not finished and len(text) - pos < self._longest and text[pos:] in self._prefixes:
            return self._in_lead
        by_start, ahead = self._by_start, text[pos : pos + self._longest]
        for lead in by_start.get(ahead[:_DEPTH]) or by_start.get(text[pos]) or self._by_nothing:
            if ahead.startswith(lead.text) if lead.text else text[pos] not in self._no_start:
                return lead.choice or self._choice(lead)
        return None

    def options(self, lead: str) -> list[tuple[Any, Pattern]]:
        made = [option for leads, make in self._sources if lead.startswith(tuple(leads)) for option in make()]
        return [option for option in made if lead.startswith(lead_of(option[1]))]

    def _choice(self, lead: _Lead) -> Choice:
        lead.choice = Choice(sorted(self.options(lead.text), key=lambda option: len(lead_of(option[1])) < 2))
        return lead.choice

    def _has_left_lead(self, unread: str, start: int = 0) -> bool | None:
        return None if unread in self._prefixes else True


class ProseMarkers(Markers):
    """Markers that may stand anywhere. `stops` are no markers, but the start of one wakes the scanner too."""

    def __init__(self, sources: Iterable[Source], stops: tuple[str, ...] = ()) -> None:
        super().__init__(sources)
        literals = [*self.leads, *stops]
        tails = {
            first: {regex[len(re.escape(first)) :]: None}
            for first, regex in starts([each for each in literals if len(each) >= _DEPTH or each in stops]).items()
        }
        # A short lead, such as a bracket, is common in ordinary text. So the search also looks at what follows it.
        for lead in [lead for lead in self.leads if len(lead) < _DEPTH]:
            for _, pattern in self.options(lead):
                tails.setdefault(lead[0], {})[anonymous(lead_of(pattern)[1:], *pattern[1:_PARTS]).loose] = None
        regexes = {first: f"{re.escape(first)}(?:{'|'.join(tail)})" for first, tail in tails.items()}
        self._firsts = [_First(first, regexes[first]) for first in dict.fromkeys([lead[0] for lead in self.leads])]
        self._nothing_clear = [0] * len(self._firsts)
        search = re.compile("|".join(regexes.values()) or "(?!)", re.DOTALL).search
        # A whole lead is unfinished too: only the text after it can show what it is.
        unfinished = prefixes(literals).union([lead for lead in self.leads if len(lead) >= _DEPTH])
        self.in_reasoning = Wait(search, 0, ReasoningDelta, unfinished)
        self.in_answer = Wait(search, 0, ContentDelta, unfinished)

    def search(self, text: str, pos: int, finished: bool) -> tuple[int, bool]:
        """Where the first marker starts, or else the text's end, and whether a whole marker stands there."""
        clear: list[int] = []
        while (pos := self.find(text, pos, clear)) >= 0:
            choice = self.at(text, pos, finished)
            match = choice.match(text, pos, finished) if isinstance(choice, Choice) else choice
            if match is not None:
                return pos, not isinstance(match, Wait)
            pos += 1
        return len(text), False

    def find(self, text: str, pos: int, clear: list[int]) -> int:
        """The first place from an index on where a marker could start, or -1.

        A long text is searched for each first character in turn, which is far quicker. `clear` starts empty for each
        text, and remembers how far each of those is known to start no marker.
        """
        firsts = self._firsts
        if len(text) - pos < _FAR:
            match = self.in_answer.wake(text, pos) if pos < len(text) else None
            return -1 if match is None else match.start()
        if not clear:
            clear.extend(self._nothing_clear)
        while pos < len(text):  # in strides, so that a character that never comes is not looked for to the very end
            found = stop = min(pos + _STRIDE, len(text))
            for index, first in enumerate(firsts):
                if pos < found and clear[index] < found:
                    at = text.find(first.character, pos if pos > clear[index] else clear[index], found)
                    found = clear[index] = found if at < 0 else first.find(text, at, found)
            if found < stop:
                return found
            pos = stop
        return -1
