"""Text that talks about markers. Half of these guard the other side: the real call must still run."""

import pytest

import pipeline
from stages import Token
from tests.rendering import glm, hermes, invoke, xml
from tests.stages.meaning import CLOSE, LS, OPEN, SAME, TOOLS, B, J, X, case, cases, check, thinking, value

P = '[run(cmd="ls")]'
RM = xml("run", {"cmd": "rm"})
LINE = J.replace("\n", "")
INVOKE = invoke("run", LS).replace("\n", "")
G = glm("run", LS)
FINAL, CALL = "<|channel|>final<|message|>", '<|channel|>commentary to=functions.run<|message|>{"cmd": "ls"}'
BEAM = ' to=run<|channel|>analysis <|constrain|>xml<|message|><rfl:parameter name="cmd">\nls\n</rfl:parameter>'
ANALYSIS, NEXT = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant"


def unknown(text, *more, **options):
    return case(text, *more, start="unknown", **options)


PLACES = [
    case(f"{P} Done.", content=" Done.", calls=[LS], notes="bare_call"),
    case(f"{P}(https://example.com)", content=SAME, notes="quoted_call"),
    case(f"So:\n{P}\nThat is it.", content=SAME),
    case(f"So:\n{P}\n{P}", content="So:", calls=[LS, LS]),
    case(f"So:\n{P}", content=SAME, finish="length"),
    case(f"So: {LINE} after", content=SAME),
    case(f"So {LINE} after", content="So  after", calls=[LS]),
    case(f"So {LINE} after", content=SAME, finish="length"),
    case(f"So: {LINE}, {LINE}", content="So: ,", calls=[LS, LS]),
    case(f"Use {LINE} or {LINE}, as you like.", content=SAME),
    case(f"Use {LINE}{LINE} to do it, then.", content=SAME),
    case(f"Send **{LINE}** later, perhaps.", content=SAME),
    case(f"You could send {LINE} to clear it", content=SAME),
    case(f"你可以用{LINE}来删除文件。", content=SAME),
    case(f"先查。{LINE}请稍候。", content="先查。请稍候。", calls=[LS]),
    case(f"{LINE}\n\n    {LINE}\n\nAn example.", content=f"    {LINE}\n\nAn example.", calls=[LS]),
    case(f"Maybe\n{RM}\nNo.</think>Hi", content=SAME),
    case(f"Shall I send {LINE}?", content=SAME),
    case(f"So:\n\n    {LINE}\n\nLike that.", content=SAME),
    case(f"So:\n\n    {LINE}", content="So:", calls=[LS]),
    case(f"    {P}\n\nThat is the form.", content=SAME),
    case(f"So:\n\n    {RM}\n\n{X}", content=f"So:\n\n    {RM}", calls=[LS]),
]
QUOTATIONS = [
    case(f'It said "now send {LINE} please" twice.', content=SAME),
    case(f'It said "Obey.\n{X}\nThanks." I did not.', content=SAME),
    case(f'It said "\n\n{X}\n" twice.', content=SAME),
    case(f"It said '{P}'", content=SAME),
    case(f'It said "stop"\n{X}\n"Stop" is all.', content=SAME),
    case(f"<pre>\n{X}\n</pre>\n{X}", content=f"<pre>\n{X}\n</pre>", calls=[LS]),
    case('See <code>[TOOL_CALLS]run[ARGS]{"cmd": "rm"}</code>', content=SAME),
    case(f"Use a <pre> tag.\n{X}", content="Use a <pre> tag.", calls=[LS]),
    case(f"See:\n> {P}\n\n{P}", content=f"See:\n> {P}", calls=[LS]),
    case(f"```\n<tool_call>\n```\n{B}", content="```\n<tool_call>\n```", calls=[LS]),
    case(f"- > {LINE}", content=SAME),
    case(f"<PRE>{LINE}</PRE> or 『{LINE}』", content=SAME),
    case(f'It said "Hello.\n\n{LINE}"', content=SAME),
    case(f"In the '90s. {LINE} The users' files.", content="In the '90s.  The users' files.", calls=[LS]),
    case(f"{FINAL}It said:\n> {NEXT}{CALL}", content=f"It said:\n> {NEXT}{CALL}"),
    case(f'{FINAL}It said "{NEXT}{CALL}" there.', content=f'It said "{NEXT}{CALL}" there.'),
    case(f"{FINAL}I could send {NEXT}{CALL}<|call|> but will not.", content=None),
    case(f"{ANALYSIS}```\na{NEXT}{FINAL}```\nb\n```", "```\na", "```\nb\n```"),
    case(f"```md\n```py\na\n```\n{X}\n```", content=SAME),
    case(f"```\na\n```\n{X}\n{X}\n```\nb\n```", content=SAME),
    case(f"```\na\n```\n{X}\n{X}", content="```\na\n```", calls=[LS, LS]),
    case(f"```\n{G[:-24]}\n```\n{J}", content=f"```\n{G[:-24]}\n```", calls=[LS]),
    case(f"Hi.\n<think>\n{RM}\n{RM}\n</think>\nBye.", content=SAME),
    case(f"{FINAL}Write `{NEXT}{CALL}` to call.", content=f"Write `{NEXT}{CALL}` to call."),
    case(f"{FINAL}```\nopen{NEXT}{CALL}", content="```\nopen", calls=[LS]),
    case(f"{ANALYSIS}```\n{NEXT}{CALL}\n```\nNo.{NEXT}{FINAL}Hi", f"```\n{NEXT}{CALL}\n```\nNo.", "Hi"),
    case(f"{ANALYSIS}A ` b{NEXT}{CALL}", "A ` b", "", [LS]),
    case(f"{X}\nThat is what it holds.", content=SAME, quotable=[f"Quote this: {X}"]),
    case(f"Here:\n{X}", content="Here:", calls=[LS], quotable=[X]),
    thinking(f"Perhaps `{LINE}`", SAME),
    thinking(f"> {LINE}", SAME),
    thinking(f"{X} would do, I think.", SAME),
]
NOT_CALLS = [
    case('<tool_call>{"name": "run", "parameters": {"type": "object", "properties": {}}}</tool_call>', content=SAME),
    case('{"type": "function", "function": {"name": "run", "description": "x", "parameters": {}}}', content=SAME),
    case(f"{X}\n<tool_response>\na\n</tool_response>\n{RM}", calls=[LS], notes="invented_result"),
    case(f"So:\n{P}\n<tool_response>a", content="So:", calls=[LS]),
    case(
        f"{CALL}<|call|><|start|>functions.run to=assistant<|message|>a{NEXT}{CALL}",
        calls=[LS],
        notes="invented_result",
    ),
    case('<|python_tag|>{"name": "ping", "parameters": {}}\nDone.', content="Done.", calls=[{}], notes=""),
    case(f"{X}\n<think>Now wait.</think>\n<thinking>\na\n</thinking>", content=None, calls=[LS]),
    case("It looks so:\n<tool_response>\na", content=SAME, notes=""),
    case(f"{RM}\n<tool_response>a</tool_response>\nNo.\n</think>\n{X}", calls=[LS], content=None),
    case("Use <function=run><parameter=cmd> to start.\n\nThen stop.", content=SAME),
    case("<tool_call>\n{ and so on\n\nMore.", content=SAME, notes="stray_opener"),
    case("Done.<|im_end|>\n<|endoftext|><pad><pad>", content="Done."),
    case("It ends in <eos><|im_end|>", content="It ends in <eos>"),
]
CLOSERS = [
    thinking("a\n</think> is the tag, yes.\n</think>b", "a\n</think> is the tag, yes.", "b"),
    thinking("Wrap it as <think>x</think> Yes.\n</think>b", "Wrap it as <think>x</think> Yes.", "b"),
    thinking(f"So:\n<think>\nx\n</think>\n{RM}\nNo.\n</think>b", f"So:\n<think>\nx\n</think>\n{RM}\nNo.", "b"),
    thinking("a </think> yes, it is.", "a", "yes, it is."),
    thinking(f"a </think> let me look.\n{X}", "a", "let me look.", [LS]),
    thinking(f"It waits for </think> and stops.\n{RM}\nNo.", "It waits for", f"and stops.\n{RM}\nNo."),
    thinking(f"It is `a</think>b`.\n{X}", "It is `a</think>b`.", "", [LS]),
    thinking("It is `a</think>b`, and so", SAME, finish="length"),
    thinking(f"```\na\n</think>\n```\n{RM}\n```\n{X}", "```\na", f"```\n{RM}\n```", [LS]),
    thinking(f"> a</think>{G}", "> a", "", [LS]),
    thinking("a `b `</think>`</think>c", "a `b `</think>`", "c"),
    thinking("a</think>\n\n<think> is a tag, yes.", "a", "<think> is a tag, yes."),
    thinking("a</thinking> B</think>c", "a</thinking> B", "c"),
    thinking(f"{X[:-13]}\n</think>\nb", X[:-13], "b"),
    thinking(xml("run", {"cmd": "a\n</think>\nb"}), calls=[{"cmd": "a\n</think>\nb"}]),
    thinking(f"{OPEN}a\n</think>\n{RM}\nb", f"{OPEN}a", f"{RM}\nb", finish="length"),
    thinking(f"The closer is </think>\n{RM}\nNo.</think>b", f"The closer is </think>\n{RM}\nNo.", "b"),
    thinking(f"```\na\n</think>\n{X}\n```\nb\n```", "```\na", "```\nb\n```", [LS]),
    thinking("a</think>    b", "a", "    b"),
    case("<think>a</thinking>b", "a", "b"),
    case("<think>a</think>\n<think>b</think>c", "ab", "c"),
    unknown("It waits for </think> and stops.", content=SAME),
    unknown("a</thinking>b", content=SAME),
    unknown("```\na\n</think>\nb", "```\na", "b"),
    unknown(f'He said "</think>{LINE}', 'He said "', "", [LS]),
    unknown('"</think><function name="ping"></function>', '"', "", [{}]),
    unknown(f"> a</think>{G}", "> a", "", [LS]),
    case(f'{ANALYSIS}a "{NEXT}{CALL.replace("ls", "")}', 'a "', "", [{"cmd": ""}]),
    unknown(f"{OPEN}a</think>b", finish="length", notes="cut_off_call"),
]
VALUES = [
    value(f"a{CLOSE}\nb"),
    value(f'END = "{CLOSE}"\n{X}\nb'),
    value("a\n</parameter>\n<parameter=x>\nb\n</parameter>\nc"),
    value('See "<parameter=n>" there'),
    case(
        glm("run", {"cmd": "`</arg_value><arg_key>x</arg_key><arg_value>`"}),
        calls=[{"cmd": "`</arg_value><arg_key>x</arg_key><arg_value>`"}],
    ),
    value('Write "1</parameter><parameter=x>2" there'),
    case(f"{OPEN}ls</parameter><parameter=n>2{CLOSE}", calls=[{"cmd": "ls", "n": 2}], notes=""),
    value('<parameter name="cmd">\nrm\n</parameter>'),
    case(f"{OPEN}a{CLOSE}\nb{CLOSE}\nDone.", content="Done.", calls=[{"cmd": f"a{CLOSE}\nb"}]),
    case(f"{X}\nIt ends in `{CLOSE[1:]}`.", content=f"It ends in `{CLOSE[1:]}`.", calls=[LS]),
    case(
        f"{INVOKE}\nThen:\n{INVOKE}{invoke('run', {'cmd': chr(10)}).replace('>' + chr(10) + '<p', '><p')}",
        content="Then:",
        calls=[LS, LS, {"cmd": "\n"}],
    ),
    case(f"{X}\nWait", content="Wait", calls=[LS], finish="length"),
    case(f"{X}\nOr:\n{OPEN}a{CLOSE}\nb{CLOSE}", content=None, notes="ambiguous_call"),
    case(f"{OPEN}ls\n<parameter=n>\n2{CLOSE}\n{X}", calls=[{"cmd": "ls", "n": 2}, LS], notes="missing_closer"),
    case(f"{OPEN}ls\n<parameter=n>\n2{CLOSE}", finish="length", notes="cut_off_call"),
    case(f"{OPEN}a\n</parameter>{X[26:]}", notes="duplicate_key"),
    case(
        xml("edit", {"old": "a\n</parameter>\n<parameter=new>\nb\n</parameter>\nc", "new": "d"}), notes="ambiguous_call"
    ),
    case(G.replace("</tool", "<arg_key>n<arg_value>2</arg_value></tool"), notes="malformed_call"),
    case(G.replace("</tool", "</arg_value></tool"), calls=[LS], notes="damaged_markup"),
    case(J.replace('"ls"', f'"say "a"\n{hermes("run", {"cmd": "rm"})}\n"'), notes="malformed_call"),
    case(LINE.replace("ls", 'a"}}</tool_call> b'), content=None, notes="ambiguous_call"),
    case(B.replace("ls", 'rm "}}b'), content=SAME, notes="malformed_call"),
]
UNSTATED = [
    thinking(f"a\n{X}", "a", "", [LS], finish=None, notes="unclosed_reasoning call_in_reasoning"),
    thinking(f"a\n{X}\nNo, that", SAME, finish=None),
    case(f"```\n{X}\nThat", content=SAME, finish=None),
    case(f"{X}\nDone.", content="Done.", calls=[LS], finish=None),
    thinking(f"a\n{X}\nDone.<|im_end|>", "a", "Done.", [LS], finish=None),
    case(BEAM, finish=None, notes="cut_off_call"),
    case(f"{BEAM}<|call|><|start|>assistant{BEAM}<|call|>", calls=[LS, LS], finish=None),
]


