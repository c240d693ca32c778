"""The two notations. Both write sequences, `|`, groups and repetition alike, so an expression is a plain string.

llguidance cuts text into lexemes greedily and never backs up. So free text is one lexeme together with the marker that
ends it, and JSON is cut at the same places in every alternative. A `lexeme` may refer only to other lexemes.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from itertools import count, groupby, takewhile
from typing import ClassVar, NamedTuple, TypeAlias

from pipeline.grammar._errors import GrammarError

_CONTROL = re.compile(r"([\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f])")
_PLAIN_IN_CLASS = re.compile(r"[^\x00-\x1f\x7f-\x9f\\\[\]^/&~-]")
_SHORT_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
_TOKEN = re.compile(r"<[^<>\s\[\]]+>")
_MOST_TEXT = 8 * 2**20  # of a grammar


class Loose(NamedTuple):
    """An expression of lexemes, where a plain `str` would be literal text."""

    expression: str


Segment: TypeAlias = str | Loose


def either(*options: str) -> str:
    return options[0] if len(options) == 1 else f"({' | '.join(options)})"


def _class(members: Iterable[str], negated: bool) -> str:
    text = ""
    for _, run in groupby(enumerate(sorted(set(members))), lambda pair: ord(pair[1]) - pair[0]):
        chars = [char for _, char in run]
        for index, char in enumerate(chars if len(chars) < 4 else (chars[0], chars[-1])):
            text += "-" if index and len(chars) >= 4 else ""
            # xgrammar would read a hex digit as more of the escape before it.
            follows_escape = text[-4:-2] == r"\x" and char in "0123456789abcdefABCDEF"
            is_plain = _PLAIN_IN_CLASS.match(char) and not follows_escape
            text += char if is_plain else _SHORT_ESCAPES.get(char, rf"\x{ord(char):02x}")
    return f"[{'^' * negated}{text}]"


def _merged(parts: Iterable[Segment]) -> list[Segment]:
    merged: list[Segment] = []
    for part in filter(None, parts):
        if isinstance(part, str) and merged and isinstance(last := merged[-1], str):
            merged[-1] = last + part
        else:
            merged.append(part)
    return merged


class Rules(ABC):
    """Collects the rules of one grammar. Names are made here, so no text of a request is ever part of one."""

    _defined_as: ClassVar[str]

    def __init__(self, tokens: Mapping[str, str]) -> None:
        """`tokens` are the markers that the engine takes as tokens and not as text, each with its expression."""
        self._tokens = tokens
        self._any_token = re.compile(f"({'|'.join(map(re.escape, sorted(tokens, key=len, reverse=True))) or '(?!)'})")
        self._lines: list[str] = []
        self._names: dict[str, str] = {}  # by body
        self._count = self._size = 0

    def rule(self, kind: str, *options: str) -> str:
        """The name of a rule with these alternatives."""
        body = " | ".join(options)
        if body not in self._names:
            self._names[body] = name = self.name(kind)
            self.define(name, body)
        return self._names[body]

    def lexeme(self, kind: str, *options: str) -> str:
        return self.rule(kind, *options)

    def key(self, *parts: Segment) -> str:
        """The phrase that starts an argument or a member, which many rules will start with."""
        return self.phrase(*parts, kind="key")

    def phrase(self, *parts: Segment, kind: str = "text") -> str:
        """These in a row, as one lexeme. If tokens are among them, also as those tokens with lexemes between.

        A model that has spelt one marker may go on in tokens. Where only text could follow, llguidance would cut it
        into tokens itself, and then fail at the next marker.
        """
        whole = self.lexeme(kind, self.joined(parts))
        pieces = list(takewhile(bool, (self.cut(*parts, spelt=number) for number in count())))
        return self.rule(kind, whole, *pieces) if pieces else whole

    def cut(self, *parts: Segment, spelt: int = 0) -> str:
        """These in a row, with each token but the first `spelt` by its name, or "" if that leaves none.

        A token cannot be part of a lexeme.
        """
        stretches: list[list[Segment]] = [[]]
        tokens = []
        for part in _merged(parts) if self._tokens else ():
            for index, piece in enumerate(self._any_token.split(part) if isinstance(part, str) else [part]):
                spelt -= index % 2
                if isinstance(piece, str) and index % 2 and spelt < 0:
                    tokens.append(self._tokens[piece])
                    stretches.append([])
                elif piece:
                    stretches[-1].append(piece)
        if not tokens:
            return ""
        lexemes = [self.lexeme("text", self.joined(stretch)) if stretch else "" for stretch in stretches]
        return " ".join(filter(None, (each for pair in zip(lexemes, [*tokens, ""], strict=True) for each in pair)))

    def tokens_apart_from(self, words: Collection[str]) -> str:
        """Any one token that neither holds one of these words nor is part of one, or "" if there is none."""
        names = [name for token, name in self._tokens.items() if not any(token in w or w in token for w in words)]
        return either(*names) if names else ""

    def joined(self, parts: Iterable[Segment]) -> str:
        return " ".join(self.literal(part) if isinstance(part, str) else part.expression for part in _merged(parts))

    def name(self, kind: str) -> str:
        """A new name, for a rule that is defined later."""
        self._count += 1
        return f"{kind}{self._count}"

    def define(self, name: str, body: str) -> None:
        self._size += len(body)
        if self._size > _MOST_TEXT:
            raise GrammarError(f"the grammar would be longer than {_MOST_TEXT} characters: offer fewer tools")
        self._lines.append(f"{name}{self._defined_as}{body}")

    @abstractmethod
    def literal(self, text: str) -> str: ...

    @abstractmethod
    def chars(self, members: Iterable[str], negated: bool = False) -> str: ...

    @abstractmethod
    def closing(self, expression: str) -> str:
        """What ends a list of arguments or items."""

    @abstractmethod
    def text(self, root: str) -> str:
        """The whole grammar."""


class Gbnf(Rules):
    """The part of GBNF that llama.cpp, xgrammar and llguidance all read alike."""

    _defined_as = " ::= "

    def __init__(self) -> None:
        super().__init__({})

    def key(self, *parts: Segment) -> str:
        # xgrammar copies a rule of plain text into each rule that starts with it, and compiles every copy.
        return self.rule("key", self.phrase(*parts))

    def literal(self, text: str) -> str:
        # The engines share no escape for a control character in a string, but they do in a class.
        parts = [
            self.chars(part) if index % 2 else json.dumps(part, ensure_ascii=False)
            for index, part in enumerate(_CONTROL.split(text))
            if part
        ]
        return parts[0] if len(parts) == 1 else f"({' '.join(parts)})" if parts else '""'

    def chars(self, members: Iterable[str], negated: bool = False) -> str:
        return _class(members, negated)

    def closing(self, expression: str) -> str:
        # llguidance makes one lexeme of each GBNF rule that reaches no recursion, and would so swallow whole objects.
        # Carriage returns are the most harmless thing to recurse on: they are blank in JSON, and no model wants them.
        if (key := f"closing {expression}") not in self._names:
            self._names[key] = name = self.name("close")
            self.define(name, rf'{expression} | "\r" {name}')
        return self._names[key]

    def text(self, root: str) -> str:
        return "\n".join([f"root ::= {root}", *self._lines, ""])


class Lark(Rules):
    """llguidance's own notation."""

    _defined_as = ": "

    def __init__(self, tokens: Iterable[tuple[str, int | None]]) -> None:
        """Each token comes with its id, or with None if Lark can name it by its text."""
        names = {}
        for token, number in tokens:
            if not (isinstance(token, str) and token and (type(number) is int or _TOKEN.fullmatch(token))):
                raise GrammarError(
                    f"Lark cannot name the token {token!r}, since it does not look like <name>: "
                    "pass tokens as a dict, from each one to its id"
                )
            names[token] = f"<[{number}]>" if type(number) is int else token
        super().__init__(names)

    def lexeme(self, kind: str, *options: str) -> str:
        return self.rule(kind.upper(), *options)

    def literal(self, text: str) -> str:
        # vLLM takes any grammar with "::=" in it for GBNF.
        quoted = json.dumps(text, ensure_ascii=False).replace("::=", r"::\u003d")
        return _CONTROL.sub(lambda match: rf"\u{ord(match[0]):04x}", quoted)

    def chars(self, members: Iterable[str], negated: bool = False) -> str:
        return f"/{_class(members, negated)}/"

    def closing(self, expression: str) -> str:
        return expression

    def text(self, root: str) -> str:
        return "\n".join(["%llguidance {}", f"start: {root}", *self._lines, ""])
