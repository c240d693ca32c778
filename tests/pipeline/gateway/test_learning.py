"""A model of no known family, whose dialect the gateway learns from its chat template."""

import threading

import pytest
import trio
from click.testing import CliRunner

from pipeline.cli import main
from pipeline.cli.serve import settings_from
from pipeline.gateway import choosing
from stages.prompts import dialect_of
from tests.learning.invented import WHOLE, Parts
from tests.pipeline.gateway.scripted import Server, call, gateway_to, says
from tests.pipeline.gateway.test_doctor import examined, patient

HERON = WHOLE["heron"]
SUMMONS = '<summon>\n{"skill": "get_weather", "inputs": {"city": "Paris"}}\n</summon>'
TURN = f"<mull>\nHm.\n</mull>\n\n{SUMMONS}"
CALLS = [("get_weather", {"city": "Paris"})]
READ = ("Hm.", "", CALLS, "tool_calls")


def heron(kind="llama.cpp", text=TURN, template=HERON):
    return Server(kind, says(text, pause=0), template=template, completes=True, thinks=False)


async def test_llama_cpps_template_is_learnt_with_no_flag():
    async with gateway_to(server := heron()) as client:
        assert await client.both() == READ
    assert "prompt" in server.chats[0] and "grammar" not in server.chats[0]


@pytest.mark.parametrize("kind", ["vllm", "sglang", "ollama", "generic"])
async def test_any_other_server_needs_the_template_given(kind):
    async with gateway_to(heron(kind), template=HERON) as client:
        assert await client.both() == READ


@pytest.mark.parametrize("kind", ["llama.cpp", "vllm", "sglang"])
async def test_a_call_is_forced_in_the_learnt_form(kind):
    async with gateway_to(server := heron(kind), template=HERON) as client:
        assert await client.both(tool_choice="required") == READ
    assert "summon" in str({name: each for name, each in server.chats[0].items() if name != "preserved_tokens"})


async def test_a_call_in_another_familys_form_is_still_read():
    async with gateway_to(heron(text=call(city="Paris"))) as client:
        assert (await client.both())[2] == CALLS


async def test_a_known_family_wins_over_the_template_of_another_model():
    async with gateway_to(
        server := Server("llama.cpp", says("Hm.</think>" + call(city="Paris"), pause=0)), template=HERON
    ) as client:
        assert await client.both() == READ
    assert "function=" in server.chats[0]["grammar"] and "summon" not in server.chats[0]["grammar"]


async def test_a_template_that_only_marks_its_turns_as_a_family_does_is_learnt():
    turns = {"system": "<|im_start|>system\n", "user": "<|im_start|>user\n", "model": "<|im_start|>assistant\n"}
    turns["system"] += (
        '# Tools\n<tools></tools>\n<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}'
    )
    source = Parts(**turns, end="<|im_end|>\n", prefill="<muse>", always_thinks=True).source
    server = heron(text='Hm.</muse>\n<do>get_weather<with>{"city": "Paris"}</do>', template=source)
    assert dialect_of(server.prompt({"messages": [{"role": "user", "content": "Hi"}], "tools": [{}]}))
    async with gateway_to(server) as client:
        assert await client.both() == READ


async def test_the_operators_dialect_wins():
    async with gateway_to(heron(), dialect="hermes") as client:
        assert SUMMONS.split()[0] in (await client.both())[1]


async def test_a_model_that_takes_anothers_name_is_read_as_itself_at_once():
    async with gateway_to(server := heron()) as client:
        assert await client.both() == READ
        server.template = Parts().source
        server.script = says('<muse>Hm.</muse>\n<do>get_weather<with>{"city": "Paris"}</do>', pause=0)
        assert await client.both() == READ


async def test_a_template_that_cannot_be_learnt_leaves_auto():
    async with gateway_to(heron(text=call(city="Paris"), template="{{ messages[0].content }}")) as client:
        assert (await client.both())[2] == CALLS


async def test_it_is_learnt_once_while_other_requests_go_on(monkeypatch):
    learn, learnt, begun, may_end = choosing.choice_for, [], trio.Event(), threading.Event()

    def slowly(source):
        learnt.append(source)
        trio.from_thread.run_sync(begun.set)
        assert may_end.wait(10)
        return learn(source)

    async def chat():
        assert await client.both() == READ

    monkeypatch.setattr(choosing, "choice_for", slowly)
    async with gateway_to(heron()) as client, trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(chat)
        await begun.wait()
        assert (await client.request("/ready", method="GET")).status == 200
        may_end.set()
    assert learnt == [HERON]


async def test_the_doctor_says_what_it_learnt():
    found, _ = await examined(patient("llama.cpp", SUMMONS, template=HERON, completes=True))
    assert found["dialect"].startswith("learnt from the chat template: reasoning from '<mull>'")
    assert found["forcing"] == "by a grammar for learnt calls"
    found, _ = await examined(patient("llama.cpp"), template=HERON)
    assert found["dialect"] == "qwen3-xml, by the rendered prompt"


def test_the_option_takes_a_file(tmp_path):
    (file := tmp_path / "t.jinja").write_text(HERON, "utf-8-sig")
    assert settings_from({"upstream": "http://127.0.0.1:1", "template": str(file)}).template == HERON


@pytest.mark.parametrize("command", ["serve", "doctor"])
@pytest.mark.parametrize(("text", "said"), [(None, "cannot read"), ("Hello.", "nothing was learnt")])
def test_a_template_of_no_use_is_an_error_at_the_start(command, text, said, tmp_path):
    if text:
        (tmp_path / "t.jinja").write_text(text)
    env = {"UNBRAID_TEMPLATE": str(tmp_path / "t.jinja")}
    result = CliRunner().invoke(main, [command, "--upstream", "http://127.0.0.1:1"], env=env)
    assert result.exit_code and said in result.output and "t.jinja" in result.output
