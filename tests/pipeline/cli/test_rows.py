"""`unbraid parse --jsonl`"""

import json
import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pipeline.cli import main
from tests.rendering import tool, xml

TOOLS = [tool("run", cmd="string")]
CALL = xml("run", {"cmd": "é\u2028"})
ROWS = [
    {"id": 7, "text": f"{CALL} or not.</think>Sure.{CALL}", "tools": TOOLS, "start": "reasoning", "label": "x"},
    {"text": "Hm.", "prompt": "<|im_start|>assistant\n<think>\n", "finish": "length", "tools": None},
    {"text": "Hi.\r\n", "finish": "tool_calls"},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


def parse(data, *flags):
    result = CliRunner().invoke(main, ["parse", "--jsonl", *flags], input=data)
    return result, [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    "data",
    ["\n".join(LINES) + "\n", "\n".join(LINES), "\ufeff" + "\r\n".join(LINES) + "\r\n\r\n", "\n \n\ufeff".join(LINES)],
    ids=["clean", "no last newline", "from Windows", "blank lines between joined files"],
)
def test_each_row_gets_a_line_however_the_file_was_saved(data):
    result, (first, second, third) = parse(data.encode())
    assert (first["id"], first["content"], first["finish_reason"]) == (7, "Sure.", "tool_calls")
    assert [json.loads(call["function"]["arguments"]) for call in first["tool_calls"]] == [{"cmd": "é\u2028"}]
    assert (second["reasoning"], second["content"], second["finish_reason"]) == ("Hm.", "", "length")
    assert (third["content"].strip(), third["finish_reason"]) == ("Hi.", "stop")
    assert result.stderr.splitlines() == [
        "rows: 3, bad rows: 0, calls: 1, notes: 2",
        "       1  quoted_call",
        "       1  unclosed_reasoning",
    ]
    assert second["spans"] == [["reasoning", 0, 3]]
    assert result.exit_code == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "a', "not one whole JSON object"),
        pytest.param(b"[" * 1_000_000, "nested too deeply", id="nested"),
        (b'{"text": "caf\xe9"}', "not UTF-8"),
        (b'["a"]', "Expected `object`"),
        (b'{"output": "a"}', "missing required field `text`"),
        (b'{"text": "a", "start": "\\u001b[2J"}', "$.start"),
        (b'{"text": "a", "tools": "[]"}', "$.tools"),
        (b'{"text": "a", "tools": [{"name": "run", "inputSchema": "{}"}]}', "a string for its schema"),
        (b'{"text": "a", "dialect": "os:system"}', "unknown dialect"),
    ],
)
def test_a_bad_row_is_reported_by_its_line_and_the_rest_are_parsed(line, cause):
    result, (bad, good) = parse(b"\n" + line + b'\n{"text": "Hi \\ud83d", "score": NaN}')
    assert (bad["line"], good["content"], result.exit_code) == (2, "Hi \ud83d", 1)
    assert cause in bad["error"]
    assert result.stderr.startswith("line 2: ")
    assert "\x1b" not in result.output


def test_flags_stand_in_for_what_a_row_leaves_out():
    _, rows = parse('{"text": "a"}\n{"text": "a", "start": "content"}', "--start", "reasoning")
    assert [(row["reasoning"], row["content"]) for row in rows] == [("a", ""), ("", "a")]


def test_a_row_is_answered_before_the_next_is_read_and_a_terminal_shows_progress():
    terminal, stderr = pty.openpty()
    command = [Path(sys.executable).with_name("unbraid"), "parse", "--jsonl"]
    environment = os.environ | {"TERM": "xterm", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=environment
    ) as run:
        run.stdin.write(b'{"text": "Hi."}\n')
        run.stdin.flush()
        assert json.loads(run.stdout.readline())["content"] == "Hi."
        shown = b""
        while b"Parsing" not in shown and select.select([terminal], [], [], 30)[0]:
            shown += os.read(terminal, 4096)
    os.close(terminal)
    os.close(stderr)
    assert b"Parsing" in shown


@pytest.mark.parametrize(("word", "ours"), [("end_turn", "stop"), ("tool_use", "stop"), ("max_tokens", "length")])
def test_a_row_may_have_an_apis_own_word_for_its_finish(word, ours):
    result = CliRunner().invoke(main, ["parse", "--jsonl"], input=json.dumps({"text": "Hi.", "finish": word}))
    assert json.loads(result.stdout)["finish_reason"] == ours
