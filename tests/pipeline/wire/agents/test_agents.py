"""Real agents, through `unbraid serve`, against a scripted model. Start them with `run`, which is beside this file.

The only calls that an agent is sent are those written here. They touch nothing outside the test's own folder.
"""

import json
import os
import re
from itertools import pairwise
from pathlib import Path

import pytest
import trio

from tests.pipeline.gateway.loopback import serving, unbraid_serve
from tests.pipeline.gateway.scripted import Server, call, pieces, says

pytestmark = pytest.mark.agents

INSTALLED = Path(os.environ.get("UNBRAID_AGENTS", ".cache/agents")).absolute()
PROGRAMS = INSTALLED / "node_modules"
BINARIES = {
    "codex": PROGRAMS / "@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex",
    "claude": PROGRAMS / "@anthropic-ai/claude-code-linux-x64/claude",
    "opencode": PROGRAMS / "opencode-linux-x64/bin/opencode",
}
_OFF = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE"]
QUIET = dict.fromkeys(["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"], "1")
QUIET |= {f"OPENCODE_DISABLE_{name}": "1" for name in _OFF}
TASK, ANSWER = "Read the note.", "The note is about marmalade."
THOUGHT = f"I could use {call('remove_everything')} but will not."
PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[]/Count 0>>endobj\n%%EOF\n"


def codex(url, home, model="m"):
    (home / "config.toml").write_text(f"""
        model = "{model}"
        model_provider = "unbraid"
        model_context_window = 32768
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features = {{plugins = false, apps = false}}
        model_providers.unbraid = {{name = "unbraid", base_url = "{url}/v1", wire_api = "responses"}}
    """)
    return [BINARIES["codex"], "exec", "--sandbox", "workspace-write", TASK], {"CODEX_HOME": str(home)}


def claude_code(url, home, task=TASK, **settings):
    place = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none", "CLAUDE_CONFIG_DIR": str(home)}
    return [BINARIES["claude"], "--model", "m", "-p", task], place | settings


def opencode(url, home):
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {"m": {}}}
    (home / "work/opencode.json").write_text(json.dumps({"model": "unbraid/m", "provider": {"unbraid": provider}}))
    return [BINARIES["opencode"], "run", "--pure", TASK], {}


def library(url, home, script):
    settings = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    return [INSTALLED / "py/bin/python", Path(__file__).with_name(script)], settings


async def converse(agent, folder, calls, *flags, failure=None, **how):
    """What the agent printed, and the requests of its main loop as the server got them.

    The model makes one call a turn. Before that, the server may answer once with a `failure`.
    """

    def model(body):
        if body.get("tools") and failures:
            return failures.pop()
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        said = calls[turn] if body.get("tools") and turn < len(calls) else ANSWER
        return says(f"{THOUGHT}\n</think>\n\n{said}", pause=0)

    failures = [failure] if failure else []
    server = Server("llama.cpp", model)
    async with serving(server) as upstream, unbraid_serve(upstream, *flags) as (_, url):
        command, settings = agent(url, folder.parent, **how)
        environment = {"HOME": str(folder.parent), "PATH": os.defpath, **QUIET, **settings}
        done = await trio.run_process(
            command, cwd=folder, env=environment, capture_stdout=True, capture_stderr=True, check=False
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.decode(), [body for body in server.chats if body.get("tools")]


def results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def check_loop(printed, requests, turns):
    """The agent ended with the answer, sent the reasoning back, and never changed the earlier part of the prompt."""
    assert ANSWER in printed and len(requests) == turns + 1
    past = [message for message in requests[-1]["messages"] if message["role"] == "assistant"]
    assert [(message["reasoning_content"], len(message["tool_calls"])) for message in past] == [(THOUGHT, 1)] * turns
    for earlier, later in pairwise(requests):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert later["tools"] == earlier["tools"]


each_way = pytest.mark.parametrize("arguments", ["whole", "live"])


@each_way
async def test_codex_runs_a_function_and_a_tool_of_a_namespace(folder, arguments):
    calls = [call("exec_command", cmd="cat note.txt"), call("goals__get_goal")]
    printed, requests = await converse(codex, folder, calls, "--arguments", arguments)
    check_loop(printed, requests, 2)
    note, goal = results(requests[-1])
    assert "marmalade" in note and json.loads(goal)["goal"] is None


@each_way
async def test_codex_runs_a_custom_tool(folder, arguments):
    patch = '*** Begin Patch\n*** Add File: new.txt\n+"quince"\n*** End Patch'
    calls = [call("apply_patch", input=patch)]
    check_loop(*await converse(codex, folder, calls, "--arguments", arguments, model="gpt-5.5"), 1)
    assert (folder / "new.txt").read_text() == '"quince"\n'


@each_way
async def test_claude_code_goes_on_after_reading_a_pdf(folder, arguments):
    (folder / "paper.pdf").write_bytes(PDF)
    calls = [call("Read", file_path=str(folder / name)) for name in ("paper.pdf", "note.txt")]
    printed, requests = await converse(claude_code, folder, calls, "--arguments", arguments)
    check_loop(printed, requests, 2)
    assert "application/pdf document left out" in json.dumps(requests[1]) and "marmalade" in results(requests[2])[1]
    assert "x-anthropic-billing-header" not in json.dumps(requests)


async def test_claude_code_loads_a_deferred_tool(folder):
    printed, requests = await converse(
        claude_code, folder, [call("ToolSearch", query="select:CronList"), call("CronList")]
    )
    assert "CronList" in [tool["function"]["name"] for tool in requests[1]["tools"]]
    assert ANSWER in printed and "Error" not in results(requests[2])[1]


async def test_claude_code_counts_tokens(folder):
    printed, _ = await converse(claude_code, folder, [], task="/context", CLAUDE_CODE_MAX_CONTEXT_TOKENS="32768")
    assert re.search(r"\| System tools \| [1-9]", printed) and "/ 32.8k" in printed


@pytest.mark.parametrize("agent", [codex, claude_code])
async def test_an_agent_asks_again_when_a_reply_breaks_off(folder, agent):
    printed, requests = await converse(agent, folder, [], failure=pieces("Hm.\n</think>\n\nThe no", pause=0))
    assert ANSWER in printed and [request["messages"][-1]["role"] for request in requests] == ["user", "user"]


@each_way
async def test_opencode_reads_a_file(folder, arguments):
    calls = [call("read", filePath=str(folder / "note.txt"))] * 2
    printed, requests = await converse(opencode, folder, calls, "--arguments", arguments)
    check_loop(printed, requests, 2)
    assert "marmalade" in results(requests[-1])[0]


@pytest.mark.parametrize("script", ["with_openai_agents.py", "with_pydantic_ai.py"])
async def test_a_library_with_its_defaults(folder, script):
    printed, requests = await converse(library, folder, [call("look_up", word="orange")], script=script)
    for line, loop in zip(printed.splitlines(), (requests[:2], requests[2:]), strict=True):
        check_loop(line, loop, 1)
        assert results(loop[1]) == ["orange means marmalade"]
