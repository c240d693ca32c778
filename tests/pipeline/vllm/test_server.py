"""The plugin inside the real vLLM package. Run with tests/pipeline/vllm/run."""

import itertools
import json
import logging
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.pipeline.grammar.engine import WRITERS, hermes, tool, xml
from tests.pipeline.vllm import families, tokenizer

pytestmark = pytest.mark.vllm

CASES = [
    json.loads(line) for line in (Path(__file__).parents[2] / "cases/field-reports.jsonl").read_bytes().splitlines()
]
TOOLS = [tool("tide", ["port"], port={"type": "string"}, days={"type": "integer"}), tool("ping")]
ARGUMENTS = {"days": 2, "port": "Oban"}
CALL, MADE = xml("tide", ARGUMENTS), [{"name": "tide", "arguments": ARGUMENTS}]
THOUGHT = f"I could write <tool_call> or end with `</think>` here. A draft:\n{xml('ping', {})}\nNo, the other."
STRICT = [{**TOOLS[0], "function": TOOLS[0]["function"] | {"strict": True}}, TOOLS[1]]
EXAMPLE = xml("name", {"key": "value"})  # with which a prompt shows its family
BROKEN = '<tool_call>\n{"name": "tide", "arguments": {"port": Oban + 1}}\n</tool_call>'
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
        server.chat(output, **{"tools": TOOLS, "tool_choice": "required", **request})
    return refusal.value.args[0]


@every_delivery
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_field_case(server, case, size):
    budget = {"max_completion_tokens": len(server.encode(case["text"]))} if case["finish"] == "length" else {}
    tools = {"tools": case["tools"], "tool_choice": case["tool_choice"]} if case["tools"] else {}
    for start in ["reasoning"] if case["start"] == "reasoning" else ["content", "fresh"]:
        reply = server.chat(case["text"], size, start, **tools, **budget)
        assert not reply.error
        assert json.dumps({key: getattr(reply, key) for key in case["expect"]}) == json.dumps(case["expect"])


@every_delivery
def test_a_call_in_open_reasoning_is_real_only_if_the_model_ended_its_turn(server, size):
    output = f"Now.\n{CALL}"
    length = len(server.encode(output))
    ended = server.chat(output, size, tools=TOOLS, max_completion_tokens=length + 1, stop=["never"])
    assert (ended.reasoning, ended.calls, ended.finish) == ("Now.", MADE, "tool_calls")
    for more, cut in (
        ("", {"max_completion_tokens": length}),
        ("", {"max_completion_tokens": length + 1, "ignore_eos": True}),
        ("\nBut wait", {"stop": ["\nBut"]}),
        ("#", {"stop_token_ids": server.encode("#")}),
    ):
        reply = server.chat(output + more, size, tools=TOOLS, **cut)
        assert reply.calls == [], cut
        assert reply.reasoning.startswith(output)


@every_delivery
def test_no_budget_makes_a_call_of_part_of_one(server, size):
    output = f"Now.\n</think>\n\n{CALL}"
    whole = len(server.encode(output.removesuffix("\n</tool_call>")))
    for budget in range(1, whole):
        reply = server.chat(output, size, tools=TOOLS, max_completion_tokens=budget)
        assert (reply.calls, reply.content, reply.finish) == ([], "", "length"), budget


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
    reply = server.chat(output, size, example=write("name", {"key": "value"}), tools=TOOLS, tool_choice="required")
    assert (reply.reasoning, reply.content, reply.calls) == (THOUGHT, "", MADE)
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
    assert server.chat(CALL, 1, start, tools=TOOLS, tool_choice="required").calls == MADE


@pytest.mark.parametrize(
    ("flags", "start", "body"),
    [({}, "fresh", {}), ({}, "reasoning", {"include_reasoning": False}), ({"reasoning_parser": ""}, "reasoning", {})],
    ids=["the model opens the block", "reasoning is hidden", "no reasoning parser"],
)
def test_reasoning_stays_free_where_vllm_does_not_wait_for_its_end(serve, flags, start, body):
    server, thought = serve(**flags), "<think>\n" * (start == "fresh") + f"{THOUGHT}\n</think>"
    reply = server.chat(f"{thought}\n\n{CALL}", 1, start, tools=TOOLS, tool_choice="required", **body)
    assert (reply.reasoning, reply.content, reply.calls) == ("" if body else THOUGHT, "", MADE)
    assert refused_after(server, f"{thought}Hello", start=start, **body) == thought


