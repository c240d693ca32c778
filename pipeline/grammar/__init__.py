"""Grammars that force a model to call a tool, with its arguments in whatever order it likes.

A grammar describes a whole turn, reasoning included. Whatever it allows, the parser reads back as the same calls when
it is given the same `tools`, `dialect` and `start`.
"""

from collections.abc import Iterable, Sequence

from pipeline.grammar.calls import Calls
from pipeline.grammar.errors import GrammarError
from pipeline.grammar.markers import markers_of
from pipeline.grammar.notation import Gbnf, Lark, Notation, either
from pipeline.grammar.text import reasoning
from stages.dialects import Dialect
from stages.options import Options, Start
from stages.tools import Tool, ToolChoice

__all__ = ["GrammarError", "gbnf", "lark"]


def gbnf(
    tools: Sequence[Tool],
    tool_choice: ToolChoice = "required",
    dialect: str | Dialect = "auto",
    start: Start = "unknown",
    parallel_tool_calls: bool = True,
) -> str:
    """The turn in GBNF, for llama.cpp, xgrammar and llguidance.

    The dialect "auto" means Qwen's XML. Raises `GrammarError` for a request that no grammar describes.
    """
    return _turn(Gbnf(), tools, tool_choice, dialect, start, parallel_tool_calls)


def lark(
    tools: Sequence[Tool],
    tool_choice: ToolChoice = "required",
    dialect: str | Dialect = "auto",
    start: Start = "unknown",
    parallel_tool_calls: bool = True,
    *,
    tokens: Iterable[str] = (),
) -> str:
    """The same turn in llguidance's Lark, where up to 64 keys come in any order.

    `tokens` are the markers that the model's vocabulary has as added tokens. llguidance allows those only by name.
    """
    return _turn(Lark(tokens), tools, tool_choice, dialect, start, parallel_tool_calls)


def _turn(
    rules: Notation, tools: Sequence[Tool], choice: ToolChoice, dialect: str | Dialect, start: Start, parallel: bool
) -> str:
    options = Options(tools=tools, tool_choice=choice, dialect=dialect, start=start)
    if not options.tools.must_call:
        raise GrammarError(f"tool_choice={choice!r} forces no call, so it needs no grammar: pass 'required' or a tool")
    if not options.tools:
        raise GrammarError("a call is required, but there are no tools")
    markers = markers_of(options.dialect)
    if start == "reasoning" and markers.think is None:
        raise GrammarError(f"dialect {options.dialect.name!r} has no think markers: pass start='content'")

    calls, bodies = Calls(rules, markers, options.dialect, start), []
    for name, parameters, _ in options.tools.offered():
        try:
            bodies.append(calls.call(name, parameters))
        except GrammarError as error:
            raise GrammarError(f"tool {name!r}: {error}") from None
        except RecursionError:
            raise GrammarError(f"tool {name!r}: its schema is nested too deeply") from None

    gap = '"\\n"{0,2}'
    opener = [rules.lexeme("open", f"{gap} {rules.marker(markers.opener)}")]
    opener += [f"{rules.lexeme('gap', gap)} {markers.opener}"] if markers.opener in rules.tokens else []
    closer = [rules.marker(markers.closer), *([markers.closer] if markers.closer in rules.tokens else [])]
    call = rules.rule("wrapper", f"{either(*opener)} {either(*bodies)} {either(*closer)}")
    return rules.text(f'{reasoning(rules, markers, start)} {call}{"+" if parallel else ""} "\\n"?'.lstrip())
