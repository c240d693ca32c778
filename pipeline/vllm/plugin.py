"""What vLLM's two flags select.

vLLM joins a reasoning parser and a tool parser with a class that shows neither of them enough. In a stream the first is
not shown the request, so it cannot tell a call from a quotation, and the second is not shown the reasoning. Neither is
shown the last token of a whole reply, which says whether it was cut off. vLLM reads its own newer formats with one
`Parser` for both, but has no registry for those. So the two classes here stand for `UnbraidParser`, and `register`
wraps `ParserManager.get_parser` to put it in their place.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from vllm.parser.abstract_parser import DelegatingParser
from vllm.reasoning import ReasoningParser
from vllm.tool_parsers import ToolParser

from pipeline._inline import Parser
from pipeline.tokens.vocabulary import vocabulary_of
from pipeline.vllm.gate import TOOL_NAMES, Gate
from pipeline.vllm.parser import UnbraidParser
from pipeline.vllm.prompt import EnginePrompt, served_template
from stages.dialects import AUTO, Think
from stages.dialects.templates import spelt

_logger = logging.getLogger("vllm.unbraid")


class _Half:
    @staticmethod
    def unbraid_prepare(tokenizer: Any) -> None:
        """Do at start-up what would hold up every stream at the first request."""
        prompt = EnginePrompt(tokenizer, ())
        Parser(**prompt.options).finish()  # which compiles the dialect
        if prompt.template.description:
            _logger.info("%s", prompt.template.description)

    @staticmethod
    def unbraid_unify(joined: Any) -> type[UnbraidParser]:
        """The parser to use in place of the class that vLLM made of the two flags."""
        halves = (joined.reasoning_parser_cls, joined.tool_parser_cls)
        if not all(issubclass(half, _Half) for half in halves if half):
            raise TypeError(
                "unbraid reads reasoning and calls together, so it cannot be paired with another parser: "
                "pass --reasoning-parser unbraid --tool-call-parser unbraid"
            )
        if joined.parse_delta is not DelegatingParser.parse_delta:
            raise TypeError(f"vLLM reads this model with its own {joined.__name__}: leave out the unbraid flags")
        flags = {
            name: getattr(joined, name) for name in ("reasoning_parser_cls", "tool_parser_cls", "tool_strict_level")
        }
        return type(UnbraidParser.__name__, (UnbraidParser,), flags)


class ReasoningHalf(_Half, ReasoningParser):  # type: ignore[misc]
    """The engine makes one for each constrained request, and asks it when to switch the grammar on."""

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._tool_names = (kwargs.get("chat_template_kwargs") or {}).get(TOOL_NAMES, ())
        self._gate: Gate | None = None
        self._step = 0  # how many tokens of an announced step the next question is about

    @property
    def reasoning_start_str(self) -> str | None:
        """This and the next are what vLLM's thinking budget looks for and writes."""
        return next((spelt(think.opener) for think in self._thinks()), None)

    @property
    def reasoning_end_str(self) -> str | None:
        return next((spelt(think.closer[0]) for think in self._thinks()), None)

    def _thinks(self) -> list[Think]:
        """Of those that `auto` reads, the first is one whose closer is a token of this model."""
        thinks = served_template(self.model_tokenizer).dialect.think
        tokens = vocabulary_of(self.model_tokenizer).marker_tokens
        return sorted(thinks, key=lambda think: think in AUTO.think and think.closer[0] not in tokens)

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        return EnginePrompt(self.model_tokenizer, input_ids).place == "answer"

    def find_reasoning_end(self, token_ids: Sequence[int]) -> None:
        """Since 0.35 the engine shows a step's tokens here. Given no answer, it asks about each, the last first.

        Those questions name only one token as new, although all of the step may be drafts.
        """
        self._step = len(token_ids)

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        settled = len(input_ids) - max(len(list(delta_ids)), self._step)
        self._step = max(self._step - 1, 0)
        if self._gate is None:
            self._gate = Gate(EnginePrompt(self.model_tokenizer, input_ids[:settled]), self._tool_names)
        return self._gate.is_open(input_ids, settled)


class ToolHalf(_Half, ToolParser):  # type: ignore[misc]
    supports_required_and_named = False  # vLLM's word for forcing bare JSON in place of the model's own format
