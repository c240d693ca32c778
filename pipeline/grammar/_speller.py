"""How a marker is written, worked out from the declaration that says how it is read.

A declared marker is lenient: a space in it reads any blanks or none. `spelt` turns it into what chat templates write.
A *spelt* marker is a template in which a space is just that. Its fields are the marker's own, and these, where chat
templates differ:

    {gap}       between two markers: up to two newlines
    {indent}    in JSON, where a line may break: newlines and an indent, or less
    {space}     in JSON, after a colon: a space or nothing
    {first_id}  in JSON, before the name: the call's number, or nothing
    {last_id}   in JSON, after the arguments: the call's id, or nothing
    {arguments} in JSON: the key of the arguments, for a family that has none of its own
    {choice}    nothing that a model would write: see `Speller`
"""

import re
from collections.abc import Iterable
from itertools import takewhile
from string import ascii_letters, digits

from pipeline.grammar._rules import Loose, Rules, Segment, either
from stages.dialects.templates import pieces

# What is written for a space, by what stands around it. Any other space is written as it is.
_SPELLINGS = [
    (re.compile(r"(?<=[:{]) "), "{indent}"),
    (re.compile(r"(?<=[>\]]) (?=[<\[])| (?=```)"), "{gap}"),  # between two tags, or before a fence
    (re.compile(r"(?<=\{name\}) (?=[A-Z][\w ]*:)"), "\n"),  # before a label, such as ReAct's `Action Input:`
    (re.compile(r"(?<=[>\]`]) | (?=[<\[:])"), ""),  # at the edge of a tag
]
_BARE_ATTRIBUTE = re.compile(r"(?<= )(\w+=)(\{\w+\})")  # declared without quotes, so that either mark is read
_OPTIONAL = ("gap", "indent", "space", "first_id", "last_id", "choice", "suffix")
_SHORTEST = dict.fromkeys(_OPTIONAL, "") | {"_": "1", "arguments": "arguments"}


def spelt(marker: str) -> str:
    marker = _BARE_ATTRIBUTE.sub(r'\1"\2"', marker)
    for pattern, written in _SPELLINGS:
        marker = pattern.sub(written, marker)
    return marker


def filled(marker: str, **fields: str) -> str:
    """The shortest text of a spelt marker, with these fields in it."""
    return marker.format_map(_SHORTEST | fields)


def lead(marker: str) -> str:
    """The text before the first field of a spelt marker, spaces included."""
    return "".join(piece.text for piece in takewhile(lambda piece: piece.kind != "field", pieces(marker)))


def leads(markers: Iterable[str]) -> tuple[str, ...]:
    """What these declared markers start with. A text that has none of those has none of the markers."""
    firsts = [spelt(re.split(r"(?<=[>\]]) ", marker)[0]) for marker in markers]
    found = (lead(first.replace("{suffix}", suffix, 1)) for first in firsts for suffix in ("", ":{_}"))
    return tuple(filter(None, dict.fromkeys(found)))


def respaced(words: Iterable[str]) -> tuple[str, ...]:
    """These leads, and the starts of their other spellings: the parser takes any blanks for a space, and any quotes."""
    found: list[str] = []
    for word in words:
        before, space, after = word.partition(" ")
        after = after.removesuffix('"')
        rests = (f" {after}", after, "\t", "\r", "\n", "  ", " \t", " \r", " \n") if space else ("",)
        found += [before + rest for rest in rests]
    return tuple(found)


class Speller:
    """Writes spelt markers into one grammar. Every field is bounded, so that a model cannot stay in it for ever."""

    def __init__(self, rules: Rules, id_length: int | None) -> None:
        self.rules = rules
        word = rules.chars(digits + ascii_letters)
        self._suffix = f'":" {word}{{1,32}}'
        self._fields: dict[str, Segment] = {
            "gap": Loose('"\\n"{0,2}'),
            "indent": Loose(rules.lexeme("indent", '"\\n"{0,2} ' + rules.chars(" \t") + "{0,20}")),
            "space": Loose('" "?'),
            "arguments": Loose('("arguments" | "parameters")'),
            # Where only one text can follow, llguidance tokenizes it for the model, and fails if that gives an added
            # token which the grammar does not name. So there is a choice before a wrapper's markers: carriage returns,
            # which are blank and which no model wants.
            "choice": Loose('"\\r"*'),
            "suffix": Loose(f"({self._suffix})?"),
            "id": Loose(word + (f"{{{id_length}}}" if id_length else "{1,32}")),
            "_": Loose(rules.chars(digits) + "{1,6}"),
        }
        ids = {"first_id": '"tool_call_id":{space}"{_}",{indent}', "last_id": ',{indent}"id":{space}"{id}"'}
        self._fields |= {field: Loose(f"({rules.joined(self.parts(marker))})?") for field, marker in ids.items()}

    def parts(self, marker: str, **fields: Segment) -> list[Segment]:
        known = self._fields | fields
        return list(filter(None, (known[text] if kind == "field" else text for kind, text in pieces(marker))))

    def phrase(self, marker: str, **fields: Segment) -> str:
        return self.rules.phrase(*self.parts(marker, **fields)) if marker else ""

    def key(self, marker: str, **fields: Segment) -> str:
        """The tags around a key all have a suffix or all lack one, since the parser takes anything else for a slip."""
        suffixes = ("", Loose(self._suffix)) if "{suffix}" in marker else ("",)
        return either(*(self.rules.key(*self.parts(marker, suffix=each, **fields)) for each in suffixes))
