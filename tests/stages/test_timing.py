"""When things come out: text is held only while it may still be something else."""

import json
import re

import pytest

import pipeline
from tests.rendering import STYLES, hermes, tool, xml

TOOLS = [tool("run", ["cmd"], cmd="string", n="integer", note=["string", "null"])]
X = xml("run", {"cmd": "ls"})
TOKEN = re.compile(r"</?[^<>\s]*>|\[[A-Z_/]+\]| ?\w+|\s+|.", re.DOTALL)  # much as a tokenizer would cut
CUTS = pytest.mark.parametrize("cut", [list, TOKEN.findall], ids=["character", "token"])
# One style for each kind of body and of think marker.
BARE = ["llama-python", "bare-json"]
KINDS = ["qwen3-xml", "hermes", "mistral-v13", "deepseek-v4", "glm-4.7", "gemma4", "harmony", *BARE]


def so_far(text, start="content", **options):
    """The steps of the text, by character, before the finish."""
    parser = pipeline.Parser(tools=TOOLS, start=start, **options)
    return parser, [parser.feed(char) for char in text]


def fragments(steps):
    return "".join(call.arguments for step in steps for call in step.call_deltas)


def released(steps):
    events = [event for step in steps for event in step.events]
    message = pipeline.collect(steps)
    others = [type(event).__name__ for event in events if type(event) in (pipeline.ReasoningEnded, pipeline.Note)]
    sent = fragments(steps).rstrip('"')  # a live string's closing quote may wait for what follows it
    return message.reasoning, message.content, sent, len(message.tool_calls), others


def assert_never_late(deltas, **options):
    """After each delta, all is out that would be if the text so far had come in one piece."""
    parser, steps = pipeline.Parser(tools=TOOLS, **options), []
    for count, delta in enumerate(deltas, 1):
        steps.append(parser.feed(delta))
        text = "".join(deltas[:count])
        assert released(steps) == released([pipeline.Parser(tools=TOOLS, **options).feed(text)]), text


@CUTS
@pytest.mark.parametrize("arguments", ["whole", "live"])
@pytest.mark.parametrize("name", KINDS)
def test_small_deltas_make_no_part_of_a_call_late(name, arguments, cut):
    text = STYLES[name].turn("a < b", [("run", {"cmd": "a <b ]", "n": 12}), ("run", {"cmd": "c"})])
    assert_never_late(cut(text), start="content", arguments=arguments)


@CUTS
@pytest.mark.parametrize("start", ["content", "reasoning", "unknown"])
@pytest.mark.parametrize(
    "text",
    [
        "a <b, [c] and {d} `e` <tool_call> f </thin g\n</think>\n\nh <|im_ i [ru] j <k",
        f"See `{X}` or\n```\nx\n```\ny",
        f"{X[:50]}</think>\nNo.",
        '<tool_call>{"na</think>\nNo.',
        f"{X}\nNo.\n</think>\nYes.",
        '{"name": "rx"} and [run(1)] <function=x> b',
    ],
    ids=["near misses", "code", "closer in a value", "closer in a key", "draft", "not calls"],
)
def test_small_deltas_make_no_text_late(text, start, cut):
    assert_never_late(cut(text), start=start)


@CUTS
@pytest.mark.parametrize("name", KINDS)
def test_each_word_of_prose_comes_in_its_own_step(name, cut):
    opener, closer = STYLES[name].think
    closer += "<|channel|>final<|message|>" * (name == "harmony")
    parser = pipeline.Parser(tools=TOOLS, start="content")
    for marker, lane in ((opener, "reasoning"), (closer, "content")):
        for delta in cut(marker + "Well, it"):
            parser.feed(delta)
        for delta in cut("'s 3, or about 3."):
            assert getattr(parser.feed(delta), lane).strip() == delta.strip()


@pytest.mark.parametrize(
    "text",
    [
        "a <b", "a `", "```py\na", '{"c', '{"name": "rx', '{"name": "run", "age":', "[x", "[ru] a", "[run(1",
        "<tool_call>, a", "<function=x", f"```\n{X}\n```\nb", "`<tool_call>` a", "cat", '{"type": "o',
        '"units": {"type": "', "x = [ru", """like '{"name": "ru""",
    ],
)  # fmt: skip
def test_the_answer_is_released_as_soon_as_it_can_be_nothing_else(text):
    assert pipeline.collect(so_far(text)[1]).content == text


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call> is a", "<tool_call>\n<function=example_function_name>\n<parameter=a",
        '<tool_call>{"name": "other",',
        X + "\n" + "x" * 121, '<tool_call>{"name": "run", "arguments": {oops}}</tool_call>',
    ],
)  # fmt: skip
def test_reasoning_is_released_as_soon_as_it_cannot_be_a_run(text):
    parser, steps = so_far(text, "reasoning")
    assert pipeline.collect(steps).reasoning == text
    assert not parser.reasoning_ended


def test_a_draft_is_released_when_another_call_opens():
    _, steps = so_far(f"{X}\nNo.\n<tool_call>\n<function=run>\n<parameter=cmd>", "reasoning")
    assert pipeline.collect(steps).reasoning == f"{X}\nNo."


