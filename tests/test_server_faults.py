"""Faults of today's servers, each under both runners."""

import json

import pytest

from pipeline import collect, parse
from pipeline.testing import fixed_ids, random_cut
from tests.rendering import tool, xml

TOOLS = [tool("write", ["path"], path="string", text="string"), tool("run", cmd="string", timeout="integer")]
CALL = xml("run", {"cmd": "ls"})
RAN = [("run", {"cmd": "ls"})]
EXAMPLE = xml("example_function_name", {"example_parameter_1": "value_1", "example_parameter_2": "two\nlines"})


def strands(steps):
    message = collect(steps)
    return message.reasoning, message.content, [(call.name, json.loads(call.arguments)) for call in message.tool_calls]


def test_tags_in_fragments_neither_leak_nor_double_content(run):
    deltas = ["Looking.", "<", "tool", "_call>", CALL.removeprefix("<tool_call>")[:-3], "l", "l>"]
    steps = run(deltas, tools=TOOLS, start="content")
    assert [step.content for step in steps if step.content] == ["Looking."]
    assert strands(steps) == ("", "Looking.", RAN)


def test_reasoning_in_the_delta_that_opens_a_call_is_kept(run):
    steps = run(["Write.</think><tool_call>", CALL.removeprefix("<tool_call>")], tools=TOOLS, start="reasoning")
    assert steps[0].reasoning == "Write."
    assert strands(steps) == ("Write.", "", RAN)


def test_one_step_carries_reasoning_content_and_call_fragments(run):
    delta = "Plan.</think>Here.<tool_call><function=run><parameter=cmd>l"
    step = run([delta], tools=TOOLS, start="reasoning", arguments="live")[0]
    assert (step.reasoning, step.content) == ("Plan.", "Here.")
    assert "".join(call.arguments for call in step.call_deltas) == '{"cmd": "l'


@pytest.mark.parametrize("arguments", ["whole", "live"])
def test_last_value_and_function_closer_in_one_delta_lose_no_argument(run, arguments):
    deltas = ["<tool_call>\n<function=run>\n<parameter=cmd>\n", "ls\n</parameter>\n</function>", "\n</tool_call>"]
    assert strands(run(deltas, tools=TOOLS, start="content", arguments=arguments)) == ("", "", RAN)


def test_whitespace_between_calls_is_not_content(run):
    assert strands(run([CALL, "\n", " \n", CALL, "\n"], tools=TOOLS, start="content")) == ("", "", RAN * 2)


@pytest.mark.parametrize(
    "thought",
    [EXAMPLE, f"One:\n{CALL}\nTwo:\n{CALL}\nNo.", "Use <tool_call></tool_call> tags.", f"{CALL}\n{CALL} or so"],
    ids=["template example", "several spans", "empty span", "a run"],
)
@pytest.mark.parametrize("real", [False, True], ids=["alone", "then a real call"])
def test_a_call_quoted_in_closed_reasoning_never_runs(run, thought, real):
    text = f"{thought}\n</think>\n\n{CALL if real else 'Done.'}"
    for deltas in ([text], list(text), random_cut(text)):
        found = strands(run(deltas, tools=TOOLS, start="reasoning"))
        assert found == ((thought, "", RAN) if real else (thought, "Done.", []))


@pytest.mark.parametrize(("before", "reasoning"), [("<think>\nList it.\n", "List it."), ("<think>\n", "")])
def test_a_real_call_with_no_think_closer_runs_at_the_end_unless_cut(run, before, reasoning):
    steps = run([before, CALL], tools=TOOLS, start="content")
    assert strands(steps) == (reasoning, "", RAN)
    assert steps[-1].tool_calls
    cut = run([before, CALL], tools=TOOLS, start="content", finish="length")
    assert strands(cut) == (f"{reasoning}\n{CALL}".lstrip(), "", [])


@pytest.mark.parametrize("start", ["content", "reasoning"])
def test_a_call_with_no_wrapper_runs_with_arguments_in_any_order(run, start):
    text = xml("write", {"text": "hi", "path": "a"}).removeprefix("<tool_call>\n")
    assert strands(run(list(text), tools=TOOLS, start=start)) == ("", "", [("write", {"text": "hi", "path": "a"})])


def test_with_nothing_configured_streams_equal_whole_text_and_no_markup_leaks(run):
    text = f"<think>\nHm.\n</think>\n\nOn it.\n\n{CALL}"
    steps = run(random_cut(text), tools=TOOLS, start="unknown")
    assert collect(steps) == parse(text, tools=TOOLS, ids=fixed_ids())
    assert strands(steps) == ("Hm.", "On it.", RAN)


def test_plain_text_is_untouched(run):
    text = "  if a < b and <functional> [x] {y}:\n\n\t`z` </b>  "
    assert strands(run(list(text), tools=TOOLS, start="content")) == ("", text, [])


def test_tool_choice_none_gives_no_calls(run):
    assert strands(run(list(CALL), tools=TOOLS, tool_choice="none", start="content")) == ("", CALL, [])
