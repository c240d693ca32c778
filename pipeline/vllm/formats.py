"""Which dialect the server reads, and in which one it forces a call."""

import os
import re
from contextlib import suppress
from functools import cache

from attrs import evolve

from pipeline.grammar.errors import GrammarError
from pipeline.grammar.markers import markers_of
from stages.dialects import AUTO, DIALECTS, Dialect, resolve, union


def served_dialect() -> Dialect:
    name = os.environ.get("UNBRAID_DIALECT") or "auto"
    try:
        return resolve(name)
    except ValueError:
        raise ValueError(f"UNBRAID_DIALECT is {name!r}: set it to one of auto, {', '.join(DIALECTS)}") from None


def forced_dialect(served: Dialect, prompt: str, may_think: bool) -> Dialect:
    """The dialect for a grammar. Under `auto` its calls are like the first in the prompt, where templates show one."""
    starts = _call_starts() if served is AUTO else []
    shown = [(found.start(), dialect) for dialect, start in starts if (found := start.search(prompt))]
    return _variant(min(shown, key=lambda pair: pair[0])[1] if shown else served, served, may_think)


@cache
def _call_starts() -> list[tuple[Dialect, re.Pattern[str]]]:
    starts = []
    for dialect in DIALECTS.values():
        with suppress(GrammarError):
            markers = markers_of(dialect)
            body = markers.tags.head[0] if markers.tags else "{"
            starts.append((dialect, re.compile(rf"{re.escape(markers.opener)}\s*{re.escape(body)}")))
    return starts


@cache
def _variant(written: Dialect, served: Dialect, may_think: bool) -> Dialect:
    """A grammar writes its dialect's first markers and avoids the rest, so it must know all that the server reads."""
    dialect = union(written.name, written, served)
    return dialect if may_think else evolve(dialect, think=())
