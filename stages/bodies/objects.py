"""Arguments as keys and literals between brackets: a JSON object, and its Python and Gemma relatives."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from attrs import field, frozen
from attrs.validators import min_len

from stages.bodies.base import Body
from stages.errors import LimitError
from stages.reading.choice import Choice, Option
from stages.reading.cursor import Cursor, Reader
from stages.reading.patterns import BLANKS, HERE, Part, Pattern, assertion, char, maybe, named, one_of, run, token
from stages.values import literals, strict_json

if TYPE_CHECKING:
    from stages.dialects.declaration import Call, Form
    from stages.reading.block import Block

_KEY_TEXT = r'(?:[^"\\]{0,1024}+(?!\\)|(?=[^"\\]{0,1024}+\\)(?:[^"\\]|\\.){0,1024})'  # without escapes, or with
_JSON_KEY = token(f'"{_KEY_TEXT}"', rf'(?:"{_KEY_TEXT}\\?)?')
_SIMPLE = re.compile(rf'"[^"\\\x00-\x1f\ud800-\udfff]{{0,256}}+"|(?:{strict_json.SCALAR})(?=[,}}])')
_WHOLE_STRINGS = re.compile(r'(?:[\s\d,:.-]*+"[^"\\]*+(?:\\.[^"\\]*+)*"){0,1000}', re.DOTALL)


class Members:
    """Reads one notation's `key: value` pairs. It finds where each value ends, and `decode` says what it is."""

    def __init__(
        self,
        brackets: str,
        key: Pattern,
        quotes: tuple[str, ...],
        stop: str,  # the class of characters to look at outside strings: quotes, brackets, commas and what is illegal
        decode: Callable[[str, int], tuple[str, bool]],  # to strict JSON, and whether that took a repair
        raw_quote: str = "",  # one that allows no escapes
    ) -> None:
        self.decode, self.raw_quote, self.is_json = decode, raw_quote, decode is strict_json.normalise
        self.nests = "[]{}" if self.is_json or raw_quote else "[]{}()"
        member = (*key, BLANKS, HERE, maybe(one_of(*((quote,) for quote in quotes))))
        closer = (BLANKS, brackets[1])
        self.start: Pattern = (brackets[0], BLANKS, one_of((brackets[1],), key))
        opener = (BLANKS, brackets[0])
        self.first = Choice([Option(True, *opener, BLANKS, *member), Option(False, *opener, *closer)])
        last_comma = () if self.is_json else (maybe(BLANKS, ","),)
        self.next = Choice([Option(True, BLANKS, ",", BLANKS, *member), Option(False, *last_comma, *closer)])
        long_quotes = [Option(quote, quote) for quote in quotes if len(quote) > 1]
        self.outside = Choice([*long_quotes, Option("", char(stop))])
        self.nested = Choice([*long_quotes, Option("", char(f"{stop}(?<!,)"))])
        self.string_ends = {quote: _string_end(quote, quote == raw_quote) for quote in quotes}

    def read(self, block: Block) -> Reader[None]:
        cursor, choice = block.cursor, self.first
        while (key := self.member(block, choice)) is not False:
            if key is True:
                yield
                continue
            choice = self.next
            if self.raw_quote and cursor.text.startswith(self.raw_quote, cursor.pos, cursor.end):
                cursor.pos += len(self.raw_quote)
                start = block.key(key, "string")
                yield from self._string(block, self.raw_quote, block.pieces)
                block.value(key, "string", start, cursor.since(start))
                cursor.pos += len(self.raw_quote)
            else:
                start = block.key(key, "literal")
                json = self.simple_value(cursor) or (
                    yield from self.value(block, block.pieces if self.is_json else None)
                )
                block.value(key, "literal", start, json)

    def member(self, block: Block, choice: Choice[bool]) -> str | bool:
        """Move to the next value and return its key. False past the closing bracket; True if the reader must wait."""
        cursor = block.cursor
        hit = cursor.decide(choice)
        if hit is True:
            return True
        if hit is False:
            raise block.broken(cursor.unfinished(choice))
        is_member, match = hit
        if not is_member:
            cursor.pos = match.end()
            return False
        cursor.pos = match.start("here")
        try:
            return strict_json.string(match["key"]) if self.is_json else literals.key(match["key"], self.raw_quote)
        except ValueError:
            raise block.broken(False) from None

    def simple_value(self, cursor: Cursor) -> str | None:
        """Move past a value that is all there and is strict JSON on its face."""
        if match := _SIMPLE.match(cursor.text, cursor.pos, cursor.end) if self.is_json else None:
            cursor.pos = match.end()
            return match[0]
        return None

    def value(self, block: Block, pieces: Callable[[str], Any] | None = None) -> Reader[str]:
        """Move past a value, and return it as strict JSON."""
        cursor, start, most = block.cursor, block.cursor.offset, block.options.limits.depth
        for quote in self.string_ends:
            if cursor.text.startswith(quote, cursor.pos, cursor.end):
                cursor.pos += len(quote)
                yield from self._string(block, quote, pieces)
                cursor.pos += len(quote)
                break
        else:
            yield from self._extent(block, most)
        cursor.check_size()
        raw = cursor.since(start)
        try:
            json, repaired = self.decode(raw, most)
        except ValueError:
            raise block.broken(False) from None
        if repaired:
            block.note("repaired_json", start, raw)
        return json

    def _extent(self, block: Block, most: int) -> Reader[None]:
        """Move to the end of a value that is not a string."""
        cursor, depth = block.cursor, 0
        while hit := cursor.search(self.nested if depth else self.outside):
            if hit is True:
                yield
                continue
            found = hit[1][0]
            if found in self.string_ends:
                opens = found == self.raw_quote or not self.raw_quote or cursor.behind().rstrip()[-1:] in "[{,:="
                cursor.pos += len(found)
                if opens:
                    yield from self._string(block, found)
                    cursor.pos += len(found)
            elif found in self.nests[::2]:
                cursor.pos, depth = cursor.pos + 1, depth + 1
                if depth > most:
                    raise LimitError("depth", most)
            elif not depth and found in ",})":
                return
            elif depth and found in self.nests:
                cursor.pos, depth = cursor.pos + 1, depth - 1
                if not depth:
                    return
            else:
                raise block.broken(False)
            if self.is_json and depth and (strings := _WHOLE_STRINGS.match(cursor.text, cursor.pos, cursor.end)):
                cursor.pos = strings.end()
        raise block.broken(True)

    def _string(self, block: Block, quote: str, pieces: Callable[[str], Any] | None = None) -> Reader[None]:
        """Move to the closing quote."""
        cursor = block.cursor
        while hit := cursor.search(self.string_ends[quote], pieces):
            if hit is True:
                yield
            elif quote == self.raw_quote or not cursor.escaped(cursor.pos):
                return
            else:
                cursor.pos += 1
        raise block.broken(True)


