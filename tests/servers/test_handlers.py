"""The gateway before vLLM's and SGLang's real HTTP handlers, under each set of parser flags.

Run with tests/pipeline/vllm/run, and add `-s` for how many cases each side gets right.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.pipeline.gateway.loopback import UNBRAID, unused_port
from tests.servers import programs
from tests.servers.replies import CLIENT, ask

pytestmark = pytest.mark.vllm

CASES = [
    json.loads(line) for line in (Path(__file__).parents[1] / "cases/field-reports.jsonl").read_bytes().splitlines()
]
FLAGS = {
    "no parser": {},
    "reasoning parser": {"reasoning_parser": "qwen3"},
    "tool parser": {"tool_parser": "qwen3_coder"},
    "both parsers": {"reasoning_parser": "qwen3", "tool_parser": "qwen3_coder"},
}
QUESTION = [{"role": "user", "content": "Go."}]
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": SCHEMA}}]
CALL = "<tool_call>\n<function=tide>\n<parameter=port>\nOban\n</parameter>\n</function>\n</tool_call>"
MADE = [{"name": "tide", "arguments": {"port": "Oban"}}]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module", params=["vllm", "newest vllm", "sglang"])
def upstream(request):
    """The newest vLLM is in a folder of its own, beside the others that `run` has installed."""
    url, env = f"http://127.0.0.1:{(port := unused_port())}", dict(os.environ)
    if request.param == "newest vllm":
        folder = max(Path(sys.prefix).glob("vllm-*"), key=lambda each: [*map(int, each.name[5:].split("."))])
        env["PYTHONPATH"] = os.pathsep.join([str(folder), *filter(None, [env.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "tests.servers.scripted", request.param.split()[-1], "--port", str(port)]
    with programs.running(command, f"{url}/v1/models", env=env):
        yield f"{request.param} {CLIENT.get(f'{url}/installed').json()}", url


class Stack:
    def __init__(self, kind, flags, alone, gateway):
        self.kind, self.flags, self.alone, self.gateway = kind, flags, alone, gateway

    def ask(self, *outputs, url=None, **body):
        CLIENT.put(f"{self.alone}/script", json={"outputs": outputs}).raise_for_status()
        return ask(url or self.gateway, **{"messages": QUESTION, **body})

    def prompts(self):
        return CLIENT.get(f"{self.alone}/prompts").json()


@pytest.fixture(scope="module", params=FLAGS)
def stack(request, upstream):
    kind, url = upstream
    CLIENT.put(f"{url}/parsers", json=FLAGS[request.param]).raise_for_status()
    with programs.gateway(url) as gateway:
        yield Stack(kind, request.param, url, gateway)


def request_for(case):
    from tests.pipeline.vllm import tokenizer

    opens_itself = case["text"].lstrip().startswith("<think>")
    switches = {"enable_thinking": case["start"] == "reasoning" or opens_itself, "fresh": case["start"] != "reasoning"}
    switches["no_example"] = case["dialect"] not in ("qwen3-xml", "hermes")  # so the prompt does not show Qwen
    body = {"chat_template_kwargs": switches} | ({"tools": case["tools"]} if case["tools"] else {})
    return body | ({"max_tokens": len(tokenizer.load().encode(case["text"]))} if case["finish"] == "length" else {})


def right_parts(case, reply):
    """Blanks at the ends of a text do not count."""
    found = {"reasoning": reply.reasoning.strip(), "content": reply.content.strip(), "calls": reply.calls}
    wanted = {key: value if key == "calls" else value.strip() for key, value in case["expect"].items()}
    return {key for key in wanted if not reply.error and json.dumps(found[key]) == json.dumps(wanted[key])}


@both_ways
def test_the_field_cases_are_right_or_no_worse_than_alone(stack, stream):
    right, faults = Counter(), {}
    for case in CASES:
        alone, through = (
            stack.ask(case["text"], url=url, stream=stream, **request_for(case)) for url in (stack.alone, stack.gateway)
        )
        theirs, ours, everything = right_parts(case, alone), right_parts(case, through), set(case["expect"])
        right.update(alone=theirs == everything, gateway=ours == everything)
        if through.error and "calls" not in theirs and stack.flags != "no parser":
            continue  # an error is no worse than a wrong call
        if not ours >= (everything if stack.flags == "no parser" else theirs):
            faults[case["id"]] = through
    print(f"\n{stack.kind}, {stack.flags}, {stream=}: of {len(CASES)}, {dict(right)}")
    assert not list(faults), "\n".join(f"{name}: {reply}"[:300] for name, reply in faults.items())


@both_ways
@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "tide"}}], ids=["any", "one"])
def test_a_forced_call_after_reasoning(stack, stream, choice):
    reply = stack.ask(f"Hm.\n</think>\n\n{CALL}", tools=TOOLS, tool_choice=choice, stream=stream)
    assert (reply.error, reply.reasoning.strip(), reply.content, reply.calls) == (None, "Hm.", "", MADE)


@both_ways
def test_a_strict_tool_leaves_the_answer_free(stack, stream):
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    reply = stack.ask(f"Hm.\n</think>\n\nI will look.\n{CALL}", tools=tools, stream=stream)
    assert (reply.error, reply.reasoning.strip(), reply.content, reply.calls) == (None, "Hm.", "I will look.", MADE)


@both_ways
def test_a_stranded_call_is_asked_for_again(stack, stream):
    reply = stack.ask(f"Hm.\n{CALL}\n</think>\n\n", f"So.\n</think>\n\n{CALL}", tools=TOOLS, stream=stream)
    assert (reply.error, reply.calls) == (None, MADE)


@both_ways
def test_an_answer_in_a_response_format_is_no_call(stack, stream):
    answer, shape = json.dumps(MADE[0]), {"type": "json_object"}
    off = {"enable_thinking": False}
    reply = stack.ask(answer, tools=TOOLS, response_format=shape, chat_template_kwargs=off, stream=stream)
    assert (reply.error, reply.content, reply.calls) == (None, answer, [])


@both_ways
def test_a_stop_string_counts_only_in_the_answer(stack, stream):
    reply = stack.ask("Say END.\n</think>\n\nHello END there", stop=["END"], stream=stream)
    assert (reply.error, reply.reasoning.strip(), reply.content) == (None, "Say END.", "Hello ")


@both_ways
def test_hidden_reasoning_stays_hidden(stack, stream):
    reply = stack.ask("Secret.\n</think>\n\nHello.", include_reasoning=False, stream=stream)
    assert (reply.error, reply.reasoning, reply.content) == (None, "", "Hello.")


@both_ways
def test_half_a_turn_is_asked_for_again(stack, stream):
    twice = CALL.replace("</function>", "<parameter=port>\nLeith\n</parameter>\n</function>")
    reply = stack.ask(
        f"Hm.\n</think>\n\n{CALL}\n{twice}", f"So.\n</think>\n\n{CALL}\n{CALL}", tools=TOOLS, stream=stream
    )
    assert (reply.error, reply.calls, len(stack.prompts())) == (None, MADE * 2, 2)


@both_ways
@pytest.mark.parametrize("shown", [True, False], ids=["known family", "unknown family"])
def test_a_call_that_the_limit_has_cut_is_not_sent(stack, stream, shown):
    from tests.pipeline.vllm import tokenizer

    cut = f"Hm.\n</think>\n\n{CALL.removesuffix(CALL[-24:])}\n<parameter=dry_run>"
    asked = {"max_tokens": len(tokenizer.load().encode(cut)), "chat_template_kwargs": {"no_example": not shown}}
    reply = stack.ask(f"{cut}\ntrue\n</parameter>{CALL[-24:]}", tools=TOOLS, stream=stream, **asked)
    assert (reply.error, reply.calls, reply.finish) == (None, [], "length")


def test_tools_are_called_under_a_response_format(stack):
    asked = {"response_format": {"type": "json_object"}, "chat_template_kwargs": {"enable_thinking": False}}
    assert stack.ask(CALL, tools=TOOLS, **asked).calls == MADE


def test_an_effort_is_mapped_as_the_server_alone_maps_it(stack):
    prompts = []
    for url in (stack.alone, stack.gateway):
        assert stack.ask("Hm.\n</think>\n\nHello.", url=url, reasoning_effort="high").error is None
        prompts += stack.prompts()
    assert prompts[0] == prompts[1] and ("Effort: low" if "vllm" in stack.kind else "Effort: high") in prompts[0]


def test_a_prefilled_answer_goes_on_as_an_answer(stack):
    messages = [*QUESTION, {"role": "assistant", "content": "The tide is"}]
    CLIENT.put(f"{stack.alone}/script", json={"outputs": [" high."]})
    reply = CLIENT.post(f"{stack.gateway}/v1/messages", json={"model": "m", "max_tokens": 9, "messages": messages})
    assert [(block["type"], block.get("text", "").strip()) for block in reply.json()["content"]] == [("text", "high.")]
    assert stack.prompts()[-1].endswith("The tide is")


def test_the_doctor_finds_nothing_to_change(stack):
    """The model is asked twice for one token, then for the grammar's word, then for calls."""
    thought, call = "Hm.\n</think>", CALL.replace("tide", "get_weather").replace("port", "city")
    word = f"{thought}quince" if "reasoning_parser" in FLAGS[stack.flags] else "quince"
    CLIENT.put(f"{stack.alone}/script", json={"outputs": ["Hm", "Hm", word, f"{thought}\n\n{call}"]})
    result = subprocess.run([*UNBRAID, "doctor", "--upstream", stack.alone], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("through the gateway: a valid call\n") == 2
