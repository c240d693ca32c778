"""The two notations. Both write sequences, `|`, groups and repetition alike, so an expression is a plain string.

llguidance cuts text into lexemes greedily and never backs up. So free text is one lexeme together with the marker that
ends it, and JSON is cut at the same places in every alternative. A `lexeme` may refer only to other lexemes.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import groupby
from typing import ClassVar

from pipeline.grammar.errors import GrammarError

_CONTROL = re.compile(r"([\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f])")
_PLAIN_IN_CLASS = re.compile(r"[^\x00-\x1f\x7f-\x9f\\\[\]^/&~-]")
_SHORT_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
_TOKEN = re.compile(r"<[^<>\s\[\]]+>")
_MOST_TEXT = 8 * 2**20  # of a grammar: about what 300 tools with eight keys each come to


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


class Notation(ABC):
    """Collects the rules of one grammar. Names are made here, so no text of a request is ever part of one."""

    _defined_as: ClassVar[str]
    tokens: tuple[str, ...] = ()  # markers that the engine takes as a token of their own, and not as text

    def __init__(self) -> None:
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

    def key(self, body: str) -> str:
        """The lexeme that starts an argument or a member, which many rules will start with."""
        return self.lexeme("key", body)

    def marker(self, text: str) -> str:
        """A literal that the vocabulary may have as an added token.

        Where only one text can follow, llguidance tokenizes it for the model, and then fails on such a token. So there
        is always a choice before it: a carriage return, which is blank and which no model wants.
        """
        return self.lexeme("marker", rf'"\r"* {self.literal(text)}')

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
    def closing(self, text: str) -> str:
        """The literal that ends a list of arguments or items."""

    @abstractmethod
    def text(self, root: str) -> str:
        """The whole grammar."""


class Gbnf(Notation):
    """The part of GBNF that llama.cpp, xgrammar and llguidance all read alike."""

    _defined_as = " ::= "

    def key(self, body: str) -> str:
        # xgrammar copies a rule of plain text into each rule that starts with it, and compiles every copy.
        return self.rule("key", self.rule("text", body))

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

    def closing(self, text: str) -> str:
        # llguidance makes one lexeme of each GBNF rule that reaches no recursion, and would so swallow whole objects.
        # Carriage returns are the most harmless thing to recurse on: they are blank in JSON, and no model wants them.
        body = self.literal(text)
        if (key := f"closing {body}") not in self._names:
            self._names[key] = name = self.name("close")
            self.define(name, rf'{body} | "\r" {name}')
        return self._names[key]

    def text(self, root: str) -> str:
        return "\n".join([f"root ::= {root}", *self._lines, ""])


class Lark(Notation):
    """llguidance's own notation."""

    _defined_as = ": "

    def __init__(self, tokens: Iterable[str]) -> None:
        super().__init__()
        if isinstance(tokens, str):
            raise TypeError(f"tokens must be a list, not one string: pass [{tokens!r}]")
        self.tokens = tuple(dict.fromkeys(tokens))
        for token in self.tokens:
            if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
                raise GrammarError(f"Lark cannot name the token {token!r}: it must look like <name>, with no blanks")

    def lexeme(self, kind: str, *options: str) -> str:
        return self.rule(kind.upper(), *options)

    def literal(self, text: str) -> str:
        # vLLM takes any grammar with "::=" in it for GBNF.
        quoted = json.dumps(text, ensure_ascii=False).replace("::=", r"::\u003d")
        return _CONTROL.sub(lambda match: rf"\u{ord(match[0]):04x}", quoted)

    def chars(self, members: Iterable[str], negated: bool = False) -> str:
        return f"/{_class(members, negated)}/"

    def closing(self, text: str) -> str:
        return self.literal(text)

    def text(self, root: str) -> str:
        return "\n".join(["%llguidance {}", f"start: {root}", *self._lines, ""])
