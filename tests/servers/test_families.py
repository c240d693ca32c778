"""Real servers with real chat templates, and a `parrot` for a model. `run` installs them and runs these."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.learning.invented import WHOLE as INVENTED
from tests.learning.turns import written
from tests.pipeline.gateway.loopback import UNBRAID
from tests.rendering import STYLES, hermes, tool
from tests.servers import programs
from tests.servers.replies import CLIENT, ask

pytestmark = pytest.mark.llama

TEMPLATES = Path(os.environ.get("UNBRAID_TEMPLATES", ".cache/templates"), "llama.cpp")
TOOLS = [tool("order", ["n"], n="integer"), tool("refund", ["n"], n="integer")]
MADE = [{"name": "refund", "arguments": {"n": 8}}]
ASKED = {"messages": [{"role": "user", "content": "Go."}], "tools": TOOLS, "temperature": 0, "max_tokens": 40}
MESSAGES = ASKED | {"model": "m", "tools": [{"name": "refund", "input_schema": TOOLS[1]["function"]["parameters"]}]}
# For each: its template, how it writes a call, and whether it thinks first.
FAMILIES = {
    "gpt-oss": ("openai-gpt-oss-120b", "harmony", True),
    "kimi": ("moonshotai-Kimi-K2", "kimi-k2", False),
    "kimi-k3": ("Kimi-K3", "kimi-k3", True),
    "cohere": ("Cohere2MoE", "cohere", True),
    "mistral": ("Mistral-Small-3.2-24B-Instruct-2506", "mistral-v11", False),
    "ministral": ("mistralai-Ministral-3-14B-Reasoning-2512", "mistral-v13", False),
    "qwen": ("Qwen3.5-4B", "qwen3-xml", True),
}


def parrot(folder, *texts, template="{{ messages[0].content }}", special=()):
    from tests.servers.parrot import write

    return write(folder / "m.gguf", texts, template, special)


def parrot_of(family, folder, *others):
    name, style, thinks = FAMILIES[family]
    style, calls = STYLES[style], [("refund", {"n": 8})]
    text = style.turn("Hm.", calls) if thinks else style.calls(calls)
    text = text if family == "gpt-oss" else text.removeprefix(style.think[0])  # which the prompt has written
    special = [*re.findall(r"<\|\w+\|>|\[[A-Z_]+\]", text), "<|call|>", "<|return|>"]
    return parrot(folder, text, *others, template=(TEMPLATES / f"{name}.jinja").read_text(), special=special)


@contextmanager
def stack(family, folder, *others):
    with (
        programs.llama_server(parrot_of(family, folder, *others), "-c", "16384") as (url, _),
        programs.gateway(url) as gateway,
    ):
        yield url, gateway


def next_turn(gateway, messages, *beside):
    """Answer the reply's call as Claude Code does, and give that reply."""
    response = CLIENT.post(f"{gateway}/v1/messages", json=MESSAGES | {"messages": messages})
    assert response.status_code == 200, response.text
    reply = response.json()
    result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": "Done."}
    messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result, *beside]}]
    return reply


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_comes_through_and_so_does_the_next(family, tmp_path):
    with stack(family, tmp_path) as (_, gateway):
        for fields in ({}, {"stream": True}, {"tool_choice": "required"}):
            reply = ask(gateway, **ASKED | fields)
            assert (reply.error, reply.content, reply.calls) == (None, "", MADE)
        messages = [*ASKED["messages"]]
        calls = [next_turn(gateway, messages, {"type": "text", "text": "A reminder."})["content"][-1] for _ in range(3)]
    assert [call["input"] for call in calls] == [{"n": 8}] * 3 and len({call["id"] for call in calls}) == 3
    assert family != "kimi" or all(re.fullmatch(r"functions\.refund:\d", call["id"]) for call in calls)


@pytest.mark.parametrize("name", INVENTED)
def test_a_template_that_nobody_has_declared_gives_its_call_with_no_flag(name, tmp_path):
    template = INVENTED[name]
    _, text, (reasoning, _, _) = written(template, "Hm.", "", [("refund", {"n": 8})])
    text, special = re.sub(r"\s*(<\|[\w:]+\|>|@@over|⟦stop⟧)$", "", text), re.findall(r"<\|[\w:/]+\|>", text)
    model = parrot(tmp_path, text, template=template, special=special)
    with programs.llama_server(model) as (url, _), programs.gateway(url) as gateway:
        for fields in ({}, {"stream": True}):
            reply = ask(gateway, **ASKED | fields)
            assert (reply.error, reply.reasoning, reply.content, reply.calls) == (None, reasoning, "", MADE)
        said = subprocess.run([*UNBRAID, "doctor", "--upstream", url], capture_output=True, text=True).stdout
    assert "dialect: learnt from the chat template" in said


@pytest.mark.parametrize("name", ["heron", "ochre", "tundra", "wren"])
def test_a_model_that_never_saw_a_template_is_forced_to_call_in_its_form(name, tmp_path):
    (file := tmp_path / "t.jinja").write_text(INVENTED[name], "utf-8")
    forced = {"tools": [tool("refund", ["sure"], sure="boolean")], "tool_choice": "required", "max_tokens": 200}
    with programs.llama_server("smol", "--chat-template-file", file) as (url, _), programs.gateway(url) as gateway:
        for stream in (False, True):
            reply = ask(gateway, **ASKED | forced, parallel_tool_calls=False, stream=stream)
            assert [(call["name"], type(call["arguments"]["sure"])) for call in reply.calls] == [("refund", bool)], (
                reply
            )