def _string_end(quote: str, raw: bool) -> Choice[None]:
    """The closing quote. The search itself passes over the commonest escaped ones."""
    unescaped: Part = "" if raw or len(quote) > 1 else assertion(rf"(?<![^\\]\\{quote})")
    return Choice([Option(None, quote, unescaped)])


JSON = Members(
    "{}", (named("key", _JSON_KEY), BLANKS, ":"), ('"',), r"[^\s\d:.+\-aefilnrstuyEIN]", strict_json.normalise
)
_PYTHON = Members(
    "()",
    (named("key", char(r"[^\W\d]"), maybe(run(r"[\w.-]"))), BLANKS, "="),
    ('"""', "'''", '"', "'"),
    r"[^\s\w:.+\-]",
    literals.normalise,
)


@frozen
class JsonObject(Body):
    """`{"host": "db1"}`"""

    def starts(self, call: Call, form: Form) -> list[Pattern]:
        return [("{",)]

    def reader(self, call: Call, form: Form) -> Callable[[Block], Reader[None]]:
        return JSON.read


@frozen
class Keywords(Body):
    """`(host="db1")`, with Python's literals."""

    def starts(self, call: Call, form: Form) -> list[Pattern]:
        return [_PYTHON.start]

    def reader(self, call: Call, form: Form) -> Callable[[Block], Reader[None]]:
        return _PYTHON.read


@frozen(kw_only=True)
class BareObject(Body):
    """`{host:<|"|>db1<|"|>}`: keys need no quotes, and strings are raw text between two `quote` markers."""

    quote: str = field(validator=min_len(2))

    def starts(self, call: Call, form: Form) -> list[Pattern]:
        return [("{",)]

    def reader(self, call: Call, form: Form) -> Callable[[Block], Reader[None]]:
        quoted: list[Pattern] = [(mark, run(f"[^{re.escape(mark[0])}]"), mark) for mark in (self.quote, '"')]
        key = (named("key", one_of(*quoted, (run(r"[^:={}\[\],<\n]"),))), BLANKS, char("[:=]"))
        markup = "[" + re.escape(self.quote[0] + "[]{}\"',") + "]"
        decode = partial(literals.normalise, raw_quote=self.quote)
        return Members("{}", key, (self.quote, '"', "'"), markup, decode, self.quote).read
