"""The inline runner, and what misuse of either runner is told."""

import asyncio
import subprocess
import sys
from contextlib import aclosing

import pytest

import pipeline
from pipeline.testing import record, script
from tests.rendering import tool, xml

TOOLS = [tool("run", cmd="string")]
CALL = xml("run", {"cmd": "ls"})


def test_iterate_runs_under_asyncio_and_closes_its_source():
    async def source():
        try:
            while True:
                yield "word"
        finally:
            closed.append(True)

    async def main():
        async with aclosing(pipeline.iterate(source(), start="content")) as steps:
            first = await anext(steps)
        return first.content, list(closed)

    closed = []
    assert asyncio.run(main()) == ("word", [True])


async def test_iterate_flushes_and_runs_no_held_call_when_the_source_fails():
    recording = await record(pipeline.iterate(script(CALL, OSError()), tools=TOOLS, start="reasoning"))
    assert (recording.message.reasoning, recording.message.tool_calls, type(recording.error)) == (CALL, [], OSError)
    assert recording.steps[-1].finish_reason is None


async def test_iterate_takes_a_finish():
    recording = await record(pipeline.iterate(script("a", pipeline.Finish("length", "b")), start="content"))
    assert (recording.message.content, recording.steps[-1].finish_reason) == ("ab", "length")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"start": None}, "start='reasoning'"),
        ({"start": "thinking"}, "'reasoning', 'content' or 'unknown'"),
        ({"dialect": "qwen"}, "qwen3-xml"),
        ({"tools": TOOLS[0]}, "must be a list"),
        ({"tools": [{"name": "run"}]}, r"tools\[0\] has no function name"),
        ({"tools": [*TOOLS, "run"]}, r"tools\[1\]"),
        ({"tool_choice": "any"}, "'required'"),
        ({"tool_choice": {"type": "function", "function": {"name": "walk"}}}, "not in tools"),
        ({"arguments": "streamed"}, "'whole' or 'live'"),
        ({"stranded": True}, "'keep' or 'run'"),
        ({"limits": 100}, "Limits"),
        ({"ids": "call_1"}, "function"),
    ],
)
def test_a_bad_option_names_the_remedy(run, options, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        run(["a"], **{"tools": TOOLS, "start": "content", **options})


def test_bytes_for_text(run):
    with pytest.raises(TypeError, match="decode"):
        run([b"a"], start="content")


def test_a_refused_delta_does_not_spoil_the_parser():
    parser = pipeline.Parser(start="content")
    with pytest.raises(TypeError, match="not NoneType"):
        parser.feed(None)
    with pytest.raises(ValueError, match="'stop'"):
        parser.finish("eos")
    assert parser.feed("a").content == "a"


def test_feeding_after_the_finish_or_a_failure():
    finished, failed = (pipeline.Parser(start="unknown", limits=pipeline.Limits(held=3)) for _ in range(2))
    finished.finish()
    with pytest.raises(pipeline.LimitError):
        failed.feed("too long" * 999)
    for parser in (finished, failed):
        for misuse in (parser.finish, lambda parser=parser: parser.feed("a")):
            with pytest.raises(RuntimeError, match="make a new Parser"):
                misuse()


async def test_a_source_that_is_not_async():
    async with pipeline.open_pipeline() as pipe:
        with pytest.raises(TypeError, match=r"pipeline\.parse"):
            async with pipe.stream(["a"], start="content"):
                pass


def test_parsing_imports_no_event_loop_or_http_or_cli_library():
    code = "import sys, pipeline; pipeline.parse('a'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "stages.scanner" in modules
    assert not {"trio", "click", "rich", "httpx2", "hypercorn"} & set(modules)
