"""The note for a model whose calls may be in a format that no dialect reads."""

import pytest

import pipeline
from pipeline.testing import check_cuts
from tests.rendering import hermes, tool

TOOLS = [tool("ping", host="string")]
STRANGER = "<|hn:you|>Is db1 up?<|hn:over|>\n<|hn:me|>"
LLAMA = "<|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
ACT = '<|act|>ping<|with|>{"host": "db1"}<|done|>'
SUMMONS = '<summon>\n{"skill": "ping", "inputs": {"host": "db1"}}\n</summon>'


def kinds(text, **options):
    return [note.kind for note in pipeline.parse(text, **{"prompt": STRANGER, "tools": TOOLS} | options).notes]


@pytest.mark.parametrize(
    "text",
    [
        SUMMONS,
        ACT,
        '[RUN_TOOL]ping {"host": "db1"}',
        '<perform action="ping">\n<host>db1</host>\n</perform>',
        "Let me see. " * 200 + ACT,
    ],
    ids=range(5),
)
def test_unknown_markup_leaves_one_note_and_stays_text_however_it_is_cut(text):
    message = check_cuts(text, prompt=STRANGER, tools=TOOLS)
    [note] = message.notes
    assert (note.kind, note.failed, message.content, list(message.tool_calls)) == ("unknown_family", False, text, [])
    assert note.raw and note.raw in text


@pytest.mark.parametrize("text", ["It is up.", "I could ping it, or use `ping`.", "Use <b>bold</b> if a < b."])
def test_a_plain_answer_leaves_none(text):
    assert kinds(text) == []


@pytest.mark.parametrize(
    "options",
    [{"tools": None}, {"tool_choice": "none"}, {"prompt": None}, {"prompt": LLAMA}, {"dialect": "hermes"}],
    ids=["no tools", "none offered", "no prompt", "a known family", "a named dialect"],
)
def test_it_needs_offered_tools_and_a_prompt_of_no_family(options):
    assert "unknown_family" not in kinds(ACT, **options)


def test_a_turn_with_a_call_leaves_none():
    assert kinds("<|act|>Now.\n" + hermes("ping", {"host": "db1"})) == []
