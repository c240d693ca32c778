"""The one reader of marker templates.

In a template, a space stands for any blanks or none, `{name}` and its like for a field, `{suffix}` for an optional
`:word`, and `{{` for a brace. The scanner, the prompt reader and the grammars all work from the pieces given here.
"""

import re
import string
from functools import lru_cache
from typing import Literal, NamedTuple

_SUFFIX = r"(?::\w{1,32}|)"


class Piece(NamedTuple):
    kind: Literal["text", "blanks", "field"]
    text: str  # or the field's name


@lru_cache(maxsize=4096)
def pieces(template: str) -> tuple[Piece, ...]:
    """What a template is made of, in order. Raises ValueError for a brace that is not doubled."""
    found: list[Piece] = []
    for literal, field, _, _ in string.Formatter().parse(template):
        if literal and found and found[-1].kind == "text":  # a doubled brace ends a literal too
            literal = found.pop().text + literal
        found += [Piece("blanks" if word == " " else "text", word) for word in re.split("( )", literal) if word]
        if field is not None:
            found.append(Piece("field", field))
    return tuple(found)


@lru_cache(maxsize=4096)
def lead(template: str) -> str:
    """The literal text that a template starts with, or "" if it starts with blanks or a field."""
    found = pieces(template)
    return found[0].text if found and found[0].kind == "text" else ""


def trail(template: str) -> str:
    """The same for its end."""
    found = pieces(template)
    return found[-1].text if found and found[-1].kind == "text" else ""


def spelt(template: str, blanks: str = " ", **fields: str) -> str:
    """The template written out with these blanks and fields. Any other field is left out."""
    words = (
        text if kind == "text" else blanks if kind == "blanks" else fields.get(text, "")
        for kind, text in pieces(template)
    )
    return "".join(words)


@lru_cache(maxsize=4096)
def regex(template: str) -> str:
    """A regular expression for a template in finished text. It has no groups."""
    kinds = {"blanks": r"\s*+", "field": r"[^\n<>]{0,64}?"}
    parts = (
        _SUFFIX if piece == ("field", "suffix") else kinds.get(piece.kind) or re.escape(piece.text)
        for piece in pieces(template)
    )
    return "".join(parts)


def escaped(text: str) -> str:
    """The template that stands for this text."""
    return text.replace("{", "{{").replace("}", "}}")