def test_the_guidance_backend_takes_the_markers_spelt_out(serve):
    server = serve(backend="guidance")
    output = server.encode(f"{THOUGHT}\n</think>") + tokenizer.load(markers=False).encode(CALL)
    assert server.chat(output, 1, tools=TOOLS, tool_choice="required").calls == MADE


@pytest.mark.parametrize("start", ["reasoning", "content", "fresh"])
def test_a_response_format_binds_the_whole_answer(server, start):
    thought = "Plain <tool_call> text.\n</think>" * (start == "reasoning")
    body = {"start": start, "response_format": {"type": "json_object"}}
    assert server.chat(thought + '{"a": 1}', 1, **body).content == '{"a": 1}'
    assert refused_after(server, thought + "Hello", tool_choice="none", **body) == thought


@every_delivery
@pytest.mark.parametrize("choice", ["none", None])
def test_markup_stays_text_when_calls_are_off(server, choice, size):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

    is_auto = ChatCompletionRequest(messages=[], tools=TOOLS, tool_choice=choice).tool_choice == "auto"  # a later null
    reply = server.chat(CALL, size, "content", tools=TOOLS, tool_choice=choice)
    assert (reply.content, reply.calls) == (("", MADE) if is_auto else (CALL, []))


@every_delivery
def test_the_reasoning_parser_alone(serve, size):
    reply = serve(tool_parser=None).chat(f"Hm.\n</think>\n\n{CALL}", size)
    assert (reply.reasoning, reply.content) == ("Hm.", CALL)


@every_delivery
def test_reasoning_tokens_are_counted(server, size):
    usage = {"stream_options": {"include_usage": True}} if size else {}
    reply = server.chat("One two three\n</think>\n\nFour five.", size, **usage)
    assert reply.usage["completion_tokens_details"]["reasoning_tokens"] == 3


@every_delivery
@pytest.mark.parametrize("choice", ["auto", "required", {"type": "function", "name": "tide"}], ids=str)
def test_the_responses_api(server, choice, size):
    tools = [{"type": "function", **each["function"]} for each in TOOLS]
    thought, call = server.respond(f"{THOUGHT}\n</think>\n\n{CALL}", size, tools=tools, tool_choice=choice)
    assert thought["content"][0]["text"] == THOUGHT
    assert (call["name"], json.loads(call["arguments"])) == ("tide", ARGUMENTS)
    assert any(server.engine.masked) == (choice != "auto")


def test_a_call_that_cannot_be_forced_is_the_clients_error(server):
    from vllm.exceptions import VLLMValidationError

    with pytest.raises(VLLMValidationError, match=r"tool 'f': \$ref '#/a' points at nothing"):
        server.chat("", tools=[tool(a={"$ref": "#/a"})], tool_choice="required")


@every_delivery
def test_a_family_with_no_grammar_is_forced_in_plain_json(server, monkeypatch, size):
    monkeypatch.setenv("UNBRAID_DIALECT", "lfm2")
    call = json.dumps({"name": "tide", "arguments": {"port": "Oban", "days": 2}})
    assert server.chat(call, size, "fresh", tools=TOOLS, tool_choice="required").calls == MADE
    assert refused_after(server, "Hello", start="fresh") == ""


def spelt(text):
    """Its tokens if the model wrote the markers in pieces."""
    return tokenizer.load(markers=False).encode(text)


@every_delivery
@pytest.mark.parametrize("more", [{}, {"stop": ["a long stop string that holds the text back"]}], ids=["", "lagging"])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_closer_in_pieces_is_not_the_real_one(server, choice, more, size):
    thought = f"The file says:\n</think>\nDraft:\n{xml('ping', {})}\nNo, é."
    output = spelt(thought) + server.encode(f"\n</think>\n\n{CALL}")
    reply = server.chat(output, size, tools=TOOLS, tool_choice=choice, **more)
    assert (reply.reasoning, reply.content, reply.calls) == (thought, "", MADE)


