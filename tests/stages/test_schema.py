"""What the parser asks of a tool's schema."""

import json

import pytest

from stages.values.fitting import declared_json, typed
from stages.values.schema import STRING, Schema

INTEGER, TEXT = {"type": "integer"}, {"type": "string"}


def test_a_huge_enum_gives_each_of_its_strings():
    values = [f"v{number}" for number in range(30_000)]
    for member in ({"enum": values}, {"oneOf": [{"const": value} for value in values[:3000]]}):
        assert typed("v2999", Schema({"properties": {"a": member}}).types("a"), 9) == ('"v2999"', None)


@pytest.mark.parametrize(
    ("root", "required"),
    [
        (None, []),
        ({"properties": {}, "required": ["b", "a", 3]}, ["b", "a"]),
        ({"required": "a"}, []),
        ({"required": ["a"], "anyOf": [{"required": ["b", "c"]}, {"required": ["c", "a"]}]}, ["a", "c"]),
        ({"allOf": [{"required": ["a"]}, {"$ref": "#/$defs/b"}], "$defs": {"b": {"required": ["b"]}}}, ["a", "b"]),
        ({"required": ["a"], "nullable": True}, ["a"]),
    ],
)
def test_required_keys_are_those_of_every_alternative(root, required):
    assert list(Schema(root).required) == required


@pytest.mark.parametrize(
    ("root", "is_declared"),
    [
        (None, True),
        ({"type": "object"}, True),
        ({"properties": {"x": {}}}, True),
        ({"properties": {}}, False),
        ({"properties": {"a": {}}}, False),
        ({"properties": {"a": {}}, "required": ["x"]}, True),
        ({"properties": {"a": {}}, "additionalProperties": False}, False),
        ({"properties": {"a": {}}, "additionalProperties": True}, True),
        ({"properties": {"a": {}}, "additionalProperties": {}}, True),
        ({"properties": {"a": {}}, "patternProperties": {"^x": {}}}, True),
        ({"anyOf": [{"properties": {"a": {}}}, {"properties": {"x": {}}}]}, True),
    ],
)
def test_a_key_is_undeclared_only_if_the_schema_lists_others(root, is_declared):
    assert Schema(root).declares("x") is is_declared


def test_nested_schemas_resolve_references_against_the_root():
    stop = {"properties": {"port": TEXT, "next": {"$ref": "#/$defs/stop"}}, "additionalProperties": INTEGER}
    route = {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/stop"}}, {"type": "null"}]}
    schema = Schema({"properties": {"route": route}, "$defs": {"stop": stop}}).member("route")
    assert schema.own_types == {"array", "null"}
    assert schema.item().member("next").own_types == {"object"}
    assert schema.item().member("next").types("port") == STRING
    assert schema.item().member("days").own_types == {"integer"}
    assert schema.member("nothing").item().own_types is None


@pytest.mark.parametrize("value", [["dry", "top"], {"say": 'a "b"\n', "path": "C:\\new"}])
def test_a_value_with_all_of_its_quotes_escaped_is_repaired(value):
    text = json.dumps(json.dumps(value))[1:-1]
    for written, fit in (typed(text, frozenset(["array", "object"]), 9), declared_json(text, None, 9)):
        assert (json.loads(written), fit) == (value, "repaired_json")
    assert typed(text, STRING, 9) == typed(text, None, 9) == (json.dumps(text), None)


def test_a_value_with_only_some_quotes_escaped_is_not_repaired():
    assert typed(r'[\"dry\", "top"]', frozenset(["array"]), 9)[1] == "type_mismatch"
