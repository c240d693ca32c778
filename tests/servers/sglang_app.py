"""SGLang's own application, with a stand-in for the manager that talks to its scheduler. No grammar is enforced."""

import asyncio
import sys
import uuid
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest.mock import MagicMock

from transformers import AutoConfig, AutoTokenizer

# What SGLang imports for images, sound and weights.
_UNUSED = """
torchvision torchvision.transforms torchvision.transforms.functional sglang.srt.multimodal.exact_gpu_image_preprocess
soundfile gguf compressed_tensors compressed_tensors.config compressed_tensors.quantization
"""
sys.modules.update({name: MagicMock(__path__=[], __spec__=ModuleSpec(name, None)) for name in _UNUSED.split()})

from sglang.srt.entrypoints import http_server  # noqa: E402
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat  # noqa: E402
from sglang.srt.runtime_context import get_context  # noqa: E402


class Manager:
    served_model_name = "m"
    server_args = mm_processor = None
    request_logger = SimpleNamespace(log_requests=False)

    def __init__(self, folder, script):
        self.model_path, self._script, self.flags = folder, script, {}
        self.tokenizer, config = AutoTokenizer.from_pretrained(folder), AutoConfig.from_pretrained(folder)
        self.processor = None
        self.model_config = SimpleNamespace(
            hf_config=config,
            context_len=config.max_position_embeddings,
            vocab_size=config.vocab_size,
            is_multimodal=False,
            get_default_sampling_params=dict,
        )

    def config_value(self, name):
        return self.flags.get(name)

    def create_abort_task(self, request):
        """There is no scheduler to tell."""

    async def generate_request(self, request, raw_request):
        """A stream gives the text so far at each step. A whole reply is the last step alone."""
        prompt = request.input_ids or self.tokenizer.encode(request.text)
        output = self._script.answer(self.tokenizer.decode(prompt))
        ids = [*self.tokenizer.encode(output, add_special_tokens=False), self.tokenizer.eos_token_id]
        about = {"id": uuid.uuid4().hex, "prompt_tokens": len(prompt), "weight_version": "default"}
        for end in range(1, len(ids) + 1):
            text, finish = self._step(ids[:end], request.sampling_params)
            if finish or (request.stream and end % self._script.size == 0 and not text.endswith("\ufffd")):
                counts = {"completion_tokens": end, "finish_reason": finish}
                yield {"text": text, "output_ids": ids[:end], "meta_info": about | counts}
                await asyncio.sleep(0)
            if finish:
                return

    def _step(self, ids, sampling):
        has_ended = ids[-1] == self.tokenizer.eos_token_id
        text = self.tokenizer.decode(ids[: len(ids) - has_ended], skip_special_tokens=sampling["skip_special_tokens"])
        stops = sampling.get("stop") or []
        for stop in [stops] if isinstance(stops, str) else stops:
            if stop in text:
                return text.partition(stop)[0], {"type": "stop", "matched": stop}
        if has_ended:
            return text, {"type": "stop", "matched": ids[-1]}
        return text, {"type": "length", "length": len(ids)} if len(ids) == sampling["max_new_tokens"] else None


def build(folder, script):
    """The application, and a function that starts it again with other parsers."""
    manager, templates, state = Manager(folder, script), http_server.TemplateManager(), http_server.app.state
    get_context().override_server_args(context_length=manager.model_config.context_len).install()
    templates.initialize_templates(manager, folder)
    http_server.set_global_state(SimpleNamespace(tokenizer_manager=manager, template_manager=templates))

    def restart(reasoning_parser, tool_parser):
        manager.flags = {"reasoning_parser": reasoning_parser, "tool_call_parser": tool_parser}
        state.openai_serving_chat = OpenAIServingChat(manager, templates)
        state.openai_serving_tokenize = http_server.OpenAIServingTokenize(manager, templates)
        state.openai_serving_detokenize = http_server.OpenAIServingDetokenize(manager)

    return http_server.app, restart
