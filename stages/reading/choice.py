"""The patterns that a reader is prepared to meet next. Each is compiled when it is first needed."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any, Generic, TypeAlias, TypeVar

from stages.reading.patterns import BLANKS, HERE, Part, Pattern, anonymous, join, one_of

Tag = TypeVar("Tag")
Match: TypeAlias = re.Match[str]
Matcher: TypeAlias = Callable[..., Match | None]

PREFIX = 14  # how many characters pick the options that are worth trying
_FAR, _STRIDE = 200, 4096


class Option(Generic[Tag]):
    """A pattern and what it means. A `fickle` one may be turned down before it is complete, by its name so far."""

    def __init__(self, tag: Tag, *pattern: Part, fickle: bool = False) -> None:
        self.tag = tag
        self.pattern: Pattern = tuple(filter(None, pattern))
        self.fickle = fickle
        self.lead = self.pattern[0] if isinstance(self.pattern[0], str) else ""

    @cached_property
    def skeleton(self) -> str:
        """The literal text that it starts with, less its blanks."""
        parts = takewhile(lambda part: isinstance(part, str) or part in (BLANKS, HERE), self.pattern)
        return "".join("".join(part.split()) for part in parts if isinstance(part, str))

    @cached_property
    def whole(self) -> Matcher:
        return re.compile(join(*self.pattern).whole, re.DOTALL).match

    @cached_property
    def partial(self) -> Matcher:
        """Its `lastindex` is the group that holds the name so far, if the match got to one."""
        regex = join(*self.pattern).partial.replace("(?P<name>", "(")
        return re.compile(re.sub(r"\(\?P<\w+>", "(?:", regex), re.DOTALL).match


class Choice(Generic[Tag]):
    """Options in order of preference. To be searched for, each must start with literal text or be one character."""

    def __init__(self, options: Iterable[Option[Tag]]) -> None:
        self.options = tuple(options)
        self.led = sum(bool(option.lead) for option in self.options) > 3  # enough to be worth picking from
        self.starting = lru_cache(maxsize=256)(self._starting)

    def _starting(self, prefix: str) -> tuple[Option[Tag], ...]:
        prefix = "".join(prefix.split())
        options = self.starting(prefix[:2]) if len(prefix) > 2 else self.options
        return tuple([each for each in options if each.skeleton.startswith(prefix) or prefix.startswith(each.skeleton)])

    @cached_property
    def last(self) -> str:
        """The character that every option ends in, if there is one."""
        ends = {part[-1] if isinstance(part := option.pattern[-1], str) else "" for option in self.options}
        return ends.pop() if len(ends) == 1 else ""

    @cached_property
    def search(self) -> Matcher:
        return searcher(self)

    @cached_property
    def find_whole(self) -> Matcher:
        return finder(self)

    @cached_property
    def sieve(self) -> Matcher:
        """Fails where no option could match, in one go."""
        return re.compile(anonymous(one_of(*(option.pattern for option in self.options))).loose, re.DOTALL).match

    @cached_property
    def _searches(self) -> list[Matcher]:
        if not all(option.lead for option in self.options):
            return [self.search]
        return [re.compile(branch, re.DOTALL).search for branch in _trie(self.options)]

    def find(self, text: str, pos: int, end: int) -> int:
        """The first place where an option could start, or -1."""
        if end - pos < _FAR or len(self._searches) == 1:
            found = self.search(text, pos, end)
            return found.start() if found else -1
        # `re` looks for one character ten times as fast as for any of several. Stopping short only adds candidates.
        for start in range(pos, end, _STRIDE):
            first = stop = min(start + _STRIDE, end)
            for search in self._searches:
                if found := search(text, start, first):
                    first = found.start()
            if first < stop:
                return first
        return -1


@lru_cache(maxsize=1024)
def searcher(*choices: Choice[Any] | None) -> Matcher:
    """Finds the first place where an option of any of these could start."""
    options = [option for choice in choices if choice for option in choice.options]
    branches = _trie(options) + [join(*option.pattern).whole for option in options if not option.lead]
    return re.compile("|".join(branches) or "(?!)", re.DOTALL).search


@lru_cache(maxsize=1024)
def finder(*choices: Choice[Any] | None) -> Matcher:
    """Finds a whole match of any option of these."""
    options = (option for choice in choices if choice for option in choice.options)
    return re.compile("|".join(anonymous(*option.pattern).whole for option in options), re.DOTALL).search


def _trie(options: Iterable[Option[Any]]) -> list[str]:
    return _branches(list(dict.fromkeys((option.lead, _tail(option)) for option in options if option.lead)))


def _tail(option: Option[Any]) -> str:
    """What follows the lead, where it is cheap to compile or the lead alone is common in ordinary text."""
    tail = anonymous(*option.pattern[1:]).loose
    return tail if len(option.lead) < 3 or len(tail) < 80 else ""


def _branches(entries: list[tuple[str, str]]) -> list[str]:
    """A trie of (literal, regular expression) pairs, so that `re` tests each character once."""
    groups: dict[str, list[tuple[str, str]]] = {}
    for literal, tail in entries:
        groups.setdefault(literal[:1], []).append((literal[1:], tail))
    tails = [tail for _, tail in groups.pop("", ())]
    if "" in tails:
        return [""]
    return [re.escape(first) + rf"(?:{'|'.join(_branches(rest))}|\Z)" for first, rest in groups.items()] + tails
