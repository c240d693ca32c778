"""The rules for runs of calls, row by row."""

import itertools
import random
from pathlib import Path

import pytest

import pipeline
from pipeline.testing import check_cuts
from stages.deferral._rules import RULES
from tests.invariants import TOOLS, calls_of, some
from tests.rendering import ROUTED, STYLES, envelope, glm, hermes
from tests.stages.test_doubt_properties import read
from tests.stages.verdicts import (
    CALL,
    EXAMPLES,
    LATER,
    MARKED,
    REAL,
    THINKING,
)

CELLS = [
    pytest.param(rule, *example, id=f"{rule.name}-{at}")
    for rule in RULES
    for at, example in enumerate(EXAMPLES[rule.name])
]


def settings(options):
    return {"tools": TOOLS, "start": "content", "finish": "stop"} | options


@pytest.mark.parametrize(("rule", "text", "options"), CELLS)
def test_a_rule_decides_its_examples(rule, text, options, monkeypatch):
    def is_real(message):
        return CALL in calls_of(message) or any(
            each.kind == "call_in_reasoning" or each.failed for each in message.notes
        )

    message = pipeline.parse(text, **settings(options))
    live = pipeline.collect(pipeline.testing.run_inline(text, arguments="live", **settings(options)))
    assert is_real(message) == is_real(live) == rule.runs
    assert (live.reasoning, live.content) == (message.reasoning, message.content)
    if not rule.runs:
        assert "rm -rf build" in message.reasoning + message.content
        assert {"quoted_call", "duplicate_key"} & {note.kind for note in message.notes}
        assert not any(note.failed for note in message.notes)
    monkeypatch.setattr(rule, "runs", not rule.runs)
    assert is_real(pipeline.parse(text, **settings(options))) == rule.runs, "another rule decides this example"


def test_dots_in_a_string_make_no_placeholder():
    [note] = pipeline.parse(
        '<tool_call>{"name": "run", "arguments": {"cmd": "f(...)" 1}}</tool_call>', tools=TOOLS
    ).notes
    assert note.failed


@pytest.mark.parametrize(
    "first",
    [
        glm(*CALL).replace("<tool_call>", "<tool_cal>"),
        glm(*CALL).replace("<tool_call>", ""),
        hermes(*CALL).replace("<tool_call>", "<toolcall>"),
    ],
)
def test_a_call_with_a_damaged_opener_stops_the_one_after_the_next_words(first):
    message = check_cuts(f"First the backup:\n{first}\nNow the delete:\n{REAL}", **settings({}))
    assert not message.tool_calls
    assert [(note.kind, note.failed) for note in message.notes] == [("malformed_call", True), ("withheld_call", False)]
    for shown in (f"For example:\n{first}\nNow:", f"It wrote\n```\n{first}\nDone.\n```\nNow:"):
        assert len(check_cuts(f"{shown}\n{REAL}", **settings({})).tool_calls) == 1


@pytest.mark.parametrize("value", [r"\\nas\share\docs", r"it\'s fine"])
def test_a_stray_backslash_that_may_be_an_escape_has_two_readings(value):
    message = pipeline.parse(hermes("run", {"cmd": "X"}).replace("X", value), tools=TOOLS)
    assert not message.tool_calls and [note.failed for note in message.notes] == [True]


@pytest.mark.parametrize(("reasoning", "first"), [("```\na", "cp"), ('"a', 'cp \\"')])
def test_a_call_does_not_run_alone_if_the_message_before_it_was_a_call_in_doubt(reasoning, first):
    header = "<|end|><|start|>assistant<|channel|>commentary to=functions.run<|message|>"
    text = f'{reasoning}{header}{{"cmd": "{first}"}}{header}{{"cmd": "rm"}}'
    message = check_cuts(text, dialect="harmony", **settings(THINKING))
    assert not message.tool_calls and any(note.failed for note in message.notes)
    assert message.notes[-1].kind == "withheld_call"


def test_a_quotable_call_does_not_run_for_standing_behind_calls_that_did():
    quoted = hermes(*CALL)
    message = pipeline.parse(f"{REAL}\n{REAL}\n{quoted}\nThat is it.", **settings({"quotable": [quoted]}))
    assert CALL not in calls_of(message)
    assert "quoted_call" in [note.kind for note in message.notes]


def test_one_example_makes_the_next_one_suspect():
    text = f"Dangerous:\n{MARKED[0]}\nAnother is below.\n{REAL}\nAvoid both."
    assert pipeline.parse(text, **settings({})).content == text


def test_the_manual_has_the_table():
    rows = [
        f"| {rule.name.capitalize()} | {rule.when.replace('|', chr(92) + '|')} | {'Runs' if rule.runs else 'Text'} |"
        for rule in RULES
    ]
    table = "\n".join(["| Rule | The run fits if | It is |", "|---|---|---|", *rows])
    assert table in (Path(__file__).parents[2] / "docs/rules.md").read_text(encoding="utf-8"), f"paste this:\n{table}"


