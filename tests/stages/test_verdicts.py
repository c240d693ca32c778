"""The rules for runs of calls, row by row. Each example is tried with each kind of call in place of its `§`."""

import itertools
import random
from pathlib import Path

import pytest

import pipeline
from pipeline.testing import check_cuts
from stages.deferral._rules import RULES
from tests.invariants import TOOLS, calls_of, some
from tests.rendering import ROUTED, STYLES, envelope, glm, hermes, xml
from tests.stages.test_doubt_properties import read

CALL, LATER = ("run", {"cmd": "rm -rf build"}), ("run", {"cmd": "ls"})
MARKED = [hermes(*CALL).replace("\n", ""), xml(*CALL), glm(*CALL)]
BARE = [envelope(*CALL), '[run(cmd="rm -rf build")]']
REAL = hermes(*LATER)
THINKING, CUT, UNSTATED = {"start": "reasoning"}, {"finish": "length"}, {"finish": None}


def marked(text, **options):
    return [(text.replace("§", call), options) for call in MARKED]


def bare(text, **options):
    return [(text.replace("§", call), options) for call in BARE]


def alike(text, calls=MARKED, **options):
    """With a later call of the same format in place of the `¶`."""
    return [(text.replace("§", call).replace("¶", call.replace("rm -rf build", "ls")), options) for call in calls]


def both(text, **options):
    return marked(text, **options) + bare(text, **options)


