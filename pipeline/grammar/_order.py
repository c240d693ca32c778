"""Members in any order, each at most once, with all of the required ones.

Lark can keep a bit for each member that has been written. GBNF needs a rule for each *state*, which is a subset of the
members, so it can track only so many. No order is ever refused: members that are not tracked may repeat instead.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from pipeline.grammar._notation import Lark, Notation, either

_MOST_BITS = 64  # in the parameter of a Lark rule
_MOST_TRACKED = 10  # members of one object
_MOST_OF_MANY = 8  # of an object that is too large to be tracked whole
_MOST_STATES = 4096  # in one grammar: about what the engines compile in half a second


class Member(NamedTuple):
    text: str  # the expression for its key and value
    required: bool


class _List(NamedTuple):
    members: tuple[Member, ...]  # the required ones first
    separator: str
    close: str

    def split(self, most: int) -> tuple[int, int]:
        """How many members to track, for 2**most states or fewer, and how many required ones are then only counted."""
        if len(self.members) <= most:
            return len(self.members), 0
        most, required = min(most, _MOST_OF_MANY), sum(member.required for member in self.members)
        splits = ((tracked, max(required - tracked, 0)) for tracked in range(most, 0, -1))
        return next((split for split in splits if _states(*split) <= 2**most), (0, required))


def _states(tracked: int, counted: int) -> int:
    return (counted + 1) << tracked


class Orders:
    """The lists of members in one grammar. They share its states, so their rules are written when all are known."""

    def __init__(self, rules: Notation) -> None:
        self._rules = rules
        self._names: dict[_List, str] = {}

    def any_order(self, members: Sequence[Member], separator: str, close: str) -> str:
        """The expression for the members, with `separator` (which may be empty) between them, and then `close`."""
        if not members:
            return close
        listed = _List(tuple(sorted(members, key=lambda member: not member.required)), separator, close)
        if isinstance(self._rules, Lark) and len(members) <= _MOST_BITS:
            return _by_parameter(self._rules, *listed)
        if listed not in self._names:
            self._names[listed] = self._rules.name("keys")
        return self._names[listed]

    def write(self) -> None:
        def fits(most: int) -> bool:
            return sum(_states(*listed.split(most)) for listed in self._names) <= _MOST_STATES

        most = next(filter(fits, range(_MOST_TRACKED, 0, -1)), 0)
        for listed, name in self._names.items():
            self._rules.define(name, _by_state(self._rules, listed, *listed.split(most)))


def _by_parameter(rules: Lark, members: Sequence[Member], separator: str, close: str) -> str:
    """One rule, whose parameter has a bit for each member that has been written."""
    required = sum(member.required for member in members)
    more, rest = rules.name("more"), rules.name("rest")
    options = (f"{each.text} {rest}::set_bit({bit}) %if bit_clear({bit})" for bit, each in enumerate(members))
    rules.define(f"{more}::_", "\n    | ".join(options))
    condition = f" %if is_ones([0:{required}])" if required else ""
    # With no member left, a separator would lead nowhere.
    rules.define(f"{rest}::_", f"{close}{condition}\n    | {separator} {more}::_ %if not(is_ones([0:{len(members)}]))")
    return either(f"{more}::0x0", *([] if required else [close]))


def _by_state(rules: Notation, listed: _List, tracked: int, counted: int) -> str:
    """A rule for each state: which of the tracked members are written, and how many of the counted ones."""
    members, separator, close = listed
    needed = sum(member.required << bit for bit, member in enumerate(members[:tracked]))
    any_counted, any_other = (
        rules.rule("any", *(member.text for member in some)) if some else ""
        for some in (members[tracked : tracked + counted], members[tracked + counted :])
    )
    names = {state: rules.name("s") for state in product(range(1 << tracked), range(counted + 1))}

    def options(written: int, count: int, separator: str) -> str:
        unwritten = (bit for bit in range(tracked) if not written >> bit & 1)
        more = [f"{members[bit].text} {names[written | 1 << bit, count]}" for bit in unwritten]
        more += [f"{any_counted} {names[written, count + 1]}"] if count < counted else []
        more += [f"{any_other} {names[written, count]}"] if any_other else []
        more = [f"{separator} {either(*more)}"] if more and separator else more
        return " | ".join([*more, close] if written & needed == needed and count == counted else more)

    for (written, count), name in names.items():
        if written or count or any_other:
            rules.define(name, options(written, count, separator))
    return options(0, 0, "")
