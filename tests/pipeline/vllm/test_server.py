"""The plugin inside the real vLLM package. Run with tests/pipeline/vllm/run."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.pipeline.grammar.engine import WRITERS, hermes, tool, xml
from tests.pipeline.vllm import tokenizer

pytestmark = pytest.mark.vllm

CASES = [
    json.loads(line) for line in (Path(__file__).parents[2] / "cases/field-reports.jsonl").read_bytes().splitlines()
]
TOOLS = [tool("tide", ["port"], port={"type": "string"}, days={"type": "integer"}), tool("ping")]
ARGUMENTS = {"days": 2, "port": "Oban"}
CALL, MADE = xml("tide", ARGUMENTS), [{"name": "tide", "arguments": ARGUMENTS}]
THOUGHT = f"I could write <tool_call> or end with `</think>` here. A draft:\n{xml('ping', {})}\nNo, the other."
every_delivery = pytest.mark.parametrize("size", [None, 1, 4], ids=["whole", "one", "four"])


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    from tests.pipeline.vllm.server import TEMPLATE, Server

    folder = tokenizer.save(tmp_path_factory.mktemp("model"), TEMPLATE)
    return cache(lambda **flags: Server(folder, **flags))


@pytest.fixture
def server(serve):
    return serve()


def refused_after(server, output, **request):
    from tests.pipeline.vllm.server import Refused

    with pytest.raises(Refused) as refusal:
        server.chat(output, tools=TOOLS, **{"tool_choice": "required", **request})
    return refusal.value.args[0]


@every_delivery
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_field_case(server, case, size):
    budget = {"max_completion_tokens": len(server.encode(case["text"]))} if case["finish"] == "length" else {}
    tools = {"tools": case["tools"], "tool_choice": case["tool_choice"]} if case["tools"] else {}
    for start in ["reasoning"] if case["start"] == "reasoning" else ["content", "fresh"]:
        reply = server.chat(case["text"], size, start, **tools, **budget)
        assert json.dumps({key: reply[key] for key in case["expect"]}) == json.dumps(case["expect"])


@every_delivery
def test_a_call_in_open_reasoning_is_real_only_if_the_model_ended_its_turn(server, size):
    output = f"Now.\n{CALL}"
    length = len(server.encode(output))
    ended = server.chat(output, size, tools=TOOLS, max_completion_tokens=length + 1, stop=["never"])
    assert (ended["reasoning"], ended["calls"], ended["finish"]) == ("Now.", MADE, "tool_calls")
    for more, cut in (
        ("", {"max_completion_tokens": length}),
        ("", {"max_completion_tokens": length + 1, "ignore_eos": True}),
        ("\nBut wait", {"stop": ["\nBut"]}),
        ("#", {"stop_token_ids": server.encode("#")}),
    ):
        reply = server.chat(output + more, size, tools=TOOLS, **cut)
        assert reply["calls"] == [], cut
        assert reply["reasoning"].startswith(output)


@every_delivery
def test_no_budget_makes_a_call_of_part_of_one(server, size):
    output = f"Now.\n</think>\n\n{CALL}"
    whole = len(server.encode(output.removesuffix("\n</tool_call>")))
    for budget in range(1, whole):
        reply = server.chat(output, size, tools=TOOLS, max_completion_tokens=budget)
        assert (reply["calls"], reply["content"], reply["finish"]) == ([], "", "length"), budget


def test_without_token_ids_the_budget_decides(server):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser.parser_manager import ParserManager

    def calls(**body):
        parser = ParserManager.get_parser("unbraid", "unbraid", True)(server.engine.tokenizer)
        parser.set_prompt_token_ids(server.encode("<|im_start|>assistant\n<think>\n"))
        return parser.parse(CALL, ChatCompletionRequest(messages=[], tools=TOOLS, **body), True)[2]

    assert [call.name for call in calls(max_tokens=500)] == ["tide"]
    assert calls(max_tokens=len(server.encode(CALL))) is calls(stop=["x"]) is None


@every_delivery
@pytest.mark.parametrize("dialect", WRITERS)
def test_a_required_call_is_forced_from_the_closer_and_not_from_a_quoted_opener(server, dialect, size):
    write = WRITERS[dialect]
    output = f"{THOUGHT}\n</think>\n\n{write('tide', ARGUMENTS)}"
    reply = server.chat(output, size, example=write("name", {}), tools=TOOLS, tool_choice="required")
    assert (reply["reasoning"], reply["content"], reply["calls"]) == (THOUGHT, "", MADE)
    free = len(server.encode(f"{THOUGHT}\n</think>"))
    steps = range(0, len(server.encode(output)) + 1, size or 1)
    assert server.engine.masked == [position >= free for position in steps]


def test_what_a_forced_call_refuses(server):
    thought = f"{THOUGHT}\n</think>"
    assert refused_after(server, f"{thought}Hello") == thought
    assert refused_after(server, f"{thought}<think>") == thought
    assert refused_after(server, thought) == thought
    assert refused_after(server, thought + xml("tide", {"days": 2})).endswith("2\n</parameter>\n")
    assert refused_after(server, thought + xml("tide", [("days", 2), ("days", 3)])).endswith(">\n<parameter=")
    assert refused_after(server, thought + CALL + CALL, parallel_tool_calls=False) == thought + CALL
    named = {"type": "function", "function": {"name": "ping"}}
    assert refused_after(server, thought + CALL, tool_choice=named).endswith("</think><tool_call>\n<function=")
    assert refused_after(server, thought + CALL, example=hermes("name", {})) == thought + "<tool_call>\n"


@pytest.mark.parametrize("start", ["content", "fresh"])
def test_a_model_that_need_not_think_is_forced_from_its_first_token(server, start):
    assert refused_after(server, "Hello", start=start) == ""
    assert server.chat(CALL, 1, start, tools=TOOLS, tool_choice="required")["calls"] == MADE


@pytest.mark.parametrize(
    ("flags", "start", "body"),
    [({}, "fresh", {}), ({}, "reasoning", {"include_reasoning": False}), ({"reasoning_parser": ""}, "reasoning", {})],
    ids=["the model opens the block", "reasoning is hidden", "no reasoning parser"],
)
def test_reasoning_stays_free_where_vllm_does_not_wait_for_its_end(serve, flags, start, body):
    server, thought = serve(**flags), "<think>\n" * (start == "fresh") + f"{THOUGHT}\n</think>"
    reply = server.chat(f"{thought}\n\n{CALL}", 1, start, tools=TOOLS, tool_choice="required", **body)
    assert (reply["reasoning"], reply["content"], reply["calls"]) == ("" if body else THOUGHT, "", MADE)
    assert refused_after(server, f"{thought}Hello", start=start, **body) == thought


def test_the_guidance_backend_takes_the_markers_spelt_out(serve):
    server = serve(backend="guidance")
    output = server.encode(f"{THOUGHT}\n</think>") + tokenizer.load(markers=False).encode(CALL)
    assert server.chat(output, 1, tools=TOOLS, tool_choice="required")["calls"] == MADE


@pytest.mark.parametrize("start", ["reasoning", "content", "fresh"])
def test_a_response_format_binds_the_whole_answer(server, start):
    thought = "Plain <tool_call> text.\n</think>" * (start == "reasoning")
    body = {"start": start, "response_format": {"type": "json_object"}}
    assert server.chat(thought + '{"a": 1}', 1, **body)["content"] == '{"a": 1}'
    assert refused_after(server, thought + "Hello", tool_choice="none", **body) == thought


@every_delivery
@pytest.mark.parametrize("choice", ["none", None])
def test_markup_stays_text_when_calls_are_off(server, choice, size):
    reply = server.chat(CALL, size, "content", tools=TOOLS, tool_choice=choice)
    assert (reply["content"], reply["calls"]) == (CALL, [])


@every_delivery
def test_the_reasoning_parser_alone(serve, size):
    reply = serve(tool_parser=None).chat(f"Hm.\n</think>\n\n{CALL}", size)
    assert (reply["reasoning"], reply["content"]) == ("Hm.", CALL)


@every_delivery
def test_reasoning_tokens_are_counted(server, size):
    usage = {"stream_options": {"include_usage": True}} if size else {}
    reply = server.chat("One two three\n</think>\n\nFour five.", size, **usage)
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 3


@every_delivery
@pytest.mark.parametrize("choice", ["auto", "required", {"type": "function", "name": "tide"}], ids=str)
def test_the_responses_api(server, choice, size):
    tools = [{"type": "function", **each["function"]} for each in TOOLS]
    thought, call = server.respond(f"{THOUGHT}\n</think>\n\n{CALL}", size, tools=tools, tool_choice=choice)
    assert thought["content"][0]["text"] == THOUGHT
    assert (call["name"], json.loads(call["arguments"])) == ("tide", ARGUMENTS)
    assert any(server.engine.masked) == (choice != "auto")


def test_a_call_that_cannot_be_forced_is_the_clients_error(server, monkeypatch):
    from vllm.exceptions import VLLMValidationError

    with pytest.raises(VLLMValidationError, match=r"tool 'f': \$ref '#/a' points at nothing"):
        server.chat("", tools=[tool(a={"$ref": "#/a"})], tool_choice="required")
    monkeypatch.setenv("UNBRAID_DIALECT", "mistral")
    with pytest.raises(VLLMValidationError, match="no grammar for dialect 'mistral'"):
        server.chat("", tools=TOOLS, tool_choice="required")


def test_flags_that_cannot_work_fail_at_the_start(server, monkeypatch):
    from vllm.parser.parser_manager import ParserManager

    for pair in (("hermes", "unbraid"), ("unbraid", "qwen3")):
        with pytest.raises(TypeError, match="cannot be paired"):
            ParserManager.get_parser(*pair, True)
    with pytest.raises(TypeError, match="its own HarmonyParser"):
        ParserManager.get_parser("unbraid", "unbraid", True, is_harmony=True)
    monkeypatch.setenv("UNBRAID_DIALECT", "qwen")
    with pytest.raises(TypeError, match="UNBRAID_DIALECT is 'qwen'"):
        ParserManager.get_parser("unbraid", "unbraid", True, tokenizer=server.engine.tokenizer)


def test_other_parsers_are_left_alone(serve):
    reply = serve(reasoning_parser="qwen3", tool_parser="qwen3_coder").chat(f"Hm.</think>{CALL}", tools=TOOLS)
    assert reply["calls"] == MADE


def test_a_new_process_needs_only_the_three_flags():
    code = """
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_api_server_args
from vllm.utils.argparse_utils import FlexibleArgumentParser
flags = "--reasoning-parser unbraid --tool-call-parser unbraid --enable-auto-tool-choice"
validate_api_server_args(make_arg_parser(FlexibleArgumentParser()).parse_args(flags.split()))
"""
    on_cpu = {**os.environ, "VLLM_TARGET_DEVICE": "cpu"}
    result = subprocess.run([sys.executable, "-c", code], env=on_cpu, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
