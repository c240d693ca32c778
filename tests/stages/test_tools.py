"""`tools` and `tool_choice` in the shapes of each API, and the names that a mangled one may stand for."""

import json
from types import SimpleNamespace

import pytest
from openai.types.chat import ChatCompletionFunctionTool
from openai.types.responses import FunctionTool, ToolChoiceFunction, WebSearchTool

import pipeline
from stages.tools import Signature, Tools

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
CALL = "<tool_call>\n<function=run>\n<parameter=n>\n5\n</parameter>\n</function>\n</tool_call>"
SHAPES = {
    "chat": lambda schema: {"type": "function", "function": {"name": "run", "parameters": schema}},
    "responses": lambda schema: {"type": "function", "name": "run", "parameters": schema},
    "anthropic": lambda schema: {"name": "run", "input_schema": schema},
    "anthropic, typed": lambda schema: {"type": "custom", "name": "run", "input_schema": schema},
    "mcp": lambda schema: {"name": "run", "inputSchema": schema},
    "mcp object": lambda schema: SimpleNamespace(name="run", inputSchema=schema),
    "chat object": lambda schema: ChatCompletionFunctionTool.construct(
        type="function", function={"name": "run", "parameters": schema}
    ),
    "responses object": lambda schema: FunctionTool.construct(type="function", name="run", parameters=schema),
}
HOSTED = [{"type": "file_search"}, {"type": "web_search_20250305", "name": "search"}, WebSearchTool(type="web_search")]


def named(*names):
    return [{"type": "function", "function": {"name": name}} for name in names]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_its_schema_and_hosted_tools_are_ignored(shape):
    tools = [*HOSTED, SHAPES[shape](SCHEMA)]
    assert Tools(tools).offered() == [Signature("run", SCHEMA, False)]
    assert json.loads(pipeline.parse(CALL, tools=tools).tool_calls[0].arguments) == {"n": 5}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_schema_given_as_a_string_is_an_error(shape):
    with pytest.raises(ValueError, match=r"tools\[1\] \('run'\) has a string for its schema"):
        Tools([*named("walk"), SHAPES[shape](json.dumps(SCHEMA))])


@pytest.mark.parametrize("tool", ["run", None, {}, {"type": "function"}, {"function": {"name": 5}}, {"name": "run"}])
def test_a_tool_in_no_known_shape_is_an_error(tool):
    with pytest.raises(ValueError, match=r"tools\[0\] has no function name"):
        Tools([tool])


@pytest.mark.parametrize(
    ("tool", "cause"),
    [(SHAPES["chat"](FunctionTool), "a class for its schema"), ({"type": "namespace", "name": "a"}, "list of tools")],
)
def test_other_mistakes_name_their_cause(tool, cause):
    with pytest.raises(ValueError, match=cause):
        Tools([tool])


def test_custom_tools_take_one_string_and_namespaces_join_their_names():
    member = {"type": "function", "name": "run", "parameters": SCHEMA, "strict": True}
    tools = [
        {"type": "custom", "name": "patch"},
        {"type": "custom", "custom": {"name": "sql"}},
        {"type": "namespace", "name": "shell", "tools": [member]},
    ]
    patch, sql, run = Tools(tools).offered()
    assert (patch.name, sql.name, list(sql.parameters["properties"])) == ("patch", "sql", ["input"])
    assert run == Signature("shell__run", SCHEMA, True)


@pytest.mark.parametrize(
    ("choice", "offered", "must_call"),
    [
        *[(choice, "ab", False) for choice in (None, "auto", {"type": "auto"}, {"mode": "auto"})],
        *[(choice, "", False) for choice in ("none", {"type": "none"}, {"mode": "none"})],
        *[(choice, "ab", True) for choice in ("required", {"type": "any"}, {"mode": "required"})],
        (named("b")[0], "b", True),
        ({"type": "tool", "name": "b"}, "b", True),
        (ToolChoiceFunction(type="function", name="b"), "b", True),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": named("b")}}, "b", False),
        ({"type": "allowed_tools", "mode": "required", "tools": [HOSTED[0], *named("a")]}, "a", True),
        ({"type": "file_search"}, "", False),
        ({"type": "tool", "name": "search"}, "", False),
    ],
)
def test_each_api_s_tool_choice(choice, offered, must_call):
    tools = Tools([*named("a", "b"), *HOSTED], choice)
    assert "".join(tool.name for tool in tools.offered()) == offered
    assert (bool(tools), tools.must_call) == (bool(offered), must_call)


@pytest.mark.parametrize("choice", ["a", 5, {}, {"type": "function"}, {"type": ["any"]}, {"type": "allowed_tools"}])
def test_an_unknown_tool_choice_is_an_error(choice):
    with pytest.raises(ValueError, match="unknown tool_choice"):
        Tools([*named("a"), *HOSTED], choice)


def test_offers_starting():
    tools = Tools(named("read", "write", "ready"))
    starts = [prefix for prefix in ("", "a", "rea", "ready", "readz", "w", "x") if tools.offers_starting({prefix})]
    assert starts == ["", "rea", "ready", "w"]


@pytest.mark.parametrize(
    ("name", "declared", "meant"),
    [
        *[(name, "run", "run") for name in ("run", "RUN", "functions.Run:0", "functions_run_1", "functionsrun15")],
        *[(name, "run", None) for name in ("run_json", "runJson", "run_v2", "rerun", "run:0:1", "functions", "")],
        ("functions.runjson", "run", "run"),
        ("functions_list_0", "functions_list", "functions_list"),
        ("Run", "run RUN", None),
        ("page2", "page page2", "page2"),
        ("page2:0", "page page2", "page2"),
        ("page:2", "page page2", "page"),
        ("page2", "page page_1", None),
        ("page12", "page1", None),
    ],
)
def test_a_mangled_name_stands_for_the_one_tool_that_it_fits(name, declared, meant):
    assert Tools(named(*declared.split())).meant(name) == meant


def test_a_tool_that_is_declared_but_not_offered_never_becomes_another():
    tools = Tools(named("page", "page2", "Page"), named("page")[0])
    assert [tools.meant(name) for name in ("page", "page2", "Page", "PAGE")] == ["page", None, None, None]
