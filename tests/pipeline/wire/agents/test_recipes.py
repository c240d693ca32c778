"""The recipes of docs/agents.md, as they are written there, in long runs. Start them with `run`, beside this file.

The only calls that an agent is sent are those written here. They touch nothing outside the test's own folder.
"""

import json
import os
import pty
import re
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
import trio

from tests import rendering
from tests.pipeline.gateway.loopback import serving, unbraid_serve
from tests.pipeline.gateway.scripted import DONE, Server, call, chunk, parsed, pieces, usage
from tests.pipeline.wire.agents.test_agents import BINARIES, QUIET

pytestmark = pytest.mark.agents

PAGE = (Path(__file__).parents[4] / "docs/agents.md").read_text()
TASK, ANSWER, SUMMARY, THOUGHT = "Do the work.", "All is done.", "So far, quinces.", "Onward with marmalade."
CONTEXT, READS = 65536, 40
LINES = [f"line {number}" for number in range(400)]
BROKEN = rendering.xml("{}", [("a", 1), ("a", 2)])


def blocks(heading):
    return re.findall(r"```\w+\n(.*?)```", PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0], re.DOTALL)


class Codex:
    def script(self, home):
        setup, config = blocks("Codex")
        (home / "config.toml").write_text(config)
        quiet = "-c analytics.enabled=false -c feedback.enabled=false -c check_for_update_on_startup=false"
        quiet += " -c features.plugins=false -c features.apps=false"
        return f"{setup}\nmv ~/config.toml ~/.codex\ncodex exec {quiet} --sandbox workspace-write '{TASK}'"

    def read(self, path):
        return "exec_command", {"cmd": f"cat {path}"}

    def write(self, path, lines):
        added = "".join(f"+{line}\n" for line in lines)
        return "apply_patch", {"input": f"*** Begin Patch\n*** Add File: {path.name}\n{added}*** End Patch"}


class ClaudeCode:
    def script(self, home, more="--allowedTools Write -p"):
        return f"{blocks('Claude Code')[0].rstrip()} {more} -- '{TASK}'"

    def read(self, path):
        return "Read", {"file_path": str(path)}

    def write(self, path, lines):
        return "Write", {"file_path": str(path), "content": "\n".join(lines)}


class Opencode:
    def script(self, home):
        (home / "work/opencode.json").write_text(blocks("opencode")[0])
        return f"opencode run --pure '{TASK}'"

    def read(self, path):
        return "read", {"filePath": str(path)}

    def write(self, path, lines):
        return "write", {"filePath": str(path), "content": "\n".join(lines)}


def xml(*calls):
    return f"{THOUGHT}</think>" + "\n".join(call(name, **arguments) for name, arguments in calls)


class Model:
    """It plays its turns in order, sums up when it is asked to, and has a context that can overflow."""

    def __init__(self, *turns, context=CONTEXT):
        self.turns, self._context = list(turns), context
        self.summaries = self.overflows = 0

    def __call__(self, body):
        tokens, last = len(json.dumps([body["messages"], body.get("tools")])) // 4, str(body["messages"][-1])
        if tokens > self._context:  # as LM Studio says it
            self.overflows += 1
            return [b'event: error\ndata: {"error": {"message": "The prompt is greater than the context length"}}\n\n']
        if not body.get("tools") or (re.search("detailed summary|handoff summary", last) and SUMMARY not in last):
            self.summaries += "words on this line" in str(body)  # and not a request for a title
            turn = f"</think><summary>{SUMMARY}</summary>"
        else:
            turn = self.turns.pop(0) if self.turns else f"</think>{ANSWER}"
        script = [*pieces(turn, size=200, pause=0), chunk("stop")] if isinstance(turn, str) else turn
        return [
            *script,
            usage(usage={"prompt_tokens": tokens, "completion_tokens": 5, "total_tokens": tokens + 5}),
            DONE,
        ]


@asynccontextmanager
async def recipe(model, work):
    """The upstream, and how to run a shell script in the agent's folder."""
    (programs := work.parent / "bin").mkdir()
    for name, path in BINARIES.items():
        (programs / name).symlink_to(path)
    environment = {"HOME": str(work.parent), "PATH": f"{programs}:{os.defpath}", "TERM": "xterm", **QUIET}
    async with serving(server := Server("generic", model)) as upstream, unbraid_serve(upstream, "--port", "8400"):
        yield server, {"shell": True, "cwd": work, "env": environment}


async def run(agent, model, work):
    """What the agent printed, the upstream, and the gateway's metrics."""
    async with recipe(model, work) as (server, how), httpx2.AsyncClient(trust_env=False) as client:
        done = await trio.run_process(
            agent.script(work.parent), capture_stdout=True, stderr=subprocess.STDOUT, check=False, **how
        )
        metrics = (await client.get("http://127.0.0.1:8400/metrics")).text
    return done.stdout.decode(), server, metrics