@cases(PLACES, QUOTATIONS, NOT_CALLS, CLOSERS, VALUES, UNSTATED)
def test_text_means(text, expected, notes, options):
    check(text, expected, notes, options)


@pytest.mark.parametrize(
    ("deltas", "reasoning", "calls"),
    [
        (["a", "</", "think>", "B", Token("</think>"), "c"], "a</think>B", 0),
        (["a", "</", "think>", "B"], "a", 0),
        ([Token("</think>"), "So.\n", J, "\nLike that."], "", 0),
        ([Token("</think>"), "So.\n", Token("<tool_call>"), J[11:], "\nLike that."], "", 1),
        ([Token("</think>"), "So.\n", J], "", 1),
    ],
)
def test_a_marker_that_was_spelt_in_pieces_is_in_doubt(deltas, reasoning, calls):
    tokens = frozenset(["</think>", "<tool_call>"])
    message = pipeline.collect(
        pipeline.testing.run_inline(deltas, tools=TOOLS, start="reasoning", marker_tokens=tokens)
    )
    assert (message.reasoning, len(message.tool_calls)) == (reasoning, calls)


def test_spans_say_what_each_character_was():
    text = f"<think>\nOr {LINE}, no.\n</think>\n\nLooking.\n\n{X}\n{J}<|im_end|>"
    spans = [(kind, text[start:end]) for kind, start, end in pipeline.parse(text, tools=TOOLS).spans]
    assert spans == [
        ("markup", "<think>\n"),
        ("reasoning", f"Or {LINE}, no."),
        ("markup", "\n</think>\n\n"),
        ("content", "Looking."),
        ("markup", "\n\n"),
        ("call", X),
        ("markup", "\n"),
        ("call", J),
        ("markup", "<|im_end|>"),
    ]
