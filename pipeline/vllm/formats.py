"""Which dialect the server reads, and in which one it forces a call."""

import os
from functools import cache

from attrs import evolve

from pipeline.grammar.shown import dialect_shown
from stages.dialects import AUTO, DIALECTS, Dialect, resolve, union


def served_dialect() -> Dialect:
    name = os.environ.get("UNBRAID_DIALECT") or "auto"
    try:
        return resolve(name)
    except ValueError:
        raise ValueError(f"UNBRAID_DIALECT is {name!r}: set it to one of auto, {', '.join(DIALECTS)}") from None


def forced_dialect(served: Dialect, prompt: str, may_think: bool) -> Dialect:
    """The dialect for a grammar. Under `auto` its calls are like the first in the prompt, where templates show one."""
    shown = dialect_shown(prompt) if served is AUTO else None
    return _variant(shown or served, served, may_think)


@cache
def _variant(written: Dialect, served: Dialect, may_think: bool) -> Dialect:
    """A grammar writes its dialect's first markers and avoids the rest, so it must know all that the server reads."""
    dialect = union(written.name, written, served)
    return dialect if may_think else evolve(dialect, think=())
