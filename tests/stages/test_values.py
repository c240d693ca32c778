import pytest

import pipeline
from pipeline.testing import run_inline
from tests.rendering import tool, xml

OMITTED = None
INT, STR, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
DEFS = {"n": INT, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}, INT]}, "a/b": {"type": "boolean"}}


@pytest.mark.parametrize(
    ("schema", "text", "json", "note"),
    [
        (STR, "null", '"null"', None),
        (STR, '"a"', '"\\"a\\""', None),
        (INT, " 4 ", "4", None),
        (INT, "1e3", "1000", None),
        (INT, "4.5", '"4.5"', "type_mismatch"),
        (INT, "1_000", '"1_000"', "type_mismatch"),
        (INT, "007", '"007"', "type_mismatch"),
        (INT, "true", '"true"', "type_mismatch"),
        (INT, "9" * 5000, f'"{"9" * 5000}"', "type_mismatch"),
        (INT, "1e-99999999999999999999", '"1e-99999999999999999999"', "type_mismatch"),
        (INT, "", OMITTED, "omitted_argument"),
        (INT, "None", OMITTED, "omitted_argument"),
        ({"type": "number"}, "0.10000000000000000000001", "0.10000000000000000000001", None),
        ({"type": "number"}, ".5", "0.5", None),
        ({"type": "number"}, "NaN", '"NaN"', "type_mismatch"),
        ({"type": "number"}, "1e999", '"1e999"', "type_mismatch"),
        ({"type": "array"}, "('a', None,)", '["a", null]', None),
        ({"type": "object"}, '{"a": 1, "a": 2}', '{"a": 2}', "repaired_json"),
        ({"type": ["string", "null"]}, "None", "null", None),
        ({"type": ["string", "null"]}, "", '""', None),
        ({"type": ["string", "integer"]}, "42", "42", None),
        ({"type": "integer", "nullable": True}, "null", "null", None),
        ({"enum": ["1", 2]}, "1", '"1"', None),
        ({"enum": ["1", 2]}, "2", "2", None),
        ({"type": "string", "enum": ["a"]}, "b", '"b"', "type_mismatch"),
        ({"type": "string", "enum": ["a"]}, "", OMITTED, "omitted_argument"),
        ({"anyOf": [{"enum": ["None"]}, NULL]}, "None", '"None"', None),
        ({"const": False}, "False", "false", None),
        ({"allOf": [{"$ref": "#/$defs/n"}, {"type": "number"}]}, "6.0", "6", None),
        ({"$ref": "#/$defs/loop"}, "3", "3", None),
        ({"$ref": "#/$defs/a~1b"}, "True", "true", None),
        ({"$ref": "#/nowhere"}, "[1]", "[1]", None),
        ({}, "007", '"007"', None),
        (True, '{"a": 1}', '{"a": 1}', None),
        ({"type": 7, "anyOf": "x", "enum": 3}, "word", '"word"', None),
    ],
    ids=lambda each: repr(each)[:30],
)
def test_a_tagged_value_is_typed_by_its_schema(schema, text, json, note):
    offered = tool("f", v=schema)
    offered["function"]["parameters"]["$defs"] = DEFS
    for mode in ("whole", "live"):
        message = pipeline.collect(run_inline(xml("f", {"v": text}), tools=[offered], start="content", arguments=mode))
        assert message.tool_calls[0].arguments == ("{}" if json is OMITTED else f'{{"v": {json}}}')
        assert [each.kind for each in message.notes] == ([note] if note else [])


def test_a_required_argument_is_never_left_out():
    message = pipeline.parse(xml("f", {"v": ""}), tools=[tool("f", ["v"], v="integer")])
    assert (message.tool_calls[0].arguments, message.notes[0].kind) == ('{"v": ""}', "type_mismatch")


def test_a_key_has_the_types_of_all_alternatives_that_declare_it():
    schema = {
        "oneOf": [{"properties": {"v": INT}}, {"properties": {"v": {"type": "boolean"}}}, {"properties": {"v": {}}}]
    }
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    message = pipeline.parse(xml("f", {"v": "1.0"}) + xml("f", {"v": "True"}), tools=tools)
    assert [call.arguments for call in message.tool_calls] == ['{"v": 1}', '{"v": true}']
