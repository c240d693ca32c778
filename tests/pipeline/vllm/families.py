"""The plugin against vLLM's own parsers, through vLLM's chat handler. `run --table` prints the result.

The cases are canitoolcall's fixtures and those in tests/cases. Each family's parsers are the ones that canitoolcall
names for the fixture's model. The tokenizer is SmolLM2's with the family's markers added, and the prompt is the
family's turn markers around a question. A case is right if its calls are, and its text is but for blanks at the ends.
"""

import json
import re
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from attrs import frozen
from canitoolcall.adapters.vllm import resolve_parsers
from canitoolcall.checks import canonical_arguments
from canitoolcall.fixtures import load_families, load_fixtures

from tests.pipeline.vllm import tokenizer

TEMPLATE = "{{ example }}{{ messages[0].content }}{{ ending }}"
DELIVERIES = {"whole": [None], "streamed": [1, 4]}
_PUBLISHED = load_families()
_CHATML = "<|im_start|>system\n# Tools\n<tools>\n</tools>\n{}<|im_end|>\n<|im_start|>user\n"
_XML = "<tool_call>\n<function=name>\n<parameter=key>\nvalue\n</parameter>\n</function>\n</tool_call>"
# A case in tests/cases that is in an older generation's format is read by that generation's parsers.
_OLDER = {
    "[TOOL_CALLS] [": "Mistral-7B-Instruct-v0.3",
    "function<｜tool▁sep｜>": "DeepSeek-V3",
    "▁sep": "DeepSeek-V3.1",
}
_LATER_MISTRAL = ("[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]")  # by which vLLM tells the generation of a tokenizer


@frozen
class Family:
    dialect: str  # as tests/cases names it
    model: str  # whose parsers read those cases
    before: str  # the question
    after: str
    assistant: str  # the generation prompt of a turn that may think
    opened: str = "<think>"
    closed: str = "<think></think>"


FAMILIES = {
    "qwen3-xml": Family(
        *("qwen3-xml", "Qwen3.5", _CHATML.format(_XML), "<|im_end|>\n", "<|im_start|>assistant\n"),
        *("<think>\n", "<think>\n\n</think>\n\n"),
    ),
    "qwen3-hermes": Family(
        *("hermes", "Qwen3", _CHATML.format('<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>')),
        *("<|im_end|>\n", "<|im_start|>assistant\n", "<think>\n", "<think>\n\n</think>\n\n"),
    ),
    "glm": Family("glm", "GLM-4.7", "[gMASK]<sop><|user|>", "", "<|assistant|>", closed="</think>"),
    "deepseek": Family("deepseek", "DeepSeek-V3.2", "<｜User｜>", "", "<｜Assistant｜>", closed="</think>"),
    "kimi": Family(
        "kimi", "Kimi-K2.6", "<|im_user|>user<|im_middle|>", "<|im_end|>", "<|im_assistant|>assistant<|im_middle|>"
    ),
    "gemma4": Family(
        *("gemma4", "gemma-4", "<|turn>user\n", "<turn|>\n", "<|turn>model\n"),
        *("<|channel>thought\n", "<|channel>thought\n<channel|>"),
    ),
    "llama": Family(
        *("llama", "Llama-3", "<|start_header_id|>user<|end_header_id|>\n\n", "<|eot_id|>"),
        *("<|start_header_id|>assistant<|end_header_id|>\n\n", "", ""),
    ),
    "mistral": Family("mistral", "Magistral", "<s>[INST]", "", "[/INST]", "[THINK]", ""),
}


@frozen
class Case:
    id: str
    model: str
    ending: str  # of the prompt
    thinking: bool | None
    tools: list
    text: str
    is_cut: bool
    expect: dict  # any of "reasoning", "content" and "calls"
    or_no_call: bool = False


def cases_of(name):
    return [*_fixtures(name), *_own_cases(FAMILIES[name])]


def _fixtures(name):
    prompts = {model.repo: model.default_generation_prompt for model in _PUBLISHED[name].reference_models}
    for each in load_fixtures():
        if each.family == name:
            expect = {"calls": []}
            if expected := each.expected:
                calls = [{"name": call.name, "arguments": call.arguments} for call in expected.tool_calls]
                expect = {"reasoning": expected.reasoning_content, "content": expected.content, "calls": calls}
            model = each.models[0]
            ending = prompts[model] if each.generation_prompt is None else each.generation_prompt
            is_cut = "truncated" in each.tags
            yield Case(each.id, model, ending, each.thinking, list(each.tools), each.raw_output, is_cut, expect)