@every_delivery
def test_a_closer_in_pieces_is_real_if_no_other_follows(server, size):
    reply = server.chat(spelt("Hm.\n</think>\n\nHello."), size)
    assert (reply.reasoning, reply.content) == ("Hm.", "Hello.")


@every_delivery
@pytest.mark.parametrize(
    "thought",
    [
        "The </think> tag ends it.",
        "It is `a</think>b` here.",
        "So:\n```\n</think>\n```\nYes.",
        xml("tide", {"port": "</think>"}) + "\n",
    ],
    ids=["sentence", "code span", "fence", "value"],
)
def test_the_gate_stays_shut_at_a_doubtful_closer(server, thought, size):
    thought += " And so on."
    reply = server.chat(f"{thought}</think>{CALL}", size, tools=TOOLS, tool_choice="required")
    assert (reply.reasoning, reply.calls) == (thought, MADE)
    assert refused_after(server, f"{thought}</think>Hello") == f"{thought}</think>"


@every_delivery
def test_a_turn_that_ends_in_reasoning_does_not_escape_a_forced_call(server, size):
    forced = {"tools": TOOLS, "tool_choice": "required"}
    for output in ("I would rather not.", f"So:\n{xml('tide', {'days': 2})}", f"So:\n{xml('other', {})}"):
        reply = server.chat(output, size, **forced)
        assert "requires a call" in reply.error and not reply.calls, output
    assert server.chat(f"So:\n{CALL}", size, **forced).calls == MADE
    assert server.chat("Let me think", size, max_completion_tokens=2, **forced).finish == "length"


@every_delivery
def test_a_turn_whose_only_call_failed_is_not_empty(server, size):
    for output, more, answer in (
        (f"Hm.</think>{BROKEN}", {}, BROKEN),
        ("Hm.</think><tool_call></tool_call>", {}, "<tool_call></tool_call>"),
        (f"Hm.\n{CALL}\n</think>\n\n", {}, CALL),
        (f"Hm.</think>{CALL}", {"stop": ["Oban"]}, CALL.partition("Oban")[0]),
    ):
        reply = server.chat(output, size, tools=TOOLS, **more)
        assert (reply.content.strip(), reply.calls, reply.finish) == (answer.strip(), [], "stop")


@every_delivery
def test_half_a_turn_is_never_returned_in_silence(server, size, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("vllm.unbraid"), "handlers", [caplog.handler])
    reply = server.chat(f"Hm.</think>Both.\n{CALL}\n{BROKEN}", size, tools=TOOLS)
    assert (reply.content, reply.calls) == (f"Both.\n{BROKEN}", MADE)
    assert "malformed_call" in caplog.text and "Oban" not in caplog.text
    reply = server.chat(f"Hm.</think>{BROKEN}\n{CALL}", size, tools=TOOLS)
    assert (reply.content, reply.calls) == (f"{BROKEN}\n{CALL}", [])
    tools = [{"type": "function", **each["function"]} for each in TOOLS]
    message, call = server.respond(f"{CALL}\n{BROKEN}", size, "content", tools=tools)
    assert (message["content"][0]["text"], call["name"]) == (BROKEN, "tide")


@every_delivery
def test_half_a_forced_turn_fails_whole(server, size):
    for calls in itertools.permutations([CALL, xml("tide", {"days": 2})]):
        reply = server.chat("So:\n" + "\n".join(calls), size, tools=TOOLS, tool_choice="required")
        assert "requires a call" in reply.error and not reply.calls, calls


@every_delivery
def test_one_call_is_returned_where_only_one_is_wanted(server, size):
    output, tools = f"{CALL}\n{xml('ping', {})}", [{"type": "function", **each["function"]} for each in TOOLS]
    for offered in (TOOLS, STRICT):
        assert server.chat(output, size, "content", EXAMPLE, tools=offered, parallel_tool_calls=False).calls == MADE
    items = server.respond(output, size, "content", tools=tools, parallel_tool_calls=False)
    assert [item["name"] for item in items] == ["tide"]


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("drafts", ["\n</think>\n\nHello", "```\n</think>", " `</think>` and"])
def test_drafts_that_the_engine_takes_back_do_not_move_the_gate(server, monkeypatch, drafts, size):
    monkeypatch.setattr(server.engine, "wrong_drafts", server.encode(drafts))
    thought = f"{THOUGHT}\n</think>"
    assert server.chat(f"{thought}\n\n{CALL}", size, tools=TOOLS, tool_choice="required").calls == MADE
    steps = range(0, len(server.encode(f"{thought}\n\n{CALL}")) + 1, size)
    assert server.engine.masked == [position >= len(server.encode(thought)) for position in steps]