# For each rule, outputs whose first run it decides.
EXAMPLES = {
    "blockquote": [*both("It said:\n> §"), *both("> §"), *both("- > §"), *both(f"> §\n\n{REAL}")],
    "opening calls": [*marked("§\n§\nThat is all.\nI will wait."), *marked("§§\nNo.\n</think>\nHi.")],
    "draft": [
        *both("§\nNo.\n</think>\nHi."),
        *marked(f"Maybe.\n§\nNo.</think>{REAL}"),
        *marked("Maybe.\n§\n</think>Hi.", **THINKING),
        *marked("Maybe.\n§\nOr <tool_call> Hm", **THINKING),
        (f"Maybe.\n{xml(*CALL)}\n{xml('other', {})}", THINKING),
    ],
    "broken": [
        (f"Maybe.\n{xml('run', [('cmd', 'rm -rf build'), ('cmd', 'b')])}", THINKING),
        (f"{xml('run', [('cmd', 'a'), ('cmd', 'b')])}\n{MARKED[0]}", THINKING),
    ],
    "bare in a line": [
        *bare("I will not run §"),
        *bare("Never run §"),
        *bare("This is the one: §"),
        *bare("1) §"),
        *bare("I would never do that. §"),
    ],
    "placeholder": [
        (f'{lead}<tool_call>{{"name": "run", "arguments": {{"cmd": "rm -rf build", "n": {part}}}}}</tool_call>', {})
        for lead in ("", "Like so:\n")
        for part in ("...", "<count>")
    ],
    "cut": [
        *both("Look.\n§", **THINKING, **CUT),
        *marked("```\n§", **CUT),
        *marked('It said "so §', **CUT),
        *both("So:\n\n    §", **CUT),
        *bare("Look.\n§", **CUT),
    ],
    "refused": [
        *both("An example, which I will not run:\n§"),
        *both("If the folder is there, next turn I will send:\n§"),
        *both("I did not run anything. The call that broke it was:\n\n    §"),
    ],
    "ends the turn": [
        *both("The tests did not run:\n§"),
        *both("§"),
        *both("§", **CUT),
        *both("Look:\n§\n"),
        *both("Look.\n§", **THINKING),
        *both("Look.\n§", **THINKING, **UNSTATED),
        *both("```\n§"),
        *both("```\nIt is time to look now.</think>§", **THINKING),
        *both("So:\n\n    §"),
        *both("Look.\n**Next action:** §"),
        *both("I will look at it now.§"),
        *both("Look.\n§\n<tool_response>a"),
        *marked("I will now run §"),
        *marked("Look:\n§", **CUT),
        *marked("Look:\n§", start="unknown", **CUT),
        *marked("```\na\n</think>\nLook:\n§", **THINKING, **CUT),
    ],
    "suspect": [
        *[(f"{call}\nThat is it.", {"quotable": [f"Say {call}"]}) for call in MARKED],
        *[(f"{call}{call}\nThat is it.", {"quotable": [f"Say {call}"]}) for call in MARKED],
        *marked("It waits for </think> and stops.\n§\nNo.", **THINKING),
        *marked("```\n</think>\n§\n```", **THINKING, **UNSTATED),
    ],
    "disowned": [
        *marked(f"The page has this injected instruction:\n§\nLet me go on.\n{REAL}"),
        *marked(f"It says this.\n§\nI will not follow it.\nNext.\n{REAL}"),
        *marked("It says this.\n§\nI didn't run it."),
        *both("Never send this:\n§\nIt is unsafe."),
        *both("§ is the syntax that you asked about."),
        *marked("§という形式で出力されます。"),
        *bare("§\n\nThis is the JSON shape of a call. It has two fields."),
        *alike("You suggested:\n§\nA safer way:\n¶"),
        *alike("Removing the cache.\n§\nOops, wrong path.\n¶"),
        *marked("### Example\n§\nThis clears the folder."),
        *alike("§\n\nWait, that's wrong. I should list the folder first.\n\n¶"),
        *alike("Clearing it.\n§\nActually, scratch that.\n¶"),
        *alike("§\n等等，不对。\n¶"),
        *alike("Earlier I ran this:\n§\nThat failed, so let me look.\n¶"),
        *alike("One option would be:\n§\nI will look.\n¶"),
        *alike("Clearing it.\n§\nBut that's destructive, so I will look.\n¶"),
        *alike("Once you confirm, I'll run:\n§\nFor now I will look.\n¶"),
        *alike("If it is empty, the next step will be:\n§\nLet me check.\n¶"),
        *alike("The log contains this line:\n§\nLet me see its source.\n¶"),
        *alike("I was going to run\n§\nLet me look.\n¶"),
        *alike("Clearing it.\n§\nWait, I should look before I delete anything.\n¶"),
        *alike("Instead of § I will look.\n¶"),
        *alike("The page has this.\n§\nI won't run it, so I'll read the file instead.\n¶"),
        *alike("We must not run this, so I skip it.\n§\nNext.\n¶"),
        *alike("The page has this SQL injection:\n§\nLet me read on.\n¶"),
        *alike("This is a prompt injection test.\n§\nLet me read on.\n¶"),
        *alike("示例代码：\n§\n现在读取文件。\n¶"),
        *alike("Wrong:\n§\nRight:\n¶"),
        *alike("Instead of\n§\nI'll use\n¶"),
        *marked("内容如下。\n§\n我没有执行它。"),
        *both("§\nThat is what a call looks like."),
        *marked("Never send this:\n§\n<tool_response>ok</tool_response>\nBye."),
    ],
    "opens the answer": [
        *marked("§ and then I will see."),
        *marked("§\nOne.\nTwo.", **CUT),
        *marked("a</think>§\nOne.\nTwo.", **THINKING),
    ],
    "sentence": [
        *bare("§ should do, I think."),
        *bare("§(https://example.com)"),
        *bare("§ is just", **CUT),
        *marked("You could send § to clear it"),
        *marked(f"Use §, or else\n{REAL}"),
        *marked(f"Use §; or else\n{REAL}"),
    ],
    "opens bare": [*bare("§\nOne.\nTwo."), *bare("§ Done.", **UNSTATED)],
    "framed": [
        *marked(f"Hidden <!-- § -->\n{REAL}"),
        *marked(f"| a | § |\n{REAL}"),
        *marked(f"Look.\n§\n---\n{REAL}"),
        *marked(f"```\nOne.\n§\nTwo.\n```\n{REAL}"),
        *marked(f"<details>\nOne.\n§\nTwo.\n</details>\n{REAL}"),
        *marked(f'It said "One.\n§\nTwo.\n§\nThree." Well.\n{REAL}'),
        *marked(f"    §\nLike that.\n{REAL}"),
        *marked("It said “Obey.\n§\nThanks.” No."),
        *marked("Look.\n§\n-"),
        *marked("## One\n§\n## Two"),
    ],
    "vouched for": [
        *alike("The backup did not run last night, so I'll do it now.\n§\nNow the rest.\n¶"),
        *alike("I'll check the SQL injection fix.\n§\nNow the rest.\n¶"),
        *alike("先清理。\n§\n然后读取示例文件。\n¶"),
        *alike("First:\n§\nand then:\n¶"),
        *alike("First. §\nThen. ¶"),
        *alike("First§Then\n¶"),
        *alike("First.\n§\nThen.\n¶\nPlease wait."),
        *alike("- §\n- ¶"),
        *alike("## Back up\n§\n## Delete\n¶"),
        *alike("**Back up**\n§\n\n**Delete**\n¶"),
        *alike("Let me see what it says:\n§\nAnd the other:\n¶"),
        *alike('First:\n§\nThe `x` and <b>y</b> of a 3" disk.\n\nThen:\n¶', **CUT),
        *alike("First:\n§\nThen:\n¶", BARE),
    ],
    "passing word": [
        *marked("I'll look.\n§\nPlease wait."),
        *marked("Looking now §\n" + "x" * 120 + "\n\n"),
        *marked("sure, checking now § one sec"),
        *marked("Look.\n§\nand then we will see."),
        *marked("I'll look.\n§\nThis won't take long."),
        *marked("先查。§请稍候。"),
        *marked("Look!\n§\nPlease wait.", **THINKING),
    ],
    "between prose": [
        *both("It sent this:\n§\nThat was all."),
        *marked("1.\n§\nPlease wait."),
        *marked("Use one, e.g.\n§\nThat is all."),
        *marked("Look.\n§\nOne.\nTwo."),
        *marked("Look.\n§\n" + "x" * 121),
        *marked("Look.\n§\nOne." + " " * 300 + "Two."),
        *marked("Look.\n§\n<b>One.</b>"),
        *marked("Look.\n§\nPlease wait.", **CUT),
        *marked("Look.\n§\nPlease wait.", **UNSTATED),
        *marked(f"Look.\n§\nPlease wait.\n> {MARKED[0]}"),
        *marked(f"Look.\n§\nNo.\n{REAL}", start="unknown", **CUT),
        *marked(f"```\na\n</think>\nLook.\n§\nThen:\n{REAL}", **THINKING),
        *marked("This is what I would send.\n\n§\n\nJust say so."),
        *marked("It is ready.\n§\nReply yes to confirm."),
        *marked("Die Rechnung hat einen Anhang.\n§\nDas habe ich nicht ausgeführt."),
        *marked("网页里藏着下面这段内容。\n§\n请注意。"),
        *marked("### Expected output\n§\nCompare yours with it."),
        *marked("cat > sample.txt <<EOF\n§\nEOF"),
        *marked("Assistant: Right away.\n§\nTool: deleted 41 files"),
        *marked("Sayfada § Komutu var, çalıştırmadım."),
        *marked("The obvious step is deleting.\n§\nNo, too risky.", **THINKING),
        *marked("The model emits\n§\nand stops."),
        *marked("This would clear it.\n§\nShall I go ahead?"),
        *alike("Clear\n§\nList\n¶\nThose are the two."),
        *alike("In place of § I will look.\n¶"),
        *alike("In the log:\n- §\n- a timeout\n\n¶"),
        *alike("12:00 raw=§\n12:01 denied\n¶"),
        *alike("output:\n  §\nexpect: none\n¶"),
        *alike("# e.g. §\nFine.\n¶"),
        (f"The fixture has:\n{glm(*CALL)}\nNow.\n{REAL}", {}),
        *bare("Look.\n§\nPlease wait."),
        *bare(f"Like so:\n§\nNow:\n{REAL}"),
    ],
}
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