def reads(agent, work, count):
    for number in range(count):
        (path := work / f"{number}.txt").write_text(f"{number} and some more words on this line of the file\n" * 300)
        yield xml(agent.read(path))


def slowly(text):
    return [*pieces(text, size=len(text) // 40, pause=0.1), chunk("stop")]


each_agent = pytest.mark.parametrize("agent", [Codex(), ClaudeCode(), Opencode()], ids=lambda each: type(each).__name__)
with_blocks = pytest.mark.parametrize("agent", [Codex(), ClaudeCode()], ids=lambda each: type(each).__name__)


@each_agent
async def test_a_long_run(agent, folder):
    """It ends with half a turn, and then with a short call beside one that takes four seconds."""
    never, short, long = (agent.write(folder / name, LINES[:size]) for name, size in (("no", 1), ("a", 1), ("b", 400)))
    model = Model(*reads(agent, folder, READS), f"{xml(never)}\n{BROKEN.format(long[0])}", slowly(xml(short, long)))
    printed, _, metrics = await run(agent, model, folder)
    print(f"{model.summaries} summaries")
    assert ANSWER in printed and (model.overflows, model.turns) == (0, []) and 2 <= model.summaries < READS / 2, (
        printed[-2000:]
    )
    assert (folder / "b").read_text().splitlines() == LINES and (folder / "a").exists() and not (folder / "no").exists()
    assert set(re.findall(r'requests_total\{route="/v1/[^"]*",status="(\d+)', metrics)) == {"200"}
    assert THOUGHT in printed or not isinstance(agent, Codex)


@with_blocks
async def test_a_live_call_that_breaks_is_asked_for_again(agent, folder):
    never, long = (agent.write(folder / name, LINES) for name in ("no", "b"))
    printed, _, _ = await run(agent, Model(slowly(xml(never)[:-200]), slowly(xml(long))), folder)
    assert ANSWER in printed and (folder / "b").exists() and not (folder / "no").exists(), printed[-2000:]


@with_blocks
@pytest.mark.parametrize("seconds", [0, 3])
async def test_a_call_that_the_server_closed_at_the_limit_does_not_run(agent, seconds, folder):
    name, arguments = agent.write(folder / "no", LINES[:3])
    text = json.dumps(arguments)
    model = Model([parsed(text[:-2], name), seconds, parsed(text[-2:]), chunk("length")])
    await run(agent, model, folder)
    assert not model.turns and not (folder / "no").exists()


async def test_claude_code_runs_each_of_kimis_calls(folder):
    agent = ClaudeCode()
    calls = [rendering.STYLES["kimi-k2"].calls([agent.write(folder / name, LINES[:1])]) for name in "abc"]
    _, server, _ = await run(agent, Model(*(f"</think>{each}" for each in calls)), folder)
    ids = [each["id"] for message in server.chats[-1]["messages"] for each in message.get("tool_calls", ())]
    assert len(set(ids)) == 3 and all(re.fullmatch(r"functions\.Write:\d", id) for id in ids)
    assert "interrupted" not in str(server.chats[-1]["messages"][1:]) and all(
        (folder / name).exists() for name in "abc"
    )


async def test_claude_code_shortens_its_history_when_the_stream_says_that_it_is_too_long(folder):
    model = Model(*reads(agent := ClaudeCode(), folder, 8), context=30000)
    printed, _, _ = await run(agent, model, folder)
    assert ANSWER in printed and model.overflows and model.summaries, printed


async def test_claude_code_on_a_terminal_asks_about_a_command_and_nothing_else(folder):
    trusted = {
        "projects": {str(folder): {"hasTrustDialogAccepted": True}},
        "customApiKeyResponses": {"approved": ["none"]},
    }
    (folder.parent / ".claude.json").write_text(json.dumps({"hasCompletedOnboarding": True, **trusted}))
    (ours, theirs), shown = pty.openpty(), b""
    script = ClaudeCode().script(folder.parent, "").replace("\nclaude ", "\nexec claude ")
    async with recipe(Model(xml(("Bash", {"command": "python3 -V > a"}))), folder) as (_, how):
        process = await trio.lowlevel.open_process(script, stdin=theirs, stdout=theirs, stderr=theirs, **how)
        try:
            async with trio.lowlevel.FdStream(ours) as terminal:
                while not (asked := re.search(rb"proceed\?|safety", shown)):
                    shown += await terminal.receive_some()
        finally:
            process.kill()
            os.close(theirs)
    assert asked[0] == b"proceed?"
