"""`unbraid grammar`"""

import json

import pytest
from click.testing import CliRunner

from pipeline import grammar
from pipeline.cli import main
from tests.pipeline.grammar.engine import tool

TOOLS = [tool("tide", ["port"], port={"type": "string"}), tool("ping")]
PING = {"type": "function", "function": {"name": "ping"}}


def run(arguments, body=TOOLS):
    return CliRunner().invoke(main, ["grammar", *arguments.split()], input=json.dumps(body))


def test_it_prints_what_the_library_returns(tmp_path):
    (path := tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    assert run("").stdout == run(str(path), None).stdout == run(f"--tools {path}", None).stdout == grammar.gbnf(TOOLS)
    assert run("", {"tools": TOOLS, "tool_choice": PING}).stdout == grammar.gbnf(TOOLS, PING)
    printed = run("--tool ping --dialect hermes --start reasoning --single --lark --token </think>").stdout
    assert printed == grammar.lark(TOOLS, PING, "hermes", "reasoning", False, tokens=["</think>"])


def test_the_prompt_gives_the_family_and_auto_forces_nothing(tmp_path):
    (path := tmp_path / "prompt.txt").write_text(prompt := "[INST]When is high tide?[/INST]")
    printed = run(f"--auto --prompt {path} --lark --token [ARGS]=32").stdout
    assert printed == grammar.lark(TOOLS, "auto", prompt=prompt, tokens={"[ARGS]": 32})
    assert "[TOOL_CALLS]" in printed
    assert "<[32]>" in printed
    assert run("", {"tools": TOOLS, "tool_choice": "auto"}).stdout == grammar.gbnf(TOOLS)


@pytest.mark.parametrize(
    ("arguments", "body", "message"),
    [
        ("--dialect lfm2", TOOLS, "no grammar for dialect 'lfm2'"),
        ("--tool nope", TOOLS, "'nope', which is not in tools"),
        ("--token <a>", TOOLS, "--token needs --lark"),
        ("--tool ping --auto", TOOLS, "give one of them"),
        ("", {}, "holds no tools"),
        ("", [tool("\x1b[2J>")], "its name cannot be written"),
    ],
)
def test_bad_input_is_a_plain_error(arguments, body, message):
    result = run(arguments, body)
    assert (result.stdout, type(result.exception)) == ("", SystemExit)
    assert message in result.stderr
    assert "\x1b" not in result.stderr