@CUTS
@pytest.mark.parametrize("name", [name for name in KINDS if name not in BARE])
def test_a_whole_call_comes_when_the_next_has_opened_and_the_last_with_the_finish(name, cut):
    text = STYLES[name].turn("Hm.", [("run", {"cmd": "first"}), ("run", {"cmd": "second"})])
    closed, opened = text.index("first") + len("first") + 2, text.index("second")
    parser = pipeline.Parser(tools=TOOLS, start="content")
    parts = [text[:closed], text[closed:opened], text[opened:]]
    assert [fragments(map(parser.feed, cut(part))) for part in parts] == ["", '{"cmd": "first"}', ""]
    assert fragments([parser.finish()]) == '{"cmd": "second"}'


@pytest.mark.parametrize("name", BARE)
def test_a_bare_call_waits_for_the_finish(name):
    parser, steps = so_far(STYLES[name].turn("Hm.", [("run", {"cmd": "ls"})]))
    assert (fragments(steps), fragments([parser.finish()])) == ("", '{"cmd": "ls"}')


def test_a_call_that_prose_follows_is_held_with_it_to_the_finish():
    parser, steps = so_far(X + "\nDone.")
    assert released(steps)[1:3] == ("", "")
    assert released([parser.finish("length")])[1:3] == ("Done.", '{"cmd": "ls"}')


@pytest.mark.parametrize("after", ["\n", "Y"])
@pytest.mark.parametrize("before", ["a", "a.\n", X])
def test_reasoning_ends_with_the_character_after_its_closer(before, after):
    parser, _ = so_far(before + "</think>", "reasoning")
    assert not parser.reasoning_ended
    assert parser.feed(after).events.count(pipeline.ReasoningEnded()) == 1
    assert parser.reasoning_ended


@pytest.mark.parametrize("before", [X[:50], hermes("run", {"cmd": "ls"})[:50], "```\n"])
def test_a_closer_in_doubt_holds_all_that_follows_it_to_the_finish(before):
    parser, steps = so_far(before + "</think>\nYes.", "reasoning")
    assert not parser.reasoning_ended
    assert "Yes" not in pipeline.collect(steps).reasoning
    assert parser.finish("stop").content == "Yes."


def test_reasoning_ends_when_a_held_call_turns_out_real():
    parser, _ = so_far(X, "reasoning", arguments="live")
    assert not parser.reasoning_ended
    assert [type(event) for event in parser.finish().events if type(event) is not pipeline.Note] == [
        pipeline.ReasoningEnded,
        pipeline.ToolCall,
        pipeline.Finished,
    ]
    assert parser.reasoning_ended


def test_an_output_that_starts_in_content_has_no_reasoning_from_its_first_word():
    assert so_far("H")[0].reasoning_ended
    assert not so_far("<think>H")[0].reasoning_ended


def test_an_unknown_start_holds_text_until_a_marker_shows_it():
    assert pipeline.collect(so_far("abc", "unknown")[1]).reasoning == ""
    assert pipeline.collect(so_far("abc</think>\n", "unknown")[1]).reasoning == "abc"
    assert pipeline.collect(so_far("<think>abc", "unknown")[1]).reasoning == "abc"


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        (X[:43] + "l", '{"cmd": "l'),
        (X[:43] + "a\n", '{"cmd": "a'),
        ("<function=run><parameter=n>12", "{"),
        ("<function=run><parameter=n>12</parameter><parameter=note>nu", '{"n": 12'),
        ("<function=run><parameter=note>nut", '{"note": "nut'),
        ('<tool_call>{"name": "run", "arguments": {"n": 1, "cmd": "a\\n', '{"n": 1, "cmd": "a\\n'),
        ('<|tool_call>call:run{cmd:<|"|>a"', '{"cmd": "a\\"'),
    ],
)
def test_a_live_call_sends_strings_as_written_and_is_never_closed_if_cut(text, sent):
    parser, steps = so_far(text, arguments="live")
    first = next(call for step in steps for call in step.call_deltas)
    assert (first.name, first.arguments, fragments(steps)) == ("run", "{", sent)
    last = parser.finish("length")
    assert pipeline.CallAborted(0) in last.events
    assert pipeline.collect([*steps, last]).tool_calls == []


@pytest.mark.parametrize("size", [1, 5, 300])
@pytest.mark.parametrize("name", KINDS)
def test_a_long_call_is_read_whole_and_on_time(name, size):
    calls = [("run", {"cmd": "".join(f'{n} < "{n}"\n' for n in range(1500)).strip()}), ("run", {"cmd": "c"})]
    text, parser = STYLES[name].turn("a", calls), pipeline.Parser(tools=TOOLS, start="content")
    steps = [parser.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert released(steps) == released([pipeline.Parser(tools=TOOLS, start="content").feed(text)])
    message = pipeline.collect([*steps, parser.finish("stop")])
    assert [(call.name, json.loads(call.arguments)) for call in message.tool_calls] == calls