@every_delivery
@pytest.mark.parametrize("start", ["reasoning", "content", "fresh"])
def test_a_strict_tool_binds_its_calls_and_nothing_else(server, start, size):
    thought = {"reasoning": f"{THOUGHT}\n</think>", "content": "", "fresh": f"<think>{THOUGHT}\n</think>"}[start]
    request = {"start": start, "example": EXAMPLE, "tools": STRICT, "tool_choice": "auto"}
    answer = "I could write <tool_call> here."
    reply = server.chat(f"{thought}{answer}\n{CALL}\n{xml('ping', {'any': 'key'})}", size, **request)
    assert (reply.content, reply.calls) == (answer, [*MADE, {"name": "ping", "arguments": {"any": "key"}}])
    assert server.chat(f"{thought}Hello.", size, **request).content == "Hello."
    assert refused_after(server, thought + xml("tide", {"days": 2}), **request).endswith("2\n</parameter>\n")


def test_the_strict_level_is_a_floor(serve):
    request = {"start": "content", "example": EXAMPLE, "tools": TOOLS, "tool_choice": "auto"}
    unknown, incomplete = xml("other", {}), xml("tide", {"days": 2})
    assert serve().chat(incomplete, **request).calls
    assert serve(tool_strict_level="function").chat(incomplete, **request).calls
    assert refused_after(serve(tool_strict_level="function"), unknown, **request).endswith("<function=")
    assert refused_after(serve(tool_strict_level="parameter"), incomplete, **request).endswith("</parameter>\n")


@every_delivery
def test_a_strict_tool_can_be_called_in_place_of_a_response_format(server, size):
    request = {"example": EXAMPLE, "tools": STRICT, "tool_choice": "auto", "response_format": {"type": "json_object"}}
    assert server.chat(f"Hm.</think>\n\n{CALL}", size, **request).calls == MADE
    assert server.chat('Hm.</think>{"a": 1}', size, **request).content == '{"a": 1}'
    assert refused_after(server, "Hm.</think>Hello", **request) == "Hm.</think>"


@every_delivery
@pytest.mark.parametrize("tools", [TOOLS, STRICT], ids=["plain", "strict"])
def test_an_answer_in_a_response_format_is_no_call(server, tools, size):
    answer, shape = json.dumps(MADE[0]), {"type": "json_object"}
    reply = server.chat(f"Hm.</think>{answer}", size, example=EXAMPLE, tools=tools, response_format=shape)
    assert (reply.content, reply.calls) == (answer, [])


@every_delivery
@pytest.mark.parametrize(("flags", "body"), [({}, {"include_reasoning": False}), ({"reasoning_parser": ""}, {})])
def test_a_response_format_that_binds_inside_the_think_block_is_the_answer(serve, flags, body, size):
    assert serve(**flags).chat('{"a": 1}', size, response_format={"type": "json_object"}, **body).content == '{"a": 1}'


@every_delivery
@pytest.mark.parametrize("said", [f"Explain:\n{CALL}", [{"type": "text", "text": CALL}]], ids=["text", "parts"])
def test_a_call_that_the_user_wrote_and_prose_follows_is_a_quotation(server, said, size):
    answer = f"{CALL}\nThis asks for the tides."
    assert server.chat(answer, size, "content", tools=TOOLS).calls == MADE
    reply = server.chat(answer, size, "content", tools=TOOLS, messages=[{"role": "user", "content": said}])
    assert (reply.content, reply.calls) == (answer, [])
    tools = [{"type": "function", **each["function"]} for each in TOOLS]
    items = server.respond(answer, size, "content", tools=tools, input=[{"role": "user", "content": CALL}])
    assert [item["type"] for item in items] == ["message"]


