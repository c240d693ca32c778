"""Any one slip in a call's markup gives the same call or none. `python -m tests.stages.test_slips` tries them all."""

import random
import re
from collections import Counter

import pytest

import pipeline
from pipeline.testing import check_cuts
from tests.invariants import calls_of, some
from tests.rendering import STYLES, tool

TOOLS = [tool("shell", ["cmd"], cmd="string", wait="integer", cwd="string"), tool("ping")]
CALLS = [
    ("shell", {"cmd": "df -h", "wait": 9, "cwd": "src"}),
    ("shell", {"cmd": "ls", "cwd": "a b"}),
    ("shell", {"cmd": "ls"}),
]
DATA = re.compile(r"(?<![a-z])(?:shell|cmd|wait|cwd|df -h|src|ls|a b)(?![a-z])|(?<!\w)9|\s")
TAG = re.compile(r"(?:\]<\]minimax\[>\[)?<[^<>]*>|\[[A-Z_/]+\]")
REPLACEMENTS = 'x/"<> '


def slips(text):
    """Delete, double or replace one character of the markup. Drop or double a tag, or swap it with another."""
    data = {at for found in DATA.finditer(text) for at in range(*found.span())}
    for at in set(range(len(text))) - data:
        yield from (text[:at] + new + text[at + 1 :] for new in ("", text[at] * 2, *REPLACEMENTS) if new != text[at])
    tags = list(TAG.finditer(text))
    for tag, following in zip(tags, [*tags[1:], None], strict=False):
        others = sorted({each[0] for each in tags if not DATA.search(each[0])} - {tag[0]})
        yield from (text[: tag.start()] + new + text[tag.end() :] for new in ("", tag[0] * 2, *others))
        if following and not text[tag.end() : following.start()].strip():
            yield (
                text[: tag.start()]
                + following[0]
                + text[tag.end() : following.start()]
                + tag[0]
                + text[following.end() :]
            )


def outcome(name, call, text):
    style = STYLES[name]
    message = pipeline.parse(
        style.turn("Hm.", []) + text, tools=TOOLS, dialect=style.dialects[-1], start="content", finish="stop"
    )
    found = calls_of(message)
    if found == [call]:
        return "repaired"
    if not found:
        return "failed, with a note" if any(note.failed for note in message.notes) else "text"
    # Such as a doubled bracket beside a raw value. The template writes just this for another call, so nothing can tell.
    styles = [each for each in STYLES.values() if each.dialect == style.dialect]
    is_well_formed = len(found) == 1 and any(each.calls(found).split() == text.split() for each in styles)
    return "a well-formed other call" if is_well_formed else "another call"


def trials(name):
    return [(call, text) for call in CALLS for text in slips(STYLES[name].calls([call]))]


@pytest.mark.parametrize("name", STYLES)
def test_one_slip_never_gives_another_call(name):
    for call, text in some(random.Random(name), trials(name), 40):
        assert outcome(name, call, text) != "another call", text


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("functiongemma", "call:shell", ""),
        ("functiongemma", "<start_", "start_"),
        ("seed-oss", "<seed:", "seed:"),
        ("internlm", "<|action_start", "<|action_star"),
        ("glm-4.7", "<tool_call>", '"tool_call>'),
        ("deepseek-v3", "<｜tool▁call▁begin｜>", ""),
        ("granite-20b", '"shell"', '"shell'),
        ("mistral-v13", "[ARGS]", " ARGS]"),
        ("bare-json", '{"name"', '"name"'),
        ("bracket", "[Calling", "Calling"),
        ("inkling", "content_invoke", "contnt_invoke"),
        ("muse", " to=", " o="),
    ],
)
def test_a_call_does_not_run_alone_after_one_that_a_slip_turned_into_text(name, old, new):
    style = STYLES[name]
    text = style.turn("Hm.", []) + style.calls([CALLS[2], ("ping", {})]).replace(old, new, 1)
    message = check_cuts(text, tools=TOOLS, start="content", finish="stop")
    assert not message.tool_calls and any(note.failed for note in message.notes)
    assert message.notes[-1].kind == "withheld_call"


@pytest.mark.parametrize("name", ["granite-20b", "mistral-v13", "bare-json", "hermes", "harmony"])
@pytest.mark.parametrize(
    "prose", ['I will call shell with {"cmd": "ls"}', 'It gave:\n{"ok": true}', "Try `shell(cmd)`", "See ping (again)"]
)
def test_code_in_the_prose_before_a_call_is_no_damaged_call(name, prose):
    message = check_cuts(STYLES[name].turn("Hm.", CALLS[:1], prose + "\n\n"), tools=TOOLS, start="content")
    assert calls_of(message) == CALLS[:1]


