"""Reads off a rendered prompt which family wrote it, and where the model's output will start.

A conversation can quote anything, even another model's whole prompt. So only the places where a chat template speaks
for itself are believed:

1. The two ends of the prompt say how its turns are marked. That is a `Turns`.
2. Where several families mark turns alike, the template's own instructions in the system turn tell them apart.
3. What follows the last assistant marker is the start of the model's own text.

The markers are all data: see `Dialect.signs`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import Literal

from attrs import evolve

from stages.dialects import AUTO, DIALECTS, Dialect, Sign, Think, Turns, resolve
from stages.dialects.templates import lead, regex, trail
from stages.mentions import REACH, Setting, mention_of

_EDGE = 200  # characters at either end of a prompt: enough for its first marker, and for its generation prompt
_TOKENS = re.compile(r"\s*(?:(?!system|user)\S)*", re.IGNORECASE)  # but not the first turn of an unknown family
_JINJA = re.compile(r"\{[%{#]")
_JINJA_JOINT = re.compile(r"""["'] *(?:-?\}\}\s*\{\{-?|[+~]) *["']""")  # between two strings that are written as one
_OPENS_TURN = re.compile(r"(?:>\w*|[]:：])\Z")  # how the generation prompt of an unknown family ends

# For each way to mark turns, the families that use it.
_SIGNS: dict[Turns, list[tuple[Dialect, Sign]]] = {}
for _dialect in DIALECTS.values():
    for _sign in _dialect.signs:
        _SIGNS.setdefault(_sign.turns, []).append((_dialect, _sign))
_THINKS = tuple(dict.fromkeys(think for dialect in DIALECTS.values() for think in dialect.think))
# Some templates begin with the system text itself, so the start of their prompts proves nothing.
_UNMARKED = [turns for turns in _SIGNS if not turns.system]
# The literal text at either end of a marker is quick to look for, and rules most markers out.
_FIRSTS = [(lead(marker), turns) for turns in _SIGNS for marker in turns.system + turns.user]
_LASTS = [(tuple(map(trail, turns.assistant)), turns) for turns in _SIGNS]
_THINK_MARKERS = [(trail(marker), marker) for think in _THINKS for marker in (think.opener, *think.closer)]


def dialect_of(prompt_or_template: str) -> Dialect | None:
    """The family that a rendered prompt or a chat template's source belongs to, or None if it does not show.

    The dialect's first form is the one in which this model writes its calls.
    """
    return read_prompt(prompt_or_template)[0]


def start_of(prompt: str, dialect: str | Dialect = "auto") -> Literal["reasoning", "content"]:
    """The `start` option for the output of this rendered prompt: "reasoning" if it leaves the think block open."""
    return read_prompt(prompt, dialect)[1]


def read_prompt(prompt: str, dialect: str | Dialect = "auto") -> tuple[Dialect | None, Literal["reasoning", "content"]]:
    """The family that the prompt shows, and the start of its output when that is read as `dialect`."""
    if not isinstance(prompt, str):
        raise TypeError(f"the prompt must be str, not {type(prompt).__name__}: render and decode it first")
    named = resolve(dialect)
    text = prompt.rstrip()
    if _JINJA.search(text, 0, _EDGE) and text.endswith(("%}", "}}", "#}")) and "{%" in text:
        return _family_of_template(text), "content"
    turns, begun = _last_turn(text)
    family = _family(text, turns) if turns else None
    think = _open_think(text, begun, named.think if named is not AUTO else (family or AUTO).think)
    if named is AUTO and not think and (think := _open_think(text, begun, _THINKS if turns is None else AUTO.think)):
        family = None  # it would never find the end of a block that is not its own
    return family, "reasoning" if think else "content"


@lru_cache(maxsize=1024)
def _pattern(marker: str) -> re.Pattern[str]:
    return re.compile(regex(marker))


def _all(markers: Iterable[str], text: str, start: int = 0) -> Iterator[re.Match[str]]:
    """Every match, marker by marker."""
    for marker in markers:
        if (first := text.find(lead(marker), start)) >= 0:
            yield from _pattern(marker).finditer(text, first)


def _first(markers: Iterable[str], text: str, start: int = 0) -> re.Match[str] | None:
    found = (next(_all([marker], text, start), None) for marker in markers)
    return min(filter(None, found), key=re.Match.start, default=None)


def _last(markers: Iterable[str], text: str, start: int = 0) -> re.Match[str] | None:
    return max(_all(markers, text, start), key=re.Match.end, default=None)


def ending(markers: Iterable[str], text: str) -> re.Match[str] | None:
    """The one of these marker templates that the text ends with."""
    found = _last(markers, text, max(len(text) - _EDGE, 0))
    return found if found and found.end() == len(text) else None


def _opening(markers: Iterable[str], text: str) -> re.Match[str] | None:
    """The marker that a prompt begins with. Only tokens may stand before it, such as one that begins every text."""
    found = _first(markers, text[:_EDGE])
    return found if found and _TOKENS.fullmatch(text, 0, found.start()) else None


def _last_turn(text: str) -> tuple[Turns | None, str]:
    """How the prompt marks its turns, and what it has already written of the model's turn."""
    head = text[:_EDGE]
    likely = dict.fromkeys([turns for first, turns in _FIRSTS if first in head])
    opens = {turns: found.start() for turns in likely if (found := _opening(turns.system + turns.user, text))}
    at_head, at_tail = sorted(opens, key=opens.__getitem__), _generation_prompts(text[-_EDGE:])
    at_both = [turns for turns in at_head + _UNMARKED if turns in at_tail]
    prefilled = [] if at_both or _OPENS_TURN.search(text[-_EDGE:]) else _UNMARKED
    for turns in at_both + at_head + at_tail + prefilled:
        start = max(len(text) - _EDGE, 0) if turns in at_tail else 0
        if opener := _last(turns.assistant, text, start):
            begun = text[opener.end() :]
            return turns, "" if _first(turns.user, begun) else begun
    return None, ""


def _generation_prompts(tail: str) -> list[Turns]:
    """The ways of marking turns in which this text ends by opening the model's turn. Think markers may follow that."""
    if found := [turns for lasts, turns in _LASTS if tail.endswith(lasts) and ending(turns.assistant, tail)]:
        return found
    think = ending([marker for last, marker in _THINK_MARKERS if tail.endswith(last)], tail)
    return _generation_prompts(tail[: think.start()].rstrip()) if think else []


def _open_think(text: str, begun: str, thinks: tuple[Think, ...]) -> bool:
    """Whether the prompt ends in a think block. `begun` is what it has written of the model's turn."""
    begun = begun.lstrip()
    thinks = tuple(think for think in thinks if not think.paired)  # only the output itself can open one of those
    for think in thinks:
        if begun.startswith(lead(think.opener)) and _pattern(think.opener).match(begun):
            return all(_is_quoted(closer) for closer in _all(think.closer, begun))
    # A marker that is one plain word opens a block only at the start of a turn.
    return bool(ending((think.opener for think in thinks if not think.opener.isalpha()), text))


def _is_quoted(found: re.Match[str]) -> bool:
    text, (start, end) = found.string, found.span()
    return mention_of(Setting(text[max(start - REACH, 0) : start]), text[end : end + REACH], True) in (
        "marks",
        "quoted",
    )


def _family(text: str, turns: Turns) -> Dialect | None:
    """The family with the sign that stands where the template, and not the system text, would write it."""
    instructions, leading = _instructions(text, turns)
    found = [
        ((-match.start() if leading else match.start(), match.end()), dialect, sign)
        for dialect, sign in _SIGNS[turns]
        for match in _all(sign.text, instructions)
    ]
    if found:
        return _generation(*max(found, key=lambda each: each[0])[1:])
    return next((_generation(dialect, sign) for dialect, sign in _SIGNS[turns] if not sign.text), None)


def _instructions(text: str, turns: Turns) -> tuple[str, bool]:
    """The system turn, less any prompt that it quotes, and whether the template's words come before the system text."""
    opener = _opening(turns.system, text)
    if turns.system and (not opener or _first(turns.user, text[: opener.start()])):
        return "", False
    ends = turns.end or turns.user
    system = _until(ends, text, opener.end() if opener else 0)
    if not turns.headings:
        return (opener[0] if opener else "") + system, False
    if system.lstrip().startswith(turns.headings):
        before, _, tools = system.replace("<tools></tools>", "").partition("<tools>")
        return before + tools.partition("</tools>")[2], True  # the tools' descriptions are quotations too
    if _first(turns.system + turns.user, system):
        # A quoted prompt has the same markers as its host. The host goes on in what looks like an assistant's turn.
        starts = [*sorted(found.end() for found in _all(turns.assistant, text)), len(text)]
        replies = (_until(ends, text[start:stop], 0) for start, stop in pairwise(starts))
        system = next((reply for reply in replies if _first(turns.headings, reply)), "")
    if not _first(turns.headings, system):
        return "", False
    for other in _SIGNS:  # another family's prompt runs from its first turn to its last
        if (last := _last(other.assistant, system)) and (begins := _first(other.system + other.user, system)):
            system = system[: begins.start()] + system[max(begins.start(), last.end()) :]
    return system, False


def _until(markers: tuple[str, ...], text: str, start: int) -> str:
    found = _first(markers, text, start)
    return text[start : found.start() if found else None]


def _family_of_template(source: str) -> Dialect | None:
    """A template holds no conversation, so all of its text is evidence. The family that explains most of it wins."""
    source = re.sub(r"""\\(["'n])""", lambda escape: escape[1].replace("n", "\n"), _JINJA_JOINT.sub("", source))

    def seen(*markers: str) -> int:
        return sum(len(found[0]) for marker in set(markers) if (found := _first([marker], source)))

    owners = Counter(marker for dialect in DIALECTS.values() for marker in _reserved(dialect))
    found: list[tuple[int, Dialect, Sign | None]] = []
    for dialect in DIALECTS.values():
        if own := seen(*(marker for marker in _reserved(dialect) if owners[marker] == 1)):
            found.append((own, dialect, None))
        for sign in dialect.signs:
            others, assistant = seen(*sign.turns.system, *sign.turns.user), seen(*sign.turns.assistant)
            if seen(*sign.text) if sign.text else others and assistant:
                found.append((own + others + assistant + seen(*sign.text), dialect, sign))
    return _generation(*max(found, key=lambda each: each[0])[1:]) if found else None


def _reserved(dialect: Dialect) -> set[str]:
    """The markers of a dialect that are not ordinary text."""
    openers = (think.opener.replace("{suffix}", "") for think in dialect.think if think not in dialect.known_only)
    markers = {*dialect.special, *openers}
    return markers.union(*(form.opener for form in dialect.forms if not (form.plain or form in dialect.known_only)))


@cache
def _generation(dialect: Dialect, sign: Sign | None) -> Dialect:
    """The dialect with the sign's form and think markers first. It is one object, so that it is compiled once."""
    if sign is None:
        return dialect
    forms = tuple(dict.fromkeys(filter(None, (sign.form, *dialect.forms))))
    think = tuple(dict.fromkeys(filter(None, (sign.think, *dialect.think))))
    return dialect if (forms, think) == (dialect.forms, dialect.think) else evolve(dialect, forms=forms, think=think)
