"""What holds for any text at all. The property tests and the fuzzer both check it."""

import json
import os
import re

import pipeline
from pipeline.testing import fixed_ids, run_inline
from tests.rendering import STYLES, hermes, tool

ROUNDS = int(os.environ.get("UNBRAID_ROUNDS", 1))  # multiplies the number of cases that a property gets
TOOLS = [tool("run", ["cmd"], cmd="string", n="integer", env="object", note=["string", "null"]), tool("ping")]
_CALLS = [("run", {"cmd": "ls", "n": 2, "env": {"a": [1, "b"]}}), ("ping", {})]
TURNS = [style.turn("Hm.", _CALLS) for style in STYLES.values()]
_MARKER = re.compile(r"<[^<>]*>|\[[A-Z_/]+\]|\w+|\s+|.", re.DOTALL)
_FREE_MARKUP = re.compile(
    r'CALL_ID|id"|:begin|"type"|type=|index=|string=|<\|channel\|>| to='
)  # where any word is markup
_KINDS = ("reasoning", "content", "call")
_PLAIN_WORD = re.compile(r"\b(?:cmd|env|ls|note|other|prose)\b")  # those that no repair or typing writes
_CALL = "\U000f0000"
# Only quotations that have no other reading: the first thing in the answer that could quote is around a call.
_QUOTED = re.compile(
    rf"""\A[^`~"'<>{_CALL}]*(?:(?<!\S)(["'`]){_CALL}\1(?!\S)|<code>{_CALL}</code>|^> {_CALL}|^```\w*\n{_CALL}\n```$)""",
    re.MULTILINE,
)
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
    | {quote.format(hermes(*_CALLS[0])) for quote in (' "{}" ', " `{}` ", "<code>{}</code>", "\n```\n{}\n```\n")}
    | {"\n> ", "<pre>", "</pre>", "<code>", "</code>", "“", "”", " to do so, but", "\n<tool_response>\n"}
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

    assert whole.spans == live.spans or summary(live) != summary(whole), deltas
    check_spans(text, whole)
    # A word that is no part of any markup must come out somewhere.
    places = [whole.reasoning, whole.content, *(c.name + c.arguments for c in whole.tool_calls)]
    assert sum(each.count("é") for each in places) <= text.count("é")
    if not _FREE_MARKUP.search(text):
        assert sum(each.count("é") for each in places + [note.raw for note in whole.notes]) >= text.count("é"), whole


def check_spans(text, message):
    """The spans tile the text. A call that runs stands whole in it, outside any quotation."""
    edges = [0, *(end for _, _, end in message.spans)]
    assert [start for _, start, _ in message.spans] == edges[:-1], message.spans
    assert edges[-1] == len(text), message.spans
    written = {kind: "".join(text[a:b] for each, a, b in message.spans if each == kind) for kind in _KINDS}
    assert written["reasoning"].split() == message.reasoning.split(), message.spans
    assert written["content"].split() == message.content.split(), message.spans
    assert bool(written["call"]) == bool(message.tool_calls), message.spans

    for call in message.tool_calls:
        assert call.name.lower() in written["call"].lower() or "\\" in written["call"], call  # JSON may escape a name
        for word in _PLAIN_WORD.findall(call.arguments):
            assert word in written["call"], (word, call)

    # The answer, with each call as one character and a break for all else.
    answer = "".join({"call": _CALL, "content": text[a:b]}.get(kind, "\n\n") for kind, a, b in message.spans)
    assert not _QUOTED.search(answer), answer