@pytest.mark.parametrize("rest", ["", "\n", "<arg_key>wait</arg_key><arg_value>9</arg_value>"])
def test_a_key_with_no_value_at_all_gets_no_empty_one(rest):
    message = check_cuts(f"<tool_call>shell<arg_key>cmd</arg_key>{rest}</tool_call>", tools=TOOLS, start="content")
    assert not message.tool_calls and [note.failed for note in message.notes] == [True]


@pytest.mark.parametrize(("name", "value"), [("seed-oss", 'grep "<function="'), ("invoke", "<parameter=cmd>\nls")])
def test_the_start_of_a_tag_in_a_well_formed_value_is_no_slip(name, value):
    call = ("shell", {"cmd": value})
    assert calls_of(check_cuts(STYLES[name].calls([call]), tools=TOOLS, start="content")) == [call]


def qwen(inside):
    return f"<tool_call>\n<function=shell>\n<parameter=cmd>\n{inside}\n</parameter>\n</function>\n</tool_call>"


def glm(inside):
    return f"<tool_call>shell<arg_key>cmd</arg_key><arg_value>{inside}</arg_value></tool_call>"


def invoke(head):
    return f'{head}\n<parameter name="cmd">ls</parameter>\n</invoke>\n'


SECOND = invoke('<invoke name="shell">') + "</minimax:tool_call>"


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("auto", qwen('ls\n<parameter name="wait">\n9')),
        ("auto", qwen("ls\n<parameter=wait\n9")),
        ("auto", qwen("ls\n</parameter=wait>\n9")),
        ("auto", qwen("ls<parameter=wait>9")),
        ("auto", qwen("<parameter=cmd>\nls")),
        ("auto", glm("<arg_value>ls")),
        ("auto", glm("ls<arg_key>wait<arg_value>9")),
        ("auto", glm("lswait</arg_key><arg_value>9")),
        ("auto", '[TOOL_CALLS]shell[ARGS]{"cmd": "ls"}, "wait": 9}'),
        ("auto", '[TOOL_CALLS]shell[ARGS]{"cmd": "ls"}{"wait": 9}'),
        ("auto", '<|channel|>commentary to=functions.shell<|message|>{}{"cmd": "ls"}'),
        ("auto", '<tool_call>{"name": "shell", "arguments": {"cmd": "ls", "env": {"a": "b", "wait": 9}}</tool_call>'),
        ("auto", "<minimax:tool_call>\n" + invoke('<invoke name="shell>') + SECOND),
        ("auto", f"So.\n<minimax:tool_call>\n{invoke('<invoke>')}</minimax:tool_call>\n<minimax:tool_call>\n{SECOND}"),
        ("tool-tags", '<shell>{"cmd": "ls"}</shell>'),
        ("tool-tags", "<shell>\ncmd: ls\n</shell>"),
        ("tool-tags", '<shell cmd="ls"/>'),
        ("react", "Thought: go\nAction: shell\nAction Input: ls"),
        ("react", "Action: other\nAction Input: {}"),
    ],
)
def test_worse_damage_fails_the_turn(dialect, text):
    message = check_cuts(text, tools=TOOLS, dialect=dialect, start="content", finish="stop")
    assert message.tool_calls == []
    assert any(note.failed for note in message.notes)


@pytest.mark.parametrize("cmd", ["grep <parameter=wait x", "run <wait>", 'a\n<param name="cwd">b</param>', "a\n</cmd>"])
def test_a_well_formed_value_may_name_a_key(cmd):
    assert calls_of(pipeline.parse(qwen(cmd), tools=TOOLS)) == [("shell", {"cmd": cmd})]


@pytest.mark.parametrize(
    "mention", ["It has [TOOL_CALLS]name[ARGS]{...} now.", "GLM 用 <tool_call>name<arg_key> 这种。"]
)
def test_the_start_of_a_call_to_no_tool_swallows_nothing(mention):
    message = pipeline.parse(f"{mention}\n{qwen('ls')}", tools=TOOLS)
    assert (message.content, calls_of(message)) == (mention, [("shell", {"cmd": "ls"})])


if __name__ == "__main__":
    total = Counter()
    for name in STYLES:
        outcomes = [(outcome(name, call, text), text) for call, text in trials(name)]
        total.update(kind for kind, _ in outcomes)
        for text in [text for kind, text in outcomes if kind == "another call"][:3]:
            print(name, repr(text))
    print(f"{total.total()} slips:", dict(total.most_common()))
    raise SystemExit(total["another call"] > 0)
