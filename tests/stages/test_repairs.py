"""Slips that have one reading are repaired, with a note. The rest are refused, with a note."""

import pipeline
from tests.rendering import invoke
from tests.stages.meaning import CLOSE, LS, OPEN, SAME, TOOLS, B, J, X, case, cases, check, value

ARGUMENTS = '{"cmd": "ls"}'


def wrapped(body, *calls, **options):
    return case(f"<tool_call>{body}</tool_call>", calls=calls, **options)


def arguments(text, *calls, **options):
    return wrapped(f'{{"name": "run", "arguments": {text}}}', *calls, **options)


JSON = [
    arguments('{"cmd": "ls", "n": None}', LS | {"n": None}, notes="repaired_json"),
    arguments("{'cmd': 'it\\'s', 'n': (1, True,),}", {"cmd": "it's", "n": [1, True]}, notes="repaired_json"),
    arguments('{"cmd": "\\d\\n"}', notes="malformed_call"),
    arguments("{'cmd': 'C:\\data\\new'}", notes="malformed_call"),
    arguments('{"cmd": "\\d\\1", "n": ["\\w\\/"]}', {"cmd": "\\d\\1", "n": ["\\w/"]}, notes="repaired_json"),
    arguments('{\\"cmd\\": \\"ls\\", \\"n\\": [\\"a\\"]}', LS | {"n": ["a"]}, notes="repaired_json"),
    arguments('{\n  "cmd": "ls",\n  "n": 6\n\n  }', LS | {"n": 6}, notes=""),
    arguments('{"cmd": "\\bword\\d"}', notes="malformed_call"),
    arguments('{"cmd": "ls", "n": 1 + 2}', notes="malformed_call"),
    arguments('{"cmd": "a" "b"}', notes="malformed_call"),
    wrapped('{"name": "run", "arguments": {"cmd": "ls"', notes="malformed_call"),
    case(f'<tool_call>{{"name": "run", "arguments": {ARGUMENTS}', notes="cut_off_call"),
]
ENVELOPES = [
    *(
        wrapped(f'{{"{key}": "run", "args": {ARGUMENTS}}}', LS, notes="repaired_envelope")
        for key in ("tool", "tool_call")
    ),
    wrapped(f'{{"params": {ARGUMENTS}, "tool_name": "run"}}', LS, notes="repaired_envelope"),
    wrapped(f'{{"name": "run", "arguments": {ARGUMENTS}, "n": 2}}', LS | {"n": 2}, notes="repaired_envelope"),
    wrapped(f'{{"id": "a", "type": "function", "function": {B}}}', LS, notes="repaired_envelope"),
    wrapped(f'{{"tool_calls": [{B}, {B}]}}', LS, LS, notes="repaired_envelope"),
    wrapped('{"name": "run", "cmd": "ls", "mode": 1}', notes="malformed_call"),
    case('{"name": "run", "cmd": "ls"}', calls=[LS], notes="bare_call repaired_envelope"),
    case(f'{{"tool_calls": [{{"id": "call_1", "type": "function", "function": {B}}}]}}', calls=[LS]),
    case(f"```json\n[{B}, {B}]\n```", calls=[LS, LS]),
    case('{"tool_calls": []}', content=SAME, notes=""),
]
BODIES = [
    wrapped('run(cmd="ls")', LS, notes="repaired_envelope"),
    wrapped('\n[run(cmd="ls"), ping()]\n', LS, {}),
    wrapped(invoke("run", LS), LS, notes="repaired_envelope"),
    wrapped(f"run\n{ARGUMENTS}", LS, notes="repaired_envelope"),
    case(f"[TOOL_CALLS]run[ARGS]```json\n{ARGUMENTS}\n```", calls=[LS], notes="repaired_envelope"),
    case('<function name="Ping"></function>', calls=[{}], notes="repaired_name"),
    case(f'{{"type": "tool_use", "name": "run", "input": {ARGUMENTS}}}', calls=[LS]),
    wrapped('run("ls")', notes="malformed_call"),
    case(f"<minimax:tool_call>{B}</minimax:tool_call>", calls=[LS]),
    case('run(cmd="ls")\nping()', calls=[LS, {}], notes="bare_call"),
    case('run(cmd="ls")\nThat lists them.', content=SAME),
    case('run(cmd="ls")', content=SAME, finish="length"),
    case('```python\nrun(cmd="ls")\n```', content=SAME),
    case('[run(cmd=a + "b"), run(cmd="ls"), other()]', notes="malformed_call unknown_tool withheld_call"),
    case('[run("a"), run(cmd="ls"), run(1, n=2)]', notes="malformed_call withheld_call"),
    case(
        f'<minimax:tool_call><invoke name="run"><a/></invoke>{invoke("run", LS)}</minimax:tool_call>',
        notes="malformed_call withheld_call",
    ),
    case(
        f'<minimax:tool_call>{invoke("run", LS)}<invoke name="run">{{x}}</invoke></minimax:tool_call>',
        calls=[LS],
        notes="malformed_call missing_closer",
    ),
    case("[run(cmd=a)]", content=SAME, notes="malformed_call"),
    case(
        f'{B}; {{"name": "run", "arguments": {{"cmd": oops}}}}; {B}',
        calls=[LS],
        notes="malformed_call bare_call withheld_call",
    ),
    case(X.replace("cmd>", "cmd>  "), calls=[LS], notes=""),
    case('<|tool_call>call:run{cmd:7,n:<|"|>2<|"|>}<tool_call|>', calls=[{"cmd": "7", "n": 2}], notes=""),
]
NAMES = [
    *(
        case(J.replace("run", name), calls=[LS], notes="repaired_name")
        for name in ("RUN", "functions.run", "run:0", "runcommentary")
    ),
    case(B.replace("run", "functions.Run"), calls=[LS], notes="repaired_name bare_call"),
    case("<function=ping\t></function>", calls=[{}], notes="missing_opener"),
    case(J.replace("run", "runner"), calls=[LS], notes="unknown_tool"),
]
RESTS = [
    case(f"<tool_call>{first}{gap}{rest}{closer}", notes="malformed_call")
    for first, gap, rest in [
        ('{"name": "edit"}', "\n", '{"arguments": {"old": "a"}}'),
        ('{"name": "edit"}', " ", "{\n  'old': 'a'}"),
        ('{"name": "edit"}', "\n\n", 'arguments: {"old": "a"}'),
        ('{"name": "edit"}', "\n", "<parameter=old>\na\n</parameter>"),
        (B, "\n", '{"n": 5}'),
        (B, "\n", '"n": 5}'),
    ]
    for closer in ("", "\n</tool_call>")
] + [
    wrapped(f'{B}\n{{"arguments": {{}}, "name": "ping"}}', LS, {}),
    wrapped(f"{B}\n{{'name': 'ping', 'arguments': {{}}}}", LS, {}),
    *(case(f"{OPEN}ls\n</{key}>\n<n>\n5{CLOSE}", notes="malformed_call") for key in ("cmd", "n")),
    *(
        case(f"{OPEN}ls\n</{tag}>\n<parameter=why>\nList{CLOSE}", notes="ambiguous_call")
        for tag in ("param", "arg_value")
    ),
    case(f'{OPEN}ls",\n<parameter=n>\n5{CLOSE}', notes="ambiguous_call"),
    case(f"[TOOL_CALLS]run[ARGS]{ARGUMENTS}\n{ARGUMENTS}", content=None, notes="malformed_call"),
    case(f"[TOOL_CALLS]run{ARGUMENTS}run{ARGUMENTS}", content=None, calls=[LS], notes="malformed_call"),
    case(f"[TOOL_CALLS]run[ARGS]{B}", calls=[LS], notes="nested_arguments"),
    case('<|tool_call>call:edit{new:<|"|>b",old:"a<|"|>}<tool_call|>', notes="ambiguous_call"),
    case(
        '<|tool_call>call:run{cmd:<|"|>a"}<tool_call|><|tool_call>call:run{cmd:"b<|"|>}<tool_call|>',
        notes="ambiguous_call",
    ),
    case(
        '<｜DSML｜function_calls><｜DSML｜invoke name="run"><｜DSML｜parameter name="cmd" string="ls">'
        "</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜function_calls>",
        notes="malformed_call",
    ),
    value("<cmd>ls</cmd>\n<n>5</n>"),
    wrapped("run<arg_key>cmd</arg_key><arg_value>ls</arg_key><arg_value>5</arg_value>", notes="malformed_call"),
]
AGENTS = [
    *(
        case(f"<run>\n<cmd>{written}</cmd>\n</run>", calls=[{"cmd": meant}], notes="", dialect="tool-tags")
        for written, meant in [
            ("\n#!/bin/sh\nls\n", "#!/bin/sh\nls"),
            ("\r\nls\r\n", "ls"),
            ("\n\nls\n\n", "\nls\n"),
            ("ls\n", "ls\n"),
            ("<![CDATA[a]]><b/><![CDATA[c]]>", "<![CDATA[a]]><b/><![CDATA[c]]>"),
            ("echo usage: app <cmd>.", "echo usage: app <cmd>."),
            ("see <cmd>ls</cmd>", "see <cmd>ls</cmd>"),
            ("\n<![CDATA[a<b]]>\n", "a<b"),
        ]
    ),
    *(
        case(
            f"Action: run\nAction Input: {ARGUMENTS}\n{label} dist\nAction: ping\nAction Input: {{}}",
            calls=[LS],
            notes="invented_result",
            dialect="react",
        )
        for label in ("Observation:", "Observation 1:", "**Observation:**", "**Observation**:")
    ),
    *(
        case(f"{action} run\n{label} {body}", calls=[LS], notes="", dialect="react")
        for action, label in [("**Action**:", "**Action Input**:"), ("**Action:**", "**Action Input:**")]
        for body in (ARGUMENTS, f"```json\n{ARGUMENTS}\n```", f"\n```\n{ARGUMENTS}\n```")
    ),
    case(
        "<run><cmd>ls</cmd></run>\n[run for 'ls'] Result:\ndist\n<run><cmd>rm dist</cmd></run>",
        calls=[LS],
        notes="invented_result",
        dialect="tool-tags",
    ),
]
COUNTED = [
    case(
        f"{OPEN[:-5]}x>\n1\n</parameter>\n</function>\n</tool_call>",
        calls=[{"x": 1}],
        notes="undeclared_argument missing_argument",
    ),
    case("<think>a", "a", notes="unclosed_reasoning", finish="length"),
    case("<think>a</think>b", "a", "b", notes=""),
]


