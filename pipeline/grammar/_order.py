"""Members in any order, each at most once, with all of the required ones.

Lark can keep a bit for each member that has been written. GBNF needs a rule for each *state*, which is a subset of the
members, so it can track only so many. The *tracked* ones may stand anywhere. Each of the rest gives something up:

- An *ordered* member keeps its declared place among the other ordered ones. A call is then always valid.
- A *repeating* member may stand anywhere, even twice. No call that a model would have written is then refused.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from pipeline.grammar._rules import Lark, Rules, either

_MOST_BITS = 64  # in the parameter of a Lark rule
_MOST_TRACKED = 10  # members of one object
_MOST_STATES_OF_MANY = 512  # for an object that is too large to be tracked whole
_MOST_STATES = 4096  # in one grammar: the engines then compile it in under a second


class Member(NamedTuple):
    text: str  # the expression for its key and value
    required: bool


class _Grouping(NamedTuple):
    tracked: Sequence[Member]
    ordered: Sequence[Member]
    repeating: Sequence[Member]

    @property
    def states(self) -> int:
        return (len(self.ordered) + 1) << len(self.tracked)


class Orders:
    """The lists of members in one grammar. They share its states, so their rules are written when all are known."""

    def __init__(self, rules: Rules, may_repeat: bool) -> None:
        """If members `may_repeat`, only required ones are ever ordered."""
        self._rules, self._may_repeat = rules, may_repeat
        self._names: dict[tuple[tuple[Member, ...], str, str], str] = {}

    def any_order(self, members: Sequence[Member], separator: str, close: str) -> str:
        """The expression for the members, with `separator` (which may be empty) between them, and then `close`."""
        if not members:
            return close
        if isinstance(self._rules, Lark) and len(members) <= _MOST_BITS:
            return _by_parameter(self._rules, members, separator, close)
        if (key := (tuple(members), separator, close)) not in self._names:
            self._names[key] = self._rules.name("keys")
        return self._names[key]

    def write(self) -> None:
        for most in range(_MOST_TRACKED, -1, -1):
            splits = [self._split(members, most) for members, _, _ in self._names]
            if sum(split.states for split in splits) <= _MOST_STATES:
                break
        for ((_, separator, close), name), split in zip(self._names.items(), splits, strict=True):
            self._rules.define(name, _by_state(self._rules, split, separator, close))

    def _split(self, members: Sequence[Member], most: int) -> _Grouping:
        """As many tracked members as 2**most states allow. The required ones are the first to be tracked."""
        if len(members) <= most:
            return _Grouping(members, (), ())
        ranked = sorted(range(len(members)), key=lambda index: not members[index].required)
        for count in range(most, -1, -1):
            rest = [members[index] for index in sorted(ranked[count:])]
            repeating = [member for member in rest if self._may_repeat and not member.required]
            ordered = [member for member in rest if member.required or not self._may_repeat]
            split = _Grouping([members[index] for index in ranked[:count]], ordered, repeating)
            if split.states <= min(2**most, _MOST_STATES_OF_MANY):
                break
        return split


def _by_parameter(rules: Lark, members: Sequence[Member], separator: str, close: str) -> str:
    """One rule, whose parameter has a bit for each member that has been written."""
    members = sorted(members, key=lambda member: not member.required)
    required = sum(member.required for member in members)
    more, rest = rules.name("more"), rules.name("rest")
    options = (f"{each.text} {rest}::set_bit({bit}) %if bit_clear({bit})" for bit, each in enumerate(members))
    rules.define(f"{more}::_", "\n    | ".join(options))
    condition = f" %if is_ones([0:{required}])" if required else ""
    # With no member left, a separator would lead nowhere.
    rules.define(f"{rest}::_", f"{close}{condition}\n    | {separator} {more}::_ %if not(is_ones([0:{len(members)}]))")
    return either(f"{more}::0x0", *([] if required else [close]))


def _by_state(rules: Rules, split: _Grouping, separator: str, close: str) -> str:
    """A rule for each state: which of the tracked members are written, and how many of the ordered ones are behind."""
    tracked, ordered, repeating = split
    needed = sum(member.required << bit for bit, member in enumerate(tracked))
    last_needed = max((index + 1 for index, member in enumerate(ordered) if member.required), default=0)
    any_repeating = rules.rule("any", *(member.text for member in repeating)) if repeating else ""
    names = {state: rules.name("s") for state in product(range(1 << len(tracked)), range(len(ordered), -1, -1))}

    next_ordered: dict[tuple[int, int], str] = {}  # the next one, or a later one if that may be left out
    for written, behind in names:
        if behind < len(ordered):
            later = [] if ordered[behind].required else filter(None, [next_ordered.get((written, behind + 1))])
            next_ordered[written, behind] = rules.rule(
                "next", f"{ordered[behind].text} {names[written, behind + 1]}", *later
            )

    def options(written: int, behind: int, separator: str) -> str:
        unwritten = (bit for bit in range(len(tracked)) if not written >> bit & 1)
        more = [f"{tracked[bit].text} {names[written | 1 << bit, behind]}" for bit in unwritten]
        more += [next_ordered[written, behind]] if behind < len(ordered) else []
        more += [f"{any_repeating} {names[written, behind]}"] if repeating else []
        more = [f"{separator} {either(*more)}"] if more and separator else more
        return " | ".join([*more, close] if written & needed == needed and behind >= last_needed else more)

    for (written, behind), name in names.items():
        if written or behind or repeating:
            rules.define(name, options(written, behind, separator))
    return options(0, 0, "")
