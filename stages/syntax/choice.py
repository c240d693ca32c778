"""What a state is prepared to meet next: one regular expression, with a label for each of its options."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Final, TypeAlias

from stages.syntax.patterns import GROUP, LONGEST_FIELD, Pattern, as_is, join, lead_of, tree
from stages.syntax.wait import ALL_UNREAD, Wait

Match: TypeAlias = re.Match[str]
Branches: TypeAlias = Iterable[tuple[Any, Pattern]]

_MARK: Final = as_is("()")


class Groups:
    """The number of each named group that a state reads. It is 0 if the option has no such group."""

    def __init__(self, numbers: dict[str, int]) -> None:
        def of(name: str) -> int:
            return numbers.get(name, 0)

        # An opening
        self.start, self.here, self.noise, self.empty = of("start"), of("here"), of("noise"), of("empty")
        self.name, self.offered, self.id = of("name"), of("offered"), of("id")
        # An argument
        self.key, self.type, self.value = of("key"), of("type"), of("value")
        self.newline, self.damaged, self.comma = of("newline"), of("damaged"), of("comma")
        # What follows the arguments
        self.end, self.list, self.closer, self.closed = of("end"), of("list"), of("closer"), of("closed")
        self.junk, self.again, self.surplus, self.next = of("junk"), of("again"), of("surplus"), of("next")


class Option:
    def __init__(self, label: Any, at: Groups) -> None:
        self.label, self.at = label, at


class Regex:
    """A compiled expression. Its methods are kept, since compiled code would look them up by name at each use."""

    def __init__(self, source: str) -> None:
        compiled = re.compile(source, re.DOTALL)
        self.match: Callable[..., Match | None] = compiled.match
        self.search: Callable[..., Match | None] = compiled.search


class Choice:
    """The first option that fits wins. Each starts with the `shared` pattern, or with literal text if it is sought.

    Both forms of the expression are compiled on first use, since most outputs meet few of a dialect's markers.
    """

    def __init__(self, options: Branches, shared: Pattern = ()) -> None:
        self._options: list[Option] = []  # the one that each group is in. An empty group ends each
        prefix = join(*shared)
        common = {name: number for number, name in enumerate(GROUP.findall(prefix.whole), 1)}
        count, patterns = len(common), []
        for pattern, label in _distinct(options).items():
            names = GROUP.findall(join(*pattern).whole)
            groups = common | {name: number for number, name in enumerate(names, count + 1)}
            count += len(names) + 1
            self._options += [Option(label, Groups(groups))] * (count + 1 - len(self._options))
            lead = "" if shared else lead_of(pattern)  # a search needs a first character that is never loose
            patterns.append((as_is(re.escape(lead[0])), lead[1:], *pattern[1:]) if lead else pattern)
        self._sources = [GROUP.sub("(", form) for form in join(prefix, tree([(*each, _MARK) for each in patterns]))]
        self._whole: Regex | None = None
        self._loose: Regex | None = None
        self.wait = Wait(self._is_decided, ALL_UNREAD)

    def regex(self, finished: bool) -> Regex:
        """The whole form for a text that is finished, and the loose one for any other."""
        if finished:
            if self._whole is None:
                self._whole = Regex(self._sources[0])
            return self._whole
        if self._loose is None:
            self._loose = Regex(self._sources[1])
        return self._loose

    def option(self, match: Any) -> Option:
        """The option that a `Match` is of."""
        last: int = match.lastindex
        return self._options[last]

    def options_from(self, match: Match) -> list[Option]:
        """The same, and all that were not tried."""
        return self._options[match.lastindex :]

    def match(self, text: str, pos: int, finished: bool) -> Match | Wait | None:
        """The option that stands at `pos`, if one does. Unless the text is `finished`, it may be too early to say."""
        match = self.regex(finished).match(text, pos)
        return self.wait if not finished and (pos if match is None else match.end()) == len(text) else match

    def unfinished(self, text: str, pos: int) -> Match | None:
        """The option that the text ends in the middle of, if there is one."""
        match = self.regex(False).match(text, pos)
        return match if match is not None and match.end() == len(text) else None

    def _is_decided(self, unread: str, start: int = 0) -> bool | None:
        if len(unread) > LONGEST_FIELD and unread[-1].isspace():  # one more of many blanks is not worth a look
            return None
        match = self.regex(False).match(unread)
        return True if match is None or match.end() < len(unread) else None


def _distinct(options: Branches) -> dict[Pattern, Any]:
    """Each pattern with its first label. No later one could win."""
    labels: dict[Pattern, Any] = {}
    for label, pattern in options:
        labels.setdefault(tuple([part for part in pattern if part]), label)
    return labels
