"""The models that the benchmarks stand in for, each with the parsers that its peers' manuals name for it.

Their own tokenizers cannot be assumed to be at hand. So text is cut by SmolLM2's, with the model's markers added as
single tokens. gpt-oss is the exception: vLLM reads its ids and not its text, and its vocabulary comes with vLLM.
"""

import functools
import re
from dataclasses import dataclass, replace

THINK = ("<think>", "</think>")


@dataclass(frozen=True)
class Model:
    name: str
    repos: str  # a pattern for the names of the real models
    sign: str  # a pattern that only its output has
    markers: tuple[str, ...]
    vllm: tuple[str, str | None] | None  # --tool-call-parser and --reasoning-parser
    sglang: tuple[str, str | None] | None
    transformers: str | None = None  # a model type for which `transformers serve` ships a response template
    turn: str = "<|im_start|>assistant\n"  # how a prompt ends, before any think marker
    think: tuple[str, str] = THINK
    eos: str = "<|im_end|>"


_QWEN = (*THINK, "<tool_call>", "</tool_call>")
_GLM = (*_QWEN, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "<|assistant|>")
_V3 = (*THINK, *(f"<｜tool▁{each}｜>" for each in ("calls▁begin", "calls▁end", "call▁begin", "call▁end", "sep")))
_DSML = (*THINK, "｜DSML｜")
_DEEPSEEK = {"turn": "<｜Assistant｜>", "eos": "<｜end▁of▁sentence｜>"}
_K2 = ("calls_section_begin", "calls_section_end", "call_begin", "call_end", "call_argument_begin")
_MISTRAL = Model(
    "mistral", "stral", r"\[TOOL_CALLS\]|\[THINK\]", ("[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"),
    ("mistral", "mistral"), ("mistral", "mistral"), turn="[/INST]", think=("[THINK]", "[/THINK]"), eos="</s>",
)  # fmt: skip

