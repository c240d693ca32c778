"""vLLM's `Parser` over the inline runner. The server makes one for each choice of each request."""

from collections.abc import Sequence
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall, FunctionCall
from vllm.exceptions import VLLMValidationError
from vllm.logger import init_logger
from vllm.parser.abstract_parser import Parser
from vllm.sampling_params import StructuredOutputsParams
from vllm.tool_parsers.utils import get_function_tools

from pipeline import _inline as inline
from pipeline import grammar
from pipeline.vllm.formats import forced_dialect, served_dialect
from pipeline.vllm.tokens import Place, tokens_of
from stages.events import Note, ToolCall
from stages.options import OptionArguments, Options
from stages.spans import Reason

_logger = init_logger("vllm.unbraid")  # vLLM sets up only the loggers under its own
_LOST_CALLS = ("cut_off_call", "malformed_call", "stranded_call", "missing_call")


class UnbraidParser(Parser):  # type: ignore[misc]
    always_adjust_request = True

    def __init__(self, tokenizer: Any, tools: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, tools, *args, **kwargs)
        self._tokens = tokens_of(tokenizer, served_dialect())
        self._asked_to_think = (kwargs.get("chat_template_kwargs") or {}).get("enable_thinking") is True
        self._prompt: Sequence[int] = ()
        self._stream: inline.Parser | None = None
        self._last_token: int | None = None
        self._uncounted: list[str] = []  # reasoning
        self._counted = 0

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._prompt = prompt_token_ids

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        return self._tokens.place_after(input_ids) == "answer"

    def adjust_request(self, request: Any) -> Any:
        request.skip_special_tokens = False  # some models' markers are special tokens
        if hasattr(request, "spaces_between_special_tokens"):
            request.spaces_between_special_tokens = False
        try:
            options = self._options(request)
            if Options(**options).tools.must_call:
                self._force_call(request, options)
            elif self._place() == "fresh" and request.extract_structured_outputs() and not self._asked_to_think:
                # If the model does not think, the gate would open one token into an answer that was not constrained.
                request._grammar_from_parser = True
        except ValueError as error:
            raise VLLMValidationError(f"unbraid: {error}", parameter="tools") from None
        return request

    def _force_call(self, request: Any, options: OptionArguments) -> None:
        """Behind the gate the grammar is the calls alone. Where the gate cannot be used, it is the whole turn."""
        place = self._place()
        is_gated = place in ("reasoning", None) and self.reasoning_parser is not None and request.include_reasoning
        may_think = place != "answer" and not is_gated
        text = grammar.gbnf(
            options["tools"] or (),
            options["tool_choice"],
            forced_dialect(self._tokens.dialect, self._tokens.text(self._prompt), may_think),
            options["start"] if may_think else "content",
            parallel_tool_calls=request.parallel_tool_calls is not False,
        )
        request.structured_outputs = StructuredOutputsParams(grammar=text)
        request._grammar_from_parser = not is_gated  # vLLM's switch for constraining from the first token
        setattr(request, "response_format" if hasattr(request, "response_format") else "text", None)

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> tuple[str | None, str | None, list[Any] | None]:
        if model_output_token_ids:
            finish = self._finish_at(model_output_token_ids[-1], request)
        else:
            finish = self._finish_by_budget(model_output, request)
        message = inline.parse(model_output, finish=finish, **self._options(request))
        _log(message.notes)
        self._uncounted, self._counted = [message.reasoning], 0
        calls = [FunctionCall(id=call.id, name=call.name, arguments=call.arguments) for call in message.tool_calls]
        return message.reasoning or None, message.content or None, calls or None

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> Any:
        if self._stream is None:
            self._prompt = prompt_token_ids or self._prompt
            self._stream = inline.Parser(**self._options(request))
        if delta_token_ids:
            self._last_token = delta_token_ids[-1]
        if finished:
            step = self._stream.finish(self._finish_at(self._last_token, request), delta_text)
            self._stream = None
        else:
            step = self._stream.feed(delta_text)
        if not step.events:
            return None
        _log(step.notes)
        if reasoning := step.reasoning:
            self._uncounted.append(reasoning)
        fields = {
            "reasoning": request.include_reasoning and reasoning,
            "content": step.content,
            "tool_calls": [_delta(event) for event in step.events if type(event) is ToolCall],
        }
        # vLLM sends every field that was set, even an empty one.
        fields = {name: value for name, value in fields.items() if value}
        return DeltaMessage(**fields) if fields else None

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        """The reasoning so far, encoded again. vLLM may ask at every step."""
        if text := "".join(self._uncounted):
            self._counted += self._tokens.count(text)
        self._uncounted = []
        return min(self._counted, len(token_ids))

    def _place(self) -> Place | None:
        return self._tokens.place_after(self._prompt) if self._prompt else None

    def _options(self, request: Any) -> OptionArguments:
        offered = get_function_tools(request.tools or ()) if self.tool_parser is not None else ()
        functions = [getattr(tool, "function", tool) for tool in offered]  # the Responses API has no inner object
        choice, place = request.tool_choice, self._place()
        if not (choice is None or isinstance(choice, str)):
            name = getattr(getattr(choice, "function", choice), "name", None)
            choice = {"function": {"name": name}} if name else "auto"
        return {
            "tools": [{"function": {"name": each.name, "parameters": each.parameters}} for each in functions],
            "tool_choice": choice if choice and self.tool_parser is not None else "none",  # under null vLLM drops calls
            "dialect": self._tokens.dialect,
            "start": "unknown" if place is None else "reasoning" if place == "reasoning" else "content",
        }

    def _finish_at(self, last_token: int | None, request: Any) -> Reason:
        """Whatever else ends a stream cuts it off: the budget, a client's stop string or token, an abort."""
        has_ended = last_token is not None and not request.ignore_eos and self._tokens.ends_turn(last_token)
        return "stop" if has_ended else "length"

    def _finish_by_budget(self, text: str, request: Any) -> Reason:
        """For a caller that gives no token ids."""
        names = ("max_completion_tokens", "max_tokens", "max_output_tokens")
        budget = next(filter(None, map(request.model_dump(include=set(names)).get, names)), None)
        return "length" if request.stop or (budget and self._tokens.count(text) >= budget) else "stop"


def _delta(call: ToolCall) -> Any:
    function = DeltaFunctionCall(name=call.name, arguments=call.arguments)
    return DeltaToolCall(index=call.index, id=call.id, type="function", function=function)


def _log(notes: Sequence[Note]) -> None:
    """The model's text stays out of the log."""
    for note in notes:
        log = _logger.warning if note.kind in _LOST_CALLS else _logger.debug
        log("%s at character %d of the output", note.kind, note.offset)
