import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from pipeline.testing import random_cut, run_inline
from stages.dialects import DIALECTS
from tests import invariants
from tests.invariants import FRAGMENTS, TURNS
from tests.rendering import STYLES, UNREAD, tool

TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
# Mentions of markers are data. The sequences that really end a raw value are left out: text cannot tell them apart.
MENTIONS = [
    "<tool_call> ",
    "</think>",
    "</parameter> x",
    "\n",
    "```",
    '"',
    "\\",
    "}",
    "]",
    "[ARGS]",
    "<|call|> x",
    "null",
]
keys = st.from_regex(r"[a-z_][a-z0-9_]{0,6}", fullmatch=True)
strings = st.lists(st.text(max_size=6) | st.sampled_from(MENTIONS), max_size=4).map("".join)
scalars = strings | st.booleans() | st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=4
)


def calls_of(message):
    return [(call.name, json.loads(call.arguments)) for call in message.tool_calls]


def test_every_dialect_has_a_style():
    assert {style.dialect for style in (STYLES | UNREAD).values()} >= set(DIALECTS)


@pytest.mark.parametrize("name", STYLES)
@settings(max_examples=25)
@given(st.lists(st.dictionaries(keys, values, max_size=3), min_size=1, max_size=2), st.integers(0, 999))
def test_rendered_calls_come_back_equal_under_any_cut(name, arguments, seed):
    style = STYLES[name]
    calls = [(f"tool_{index}", each) for index, each in enumerate(arguments)]
    tools = [tool(name) for name, _ in calls]
    for each, (_, given_arguments) in zip(tools, calls, strict=True):
        each["function"]["parameters"]["properties"] = {k: {"type": TYPES[type(v)]} for k, v in given_arguments.items()}
    deltas = random_cut(style.turn("Plan.", calls), seed)
    for dialect in style.dialects:
        for mode in ("whole", "live"):
            message = pipeline.collect(
                run_inline(deltas, tools=tools, dialect=dialect, start="content", arguments=mode)
            )
            assert (message.reasoning, message.content) == ("Plan.", "")
            assert {note.kind for note in message.notes} == ({"missing_opener"} if name == "invoke-bare" else set())
            assert json.dumps(calls_of(message)) == json.dumps(calls)


@pytest.mark.parametrize("name", STYLES)
def test_an_output_cut_anywhere_gives_only_whole_calls_and_leaks_no_arguments(name):
    calls = [("run", {"cmd": "rm -rf build/tmp", "n": 12}), ("run", {"cmd": "rm -rf cache/old", "n": 34})]
    text = STYLES[name].turn("Plan.", calls)
    for end in range(len(text)):
        for finish in ("length", "stop"):
            message = pipeline.parse(
                text[:end], tools=invariants.TOOLS, dialect=STYLES[name].dialects[-1], start="content", finish=finish
            )
            found = calls_of(message)
            assert found == calls[: len(found)], text[:end]
            assert "rm" not in message.content + message.reasoning, text[:end]
            if text[:end].count("rm -rf") > len(found):
                assert "cut_off_call" in [note.kind for note in message.notes], text[:end]


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from(FRAGMENTS) | st.sampled_from(TURNS) | st.text(max_size=3), max_size=14),
    st.sampled_from(["stop", "length"]),
    st.sampled_from(["reasoning", "content", "unknown"]),
    st.sampled_from(["auto"] * 8 + list(DIALECTS)),
    st.sampled_from(["keep", "run"]),
)
def test_soups_of_markers_never_raise_lose_nothing_and_give_one_message(deltas, finish, start, dialect, stranded):
    invariants.check(deltas, finish, tools=invariants.TOOLS, start=start, dialect=dialect, stranded=stranded)
