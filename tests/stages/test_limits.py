import gc
import tracemalloc

import pytest

import pipeline
from pipeline import LimitError, Limits
from pipeline.testing import random_cut, run_inline
from tests.rendering import STYLES, hermes, tool, xml

TOOLS = [tool("run", cmd="string", items="array")]
X = xml("run", {"cmd": "ls"})


def cuts(text):
    return [text], list(text), random_cut(text)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (xml("run", {"cmd": "x" * 1000}), "content"),
        (xml("run", {"cmd": "x" * 1100})[:-50], "content"),
        (hermes("run", {"cmd": "x" * 1000}), "content"),
        (X * 20 + "</think>", "reasoning"),
        (f"So:\n{X}\n{'x' * 1000}", "content"),
        ("x" * 1001 + "</think>", "unknown"),
        ("a" + "\n" * 1001 + "b", "content"),
        (" " * 9000 + "<think>", "content"),
    ],
    ids=["call", "open call", "json", "run", "prose after a call", "unknown start", "newlines", "lead"],
)
def test_holding_too_much_is_refused_in_any_cut(text, start):
    for mode in ("whole", "live"):
        for deltas in cuts(text):
            with pytest.raises(LimitError, match=r"1000 characters.*Limits\(held="):
                run_inline(deltas, tools=TOOLS, start=start, arguments=mode, limits=Limits(held=1000))


def test_the_limit_is_on_one_call_and_not_on_the_output():
    for deltas in cuts("<think>" + "Some text.\n" * 100 + "</think>" + X * 5):
        steps = run_inline(deltas, tools=TOOLS, start="content", limits=Limits(held=len(X)))
        assert len(pipeline.collect(steps).tool_calls) == 5


@pytest.mark.parametrize("name", ["qwen3-xml", "hermes", "llama-python", "gemma4", "deepseek-v4"])
def test_nesting_is_limited_to_200(name):
    template = STYLES[name].calls([("run", {"items": [7]})])
    assert pipeline.parse(template.replace("[7]", "[" * 200 + "]" * 200), tools=TOOLS).tool_calls
    for depth in (201, 100_000):
        with pytest.raises(LimitError, match=r"200 levels.*Limits\(depth="):
            pipeline.parse(template.replace("[7]", "[" * depth + "]" * depth), tools=TOOLS)


def test_brackets_in_a_string_are_not_nesting():
    assert pipeline.parse(xml("run", {"cmd": "[" * 999, "items": ["[" * 999]}), tools=TOOLS).tool_calls


def allocated():
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


@pytest.fixture
def tracing():
    tracemalloc.start()
    yield
    tracemalloc.stop()


@pytest.mark.parametrize("start", ["reasoning", "content"])
def test_memory_stays_flat_over_a_long_stream(tracing, start):
    parser, sizes = pipeline.Parser(tools=TOOLS, start=start), []
    for _ in range(3):
        for delta in ["Some", " words", " `a[0]`", " <", " b\n"] * 4000:
            parser.feed(delta)
        sizes.append(allocated())
    assert sizes[2] - sizes[0] < 2000


@pytest.mark.parametrize("start", ["reasoning", "content"])
def test_a_parser_in_mid_stream_takes_under_3500_bytes(tracing, start):
    tools = [tool(f"tool_number_{index}") for index in range(20)]

    def parser(deltas):
        each = pipeline.Parser(tools=tools, start=start)
        for _ in range(deltas):
            each.feed(" word")
        return each

    parser(200)
    before = allocated()
    parsers = [parser(index + 1) for index in range(200)]
    assert (allocated() - before) / len(parsers) < 3500
