"""Every parser that vLLM and SGLang register reads one of our samples as we do. Run with `tests/formats/run-peers`.

The samples are written by `tests.rendering`, so this checks that they are the formats that the peers mean.
"""

import json
import re

import pytest

import pipeline
from tests.rendering import STYLES, tool

pytestmark = pytest.mark.peers

TOOLS = [tool("ping", host="string", n="integer"), tool("trace", to="string")]
CALLS = [("ping", {"host": "db1", "n": 2}), ("trace", {"to": "a b"})]

# For each sample: the names of its tool parsers in vLLM, and in SGLang.
CALL_PARSERS = {
    "apertus": ("apertus", "apertus2509"),
    "bare-json-list": ("xlam", ""),
    "beam": ("beam", "beam"),
    "cohere": ("cohere_command3 cohere_command4", "cohere_command4"),
    "deepseek-v3": ("deepseek_v3", "deepseekv3"),
    "deepseek-v3.1": ("deepseek_v31", "deepseekv31"),
    "deepseek-v3.2": ("deepseek_v32", "deepseekv32"),
    "deepseek-v4": ("deepseek_v4", "deepseekv4"),
    "deepseek-v4.1": ("deepseek_v41", "deepseekv41"),
    "dots": ("dots", "dots"),
    "ernie-4.5": ("ernie45", ""),
    "ernie-5.5": ("", "ernie55"),
    "functiongemma-quoted": ("functiongemma", ""),
    "gemma4": ("gemma4", "gemma4"),
    "gigachat-3": ("gigachat3", "gigachat3"),
    "gigachat-3.5": ("", "gigachat35 gigachat4"),
    "glm-4.5": ("glm45", "glm"),
    "glm-4.7": ("glm47", "glm47 flint"),
    "granite-20b": ("granite-20b-fc", ""),
    "granite-3": ("granite", ""),
    "granite-4": ("granite4", ""),
    "harmony": ("openai", "gpt-oss"),
    "hermes": ("hermes qwen3_json", "hermes qwen trinity"),
    "hunyuan-a13b": ("hunyuan_a13b", ""),
    "hunyuan-hy3": ("hy_v3", "hunyuan"),
    "hunyuan-hy4": ("hy_v4", ""),
    "inkling": ("inkling", "inkling inkling2"),
    "intern-s1": ("", "interns1"),
    "internlm": ("internlm", ""),
    "iquest": ("", "iquest_q1"),
    "jamba": ("jamba", ""),
    "k2-horizon": ("k2_horizon", "k2_horizon"),
    "kimi-k2": ("kimi_k2", "kimi_k2"),
    "kimi-k3": ("kimi_k3", "kimi_k3"),
    "laguna": ("poolside_v1", "poolside_v1"),
    "lfm2": ("lfm2", "lfm2"),
    "ling": ("ling3", "ling3"),
    "llama-4": ("llama4_pythonic", ""),
    "llama-json": ("llama3_json llama4_json", "llama3"),
    "llama-python": ("pythonic", "pythonic"),
    "longcat": ("longcat", ""),
    "mimo": ("mimo", "mimo"),
    "minicpm5": ("minicpm5", "minicpm5"),
    "minimax": ("minimax_m2", "minimax-m2"),
    "minimax-m3": ("minimax_m3", "minimax-m3"),
    "mistral-v13": ("mistral", "mistral"),
    "muse": ("muse muse_glimmer musespark1x", "muse"),
    "olmo3": ("olmo3", ""),
    "phi4": ("phi4_mini_json", ""),
    "plamo": ("plamo3", ""),
    "qwen3-xml": (
        "qwen3_coder qwen3_xml step3p5 step5",
        "qwen3_coder qwen4 step3p5 step5 nanbeige granite_toolcall_parser",
    ),
    "seed-oss": ("seed_oss", ""),
    "spark": ("", "spark25"),
    "step3": ("step3", "step3"),
    "xing": ("", "xing4_0"),
    "zaya": ("", "zyphra_xml"),
}
# For each way to write the reasoning "Plan." and the answer "Done.": its dialect, and its reasoning parsers.
REASONING_PARSERS = {
    "<think>Plan.</think>Done.": (
        "hermes",
        "deepseek_r1 deepseek_v3 deepseek_v4 deepseek_v41 poolside_v1 glm45 glm47 ling3 granite_thinking_parser holo2 "
        "hy_v3 kimi_k2 mimo minicpmv minimax_m2 nemotron_v3 olmo3 qwen3 step3 step3p5 step5",
        "deepseek-r1 deepseek-v3 deepseek-v4 deepseek-v41 dots glm45 ling3 hunyuan kimi_k2 mimo poolside_v1 qwen3 "
        "qwen3-thinking qwen4 minimax nanbeige step3 step3p5 step5 nemotron_3 granite_thinking_parser interns1 "
        "gigachat35 gigachat4 iquest_q1 flint xing4_0",
    ),
    "<think>\nPlan.\n</think>\n<answer>\nDone.\n</answer>": ("hunyuan-a13b", "hunyuan_a13b", ""),
    "<think>Plan.\n</think>\n<response>\nDone.\n</response>": ("ernie", "ernie45", ""),
    "Here is my thought process:Plan.Here is my response:Done.": ("granite", "granite", ""),
    "<think:ab12>Plan.</think:ab12>Done.": ("hunyuan", "hy_v4", ""),
    "<ernie:think>Plan.</ernie:think>Done.": ("ernie", "", "ernie55"),
    "<seed:think>Plan.</seed:think>Done.": ("seed-oss", "seed_oss", ""),
    "<mm:think>Plan.</mm:think>Done.": ("minimax-m3", "minimax_m3", "minimax-m3"),
    "<ifm|think>Plan.</ifm|think>Done.": ("k2-horizon", "k2_horizon", "k2_horizon"),
    "[THINK]Plan.[/THINK]Done.": ("mistral", "mistral", "mistral"),
    "◁think▷Plan.◁/think▷Done.": ("kimi", "", "kimi"),
    "<|open|>think<|sep|>Plan.<|close|>think<|sep|><|open|>response<|sep|>Done.<|close|>response<|sep|>": (
        "kimi",
        "kimi_k3",
        "kimi_k3",
    ),
    "<|channel>thought\nPlan.<channel|>Done.": ("gemma4", "gemma4", "gemma4"),
    "<|channel|>analysis<|message|>Plan.<|end|><|start|>assistant<|channel|>final<|message|>Done.": (
        "harmony",
        "openai_gptoss beam",
        "gpt-oss beam",
    ),
    "analysisPlan.assistantfinalDone.": ("harmony-stripped", "", "gpt-oss"),
    " to=self<|message|>Plan.<|eom|><|start|>assistant to=user<|message|>Done.": (
        "muse",
        "muse muse_glimmer musespark1x",
        "muse",
    ),
    "<|START_THINKING|>Plan.<|END_THINKING|><|START_TEXT|>Done.<|END_TEXT|>": (
        "cohere",
        "cohere_command3 cohere_command4",
        "cohere_command4",
    ),
    "<|inner_prefix|>Plan.<|inner_suffix|>Done.": ("apertus", "", "apertus2509"),
    "<|content_thinking|>Plan.<|end_message|><|message_model|><|content_text|>Done.<|end_message|>": (
        "inkling",
        "inkling",
        "inkling",
    ),
    "<|plamo:begin_think:plamo|>Plan.<|plamo:end_think:plamo|>Done.": ("plamo", "plamo3", ""),
}
# These have no format of their own: they read a template from the tokenizer, read token ids, or split nothing.
NO_FORMAT = {"hf", "response_template", "ergo", "minimax_m2_append_think", "minimax-append-think"}
# These parsers take one call a turn.
ONE_CALL = {"internlm", "gigachat3"}
# These expect the prompt to have opened the think block.
OPENED = {"step3", "qwen4", "gigachat4"}
# These need a package or a tokenizer that is not installed with the peers. Their samples are checked on our side only.
CANNOT_RUN = {("vllm", name) for name in ("beam", "cohere_command3", "cohere_command4", "openai", "openai_gptoss")}

