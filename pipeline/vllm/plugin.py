"""What vLLM's two flags select.

vLLM joins a reasoning parser and a tool parser with a class that shows neither of them enough. In a stream the first is
not shown the request, so it cannot tell a call from a quotation, and the second is not shown the reasoning. Neither is
shown the last token of a whole reply, which says whether it was cut off. vLLM reads its own newer formats with one
`Parser` for both, but has no registry for those. So the two classes here stand for `UnbraidParser`, and `install` wraps
`ParserManager.get_parser` to put it in their place.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, wraps
from typing import Any

from vllm.parser.abstract_parser import DelegatingParser
from vllm.parser.parser_manager import ParserManager
from vllm.reasoning import ReasoningParser, ReasoningParserManager
from vllm.tool_parsers import ToolParser, ToolParserManager

from pipeline.vllm.formats import served_dialect
from pipeline.vllm.gate import Gate
from pipeline.vllm.parser import UnbraidParser
from pipeline.vllm.tokens import tokens_of

NAME = "unbraid"


class UnbraidReasoningParser(ReasoningParser):  # type: ignore[misc]
    """The engine makes one for each constrained request, and asks it when to switch the grammar on."""

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        self._tokens = tokens_of(tokenizer, served_dialect())
        self._gate: Gate | None = None

    @property
    def reasoning_start_str(self) -> str | None:
        return next((think.opener for think in self._tokens.dialect.think), None)

    @property
    def reasoning_end_str(self) -> str | None:
        return next((think.closer[0] for think in self._tokens.dialect.think), None)

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        return self._tokens.place_after(input_ids) == "answer"

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        settled = len(input_ids) - len(list(delta_ids))
        if self._gate is None:
            self._gate = Gate(self._tokens, input_ids[:settled])
        return self._gate.has_ended(input_ids, settled)


class UnbraidToolParser(ToolParser):  # type: ignore[misc]
    supports_required_and_named = False  # vLLM's word for forcing bare JSON in place of the model's own format


@cache
def install() -> None:
    ReasoningParserManager.register_module(NAME, module=UnbraidReasoningParser)
    ToolParserManager.register_module(NAME, module=UnbraidToolParser)
    ParserManager.get_parser = staticmethod(_unifying(ParserManager.get_parser))


def _unifying(get_parser: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(get_parser)
    def get_unified_parser(*args: Any, **kwargs: Any) -> Any:
        joined = get_parser(*args, **kwargs)
        halves = {name: getattr(joined, name, None) for name in ("reasoning_parser_cls", "tool_parser_cls")}
        ours = {UnbraidReasoningParser, UnbraidToolParser}
        if ours.isdisjoint(halves.values()):
            return joined
        if not ours.issuperset(filter(None, halves.values())):
            raise TypeError(
                "unbraid reads reasoning and calls together, so it cannot be paired with another parser: "
                "pass --reasoning-parser unbraid --tool-call-parser unbraid"
            )
        if joined.parse_delta is not DelegatingParser.parse_delta:
            raise TypeError(f"vLLM reads this model with its own {joined.__name__}: leave out the unbraid flags")
        return type(UnbraidParser.__name__, (UnbraidParser,), halves)

    return get_unified_parser