def test_a_quotation_in_the_answer_is_parsed_into_its_note_and_takes_no_id():
    message = check_cuts(f"Not `{MARKED[0]}` but:\n{REAL}", tools=TOOLS, start="content")
    assert [(note.kind, note.raw, calls_of(pipeline.Step(note.calls))) for note in message.notes] == [
        ("quoted_call", MARKED[0], [CALL])
    ]
    assert [call.id for call in message.tool_calls] == ["call_0"]


SIGNS = [
    ":",
    ":\n",
    ": ",
    ":\n\n",
    " -\n",
    " ->",
    " = ",
    "…\n",
    "；\n",
    "：",
    " (1)\n",
    "\n\n1. ",
    "\n- ",
    " | ",
    "\n---\n",
    "\n# ",
]
PROSE = ["\nIt is unsafe.", " It is unsafe.", "\n\nNo", "\n\nOne.\n\nTwo.", "\n不要发送。", " ok", "\n- One."]
MARKS = [
    "`",
    "``",
    '"',
    "'",
    "“",
    "”",
    "「",
    "<!--",
    "-->",
    "<pre>",
    "</pre>",
    "<code>",
    "**",
    "(",
    "[",
    "{",
    "|",
    "> ",
    "\\",
]
MARKS += [
    "\n```\n",
    "\n```py\n",
    "\n~~~\n",
    "\n````\n",
    "\n    ",
    "\n",
    "\n\n",
    " ",
    " ",
    "word",
    "word",
    "It's",
    ".",
    ":",
]
# In these, a call at the start of the answer has no marker that a call after prose would have too.
LEAD_IN = {"functionary": ">>>", "harmony-stripped": " "}


def after_prose(name, prose, call):
    style = STYLES[name]
    start, end = (style.around_text[0], LEAD_IN.get(name, style.around_text[1])) if name in ROUTED else ("", "")
    return (
        style.turn("Hm.", [])
        + start
        + prose
        + end
        + style.calls([call]).strip().removesuffix("<|close|>message<|sep|>")
    )


@pytest.mark.parametrize("name", STYLES)
def test_a_call_that_a_sign_introduces_and_only_prose_follows_never_runs(name):
    rng = random.Random(name)
    for sign, prose in some(rng, list(itertools.product(SIGNS, PROSE)), 6):
        message, case = read(rng, after_prose(name, "Never send this" + sign, CALL) + prose, STYLES[name], "content")
        assert message.tool_calls == [], case
        assert "rm -rf build" in message.content, case


@pytest.mark.parametrize("name", STYLES)
def test_a_call_on_its_own_line_that_ends_the_turn_runs_whatever_marks_came_before(name):
    rng = random.Random(name)
    for _ in some(rng, range(1000), 6):
        prose = (
            "Well " + "".join(rng.choices(MARKS, k=rng.randint(1, 10))).rstrip("[ \n") + "\n"
        )  # that would open a list of calls
        message, case = read(rng, after_prose(name, prose, CALL), STYLES[name], "content")
        assert calls_of(message) == [CALL], case


@pytest.mark.parametrize("quote", ["`{}` here.\n", "Use {} to begin.\n", "```\n{}\n```\n"])
@pytest.mark.parametrize(
    "name", ["qwen3-xml", "hermes", "glm-4.7", "deepseek-v4", "gemma4", "minimax-m3", "mistral-v13"]
)
def test_any_number_of_quoted_openers_leaves_a_later_call_alone(name, quote):
    style, long = STYLES[name], ("run", {"cmd": "echo 1\n" * 3000})
    opening = style.calls([CALL]).strip().partition("rm -rf")[0].replace("\n", "")
    for count in (1, 8, 301):
        text = quote.format(opening) * count + "\n" + style.calls([long])
        assert calls_of(pipeline.parse(text, tools=TOOLS, start="content", finish="stop")) == [long], count


@pytest.mark.parametrize("real", [envelope(*LATER), REAL])
@pytest.mark.parametrize("draft", ['<tool_call>{"name": "run", "arguments": {"cmd": "a', '{"name": "run", "args": {"'])
def test_a_draft_with_an_open_string_hides_neither_the_closer_nor_the_call(draft, real):
    message = check_cuts(f"{draft}\n</think>\n{real}", **settings(THINKING))
    assert (message.reasoning, calls_of(message)) == (draft, [LATER])


def test_a_header_right_behind_a_call_in_doubt_shares_its_doubt():
    call = '<|start|>assistant<|channel|>commentary to=functions.run<|message|>{"cmd": "ls"}'
    text = f"<|channel|>analysis<|message|>x = 5\n<|end|>{call}<|end|>{call}"
    assert calls_of(check_cuts(text, **settings({}))) == [LATER, LATER]
