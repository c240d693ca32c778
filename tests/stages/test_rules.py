"""The manual's rules, case by case. Each text is checked in every cut, and with both kinds of delivery."""

import json

import pipeline
from pipeline.testing import check_cuts
from tests.rendering import envelope, glm, hermes, invoke, xml
from tests.stages.meaning import LS, OPEN, OTHER, SAME, TOOLS, B, J, X, case, cases, check, thinking, value

REASONING = [
    case("\n <think>a</think>b", "a", "b"),
    case("Hi <think>a</think>b", content=SAME),
    thinking('He said "no."</think>"Yes," I say.', 'He said "no."', '"Yes," I say.'),
    thinking("使用`</think>`标签</think>好", "使用`</think>`标签", "好"),
    thinking("x = f'</think>' or ['<think>','</think>']</think>b", "x = f'</think>' or ['<think>','</think>']", "b"),
    thinking("Use `x`</think>`x` it is", "Use `x`", "`x` it is"),
    thinking("```\na\n```</think>```\nb\n```", "```\na\n```", "```\nb\n```"),
    thinking('It is "</think>', 'It is "'),
    thinking("a</think>b\n</think>\nc", "a", "b\n\nc", notes="stray_closer"),
    thinking("a</think>b </think> c\n```\n</think>\n```", "a", "b </think> c\n```\n</think>\n```", notes=""),
    case("<think>a [/THINK] b</think>c", "a [/THINK] b", "c"),
    thinking(f"{OPEN}ls\n</think>\nNo.", f"{OPEN}ls", "No."),
    thinking(hermes("run", {"cmd": '"</think>"'}), calls=[{"cmd": '"</think>"'}]),
    case("a</think>b", "a", "b", start="unknown"),
    case("Use `<think>`.\n</think>b", "Use `<think>`.", "b", start="unknown"),
    case("a <think>b</think>c", content=SAME, start="unknown"),
    case(f"a\n{X}", content="a", calls=[LS], start="unknown", finish="length"),
]
DEFERRAL = [
    thinking(f"a\n{X}\n{J}\nDone.", "a", "Done.", [LS, LS]),
    thinking(f"{X}\n" + "x" * 120, "", "x" * 120, [LS]),
    thinking(f"{X}\n" + "x" * 121, SAME, notes="quoted_call unclosed_reasoning"),
    thinking(f"{X}\nOr maybe <tool_call> is wrong", SAME),
    thinking(f"{X}\n{OTHER}", SAME),
    thinking(f"{OTHER}\n{X}", OTHER, "", [LS]),
    thinking(f"{hermes('other', {})}\n{X}", hermes("other", {}), "", [LS]),
    thinking(f"{X}\n{OPEN}rm", "", "", [LS], notes="cut_off_call call_in_reasoning unclosed_reasoning"),
    thinking(f"{OPEN}rm", SAME, notes="cut_off_call unclosed_reasoning"),
    thinking(f"{X}\nNo.\n{OPEN}rm", SAME),
    thinking(f"{X}\n{X}", SAME, finish="length"),
    thinking(f"a\n{B}", "a", "", [LS]),
    thinking(f"a\n{X}<|im_end|>", "a", "", [LS]),
    thinking(f"a\n{X}\n</think>\n\n", f"a\n{X}", notes="quoted_call stranded_call"),
    thinking(f"a\n{X}\n</think>\n\n", "a", "", [LS], stranded="run"),
    thinking(f"a\n{X}\n</think>\n\nb", f"a\n{X}", "b", stranded="run", notes="quoted_call"),
    thinking(f"a\n{X}\n</think>\n\n{J}", f"a\n{X}", "", [LS], stranded="run"),
    thinking(f"a\n{X}\n</think>", f"a\n{X}", stranded="run", finish="length"),
    thinking(f"a\n{X}\nb</think>", f"a\n{X}\nb", stranded="run"),
]
DAMAGE = [
    case(X.replace("</tool_call>", "") + X, calls=[LS, LS], notes="missing_closer"),
    case(X + "\n</tool_call>b", content="b", calls=[LS], notes="damaged_markup"),
    case("<tool_call>\n" + X, calls=[LS]),
    case(X.replace("</tool_call>", "</tool_cal>"), calls=[LS]),
    case(X.replace("</tool_call>", "Done."), content="Done.", calls=[LS]),
    case(X.replace("<function=run>", "<function=run"), calls=[LS], notes="damaged_markup"),
    case(X.replace("<function=run>", "<parameter=run>"), calls=[LS], notes="damaged_markup"),
    case(X.replace("\n", "\r\n"), calls=[LS], notes=""),
    case(X.replace("\n</function>", " " * 5000 + "</function>")[:], calls=[LS], notes="", cuts=False),
    case(X.removesuffix("\n</tool_call>"), finish="length", notes="cut_off_call"),
    case(J.removesuffix("\n</tool_call>"), finish="length", notes="cut_off_call"),
    case(f"{OPEN}ls\n</parameter>", calls=[LS], notes="missing_closer"),
    case(f"{OPEN}ls\n</parameter>\n</function", calls=[LS]),
    case(f"{OPEN}ls\n</parameter>", notes="cut_off_call", finish=None),
    case(f"{OPEN}ls\n</parameter>", notes="cut_off_call", finish="length"),
    case(f"{OPEN[:-5]}n>\n2\n</parameter>", notes="cut_off_call"),
    case(f"{OPEN}rm build</function></tool_call>", notes="cut_off_call"),
    case(f"{OPEN}ls\n</function>", finish="length", notes="cut_off_call"),
    case("a<tool_call>\n</tool_call>b", content="ab", notes="empty_wrapper"),
    case(J.replace("}}", "}}}"), calls=[LS], notes="damaged_markup"),
    case(J.replace("}}", '}}, "n": 2}') + "b", content="b", notes="malformed_call"),
    case(J.replace("}}", "}") + J, calls=[LS, LS], notes="repaired_json"),
    case(J.replace('"ls"', '"C:\\dir"'), calls=[{"cmd": "C:\\dir"}], notes="repaired_json"),
    case(J.replace('"ls"', '"C:\\dir\\new"'), notes="malformed_call"),
    case('<tool_call>{"name": "run", "cmd": "ls"}</tool_call>', calls=[LS], notes="repaired_envelope"),
    case("<tool_call>\n{'name': 'run'}\n</tool_call>", calls=[{}], notes="repaired_json missing_argument"),
    case('<tool_call>{"name": "ping"}</tool_call>', calls=[{}]),
    case(hermes("run", json.dumps(LS)), calls=[LS], notes="repaired_json"),
    case('<tool_call>{"arguments": {"cmd": "ls"}, "name": "run"}</tool_call>', calls=[LS], notes=""),
    case(B + "\n</tool_call>", calls=[LS]),
    case(xml("run", {"arguments": LS}), calls=[LS], notes="nested_arguments"),
    case(
        xml("run", {"input": LS, "n": 1}), calls=[{"input": LS, "n": 1}], notes="undeclared_argument missing_argument"
    ),
    case(OTHER, calls=[{}], notes="unknown_tool"),
    case("Sure. " + hermes("other", {}), content="Sure.", calls=[{}], notes="unknown_tool"),
    case(OTHER.removeprefix("<tool_call>\n"), content=SAME),
    case(glm("run", LS).replace("</arg_value>", "") + glm("ping", {}), calls=[LS, {}]),
    case(glm("run", LS).replace("</arg_value>", ""), finish="length"),
    case(f"<minimax:tool_call>{invoke('run', LS)}</minimax:tool_call>".replace("</parameter>", ""), calls=[LS]),
    case("No.", content=SAME, tool_choice="required", notes="missing_call"),
    case(X, calls=[LS], tool_choice={"type": "function", "function": {"name": "ping"}}, notes="unknown_tool"),
]
VALUES = [
    value(""),
    value("\n\n a \r"),
    value("&lt; \\n <b>"),
    value(f"Like so:\n{X}\n{xml('ping', {})}\nand so on"),
    value(X),
    value(X.replace("\n", "")),
    value("Start with <function=run><parameter=cmd> and go on."),
    value("It ends </parameter></function> like that"),
    value('<function name="f">\n  <parameter name="a">1</parameter>\n</function>\n<more/>'),
    value("<function>\n<parameters>\n</parameters>\n</function>"),
    value("<parameter=cmd>\n<parameter=undeclared>\n</function>\nmore"),
    value("a</parameter>"),
    value("<|im_end|>"),
    case(OPEN + f"Like so:\n{X}", notes="cut_off_call"),
    case(glm("run", {"cmd": f"a {glm('run', LS)} b"}), calls=[{"cmd": f"a {glm('run', LS)} b"}]),
    case(
        hermes("run", {"cmd": "\\" * 201 + '"' + "\\" * 300}),
        calls=[{"cmd": "\\" * 201 + '"' + "\\" * 300}],
        cuts=False,
    ),
    case(xml("run", {"cmd": "\ud800"}), calls=[{"cmd": "\ud800"}]),
    case(J.replace('"ls"', '[NaN, 1e999, {"a": 1, "a": 2}]'), calls=[{"cmd": ["NaN", "1e999", {"a": 2}]}]),
    case(
        "[run(cmd='''a\n'b''', n=(1, true), m=r'\\d', k='\\x41\\d')]",
        calls=[{"cmd": "a\n'b", "n": [1, True], "m": "\\d", "k": "A\\d"}],
    ),
    case('<|tool_call>call:run{cmd=it\'s 12:30, "n":2,}<tool_call|>', calls=[{"cmd": "it's 12:30", "n": 2}]),
    case('<|channel>thought\na<channel|>call:run{cmd:<|"|>ls<|"|>}<tool_call|>', "a", "", [LS]),
    case('<|python_tag|>run.call(cmd="ls")', calls=[LS]),
]
MENTIONS = [
    case("Wrap it in <tool_call> and </tool_call> tags.", content=SAME),
    case("Write <tool_call>JSON</tool_call> or end with <tool_call> tag", content=SAME),
    case('Write <tool_call>{"name": ..., "arguments": ...}</tool_call> to call.', content=SAME),
    case('Write <tool_call>{"name": "x", "arguments": {...}}</tool_call> to call.', content=SAME),
    case(f"Write `{J.replace(chr(10), '')}` or ``{X}``.", content=SAME),
    case(
        f"Start with `<function=run><parameter=cmd>`.\n{X}",
        content="Start with `<function=run><parameter=cmd>`.",
        calls=[LS],
    ),
    case(f"Press the ` key.\n{X}", content="Press the ` key.", calls=[LS], finish="length"),
    case(f"Press the ` key.{X} See `x`.", content="Press the ` key. See `x`.", calls=[LS]),
    case(f"~~~\n{X}\n~~~\n{X}", content=f"~~~\n{X}\n~~~", calls=[LS]),
    case(f"1. So:\n     ```xml\n     {X}\n     ```", content=SAME),
    case(f"> ```\n> {J}\n> ```", content=SAME),
    case(f"So: ```xml\n{X}\n```", content=SAME),
    case(f"Use ``` to fence:\n```\n{X}```", content=SAME),
    case(f"```\n{OPEN}\n```\n{X}", content=f"```\n{OPEN}\n```", calls=[LS]),
    case(f"```\n{X}", content="```", calls=[LS]),
    case(f"```\n{X}", content=SAME, finish="length"),
    case("```\n" + xml("run", {"cmd": "```\na\n```"}), content="```", calls=[{"cmd": "```\na\n```"}]),
    case(X, content=SAME, tools=[]),
]
BARE = [
    case(f"Sure. {B}", content="Sure. ", calls=[LS]),
    case(f"```json\n{B}\n```\n", calls=[LS]),
    case(f"```json\n{B}\n```\nLike that.", content=SAME),
    case(f"Like so:\n```json\n{B}\n```", content=SAME),
    case(f"```json\n{B}\n```", content=SAME, finish="length"),
    case(f"```json\n{B}\n{B}\n```", content=SAME),
    case(f'{{"example": {B}, "more": [\n  1,\n  {B}\n]}}', content=SAME),
    case(f"[{B}, 1]", content=SAME),
    case('{"name": "run"} {"name": "run", "age": 3} {"name": "run", "arguments": 3}', content=SAME),
    case('{"name": "run", "description": "x", "parameters": {}}', content=SAME),
    case(envelope("other", {}), content=SAME),
    case("[run(x) for x in y] a[run(n=1)] [run(n=x)] [run] [other(n=1)] [run(n=1), other()]", content=SAME),
    case('[run(cmd="ls")] Done.', content=" Done.", calls=[LS]),
    case(f"{B}; then rest", content="; then rest", calls=[LS]),
]
ENDS = [
    case(f"\n\na\n{X}\n \n{X}\nb\n\n", content="a\n\nb", calls=[LS, LS]),
    case(f"a {J} b", content="a  b", calls=[LS]),
    case(" \n\t", content=""),
    case("a<|im_end|>\n", content="a"),
    case("a<|im_end|>b <|im_e", content=SAME),
    case("a</s>", content="a"),
    case("<s>old</s>", content=SAME),
    case("<think>a</think><response>b</response>", "a", "<response>b</response>"),
    case("<think>a</think><response>b</response>", "a", "b", dialect="granite"),
    case("<|channel|>final<|message|>a <|end|> b<|return|>", content="a <|end|> b"),
    thinking("a<|end|><|start|>assistant<|channel|>final<|message|>b", "a", "b"),
    case(" to=me, a letter", content=SAME),
]


