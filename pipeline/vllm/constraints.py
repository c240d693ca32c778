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
from stages.tools import Tools

_logger = init_logger("vllm.unbraid")
_PLAIN_TOOL = [{"type": "function", "function": {"name": "f"}}]
_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}


def constrains_calls(tools: Tools, prompt: EnginePrompt, level: Any) -> bool:
    """`level` is the server's `--tool-strict-level`, or None."""
    if tools.must_call or not any(tool.strict or level for tool in tools.offered()):
        return tools.must_call
    if prompt.shows_family and has_grammar(prompt.dialect, "auto"):
        return True
    _logger.warning_once("strict tools are not enforced: the prompt shows no family that has a grammar for them")
    return False


def has_grammar(dialect: Dialect, tool_choice: str) -> bool:
    try:
        return bool(gbnf(_PLAIN_TOOL, tool_choice, dialect, "content"))
    except GrammarError:
        return False


def constraint(request: Any, tools: Tools, prompt: EnginePrompt, level: Any, is_gated: bool) -> Any:
    """Behind the gate it is for the answer alone, and otherwise for the whole turn. Raises `GrammarError`.

    If the client has given the answer a format, a call that is not forced stays an alternative to it.
    """
    all_are_strict = tools.must_call or level == ToolStrictLevel.PARAMETER
    functions: list[dict[str, Any]] = [
        {"function": {"name": name, "parameters": parameters if is_strict or all_are_strict else _ANY_ARGUMENTS}}
        for name, parameters, is_strict in tools.offered()
    ]
    if not has_grammar(prompt.dialect, "required"):
        return StructuredOutputsParams(json=call_schema(Request(messages=[{}], tools=functions)))
    # Where text is free, a model that may not make its second call writes junk instead. vLLM drops that call anyway.
    parallel = request.parallel_tool_calls is not False or not tools.must_call
    dialect, start = prompt.dialect, prompt.start
    if is_gated or prompt.place == "answer":
        dialect, start = _without_thinking(dialect), "content"
    if not tools.must_call and (answer_format := request.extract_structured_outputs()) is not None:
        calls = GrammarFormat(grammar=gbnf(functions, "required", dialect, start, parallel))
        return _as_tag(OrFormat(elements=[calls, structured_outputs_to_format(answer_format)]))
    text = gbnf(functions, "required" if tools.must_call else "auto", dialect, start, parallel)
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
    written = repr((dialect.think[:1], dialect.forms[:1], dialect.headers[:1]))
    return any(vocabulary.markers[token] in written for token in vocabulary.special)


@lru_cache(maxsize=256)
def _without_thinking(dialect: Dialect) -> Dialect:
    """It is one object, because grammars are cached by their dialect."""
    return evolve(dialect, think=())
