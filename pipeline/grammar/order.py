"""Members in any order, each at most once, with all of the required ones."""

from collections.abc import Sequence
from functools import cache

from attrs import frozen

from pipeline.grammar.notation import Lark, Notation, either

MOST_SUBSET_KEYS = 8  # a rule for each subset of the keys: 256
MOST_LARK_KEYS = 64  # the bits in the parameter of a Lark rule


@frozen
class Member:
    text: str  # the expression for its key and value
    required: bool


def any_order(rules: Notation, members: Sequence[Member], separator: str, close: str) -> str:
    """The expression for the members, with `separator` (which may be empty) between them, and then `close`."""
    if not members:
        return close
    if isinstance(rules, Lark) and len(members) <= MOST_LARK_KEYS:
        return _by_parameter(rules, members, separator, close)
    return _by_subset(rules, members, separator, close)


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


def free_keys(count: int) -> int:
    """How many of so many keys can move freely, with no more states than the largest exact case has, twice over."""
    if count <= MOST_SUBSET_KEYS:
        return count
    most = 2 * 2**MOST_SUBSET_KEYS
    return max((free for free in range(MOST_SUBSET_KEYS) if 2**free * (count - free + 1) <= most), default=0)


def _by_subset(rules: Notation, members: Sequence[Member], separator: str, close: str) -> str:
    """A rule for each state: which of the free members are written, and how many of the others are behind.

    Required members are the first to be free. The rest keep their declared order, with free ones anywhere among them.
    """
    ranked = sorted(range(len(members)), key=lambda index: not members[index].required)
    count = free_keys(len(members))
    free, fixed = [members[index] for index in ranked[:count]], [members[index] for index in sorted(ranked[count:])]
    needed = sum(member.required << bit for bit, member in enumerate(free))
    last_needed = max((index + 1 for index, member in enumerate(fixed) if member.required), default=0)

    @cache
    def next_fixed(written: int, behind: int) -> str:
        may_skip = not fixed[behind].required and behind + 1 < len(fixed)
        skip = [next_fixed(written, behind + 1)] if may_skip else []
        return rules.rule("next", f"{fixed[behind].text} {state(written, behind + 1)}", *skip)

    def options(written: int, behind: int, separator: str) -> list[str]:
        more = [
            f"{member.text} {state(written | 1 << bit, behind)}"
            for bit, member in enumerate(free)
            if not written >> bit & 1
        ]
        more += [next_fixed(written, behind)] if behind < len(fixed) else []
        more = [f"{separator} {either(*more)}"] if more and separator else more
        return [*more, close] if written & needed == needed and behind >= last_needed else more

    @cache
    def state(written: int, behind: int) -> str:
        return rules.rule("s", *options(written, behind, separator))

    for behind in range(len(fixed), 0, -1):  # from the end, so that a long list of keys does not recurse deeply
        state(0, behind)
    return rules.rule("s", *options(0, 0, ""))