@pytest.mark.parametrize("family", ["gpt-oss", "mistral"])
@pytest.mark.parametrize("fields", [{"logprobs": True}, {"thinking_budget_tokens": 999, "stream": True}])
def test_a_request_that_needs_the_chat_route_goes_to_the_servers_own_parser(family, fields, tmp_path):
    with stack(family, tmp_path) as (_, gateway):
        assert ask(gateway, **ASKED | fields).calls == MADE


def test_mistral_goes_on_after_an_image_in_a_result_and_ids_that_are_not_its_own(tmp_path):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
    made = {"type": "tool_use", "id": "toolu_0123456789", "name": "refund", "input": {"n": 1}}
    result = {"type": "tool_result", "tool_use_id": made["id"], "content": [image]}
    messages = [*ASKED["messages"], {"role": "assistant", "content": [made]}, {"role": "user", "content": [result]}]
    with stack("mistral", tmp_path) as (_, gateway):
        assert ["dropped_image" in next_turn(gateway, messages)["unbraid_notes"] for _ in range(2)] == [True, True]


def test_text_beside_a_result_keeps_qwens_reasoning_and_the_cache(tmp_path):
    with stack("qwen", tmp_path) as (_, gateway):
        messages = [*ASKED["messages"]]
        usages = [next_turn(gateway, messages, {"type": "text", "text": "A reminder."})["usage"] for _ in range(4)]
    *_, earlier, later = usages
    assert later["cache_read_input_tokens"] >= earlier["input_tokens"] + earlier["cache_read_input_tokens"]


def test_the_doctor_knows_that_a_grammar_is_obeyed_behind_qwens_opener(tmp_path):
    with stack("qwen", tmp_path) as (url, _):
        said = subprocess.run([*UNBRAID, "doctor", "--upstream", url], capture_output=True, text=True).stdout
    assert "grammar: obeyed" in said and "context: 16384 tokens" in said


def counted(gateway, messages):
    response = CLIENT.post(f"{gateway}/v1/messages/count_tokens", json={"model": "m", "messages": messages})
    return response.json()["input_tokens"], response.headers["x-unbraid-count"]


def test_a_router_counts_tokens_and_a_last_call_is_among_them(tmp_path):
    parrot_of("qwen", tmp_path)
    made = {"type": "tool_use", "id": "a", "name": "refund", "input": {"why": "x" * 500}}
    with programs.llama_server(None, "--models-dir", tmp_path) as (url, _), programs.gateway(url) as gateway:
        assert ask(gateway, **ASKED).calls == MADE
        before = counted(gateway, ASKED["messages"])
        after = counted(gateway, [*ASKED["messages"], {"role": "assistant", "content": [made]}])
    assert before[1] == after[1] == "exact" and after[0] > before[0] + 500


def test_ollama_is_forced_only_to_the_tool_that_failed(tmp_path):
    """Under a JSON schema the model would rather write the other call."""
    order, refund = (json.dumps({"name": name, "arguments": {"n": 8}}) for name in ("order", "refund"))
    broken = "<function=refund>\n<parameter=n>\n8\n</parameter>\n<parameter=n>\n9\n</parameter>\n</function>"
    with programs.ollama(parrot(tmp_path, broken, order, refund)) as (url, _), programs.gateway(url) as gateway:
        assert ask(gateway, **ASKED | {"tool_choice": "required"}).calls[0]["name"] == "order"
        assert ask(gateway, **ASKED).calls == MADE


def from_ollama(text, folder, more=""):
    """Under a JSON schema the model would write another call. Chunks end at the few words that are tokens."""
    model = parrot(
        folder,
        text,
        json.dumps({"name": "order", "arguments": {"n": 8}}),
        special=["So:", "'name'", "'refund'", "'arguments'", "'n'"],
    )
    with programs.ollama(model, more) as (url, _), programs.gateway(url, "--stall-timeout", "5") as gateway:
        return ask(gateway, **ASKED)


@pytest.mark.parametrize(
    "text", ["Shall I go ahead?\n<tool_call>\n</tool_call>", "A call begins with <tool_call> and a name."]
)
def test_ollama_is_never_made_to_invent_a_call(text, tmp_path):
    reply = from_ollama(text, tmp_path)
    assert (reply.error, reply.calls) == (None, []) and reply.content.startswith(text[:17])


def test_a_call_that_ollama_swallows_is_read_from_its_raw_text(tmp_path):
    reply = from_ollama("<tool_call>\n{'name': 'refund', 'arguments': {'n': 8}}\n</tool_call>", tmp_path)
    assert reply.calls == MADE


@pytest.mark.parametrize("before", ["", "Well. So:\n"], ids=["as a status", "in the stream"])
@pytest.mark.parametrize(
    "text",
    [hermes("refund", {"n": 8}), "<tool_call>\n<function=refund>\n<parameter=n>\n8\n</function>\n</tool_call>"],
    ids=["JSON for XML", "no closer"],
)
def test_a_call_that_fails_ollamas_parser_is_read_from_its_raw_text(text, before, tmp_path):
    """After such an error, Ollama 0.24 often answers no further request. Then the error stands."""
    reply = from_ollama(before + text, tmp_path, "PARSER qwen3-coder")
    assert reply.calls == MADE or (not reply.calls and "own parser failed" in reply.error)


def test_a_prompt_that_ollama_truncates_is_counted_whole_and_noted(tmp_path):
    messages = [{"role": role, "content": "word " * 800} for role in ("user", "assistant")] + ASKED["messages"]
    with (
        programs.ollama(parrot(tmp_path, "Hello."), "PARAMETER num_ctx 512") as (url, _),
        programs.gateway(url) as gateway,
    ):
        assert counted(gateway, messages)[0] > 2000
        reply = CLIENT.post(f"{gateway}/v1/messages", json={"model": "m", "max_tokens": 9, "messages": messages})
    assert reply.json()["unbraid_notes"] == ["truncated_prompt"]
