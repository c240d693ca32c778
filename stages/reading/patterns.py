"""Patterns that also know when the text so far is too short to tell.

`re` cannot say "this might still match", so each piece carries that as a regular expression of its own.
"""

import re
import string
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from attrs import Attribute

# Bounds the names, keys and ids in markers, so that looking ahead for one costs a bounded time.
LONGEST_FIELD = 256


class Piece(NamedTuple):
    whole: str  # matches the piece
    loose: str  # matches the piece, or a start of it that the text ends in
    partial: str  # matches where the text ends and more could change the match; "" if the piece never needs more


Part: TypeAlias = str | Piece  # a str is literal text
Pattern: TypeAlias = tuple[Part, ...]


def token(whole: str, start: str) -> Piece:
    """A piece from two regular expressions: for all of it, and for any unfinished start of it."""
    return Piece(whole, rf"(?:{whole}|{start}\Z)", rf"{start}\Z")


def _piece(part: Part) -> Piece:
    if isinstance(part, Piece):
        return part
    # `re` runs "(?:a|)" faster than "(?:a)?", and the look ahead spares it trying each length when the text goes on.
    start = "".join(f"(?:{re.escape(char)}" for char in part[:-1]) + "|)" * len(part[:-1])
    return token(re.escape(part), start and f"(?!.{{{len(part)}}}){start}")


def join(*parts: Part) -> Piece:
    whole = loose = partial = ""
    for piece in map(_piece, filter(None, parts)):
        partial = loose + piece.partial if piece.partial else partial
        whole += piece.whole
        loose += piece.loose
    return Piece(whole, loose, partial)


def one_of(*options: Pattern) -> Piece:
    """Any of the options. With none, nothing matches."""
    if not options:
        return Piece("(?!)", "(?!)", "(?!)")
    return Piece(*(f"(?:{'|'.join(forms)})" for forms in zip(*(join(*option) for option in options), strict=True)))


def many(*parts: Part, most: int) -> Piece:
    piece = join(*parts)
    before = many(*parts, most=most - 1).whole if most > 1 else ""
    partial = before + piece.partial
    whole = f"(?:{piece.whole}(?:{piece.whole}){{0,{most - 1}}}|)" if most > 1 else f"(?:{piece.whole}|)"
    return Piece(whole, f"(?:{partial}|{whole})", partial)


def maybe(*parts: Part) -> Piece:
    return many(*parts, most=1)


def char(kind: str) -> Piece:
    """One character of a class."""
    return token(kind, "")


def run(kind: str, most: int = LONGEST_FIELD, yields: bool = False) -> Piece:
    """One or more characters of a class: all that there are, unless it `yields` some to what follows."""
    count = f",{most}}}{'' if yields else '+'}"
    return Piece(f"{kind}{{1{count}", rf"(?:{kind}{{1{count}|\Z)", rf"{kind}{{0{count}\Z")


def named(name: str, *parts: Part) -> Piece:
    return Piece(*(f"(?P<{name}>{form})" for form in join(*parts)))


def anonymous(*parts: Part) -> Piece:
    """The same, without its named groups."""
    return Piece(*(re.sub(r"\(\?P<\w+>", "(?:", form) for form in join(*parts)))


def ahead(*parts: Part) -> Piece:
    """Must follow, but is not part of the match. Only for the end of a pattern."""
    piece = anonymous(*parts)
    return piece._replace(whole=f"(?={piece.whole})")


def assertion(regex: str) -> Piece:
    """A test that takes no text and never waits for more."""
    return Piece(regex, regex, "")


BLANKS = Piece(r"\s*+", r"\s*+", r"\s*+\Z")
END = Piece(r"\Z", r"\Z", r"\Z")
HERE = assertion("(?P<here>)")
NAME_CHARACTER = r"[\w.:/@$+-]"
STRAY_CLOSER = join("</", run(r"[^<>\s]", 32), ">")


def template(text: str) -> Pattern:
    """A marker as a dialect declares it.

    A space stands for any blanks or none, and `{field}` for text on one line. A field runs to the character
    that follows it in the template; unless that is `"`, `<` or `>`, it is made of the characters of a name.
    `{{` and `}}` are braces.
    """
    items = list(string.Formatter().parse(text))
    parts: list[Part] = []
    for index, (literal, name, _, _) in enumerate(items):
        parts += [BLANKS if word == " " else word for word in re.split("( )", literal) if word]
        if name is not None:
            follower = items[index + 1][0][:1] if index + 1 < len(items) else ""
            kind = f"[^\n{follower}]" if follower in ('"', "<", ">") else NAME_CHARACTER
            overlaps = bool(re.fullmatch(kind, follower))
            field = run(f"(?:(?!{re.escape(follower)}){kind})" if overlaps else kind, yields=overlaps)
            parts.append(field if name == "_" else named(name, field))
    return tuple(parts)


def any_template(texts: Iterable[str]) -> Piece:
    return one_of(*map(template, texts))


def spellings(value: str | Iterable[str]) -> tuple[str, ...]:
    """Converts a declared marker, which is one spelling or several."""
    return (value,) if isinstance(value, str) else tuple(value)


def holding(*allowed: str, led: bool = True) -> Callable[[object, "Attribute[Any]", str | tuple[str, ...]], None]:
    """Validates templates that may hold only these fields and, if `led`, must start with literal text."""

    def validate(_: object, attribute: "Attribute[Any]", value: str | tuple[str, ...]) -> None:
        for text in spellings(value):
            where = f"{attribute.name}={text!r}"
            try:
                names = [name for _, name, _, _ in string.Formatter().parse(text) if name is not None]
            except ValueError as error:
                raise ValueError(f"{where}: {error}; write a brace as {{{{ or }}}}") from None
            for name in names:
                if name not in allowed or (name != "_" and names.count(name) > 1):
                    fields = ", ".join(f"{{{each}}}" for each in allowed) or "no field"
                    raise ValueError(f"{where} cannot hold {{{name}}} there: it takes {fields}, each at most once")
            if led and not (text and isinstance(template(text)[0], str)):
                raise ValueError(f"{where} must start with literal text")

    return validate
