"""The constraint that a request's `tool_choice` and `strict` tools ask for, as vLLM's structured outputs."""

from functools import lru_cache
from typing import Any

from attrs import evolve
from vllm.logger import init_logger
from vllm.parser.abstract_parser import structured_outputs_to_format
from vllm.sampling_params import StructuredOutputsParams
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel
from xgrammar.structural_tag import GrammarFormat, OrFormat, StructuralTag

from pipeline.grammar import GrammarError, gbnf
from pipeline.serving.forcing import call_schema
from pipeline.serving.request import Request
from pipeline.serving.serial import loads
from pipeline.tokens.vocabulary import Vocabulary
from pipeline.vllm.prompt import EnginePrompt
from stages.dialects import Dialect

_logger = init_logger("vllm.unbraid")
_PLAIN_TOOL = [{"type": "function", "function": {"name": "f"}}]


def constrains_calls(asked: Request, prompt: EnginePrompt, level: Any) -> bool:
    """`level` is the server's `--tool-strict-level`, or None."""
    if asked.forced or not (asked.functions and (asked.strict or level)):
        return asked.forced
    if prompt.shows_family and has_grammar(prompt.dialect, "auto"):
        return True
    _logger.warning_once("strict tools are not enforced: the prompt shows no family that has a grammar for them")
    return False


def has_grammar(dialect: Dialect, tool_choice: str) -> bool:
    try:
        return bool(gbnf(_PLAIN_TOOL, tool_choice, dialect, "content"))
    except GrammarError:
        return False


def constraint(asked: Request, prompt: EnginePrompt, level: Any, is_gated: bool, answer_format: Any) -> Any:
    """Behind the gate it is for the answer alone, and otherwise for the whole turn. Raises `GrammarError`.

    `answer_format` is the client's own constraint, or None. A call that is not forced stays an alternative to it.
    """
    if not has_grammar(prompt.dialect, "required"):
        return StructuredOutputsParams(json=call_schema(asked))
    tools = asked.offered
    if not asked.forced and level != ToolStrictLevel.PARAMETER:
        tools = [tool if tool["function"]["strict"] else _with_any_arguments(tool) for tool in tools]
    dialect, start = prompt.dialect, prompt.start
    if is_gated or prompt.place == "answer":
        dialect, start = _without_thinking(dialect), "content"
    if answer_format is not None and not asked.forced:
        calls = GrammarFormat(grammar=gbnf(tools, "required", dialect, start, asked.parallel))
        return _as_tag(OrFormat(elements=[calls, structured_outputs_to_format(answer_format)]))
    text = gbnf(tools, asked.tool_choice, dialect, start, asked.parallel)
    # vLLM lets only a structural tag match special tokens, but only its xgrammar backend takes one.
    if _has_special_markers(prompt.vocabulary, dialect):
        return _as_tag(GrammarFormat(grammar=text))
    return StructuredOutputsParams(grammar=text)


def is_grammar(params: Any) -> bool:
    """Whether a constraint is one grammar, with no alternative to it."""
    shape = loads(params.structural_tag).get("format", {}) if params.structural_tag else {}
    return bool(params.grammar) or shape.get("type") == "grammar"


def _as_tag(shape: Any) -> Any:
    return StructuredOutputsParams(structural_tag=StructuralTag(format=shape).model_dump_json())


@lru_cache(maxsize=256)
def _has_special_markers(vocabulary: Vocabulary, dialect: Dialect) -> bool:
    written = repr((dialect.think[:1], dialect.forms[:1]))
    return any(vocabulary.markers[token] in written for token in vocabulary.special)


@lru_cache(maxsize=256)
def _without_thinking(dialect: Dialect) -> Dialect:
    """It is one object, because grammars are cached by their dialect."""
    return evolve(dialect, think=())


def _with_any_arguments(tool: dict[str, Any]) -> dict[str, Any]:
    return tool | {"function": tool["function"] | {"parameters": {"type": "object", "additionalProperties": True}}}
