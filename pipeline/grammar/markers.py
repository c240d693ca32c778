"""Reads off a dialect's declaration the markers that a grammar writes, and those that it must keep out of text."""

import re
from collections.abc import Iterable

from attrs import frozen

from pipeline.grammar._errors import GrammarError
from stages.dialects import Call, Dialect, Envelope, Tagged, Think

_LITERAL = r"[^\s{}]+"


@frozen
class Tags:
    """`<function=NAME>`, `<parameter=KEY>` and their closers. A pair stands on the two sides of a name."""

    head: tuple[str, str]
    key: tuple[str, str]
    closer: str
    end: str
    padded: bool


@frozen
class Markers:
    opener: str
    closer: str
    tags: Tags | None  # None if a call is a JSON object with its name in it
    think: Think | None
    think_openers: tuple[str, ...]  # the starts of all that the parser knows, which under `auto` are every family's
    think_closers: tuple[str, ...]
    foreign_leads: tuple[str, ...]  # an output that starts with one of these is read as another family's


def markers_of(dialect: Dialect) -> Markers:
    """The markers of the dialect's first form, which is the one that its models are trained on."""
    try:
        if not dialect.forms:
            raise GrammarError("its calls are not set off by markers")
        form = dialect.forms[0]
        if form.section or form.brackets or form.plain or not (form.opener and form.closer):
            raise GrammarError("it does not put each call between an opener and a closer of its own")
        call = form.calls[0]
        is_envelope = isinstance(call.body, Envelope) and not (call.head or call.end)
        tags = None if is_envelope else _tags(call)
        for index, think in enumerate(dialect.think):
            for marker in (think.opener, *think.closer):
                # A later pair is only kept out of the text, by its start. That must not be an ordinary word.
                if not index or marker[0].isalnum():
                    _literal(marker)
        opener, closer = _literal(form.opener[0]), _literal(form.closer[0])
    except GrammarError as error:
        raise GrammarError(
            f"there is no grammar for dialect {dialect.name!r}: {error}. "
            "Grammars cover calls that are written as in 'qwen3-xml' or 'hermes'"
        ) from None
    openers, headers = _starts(think.opener for think in dialect.think), dialect.headers
    return Markers(
        opener,
        closer,
        tags,
        dialect.think[0] if dialect.think else None,
        openers,
        _starts(closer for think in dialect.think for closer in think.closer),
        openers[1:] + ((headers.start, headers.channel, headers.recipient) if headers else ()),
    )


def _tags(call: Call) -> Tags:
    body = call.body
    if not (isinstance(body, Tagged) and call.end):
        raise GrammarError("its calls are neither tagged arguments inside a named tag nor JSON objects with a name")
    head, key = _around(call.head, "name"), _around(body.key, "key")
    return Tags(head, key, _literal(body.closer), _literal(call.end[0]), body.padded)


def _literal(marker: str) -> str:
    if not re.fullmatch(_LITERAL, marker):
        raise GrammarError(f"its marker {marker!r} has more than one spelling")
    return marker


def _around(marker: str, field: str) -> tuple[str, str]:
    match = re.fullmatch(rf"({_LITERAL})\{{{field}\}}({_LITERAL})", marker)
    if match is None:
        raise GrammarError(f"its marker {marker!r} is not a {field} between two fixed texts")
    return match[1], match[2]


def _starts(markers: Iterable[str]) -> tuple[str, ...]:
    """What each marker always starts with."""
    return tuple(dict.fromkeys(marker.partition(" ")[0] for marker in markers))
