"""Grammars that hold a model's calls to their schemas, with the arguments in whatever order it likes.

A grammar describes a whole turn, reasoning included. The parser reads back the calls that it allows, when it is given
the same `tools`, `dialect` and `start`. The modules in this package are private.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from threading import Lock
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from pipeline.grammar._calls import Calls
from pipeline.grammar._errors import GrammarError
from pipeline.grammar._layout import layout_of
from pipeline.grammar._rules import Gbnf, Lark
from pipeline.grammar._speller import Speller
from pipeline.grammar._turn import Turn
from stages.dialects import Dialect
from stages.keywords import Start
from stages.options import Options
from stages.tools import Tool, ToolChoice

__all__ = ["GrammarError", "gbnf", "lark"]

_LARGEST_TOOLS = 2**21  # characters of JSON
_MOST_KEPT = 32 * 2**20  # characters of tools and grammars


def gbnf(
    tools: Sequence[Tool],
    tool_choice: ToolChoice = "required",
    dialect: str | Dialect = "auto",
    start: Start | None = None,
    parallel_tool_calls: bool = True,
    *,
    prompt: str | None = None,
) -> str:
    """The turn in GBNF, for llama.cpp, xgrammar and llguidance.

    A `prompt` gives the start, the family and its generation. Without one the start is "unknown", and the dialect
    "auto" means Qwen's XML. Raises `GrammarError` for a request that no grammar describes.
    """
    return _grammar(_options(tools, tool_choice, dialect, start, prompt), parallel_tool_calls, tokens=None)


def lark(
    tools: Sequence[Tool],
    tool_choice: ToolChoice = "required",
    dialect: str | Dialect = "auto",
    start: Start | None = None,
    parallel_tool_calls: bool = True,
    *,
    prompt: str | None = None,
    tokens: Iterable[str] | Mapping[str, int | None] = (),
) -> str:
    """The same turn in llguidance's Lark.

    `tokens` are the markers that the model's vocabulary has as added tokens, which llguidance allows only by name.
    If any of them does not look like `<name>`, give them as a dict, from each one to its id.
    """
    if isinstance(tokens, str):
        raise TypeError(f"tokens must be a list, not one string: pass [{tokens!r}]")
    named = tuple((tokens if isinstance(tokens, Mapping) else dict.fromkeys(tokens)).items())
    return _grammar(_options(tools, tool_choice, dialect, start, prompt), parallel_tool_calls, named)


class _Wanted(NamedTuple):
    """All that a grammar depends on, beside the tools."""

    dialect: Dialect
    start: Start
    must_call: bool
    parallel: bool
    tokens: tuple[tuple[str, int | None], ...] | None  # None for GBNF


class _Outcome(NamedTuple):
    text: str  # the grammar, or why there is none
    is_refusal: bool
    cost: int  # of keeping it


def _options(
    tools: Sequence[Tool], choice: ToolChoice, dialect: str | Dialect, start: Start | None, prompt: str | None
) -> Options:
    start = "unknown" if start is None and prompt is None else start
    return Options(tools=tools, tool_choice=choice, dialect=dialect, start=start, prompt=prompt)


def _grammar(options: Options, parallel: bool, tokens: tuple[tuple[str, int | None], ...] | None) -> str:
    if not options.tools:
        raise GrammarError("there are no tools, or tool_choice allows no call, so no grammar is needed")
    try:  # a grammar is written from this text alone, so that it is safe to keep
        tools = json.dumps([(tool.name, tool.parameters) for tool in options.tools.offered()], default=_as_dict)
    except RecursionError:
        raise GrammarError("a tool's schema is nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise GrammarError(f"a tool's schema is not JSON: {error}") from None
    if len(tools) > _LARGEST_TOOLS:
        raise GrammarError(f"the tools' schemas have over {_LARGEST_TOOLS} characters")
    wanted = _Wanted(options.dialect, options.start, options.tools.must_call, bool(parallel), tokens)
    outcome = _outcome(tools, wanted)
    if outcome.is_refusal:
        raise GrammarError(outcome.text)
    return outcome.text


@cached(LRUCache(_MOST_KEPT, lambda outcome: outcome.cost), lock=Lock())
def _outcome(tools: str, wanted: _Wanted) -> _Outcome:
    """An agent sends the same tools with every turn. A refusal is kept too, since it may have taken as long."""
    try:
        text, is_refusal = _written(tools, wanted), False
    except GrammarError as error:
        text, is_refusal = str(error), True
    return _Outcome(text, is_refusal, len(tools) + len(text) + 4096)  # the last bounds the number of small ones


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"it holds a {type(value).__name__}")
    return dict(value)


def _written(tools: str, wanted: _Wanted) -> str:
    dialect, start, must_call, parallel, tokens = wanted
    rules = Gbnf() if tokens is None else Lark(tokens)
    try:
        layout = layout_of(dialect)
        if not (must_call or layout.is_reserved):
            raise GrammarError("no marker tells its calls from an answer, so only a forced call has one")
        speller = Speller(rules, layout.id_length)
        calls = Calls(speller, layout, dialect, must_call)
    except GrammarError as error:
        raise GrammarError(f"there is no grammar for dialect {dialect.name!r}: {error}") from None
    if start == "reasoning" and not dialect.think:
        raise GrammarError(f"dialect {dialect.name!r} has no think markers: pass start='content'")
    turn, run = Turn(speller, dialect, layout, start, parallel), calls.run(json.loads(tools), parallel)
    if not dialect.forms:
        return rules.text(turn.of_messages(run, must_call))
    return rules.text(turn.forced(run) if must_call else turn.optional(run))
