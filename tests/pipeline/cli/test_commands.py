import importlib
import io
import json
import sys

import pytest
from click.testing import CliRunner
from rich.console import Console

from pipeline import Parser
from pipeline.cli import main
from pipeline.cli.trace import Trace
from pipeline.cli.view import render
from stages.dialects import DIALECTS
from tests.rendering import tool, xml

TOOLS = [tool("run", cmd="string", timeout="integer")]
TEXT = "Hm.</think>Sure." + xml("run", {"cmd": "ls", "timeout": 5})
ACTIVE = "\x1b[2J\x9b31m\x07\r\u202e[bold]x[/bold][/oops]"
HOSTILE = f"{ACTIVE}</think>{ACTIVE}{xml('run', {'cmd': ACTIVE, 'timeout': ACTIVE})}"


@pytest.fixture
def unbraid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    return lambda line, text=TEXT: CliRunner().invoke(main, line.split(), input=text, color=True)


@pytest.mark.parametrize("command", ["parse", "replay - --chunk 1"])
@pytest.mark.parametrize("tools", [TOOLS, {"model": "m", "messages": [], "tools": TOOLS}], ids=["list", "request"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_an_openai_message(unbraid, tmp_path, command, tools, encoding):
    (tmp_path / "tools.json").write_text(json.dumps(tools), encoding=encoding)
    message = json.loads(unbraid(f"{command} --tools tools.json --json").stdout)
    assert (message["reasoning"], message["content"]) == ("Hm.", "Sure.")
    assert [call["function"] for call in message["tool_calls"]] == [
        {"name": "run", "arguments": '{"cmd": "ls", "timeout": 5}'}
    ]


def test_parse_says_why_a_cut_off_call_is_not_returned(unbraid):
    output = unbraid("parse --tools tools.json --finish length", TEXT[:-50]).stdout
    assert "cut_off_call at 16" in output
    assert "tool calls" not in output


@pytest.mark.parametrize("command", ["parse", "replay -"])
def test_a_prompt_shows_the_start(unbraid, tmp_path, command):
    (tmp_path / "prompt.txt").write_bytes("\ufeff<|im_start|>assistant\r\n<think>\r\n".encode())
    assert json.loads(unbraid(f"{command} --prompt prompt.txt --json", "Hm.").stdout)["reasoning"] == "Hm."


@pytest.mark.parametrize("command", ["parse", "replay -"])
def test_a_user_s_own_dialect(unbraid, tmp_path, monkeypatch, command):
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = 'from stages.dialects import *\nMINE = Dialect(name="mine", think=[Think("<mull>", "</mull>")])'
    (tmp_path / "my_dialects.py").write_text(source)
    importlib.invalidate_caches()
    message = json.loads(unbraid(f"{command} --dialect my_dialects:MINE --json", "<mull>Hm.</mull>Yes.").stdout)
    assert (message["reasoning"], message["content"]) == ("Hm.", "Yes.")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("qwen", "hermes"), ("nowhere:x", "No module named"), ("json:x", "no attribute"), ("json:loads", "be a Dialect")],
)
def test_a_dialect_that_cannot_be_loaded(unbraid, name, cause):
    result = unbraid(f"parse --dialect {name}")
    assert (result.exit_code, cause in result.stderr) == (2, True)


@pytest.mark.parametrize("command", ["parse", "replay -"])
@pytest.mark.parametrize(("flag", "calls"), [("", 0), ("--finish stop", 1)])
def test_the_output_may_have_been_cut_unless_the_flag_says_not(unbraid, command, flag, calls):
    text = f"<think>Hm.\n{xml('run', {'cmd': 'ls'})}\nSent."
    assert len(json.loads(unbraid(f"{command} --tools tools.json --json {flag}", text).stdout)["tool_calls"]) == calls


def test_the_sample_has_a_draft_and_then_the_real_call(unbraid):
    lines = [" ".join(line[4:].split()) for line in unbraid("replay").stdout.splitlines()]
    assert "released as text: the text around it shows that it was a draft or a quotation" in lines
    assert [line for line in lines if line.startswith("call")] == [
        'call run({"command": "rm -rf build/tmp", "timeout": 30})'
    ]


@pytest.mark.parametrize("command", ["parse", "parse --json", "replay -", "replay - --chunk 999"])
def test_model_text_cannot_act_on_the_terminal(unbraid, command):
    result = unbraid(f"{command} --tools tools.json", HOSTILE.encode())
    output = result.output.replace("\x1b[1m", "").replace("\x1b[0m", "")  # our own bold
    assert result.exit_code == 0
    assert "\\u001b" in output
    assert not set(output) & set("\x1b\x9b\x07\r\u202e")


@pytest.mark.parametrize("fit", [True, False])
def test_the_live_view_shows_escapes_and_markup_as_text(fit):
    trace, console = Trace(), Console(file=io.StringIO(), width=200, height=50)
    trace.add(HOSTILE, Parser(tools=TOOLS, start="reasoning").feed(HOSTILE))
    console.print(render(trace, console, fit))
    assert console.file.getvalue().count("[bold]x[/bold][/oops]") >= 3
    assert not set(console.file.getvalue()) & set("\x1b\x9b\x07\r\u202e")


@pytest.mark.parametrize("command", ["parse", "replay"])
@pytest.mark.parametrize(
    ("arguments", "content", "cause"),
    [
        ("missing.txt", b"", "cannot read missing.txt"),
        (".", b"", "cannot read ."),
        ("bad", b"caf\xe9", "bad is not UTF-8"),
        ("- --tools bad", b"[{", "bad is not JSON"),
        ("- --tools bad", b"", "bad is not JSON"),
        ("- --tools bad", b'{"model": "m"}', "holds no tools"),
        ("- --tools bad", b'[{"name": "run"}]', "tools[0] has no function name"),
        ("bad --tools tools.json", b'<tool_call>{"name": "run", "arguments": {"a": ' + b"[" * 300, "200 levels"),
    ],
)
def test_a_bad_file_gets_one_clear_line(unbraid, tmp_path, command, arguments, content, cause):
    (tmp_path / "bad").write_bytes(content)
    result = unbraid(f"{command} {arguments}")
    assert result.exit_code == 1
    [line] = result.stderr.splitlines()
    assert cause in line


def test_dialects_lists_them_all(unbraid):
    output = unbraid("dialects").stdout
    assert [name for name, dialect in DIALECTS.items() if dialect.models not in output] == []
    assert [token for dialect in DIALECTS.values() for token in dialect.special if token not in output] == []
