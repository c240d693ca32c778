"""vLLM's own chat and Responses servers, with a script in place of the model.

All else is real: the plugin's entry point, the chat template, the request's validation, the structured-output manager
with its masks, the stop check and the detokenizer.
"""

import asyncio
import inspect
import json
from functools import cache

from msgspec import msgpack
from vllm.config import DeviceConfig, StructuredOutputsConfig, VllmConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
from vllm.entrypoints.openai.models.protocol import BaseModelPath
from vllm.entrypoints.openai.models.serving import OpenAIServingModels
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.serving import OpenAIServingResponses
from vllm.exceptions import VLLMValidationError
from vllm.renderers.online_renderer import OnlineRenderer
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.engine.output_processor import OutputProcessor
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from tests.servers.replies import Reply, joined

MODEL = "m"
# `example` is how the system prompt shows a call, and `ending` how the prompt leaves the model.
TEMPLATE = (
    "{% if tools %}<|im_start|>system\n# Tools\n<tools>\n{{ tools | tojson }}\n</tools>\n"
    "{{ example }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{{ ending }}"
)
ENDINGS = {"reasoning": "<think>\n", "content": "<think>\n\n</think>\n\n", "fresh": ""}
_LOOP = asyncio.new_event_loop()


class Refused(Exception):
    """The mask did not allow the script's next token. The argument is the text before that token."""


@cache
def model_config(folder, tokenizer_mode):
    """Making `EngineArgs` is what loads vLLM's plugins."""
    return EngineArgs(model=folder, tokenizer_mode=tokenizer_mode).create_model_config()


def _sent(value):
    """As the engine's process gets it."""
    return msgpack.decode(msgpack.encode(value), type=type(value))


def _made(kind, *args, **flags):
    """Each version is given the flags that it has."""
    taken = inspect.signature(kind).parameters
    return kind(*args, **{name: flag for name, flag in flags.items() if name in taken})