PEERS = ("vllm", "sglang")


def named(parsers):
    return [(peer, name) for peer, names in zip(PEERS, parsers, strict=True) for name in names.split()]


def tokenizer_for(text):
    """One whose vocabulary has each byte, and the markers of this text. Parsers look their own markers up."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    made = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>")
    made.add_tokens(sorted(set(re.findall(r"\]<\]minimax\[>\[|<[^<>=\s]+>|\[/?[A-Z_]+\]", text))))
    made.add_tokens(["Ġ</", "</", "think"])  # Olmo's closer is spelt with these
    return made


def vllm_parse(text, tool_parser=None, reasoning_parser=None, vocabulary=""):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser.parser_manager import ParserManager

    tokenizer = tokenizer_for(text + vocabulary)
    request = ChatCompletionRequest(model="m", messages=[], **({"tools": TOOLS} if tool_parser else {}))
    thinking = {
        "enable_thinking": bool(reasoning_parser),
        "thinking": bool(reasoning_parser),
        "reasoning_effort": "high",
    }
    parser = ParserManager.get_parser(tool_parser, reasoning_parser, bool(tool_parser))(
        tokenizer, request.tools, chat_template_kwargs=thinking, model_config=None
    )
    ids = tokenizer.encode(text)
    reasoning, content, calls = parser.parse(text, request, enable_auto_tools=True, model_output_token_ids=ids)
    return reasoning, content, [(call.name, json.loads(call.arguments)) for call in calls or ()]


def peer_calls(peer, name, text, vocabulary):
    if peer == "vllm":
        return vllm_parse(text, tool_parser=name, vocabulary=vocabulary)[2]
    from sglang.srt.entrypoints.openai.protocol import Tool
    from sglang.srt.function_call.function_call_parser import FunctionCallParser

    _, calls = FunctionCallParser([Tool(**each) for each in TOOLS], name).parse_non_stream(text)
    return [(call.name, json.loads(call.parameters)) for call in calls]


def peer_texts(peer, name, text):
    text = text.removeprefix("<think>") if name in OPENED else text
    if peer == "vllm":
        vocabulary = "" if name == "hy_v4" else "<think><tool_call></tool_call><assistant>[TOOL_CALLS]"
        return vllm_parse(text, reasoning_parser=name, vocabulary=vocabulary)[:2]
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    return ReasoningParser(name, force_reasoning=name in OPENED or None).parse_non_stream(text)


def test_every_parser_of_the_peers_has_a_sample():
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    for samples, registered in (
        (CALL_PARSERS, (ToolParserManager.list_registered(), FunctionCallParser.ToolCallParserEnum)),
        (REASONING_PARSERS, (ReasoningParserManager.list_registered(), ReasoningParser.DetectorMap)),
    ):
        listed = {each for parsers in samples.values() for each in named(parsers[-2:])}
        assert listed == set(named([" ".join(set(names) - NO_FORMAT) for names in registered]))


@pytest.mark.parametrize(
    ("sample", "peer", "name"), [(sample, *each) for sample, names in CALL_PARSERS.items() for each in named(names)]
)
def test_the_peer_reads_the_calls_that_we_read(sample, peer, name):
    style, calls = STYLES[sample], CALLS[:1] if name in ONE_CALL else CALLS
    text = style.calls(calls) + "<|call|>" * (sample == "harmony")
    for dialect in style.dialects:
        message = pipeline.parse(text, tools=TOOLS, dialect=dialect)
        assert [(call.name, json.loads(call.arguments)) for call in message.tool_calls] == calls
    if (peer, name) in CANNOT_RUN:
        pytest.skip("the peer's parser cannot run here")
    assert peer_calls(peer, name, text, style.turn("", calls)) == calls


@pytest.mark.parametrize(
    ("peer", "name", "text"),
    [(*each, text) for text, (_, *names) in REASONING_PARSERS.items() for each in named(names)],
)
def test_the_peer_splits_reasoning_where_we_do(peer, name, text):
    message = pipeline.parse(text, dialect=REASONING_PARSERS[text][0], start="content")
    assert (message.reasoning, message.content) == ("Plan.", "Done.")
    if (peer, name) in CANNOT_RUN:
        pytest.skip("the peer's parser cannot run here")
    assert [(each or "").strip() for each in peer_texts(peer, name, text)] == ["Plan.", "Done."]
