"""Properties of the parser, on seeded random cases. For a longer run, set UNBRAID_ROUNDS=100."""

import itertools
import json
import random
import re

import pytest

import pipeline
from pipeline.testing import random_cut, run_inline
from stages.dialects import DIALECTS
from tests import invariants
from tests.invariants import FRAGMENTS, ROUNDS, TOOLS, TURNS, calls_of, some
from tests.rendering import STYLES, tool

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
CHARACTERS = "ab Z09_-.,:;='/<>&{[(|#\t\r\x00\x7f\x85é\u2028中😀"


def seeds(name, count):
    return (random.Random(f"{name} {number}") for number in range(count * ROUNDS))


def any_object(rng, depth=0):
    keys = [
        "".join([rng.choice("abz_"), *rng.choices("abz_09", k=rng.randint(0, 6))]) for _ in range(rng.randint(0, 3))
    ]
    return {key: any_value(rng, depth) for key in keys}


def any_value(rng, depth):
    match rng.choice(["string"] * 4 + ["constant", "integer", "float"] + ["list", "object"] * (depth < 2)):
        case "string":
            return "".join(rng.choice(rng.choice([MENTIONS, CHARACTERS])) for _ in range(rng.randint(0, 6)))
        case "constant":
            return rng.choice([True, False, None])
        case "integer":
            return rng.randint(-9, 9) ** rng.choice([1, 30])
        case "float":
            return rng.uniform(-1, 1) * 10.0 ** rng.choice([0, 0, -300, 300])
        case "list":
            return [any_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    return any_object(rng, depth + 1)


def test_every_dialect_has_a_style():
    assert {style.dialect for style in STYLES.values()} == set(DIALECTS)


@pytest.mark.parametrize("name", STYLES)
def test_rendered_calls_come_back_equal_under_any_cut(name):
    style = STYLES[name]
    depth = (
        2 if name in ("minimax-m3", "tool-tags") else 0
    )  # its nested values have no type but the schema's, and these have none
    for rng in seeds(name, 4):
        calls = [(f"tool_{index}", any_object(rng, depth)) for index in range(rng.randint(1, 2))]
        tools = [tool(name) for name, _ in calls]
        for each, (_, arguments) in zip(tools, calls, strict=True):
            each["function"]["parameters"]["properties"] = {k: {"type": TYPES[type(v)]} for k, v in arguments.items()}
        deltas = random_cut(style.turn("Plan.", calls), rng.randrange(999))
        options = {"dialect": rng.choice(style.dialects), "arguments": rng.choice(["whole", "live"])}
        message = pipeline.collect(run_inline(deltas, tools=tools, start="content", finish="stop", **options))
        case = "".join(deltas), options
        assert (message.reasoning, message.content) == ("Plan.", ""), case
        assert {note.kind for note in message.notes} <= {"missing_opener" if name == "invoke-bare" else "bare_call"}, (
            case
        )
        assert json.dumps(calls_of(message)) == json.dumps(calls), case


@pytest.mark.parametrize("name", STYLES)
def test_an_output_cut_anywhere_gives_only_whole_calls_and_leaks_no_arguments(name):
    calls = [("run", {"cmd": "rm -rf build/tmp", "n": 12}), ("run", {"cmd": "rm -rf cache/old", "n": 34})]
    text, dialect = STYLES[name].turn("Plan.", calls), STYLES[name].dialects[-1]
    # Only the end of the turn closes Beam's last call, so that call is whole after any of its arguments.
    endings = list(itertools.product(range(len(text)), ["length"] if name == "beam" else ["length", "stop", None]))
    for end, finish in some(random.Random(name), endings, 20):
        message = pipeline.parse(text[:end], tools=TOOLS, dialect=dialect, start="content", finish=finish)
        found, case = calls_of(message), (text[:end], finish)
        if finish == "stop" and found and found[-1] == ("run", {"cmd": calls[len(found) - 1][1]["cmd"]}):
            # The model chose to stop after a closed value, with the keys that its tool requires.
            assert re.search(r"[dp]\s*(</[^<>]+>|<\|close\|>argument<\|sep\|>)\s*(<[^=]*)?\Z", text[:end]), case
            found[-1] = calls[len(found) - 1]
        assert found == calls[: len(found)], case
        assert "rm" not in message.content + message.reasoning, case
        if text[:end].count("rm -rf") > len(found):
            assert "cut_off_call" in [note.kind for note in message.notes], case


def test_soups_of_markers_never_raise_lose_nothing_and_give_one_message():
    for rng in seeds("soup", 80):
        deltas = [rng.choice(rng.choice([FRAGMENTS, FRAGMENTS, TURNS, CHARACTERS])) for _ in range(rng.randint(0, 12))]
        invariants.check(
            deltas,
            rng.choice(["stop", "length", None]),
            tools=TOOLS,
            start=rng.choice(["reasoning", "content", "unknown"]),
            dialect=rng.choice(["auto", rng.choice(list(DIALECTS))]),
            stranded=rng.choice(["keep", "run"]),
        )


@pytest.mark.parametrize("between", ["\n, ", " ,  ", ",\n\n"])
def test_text_between_the_calls_of_a_broken_list_does_not_depend_on_the_cut(between):
    text = 'functools[{"name": "run", "arguments": {"cmd"' + between + '{"name": "ping", "arguments": {}}]'
    invariants.check(["<think>Hm.</think>", text], None, tools=TOOLS, start="unknown")