@every_delivery
def test_the_prompt_gives_the_family(server, size):
    mimo = "<tool_call><function=name><parameter=key>value</parameter></function></tool_call>"
    ports = [server.chat(CALL, size, "content", example, tools=TOOLS).calls[0] for example in (EXAMPLE, mimo)]
    assert [call["arguments"]["port"] for call in ports] == ["Oban", "\nOban\n"]


@pytest.mark.parametrize("choice", ["required", "auto"])
def test_a_constrained_call_may_be_written_in_special_tokens(tmp_path, choice):
    from tests.pipeline.vllm.server import TEMPLATE, Server

    server = Server(tokenizer.save(tmp_path, TEMPLATE, special=tokenizer.MARKERS))
    reply = server.chat(f"<think>Hm.</think>{CALL}", 1, "fresh", EXAMPLE, tools=STRICT, tool_choice=choice)
    assert (reply.reasoning, reply.calls) == ("Hm.", MADE) and any(server.engine.masked)
    tools = [{"type": "function", **each["function"]} for each in STRICT]
    [call] = server.respond(CALL, 1, "fresh", EXAMPLE, tools=tools, tool_choice=choice)
    assert call["name"] == "tide" and any(server.engine.masked)


@pytest.mark.parametrize("name", families.FAMILIES)
def test_no_case_is_right_only_with_vllms_own_parser(name):
    counts, losses = families.compare(name)
    assert counts["Cases"] > 30 and not losses


def test_flags_that_cannot_work_fail_at_the_start(server, monkeypatch):
    from vllm.parser.parser_manager import ParserManager

    for pair in (("hermes", "unbraid"), ("unbraid", "qwen3")):
        with pytest.raises(TypeError, match="cannot be paired"):
            ParserManager.get_parser(*pair, True)
    with pytest.raises(TypeError, match="its own HarmonyParser"):
        ParserManager.get_parser("unbraid", "unbraid", True, is_harmony=True)
    monkeypatch.setenv("UNBRAID_DIALECT", "qwen")
    with pytest.raises(ValueError, match="UNBRAID_DIALECT is 'qwen'"):
        ParserManager.get_parser("unbraid", "unbraid", True, tokenizer=server.engine.tokenizer)


def test_other_parsers_are_left_alone(serve):
    reply = serve(reasoning_parser="qwen3", tool_parser="qwen3_coder").chat(f"Hm.</think>{CALL}", tools=TOOLS)
    assert reply.calls == MADE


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


def start_up(before="", **env):
    """What a new process prints when it looks up another parser, and then each of ours."""
    code = f"""
import vllm
from vllm.parser.abstract_parser import Parser
from vllm.parser.parser_manager import ParserManager
from vllm.plugins import load_general_plugins
{before}
load_general_plugins()
print(ParserManager.get_parser("hermes", "qwen3", True).tool_parser_cls.__module__)
for flags in ("unbraid", None, True), (None, "unbraid"):
    try:
        print(ParserManager.get_parser(*flags).__name__)
    except SystemExit as refusal:
        print(refusal)
"""
    env = {**os.environ, "VLLM_TARGET_DEVICE": "cpu", "VLLM_LOGGING_STREAM": "ext://sys.stderr", **env}
    result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    other, *ours = result.stdout.splitlines()
    assert other == "vllm.tool_parsers.hermes_tool_parser" and len(ours) == 2 and ours[0] == ours[1]
    return ours[0]


@pytest.mark.parametrize("version", ["0.27.0", "0.32.0"])
def test_an_earlier_version_is_not_harmed_and_refuses_the_flags(version):
    """`run` installs these beside the tested ones."""
    refusal = start_up(PYTHONPATH=f"{sys.prefix}/vllm-{version}")
    assert f"cannot run in vLLM {version}, which lacks" in refusal and "unbraid serve" in refusal


def test_a_later_version_is_judged_by_its_hooks():
    assert start_up("vllm.__version__ = '1.4.0'") == "UnbraidParser"
    assert "lacks Parser.set_prompt_token_ids(prompt_token_ids)." in start_up("del Parser.set_prompt_token_ids")
    assert "lacks Parser.parse(model_output, " in start_up("Parser.parse = lambda self, text, request, why: None")
