"""What holds for any text at all. The property tests and the fuzzer both check it."""

import json
import os
import re

import pipeline
import stages
from pipeline.testing import fixed_ids, run_inline
from stages.spans import raw_text
from tests.rendering import STYLES, tool

ROUNDS = int(os.environ.get("UNBRAID_ROUNDS", 1))  # multiplies the number of cases that a property gets
TOOLS = [tool("run", ["cmd"], cmd="string", n="integer", env="object", note=["string", "null"]), tool("ping")]
_CALLS = [("run", {"cmd": "ls", "n": 2, "env": {"a": [1, "b"]}}), ("ping", {})]
TURNS = [style.turn("Hm.", _CALLS) for style in STYLES.values()]
_MARKER = re.compile(r"<[^<>]*>|\[[A-Z_/]+\]|\w+|\s+|.", re.DOTALL)
_FREE_MARKUP = re.compile(r'CALL_ID|"id"|"type"|type=|index=|string=|<\|channel\|>| to=')  # where any word is markup
FRAGMENTS = sorted(
    {each for turn in TURNS for each in _MARKER.findall(turn)}
    | {style.call(*call) for style in STYLES.values() for call in _CALLS}
    | {
        "`",
        "```",
        "```json\n",
        "\n```\n",
        "~~~\n",
        "\\",
        "\\\\",
        '\\"',
        "'",
        '"""',
        "\r\n",
        "    ",
        "<",
        "</",
        "<|",
        "}",
        ";",
    }
    | {"<|im_end|>", "</s>", "<s>", "<|return|>", "<|channel|>final<|message|>", " to=python", "</parameter1>", "call:"}
    | {"<parameter=note>", "<parameter=arguments>", '"id": "k3Tq9ZxA1"', '"arguments": "{}"', "other", "None", "NaN"}
    | {"1e999", "\ud800", "\\ud800", "\x00", "é", "Some prose. ", "x" * 90, " " * 70}
)


def some(rng, items, count):
    """A few of the items, and in a longer run more."""
    return rng.sample(items, min(len(items), count * ROUNDS))


def calls_of(message):
    return [(call.name, json.loads(call.arguments)) for call in message.tool_calls]


def strict(text):
    def unique(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    def refuse(constant):
        raise AssertionError(f"{constant} in {text}")

    return json.loads(text.encode(), object_pairs_hook=unique, parse_constant=refuse)


def summary(message):
    notes = [(note.kind, note.offset, note.raw, [(c.name, c.arguments) for c in note.calls]) for note in message.notes]
    calls = [(call.name, call.arguments) for call in message.tool_calls]
    return message.reasoning, message.content, calls, message.finish_reason, notes


def check(deltas, finish, **options):
    text = "".join(deltas)
    whole = pipeline.parse(text, finish=finish, ids=fixed_ids(), **options)
    for call in whole.tool_calls:
        assert isinstance(strict(call.arguments), dict)

    for cut in (deltas, list(text)):
        assert summary(pipeline.collect(run_inline(cut, finish=finish, **options))) == summary(whole), cut
    steps = run_inline(deltas, finish=finish, arguments="live", **options)
    live = pipeline.collect(steps)
    assert steps[-1].finish_reason == live.finish_reason
    if not any(note.kind == "duplicate_key" for note in live.notes):
        assert summary(live) == summary(whole), deltas

    scanner = stages.Scanner(stages.Options(**options))
    spans = [span for item in (*deltas, pipeline.Finish(finish or "stop")) for span in scanner.feed(item)]
    assert "".join(map(raw_text, spans)) == text
    # A word that is no part of any markup must come out somewhere.
    places = [whole.reasoning, whole.content, *(c.name + c.arguments for c in whole.tool_calls)]
    assert sum(each.count("é") for each in places) <= text.count("é")
    if not _FREE_MARKUP.search(text):
        assert sum(each.count("é") for each in places + [note.raw for note in whole.notes]) >= text.count("é"), whole