def test_a_dropped_member_is_in_its_note_with_its_key():
    notes = pipeline.parse(J.replace("}}", '}, "why": "so"}'), tools=TOOLS).notes
    assert [(note.kind, note.raw) for note in notes] == [("stray_text", ', "why": "so"')]


def test_the_members_of_an_arrays_only_object_are_not_its_items():
    file = {"type": "object", "properties": {"path": {"type": "string"}, "line": {"type": "integer"}}}
    tools = [{"name": "read", "parameters": {"properties": {"file": {"type": "array", "items": file}}}}]
    text = "<read><file><path>a</path><line>5</line></file></read>"
    [call] = pipeline.parse(text, tools=tools, dialect="tool-tags").tool_calls
    assert call.parsed_arguments == {"file": [{"path": "a", "line": 5}]}


@cases(JSON, ENVELOPES, BODIES, NAMES, RESTS, AGENTS, COUNTED)
def test_text_means(text, expected, notes, options):
    check(text, expected, notes, options)


def test_a_header_that_names_no_tool_is_no_call():
    text = '<|channel|>commentary to=functions.<|message|>{"cmd": "ls"}'
    message = pipeline.parse(text, tools=TOOLS, dialect="harmony", start="content", finish="stop")
    assert not message.tool_calls and [note.failed for note in message.notes] == [True]