# The first whose pattern fits is the one.
_MODELS = (
    Model("gpt-oss", "gpt-oss", r"<\|channel\|>|<\|message\|>", (), ("openai", "openai_gptoss"), ("gpt-oss", "gpt-oss"),
          turn="<|start|>assistant", think=("<|channel|>analysis<|message|>", "<|end|>"), eos="<|return|>"),
    Model("gemma4", "gemma-4", r"<\|tool_call>|<\|channel>|call:\w",
          ("<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>", "<|turn>", "<|tool_response>"),
          ("gemma4", "gemma4"), ("gemma4", "gemma4"), "gemma4",
          turn="<|turn>model\n", think=("<|channel>thought\n", "<channel|>"), eos="<turn|>"),
    Model("deepseek-v4.1", r"DeepSeek-V4\.1", "｜DSML｜ ", _DSML,
          ("deepseek_v41", "deepseek_v41"), ("deepseekv41", "deepseek-v41"), **_DEEPSEEK),
    Model("deepseek-v3.2", r"DeepSeek-V3\.2", "DSML｜function_calls", _DSML,
          ("deepseek_v32", "deepseek_v3"), ("deepseekv32", "deepseek-v3"), **_DEEPSEEK),
    Model("deepseek-v4", "DeepSeek-V4", "DSML", _DSML,
          ("deepseek_v4", "deepseek_v4"), ("deepseekv4", "deepseek-v4"), **_DEEPSEEK),
    Model("deepseek-v3", r"DeepSeek-(V3(?!\.)|R1)", "function<｜tool▁sep｜>", _V3,
          ("deepseek_v3", "deepseek_v3"), ("deepseekv3", "deepseek-v3"), **_DEEPSEEK),
    Model("deepseek-v3.1", r"DeepSeek-V3\.1", "tool▁call", _V3,
          ("deepseek_v31", "deepseek_v3"), ("deepseekv31", "deepseek-v3"), **_DEEPSEEK),
    Model("kimi-k3", "Kimi-K3", r"<\|open\|>", ("<|open|>", "<|close|>", "<|sep|>"),
          ("kimi_k3", "kimi_k3"), ("kimi_k3", "kimi_k3"), turn='<|open|>message role="assistant"<|sep|>',
          think=("<|open|>think<|sep|>", "<|close|>think<|sep|>"), eos="<|end_of_msg|>"),
    Model("kimi-k2", "Kimi-K2", r"<\|tool_call_begin\|>", (*THINK, *(f"<|tool_{each}|>" for each in _K2)),
          ("kimi_k2", "kimi_k2"), ("kimi_k2", "kimi_k2"), turn="<|im_assistant|>assistant<|im_middle|>"),
    Model("glm-4.5", r"GLM-4\.[56]", r"\n<arg_key>", _GLM, ("glm45", "glm45"), ("glm", "glm45"),
          turn="<|assistant|>", eos="<|user|>"),
    Model("glm-4.7", "GLM", "<arg_key>", _GLM, ("glm47", "glm47"), ("glm47", "glm45"),
          turn="<|assistant|>", eos="<|user|>"),
    Model("minimax-m2", "MiniMax-M2", "<minimax:", (*THINK, "<minimax:tool_call>", "</minimax:tool_call>"),
          ("minimax_m2", "minimax_m2"), ("minimax-m2", "minimax"), turn="]~b]ai\n", eos="[e~["),
    replace(_MISTRAL, name="mistral-v3", repos="Mistral-7B", sign=r"\[TOOL_CALLS\] ?[\[{]", markers=("[TOOL_CALLS]",),
            vllm=("mistral", None), sglang=("mistral", None)),
    _MISTRAL,
    Model("qwen3-xml", r"Qwen3(\.[5-9]|-Coder)", "<function=[^>]*>(?!{)|<parameter", _QWEN,
          ("qwen3_coder", "qwen3"), ("qwen3_coder", "qwen3"), "qwen3_5"),
    Model("hermes", r"Qwen3(?!-8B$)(?!5)", "</?tool_call>", _QWEN, ("hermes", "qwen3"), ("qwen", "qwen3"), "qwen3"),
    Model("xlam", "xLAM", "(?!)", (), ("xlam", None), None),
    # These were prompted to write a list of Python calls, or with no template, a bare JSON object.
    Model("python", r"Llama-4|Qwen3-8B$|Llama-3.1-8B-Instruct$|BitAgent|ToolACE|CoALM|watt", r"\[[\w.]+\(",
          (*THINK, "<|python_start|>", "<|python_end|>"), ("llama4_pythonic", "qwen3"), ("pythonic", "qwen3")),
    Model("json", "Llama-3|gemma|qwen35|carnice", r'\{"name"|<\|python_tag\|>', ("<|python_tag|>",),
          ("llama3_json", None), ("llama3", None), eos="<|eot_id|>"),
    Model("nemotron", "nemotron", "<TOOLCALL>", THINK, None, None),
)  # fmt: skip
MODELS = {model.name: model for model in _MODELS}


def model_named(repo: str) -> Model:
    return next(model for model in _MODELS if re.search(model.repos, repo, re.IGNORECASE))


def model_writing(text: str) -> Model:
    return next((model for model in _MODELS if re.search(model.sign, text)), MODELS["hermes"])


@functools.cache
def tokenizer(model: Model):
    if model.name == "gpt-oss":
        return _Harmony()
    from transformers import AutoTokenizer

    made = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    made.add_tokens(list(model.markers))  # added but not "special", as in Qwen's tokenizer
    made.add_special_tokens({"eos_token": model.eos})
    made.chat_template += "{% if false %}" + " ".join(model.markers) + "{% endif %}"  # transformers looks here
    made.model_max_length = 1 << 30
    return made


class _Harmony:
    """As much of a tokenizer as the parsers ask for."""

    def __init__(self):
        from openai_harmony import HarmonyEncodingName, load_harmony_encoding

        self._encoding = load_harmony_encoding(HarmonyEncodingName.HARMONY_GPT_OSS)
        self._special = {text: self.encode(text)[0] for text in self._encoding.special_tokens_set if "_" not in text}
        self.all_special_ids, self.eos_token_id = list(self._special.values()), self._special["<|return|>"]

    def encode(self, text, add_special_tokens=False):
        return self._encoding.encode(text, allowed_special="all")

    def decode(self, ids, **_):
        return self._encoding.decode(ids)

    def get_vocab(self):
        return self._special
