"""Which form of call a rendered prompt shows the model. Chat templates give an example beside the tools."""

import re
from contextlib import suppress
from functools import cache

from pipeline.grammar._errors import GrammarError
from pipeline.grammar.markers import Markers, markers_of
from stages.dialects import DIALECTS, Dialect


def dialect_shown(prompt: str) -> Dialect | None:
    """The dialect of the prompt's first call, of those that have a grammar. Of two that fit, the one that fits more."""
    shown = [(found.start(), -found.end(), dialect) for dialect, start in _starts() if (found := start.search(prompt))]
    return min(shown, key=lambda each: each[:2])[2] if shown else None


@cache
def _starts() -> list[tuple[Dialect, re.Pattern[str]]]:
    starts = []
    for dialect in DIALECTS.values():
        with suppress(GrammarError):
            starts.append((dialect, re.compile(_start(markers_of(dialect)))))
    return starts


def _start(markers: Markers) -> str:
    """As far as the first value, since only the newline before that tells Qwen from MiMo."""
    opener, tags = re.escape(markers.opener), markers.tags
    if tags is None:
        return opener + r"""\s*\{\s*["'](?:name|arguments)["']"""
    head, key = (rf"{re.escape(left)}[^\n<>]*{re.escape(right)}" for left, right in (tags.head, tags.key))
    padding = r"\n" if tags.padded else ""
    return rf"{opener}\s*{head}(?:\s*{key}{padding}|)"