class Engine:
    errored = False

    def __init__(self, folder, reasoning_parser, backend, tokenizer_mode="auto"):
        self.model_config = model_config(folder, tokenizer_mode)
        self.vllm_config = VllmConfig(
            model_config=self.model_config,
            device_config=DeviceConfig("cpu"),
            structured_outputs_config=StructuredOutputsConfig(backend=backend, reasoning_parser=reasoning_parser),
        )
        self.input_processor = InputProcessor(self.vllm_config)
        self.renderer = self.input_processor.renderer
        self.tokenizer = self.renderer.tokenizer
        self.manager = StructuredOutputManager(self.vllm_config)
        self.write = None  # from a prompt to the model's output, as text or ids, and how many tokens come in a step
        self.wrong_drafts = []  # proposed before each step, and taken back
        self.masked = []  # for each token of the last output, whether a grammar narrowed the choice

    def check_admission(self, count):
        """There is always room."""

    async def generate(self, prompt, params, request_id, reasoning_ended=None, reasoning_parser_kwargs=None, **_):
        core = self.input_processor.process_inputs(request_id, prompt, params, ("generate",))
        core.reasoning_ended, core.reasoning_parser_kwargs = reasoning_ended, _sent(reasoning_parser_kwargs)
        self.input_processor.assign_request_id(core)
        core.sampling_params = _sent(core.sampling_params)  # which is when it takes in the model's own stop tokens
        request, outputs = (
            Request.from_engine_core_request(core, None),
            _made(OutputProcessor, self.tokenizer, log_stats=False, collect_stats=False),
        )
        text = self.tokenizer.decode(core.prompt_token_ids)
        outputs.add_request(core, text)
        written, size = self.write(text)
        ids = self.tokenizer.encode(written, add_special_tokens=False) if isinstance(written, str) else written
        is_ended = ids and ids[-1] in core.sampling_params.all_stop_token_ids
        script = ids if is_ended else [*ids, self.tokenizer.eos_token_id]
        self.manager.grammar_init(request)
        while request.use_structured_output and not request.structured_output_request.is_grammar_ready:
            await asyncio.sleep(0.002)
        self.masked = []
        for start in range(0, len(script), size):
            new = self._step(request, script[start : start + size])
            step = EngineCoreOutput(core.request_id, new, finish_reason=request.get_finished_reason())
            for output in outputs.process_outputs([step]).request_outputs:
                yield output
                if output.finished:
                    return
        raise AssertionError("the script ran out before the request finished")

    def _step(self, request, tokens):
        """One token is sampled under its mask. Several are drafts, which the manager checks."""
        if request.use_structured_output:
            self._allowed(request, self.wrong_drafts)
            row = self.manager.grammar_bitmask({"": request}, [""], {})[0]
            self.masked.append(bool((row != -1).any()))
            allowed = self._allowed(request, tokens) if row[tokens[0] // 32] >> tokens[0] % 32 & 1 else []
            if allowed != tokens:
                raise Refused(self.tokenizer.decode([*request.output_token_ids, *allowed]))
        new = []
        for token in tokens:
            new.append(token)
            request.append_output_token_ids(token)
            if check_stop(request, self.model_config.max_model_len):
                break
        assert self.manager.accept_tokens(request, new)
        return new

    def _allowed(self, request, drafts):
        """Since 0.34 the manager keeps the first draft that it refuses, so one more is added and the last left out."""
        if hasattr(self.manager, "validate_tokens"):
            return self.manager.validate_tokens(request, drafts)
        return self.manager.trim_spec_tokens(request, [*drafts, 0])[:-1]


class Server:
    def __init__(
        self,
        folder,
        reasoning_parser="unbraid",
        tool_parser="unbraid",
        backend="auto",
        tokenizer_mode="auto",
        **more_flags,
    ):
        self.engine = engine = Engine(folder, reasoning_parser, backend, tokenizer_mode)
        flags = {
            "reasoning_parser": reasoning_parser,
            "tool_parser": tool_parser,
            "enable_auto_tools": bool(tool_parser),
            "chat_template": None,
            "chat_template_content_format": "auto",
            "request_logger": None,
            **more_flags,
        }
        self.models = models = OpenAIServingModels(engine, [BaseModelPath(MODEL, folder)])
        self.renderer = renderer = _made(OnlineRenderer, engine.model_config, engine.renderer, **flags)
        self.chat_handler = _made(OpenAIServingChat, engine, models, "assistant", online_renderer=renderer, **flags)
        self._responses = _made(OpenAIServingResponses, engine, models, renderer, **flags)

    def encode(self, text):
        return self.engine.tokenizer.encode(text, add_special_tokens=False)

    def _prepare(self, output, size, start, example, body):
        self.engine.write = lambda prompt: (output, size or 1)
        extra = {"ending": ENDINGS.get(start, start), "example": example, **body.pop("chat_template_kwargs", {})}
        settings = {} if start is None else {"chat_template_kwargs": extra}  # Mistral's tokenizers take none
        return {"model": MODEL, "stream": size is not None, **settings, **body}

    def _ask(self, create, request):
        async def ask():
            reply = await create(request)
            return [event async for event in reply] if hasattr(reply, "__aiter__") else reply.model_dump()

        return _LOOP.run_until_complete(ask())

    def chat(self, output, size=None, start="reasoning", example="", **body):
        """What a client gets when the model writes `output`, `size` tokens a delta or, with None, not streamed."""
        body = {"messages": [{"role": "user", "content": "Go."}], **self._prepare(output, size, start, example, body)}
        try:
            reply = self._ask(self.chat_handler.create_chat_completion, ChatCompletionRequest(**body))
        except (Refused, VLLMValidationError):
            raise
        except Exception as error:  # which vLLM's routes make a status 500
            return Reply(error=repr(error))
        return joined([reply] if size is None else [json.loads(event.removeprefix("data: ")) for event in reply[:-1]])

    def respond(self, output, size=None, start="reasoning", example="", **body):
        """The output items of the Responses API."""
        body = {"input": "Go.", "store": False, **self._prepare(output, size, start, example, body)}
        reply = self._ask(self._responses.create_responses, ResponsesRequest(**body))
        if size is None:
            return reply["output"]
        return [event.item.model_dump() for event in reply if event.type == "response.output_item.done"]
