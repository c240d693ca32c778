"""The dialects against real chat templates. Run these with `tests/formats/run-templates`."""

import json
from contextlib import suppress
from pathlib import Path

import pytest

import pipeline
from pipeline.testing import random_cut, run_inline
from tests.formats.chat_templates import PATHS, QUESTION, assistant, render, turn, user
from tests.rendering import tool

pytestmark = pytest.mark.templates
EACH = pytest.mark.parametrize("name", PATHS)


def described(name, about="Does what its name says.", **properties):
    """Some templates fail on a tool or a parameter that has no description."""
    described = {key: {"description": "As named.", **schema} for key, schema in properties.items()}
    made = tool(name, **described)
    made["function"]["description"] = about
    return made


STRING = {"type": "string"}
LEG = {"type": "object", "properties": {"to": STRING, "late": {"type": "boolean"}}, "additionalProperties": STRING}
TOOLS = [
    described("write_note", path=STRING, text=STRING, zip=STRING, lines={"type": "integer"}, force={"type": "boolean"}),
    described("plan_trip", legs={"type": "array", "items": LEG}, home=LEG, budget={"type": "number"}),
]
REASONING, TEXT = "The note comes first, then the trip.", "I will do both."
AWKWARD = '\n  if a < b && c > "d":\n\tprint(\'{"x": [1]}\\n\')  # </b> &amp; 渡\n'

# These write a string between quotes and escape nothing in it, so they get one that needs no escapes.
UNESCAPED = {"LFM2.5-8B-A1B"}
# What these write for a past turn is not one turn of any format. The manual lists them.
NOT_READ = {
    "vllm-gemma3_pythonic": "no commas between arguments",
    "vllm-llama3.2_pythonic": "no quotes around strings",
    "vllm-toolace": "no quotes around strings",
    "vllm-llama4_pythonic": "quotes around every value, and no escapes",
}
# Given text and calls, these write two turns or drop the calls. So this is the text that they get.
OTHER_TEXT = {
    "NVIDIA-Nemotron-Nano-v2": "",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": None,
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": None,
    "llama-cpp-deepseek-r1": None,
    "vllm-phi4_mini": "",
}
EXPECTED_NOTES = {"vllm-phi4_mini": ["repaired_json"]}  # it writes arguments with Python's literals


def calls_for(name):
    text = "a < b, (c) = [d]\n渡" if name in UNESCAPED else AWKWARD
    return [
        ("write_note", {"path": "Café Ōra/a b.txt", "text": text, "zip": "00731", "lines": 3, "force": True}),
        ("plan_trip", {"legs": [{"to": "Uig", "late": False}], "home": {"to": "Oban, west"}, "budget": -0.25}),
    ]


def name_of(dialect):
    return dialect and dialect.name


def test_the_templates_are_there():
    assert len([name for name in PATHS if not name.startswith("vllm-")]) == 70


def test_the_manual_lists_the_templates_that_are_not_read():
    manual = (Path(__file__).parents[2] / "docs" / "benchmarks.md").read_text()
    assert [name for name in {*NOT_READ, *UNESCAPED} if name.removeprefix("vllm-") not in manual] == []


@EACH
def test_a_turn_comes_back_equal(name, request):
    if name in NOT_READ:
        request.applymarker(pytest.mark.xfail(reason=NOT_READ[name], strict=True))
    prompt, output, calls = turn(name, TOOLS, REASONING, OTHER_TEXT.get(name, TEXT), calls_for(name))
    calls = [call for call in calls if call[0] in output]
    if not calls:
        pytest.skip("the template writes no calls")
    written = [text if text in output else "" for text in (REASONING, TEXT)]
    for deltas in ([output], list(output), random_cut(output, 1)):
        message = pipeline.collect(run_inline(deltas, prompt=prompt, tools=TOOLS))
        assert [(call.name, json.loads(call.arguments)) for call in message.tool_calls] == calls, output
        assert [message.reasoning, message.content.strip(" ")] == written, output
        assert {note.kind for note in message.notes} <= {"bare_call", *EXPECTED_NOTES.get(name, ())}, output


@EACH
def test_a_template_shows_the_family_that_its_prompts_show(name):
    shown = pipeline.dialect_of(render(name, [user()], TOOLS))
    assert name_of(pipeline.dialect_of(PATHS[name].read_text())) == name_of(shown) or shown is None


def conversations(text):
    """A conversation with this text in each of the places that are not the template's."""
    result = {"role": "tool", "tool_call_id": "k3tq9zxa0", "name": "write_note", "content": text}
    yield "user", [user(text)], TOOLS
    yield "user, no tools", [user(text)], None
    yield "system", [{"role": "system", "content": text}, user()], TOOLS
    yield "system, no tools", [{"role": "system", "content": text}, user()], None
    yield "answer", [user(), {"role": "assistant", "content": text}, user()], TOOLS
    yield "result", [user(), assistant("", "", [("write_note", {"path": "a"})]), result], TOOLS
    if QUESTION not in text:
        yield "description", [user()], [described("write_note", text, path=STRING)]


@pytest.fixture(scope="module")
def quotations():
    """One whole prompt of each kind, and the turn that follows it."""
    prompts = {}
    for name in PATHS:
        prompt, output, _ = turn(name, TOOLS, REASONING, TEXT, calls_for(name))
        prompts[pipeline.dialect_of(prompt), prompt[-20:]] = (name, prompt, output)
    return [(name, text) for name, prompt, output in prompts.values() for text in (prompt, output)]


@EACH
def test_what_a_conversation_quotes_changes_neither_family_nor_start(name, quotations):
    def shown(text):
        for place, messages, tools in conversations(text):
            with suppress(Exception):  # the template has no such place
                prompt = render(name, messages, tools)
                yield place, (name_of(pipeline.dialect_of(prompt)), pipeline.start_of(prompt))

    plain = dict(shown("Plain words."))
    assert "user" in plain
    wrong = [(other, place, got) for other, text in quotations for place, got in shown(text) if got != plain[place]]
    assert wrong == []


@EACH
@pytest.mark.parametrize("bos", ["", "<s>"])
def test_a_prompt_may_end_in_the_first_words_of_the_turn(name, bos):
    prompt, output, _ = turn(name, TOOLS, REASONING, OTHER_TEXT.get(name, TEXT), calls_for(name))
    for text, start in ((REASONING, "reasoning"), (TEXT, "content")):
        if text in output:
            begun = bos + prompt + output[: output.index(text) + 9]
            assert (pipeline.dialect_of(begun), pipeline.start_of(begun)) == (pipeline.dialect_of(prompt), start)
