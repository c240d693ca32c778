"""vLLM's `Parser`. The server makes one to adjust each request, and one for each choice of its reply."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall, FunctionCall
from vllm.exceptions import GenerationError, VLLMValidationError
from vllm.parser.abstract_parser import Parser
from vllm.utils.mistral import is_mistral_tokenizer

from pipeline.serving.chunks import marked_only
from pipeline.serving.history import text_of
from pipeline.tokens.roles import roles_of
from pipeline.tokens.template import with_auto
from pipeline.tokens.vocabulary import vocabulary_of
from pipeline.vllm.constraints import constrains_calls, constraint, has_grammar, is_grammar
from pipeline.vllm.gate import TOOL_NAMES
from pipeline.vllm.output import Ending, EngineOutput, MissingCall
from pipeline.vllm.prompt import EnginePrompt
from stages.events import ContentDelta, Event, ReasoningDelta, Step, ToolCall
from stages.keywords import OptionArguments
from stages.tools import Tools


class UnbraidParser(Parser):  # type: ignore[misc]
    always_adjust_request = True

    def __init__(self, tokenizer: Any, tools: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, tools, *args, **kwargs)
        self._vocabulary = vocabulary_of(tokenizer)
        self._prompt = EnginePrompt(tokenizer, ())
        # A template with this switch closes the think block itself when the switch is off.
        template = str(getattr(tokenizer, "chat_template", ""))
        thinks_unless_told = "enable_thinking" in template and "</think>" in template
        settings = given if (given := kwargs.get("chat_template_kwargs")) is not None else {}
        self._will_think = settings.get("enable_thinking", thinks_unless_told) is True
        with suppress(ValueError):  # which `adjust_request` reports
            # These settings are all that vLLM sends on to the gate, and the prompt is rendered from another copy.
            settings[TOOL_NAMES] = [tool.name for tool in Tools(tools).offered()]
        self._output: EngineOutput | None = None
        self._is_streaming = False
        self._ids: list[int] = []  # of that output

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        if prompt_token_ids is not self._prompt.ids:
            self._prompt = EnginePrompt(self.model_tokenizer, prompt_token_ids)

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        return EnginePrompt(self.model_tokenizer, input_ids).place == "answer"

    def adjust_request(self, request: Any) -> Any:
        # Some models' markers are special tokens. Mistral's tokenizer keeps its own anyway, and 0.33 garbles every
        # character of several tokens if it is told to.
        request.skip_special_tokens = is_mistral_tokenizer(self.model_tokenizer)
        if hasattr(request, "spaces_between_special_tokens"):
            request.spaces_between_special_tokens = False
        prompt, level = self._prompt, self.tool_strict_level
        try:
            tools = self._tools(request)
            is_gated = self._is_gated(tools, request)
            if constrains_calls(tools, prompt, level):
                request.structured_outputs = constraint(request, tools, prompt, level, is_gated)
                setattr(request, "response_format" if hasattr(request, "response_format") else "text", None)
        except ValueError as error:
            raise VLLMValidationError(f"unbraid: {error}", parameter="tools") from None
        request._grammar_from_parser = not is_gated  # vLLM's switch for binding from the first token
        return request

    def _is_gated(self, tools: Tools, request: Any) -> bool:
        """Whether the constraint waits for the end of the reasoning. If the model does not think, it never binds."""
        if self.reasoning_parser is None or not request.include_reasoning:
            return False
        if self._prompt.place == "fresh":  # only a grammar of ours has room for an optional think block
            return self._will_think and self._has_format(tools, request)
        return self._prompt.place == "reasoning"

    def _has_format(self, tools: Tools, request: Any) -> bool:
        """Whether the client gave the answer a format, before `adjust_request` or after it."""
        given = request.extract_structured_outputs()
        is_ours = given and is_grammar(given) and constrains_calls(tools, self._prompt, self.tool_strict_level)
        return bool(given and not is_ours and not tools.must_call)

    def parse(
        self,
        model_output: str,
        request: Any,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> tuple[str | None, str | None, list[Any] | None]:
        self._is_streaming = False
        step = Step(tuple(self._read(model_output, model_output_token_ids, request, is_last=True)))
        calls = [FunctionCall(id=call.id, name=call.name, arguments=call.arguments) for call in step.tool_calls]
        return step.reasoning or None, step.content or None, calls or None

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Any,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> Any:
        if prompt_token_ids and not self._is_streaming:
            self.set_prompt_token_ids(prompt_token_ids)
        fields: dict[str, Any] = {}  # vLLM sends every field that was set, even an empty one
        for event in self._read(delta_text, delta_token_ids, request, finished):
            if type(event) is ContentDelta and event.text:
                fields["content"] = fields.get("content", "") + event.text
            elif type(event) is ReasoningDelta and request.include_reasoning:
                fields["reasoning"] = fields.get("reasoning", "") + event.text
            elif type(event) is ToolCall:
                fields.setdefault("tool_calls", []).append(_delta(event))
        return DeltaMessage(**fields) if fields else None

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        return self._output.labels.count_reasoning() if self._output else 0

    def _read(self, text: str, ids: Sequence[int], request: Any, is_last: bool) -> Sequence[Event]:
        if self._output is None or not self._is_streaming:
            tools = self._tools(request)
            self._output, self._ids = EngineOutput(self._vocabulary, tools, self._options(tools, request)), []
        self._is_streaming = not is_last
        self._ids += ids
        try:
            return self._output.read(text, ids, self._ending(text, request) if is_last else None)
        except MissingCall as error:
            raise GenerationError(str(error)) from None  # a 500, which clients retry

    def _tools(self, request: Any) -> Tools:
        return Tools(request.tools, self._tool_choice(request))

    def _tool_choice(self, request: Any) -> Any:
        """Where a null `tool_choice` gets this far, vLLM drops every call."""
        return (self.tool_parser is not None and request.tool_choice) or "none"

    def _options(self, tools: Tools, request: Any) -> OptionArguments:
        prompt = self._prompt
        options: OptionArguments = {**prompt.options, "tools": request.tools, "quotable": _quotable(request)}
        options["tool_choice"] = self._tool_choice(request)
        is_json_call = tools.must_call and not has_grammar(prompt.dialect, "required")
        if not (is_json_call or self._has_format(tools, request)):
            return options
        # With no gate, JSON is written from the first token, even in a think block that the prompt opened.
        is_json_only = is_json_call or not constrains_calls(tools, prompt, self.tool_strict_level)
        start = "content" if is_json_only and not self._is_gated(tools, request) else prompt.start
        return {
            **options,
            "prompt": None,
            "start": start,
            "dialect": with_auto(prompt.dialect) if is_json_call else marked_only(prompt.dialect),
        }

    def _ending(self, text: str, request: Any) -> Ending:
        """vLLM does not say why an output ended, so this looks at its last tokens."""
        ids, stops = self._ids, [request.stop] if isinstance(request.stop, str) else request.stop or []
        if not ids:  # a caller that gives only text
            names = ("max_completion_tokens", "max_tokens", "max_output_tokens")
            budget = next(filter(None, map(request.model_dump(include=set(names)).get, names)), None)
            is_full = budget and len(self.model_tokenizer.encode(text, add_special_tokens=False)) >= budget
            return "ran out" if is_full else "stopped" if stops else "ended"
        roles = roles_of(self._vocabulary, self._prompt.template.own)
        has_ended = ids[-1] in roles.ends_if_last and not request.ignore_eos
        written = self._vocabulary.decode(ids[: len(ids) - has_ended]) if stops else ""
        if any(stop in written for stop in stops):
            return "stopped"
        is_stop_token = ids[-1] in (getattr(request, "stop_token_ids", None) or ())
        return "ended" if has_ended else "stopped" if is_stop_token else "ran out"


def _quotable(request: Any) -> list[str]:
    """What the user and the tools have said, in a request of either API."""
    said = getattr(request, "messages", None) or getattr(request, "input", "")
    if isinstance(said, str):
        return [said]
    items = [each if isinstance(each, dict) else each.model_dump() for each in said]
    bodies = [each.get("content") if each.get("role") in ("user", "tool") else each.get("output") for each in items]
    return [text_of({"content": body}) for body in bodies if isinstance(body, (str, list))]


def _delta(call: ToolCall) -> Any:
    function = DeltaFunctionCall(name=call.name, arguments=call.arguments)
    return DeltaToolCall(index=call.index, id=call.id, type="function", function=function)