def _own_cases(family):
    """A case that names no dialect belongs to Qwen if it has Qwen's markers."""
    for path in sorted((Path(__file__).parents[2] / "cases").glob("*.jsonl")):
        for case in map(json.loads, path.read_bytes().splitlines()):
            text, dialect = case["text"], case["dialect"]
            if dialect == "auto" and (found := re.search(r"<tool_call>\s*(<function=|\{)", text)):
                dialect = "hermes" if found[1] == "{" else "qwen3-xml"
            if dialect == family.dialect and case["start"] != "unknown":
                opens_itself = text.lstrip().startswith(family.opened.strip() or "\0")
                block = family.opened if case["start"] == "reasoning" else "" if opens_itself else family.closed
                model = next((model for sign, model in _OLDER.items() if sign in text), family.model)
                yield Case(
                    *(case["id"], model, family.assistant + block, block != family.closed, case["tools"], text),
                    *(case["finish"] == "length", case["expect"], case.get("or_no_call", False)),
                )


@cache
def _folder(name, left_out):
    """The markers that Qwen spells in pieces end in "=" or start with "</function" or "</parameter"."""
    markers = [each for each in _PUBLISHED[name].markers if not re.match("</?(function|parameter)", each)]
    markers = [each for each in markers if each not in left_out]
    ends = {stop for model in _PUBLISHED[name].reference_models for stop in model.stop_tokens}
    turns = re.findall(r"<[|｜][^<>]*[|｜]>|<\|turn>|\[/?INST]", FAMILIES[name].before + FAMILIES[name].assistant)
    folder = tempfile.TemporaryDirectory()
    tokenizer.save(folder.name, TEMPLATE, markers, sorted({*ends, *turns}))
    return folder


@cache
def server_for(name, left_out=(), reasoning_parser="unbraid", tool_parser="unbraid"):
    from tests.pipeline.vllm.server import Server

    # Some of vLLM's parsers hold calls to a grammar by default, which would refuse the text of a damaged case.
    return Server(_folder(name, left_out).name, reasoning_parser or "", tool_parser, tool_strict_level="auto")


def reply_to(server, family, case, size, **body):
    body |= {"tools": case.tools} if case.tools else {}
    body |= {"max_completion_tokens": len(server.encode(case.text))} if case.is_cut else {}
    switches = {} if case.thinking is None else {"enable_thinking": case.thinking, "thinking": case.thinking}
    return server.chat(
        case.text, size, family.after + case.ending, family.before, chat_template_kwargs=switches, **body
    )


def is_right(case, reply):
    if reply.error:
        return False
    if case.or_no_call and not reply.calls:
        return True
    found = {"reasoning": reply.reasoning.strip(), "content": reply.content.strip(), "calls": reply.calls}
    wanted = {key: value if key == "calls" else (value or "").strip() for key, value in case.expect.items()}
    return all(
        canonical_arguments(json.dumps(found[key])) == canonical_arguments(json.dumps(wanted[key])) for key in wanted
    )


def compare(name):
    """How many cases each side gets right in each delivery, and our replies where only vLLM's own parser is right."""
    counts, losses = Counter(), {}
    for case in cases_of(name):
        own = resolve_parsers(name, case.model).choice
        tokens = (name, _LATER_MISTRAL if case.model.endswith("v0.3") else ())
        servers = {"vLLM": server_for(*tokens, own.reasoning_parser, own.tool_parser), "unbraid": server_for(*tokens)}
        counts["Cases"] += 1
        for delivery, sizes in DELIVERIES.items():
            wrong = {}
            for side, server in servers.items():
                replies = (reply_to(server, FAMILIES[name], case, size) for size in sizes)
                wrong[side] = [reply for reply in replies if not is_right(case, reply)]
                counts[f"{side}, {delivery}"] += not wrong[side]
            if wrong["unbraid"] and not wrong["vLLM"]:
                losses[f"{case.id}, {delivery}"] = wrong["unbraid"][0]
    return counts, losses


def main():
    columns = ["Cases", *(f"{side}, {delivery}" for delivery in DELIVERIES for side in ("vLLM", "unbraid"))]
    print("| Family |", *(f"{column} |" for column in columns), "Only vLLM right |")
    print("|---|" + "---:|" * (len(columns) + 1))
    for name in [name for name in FAMILIES if name in sys.argv] or FAMILIES:
        counts, losses = compare(name)
        print(f"| {name} |", *(f"{counts[column]} |" for column in columns), f"{len(losses)} |", flush=True)
        for loss in losses.items():
            print("LOST", *loss, file=sys.stderr)


if __name__ == "__main__":
    main()