@cases(REASONING, DEFERRAL, DAMAGE, VALUES, MENTIONS, BARE, ENDS)
def test_text_means(text, expected, notes, options):
    check(text, expected, notes, options)


def test_a_stranded_run_is_parsed_into_its_note():
    note = pipeline.parse(f"a\n{X}\n</think>", tools=TOOLS).notes[-1]
    assert (note.kind, note.offset, note.raw) == ("stranded_call", 2, X)
    assert [(call.name, call.arguments) for call in note.calls] == [("run", '{"cmd": "ls"}')]


def test_a_run_is_not_stranded_if_a_broken_call_follows_it_in_a_message():
    text = f"{X}<|end|><|start|>assistant<|channel|>commentary to=functions.run<|message|>{{,"
    for arguments in ("whole", "live"):
        message = pipeline.parse(text, tools=TOOLS, start="reasoning", stranded="run", arguments=arguments)
        assert (message.reasoning, message.tool_calls, message.notes[0].kind) == (X, [], "quoted_call")


def test_of_two_equal_json_keys_the_last_wins_and_a_live_call_is_sent_again():
    text = J.replace('"ls"', '"a", "cmd": "ls"')
    assert [call.arguments for call in check_cuts(text, tools=TOOLS, start="content").tool_calls] == ['{"cmd": "ls"}']
    steps = pipeline.testing.run_inline(text, tools=TOOLS, start="content", arguments="live")
    calls = [
        event for step in steps for event in step.events if isinstance(event, (pipeline.CallAborted, pipeline.ToolCall))
    ]
    assert calls == [pipeline.CallAborted(0), pipeline.ToolCall(1, "call_1", "run", '{"cmd": "ls"}')]
