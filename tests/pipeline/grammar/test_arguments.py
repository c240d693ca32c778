"""One call: the order of its keys, its values, and odd spellings."""

import itertools
import random

import jsonschema
import pytest

import pipeline
from pipeline import grammar
from tests.pipeline.grammar.engine import NOTATIONS, WRITERS, acceptor, calls_in, tool
from tests.rendering import STYLES

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
both = pytest.mark.parametrize("notation", NOTATIONS)
each_dialect = pytest.mark.parametrize("dialect", WRITERS)


def checker(notation, dialect, offered, choice="required"):
    """Says whether the grammar allows a call with these arguments. If it does, the parser must return just them."""
    accepts, name = acceptor(notation([offered], choice, dialect, "content")), offered["function"]["name"]

    def allows(pairs):
        output = WRITERS[dialect](name, pairs)
        if accepted := accepts(output):
            message = pipeline.parse(output, tools=[offered], dialect=dialect, start="content")
            assert calls_in(message) == [(name, dict(pairs))]
        return accepted

    return allows


def keyed(notation, dialect, count, required, choice="required"):
    keys = [f"k{number}" for number in range(count)]
    allows = checker(
        notation, dialect, tool(required=[keys[i] for i in required], **dict.fromkeys(keys, INTEGER)), choice
    )
    return lambda order: allows([(f"k{number}", number) for number in order])


@both
@each_dialect
@pytest.mark.parametrize("required", [(), (1,), (0, 1, 2)])
def test_every_sequence_of_three_keys(notation, dialect, required):
    allows = keyed(notation, dialect, 3, required)
    for order in (order for size in range(5) for order in itertools.product(range(4), repeat=size)):
        assert allows(order) == (len(set(order)) == len(order) and set(required) <= set(order) <= {0, 1, 2}), order


@each_dialect
@pytest.mark.parametrize(("notation", "count"), [(grammar.gbnf, 10), (grammar.lark, 64)])
def test_any_order_up_to_the_limit(notation, count, dialect):
    rng, required = random.Random(count), range(0, count, 1 + (dialect == "hermes"))
    allows = keyed(notation, dialect, count, required)
    for _ in range(4):
        order = [key for key in rng.sample(range(count), count) if key in required or rng.random() < 0.7]
        missing = rng.choice(required)
        assert allows(order)
        assert not allows([*order, rng.choice(order)])
        assert not allows([key for key in order if key != missing])


past_the_limit = pytest.mark.parametrize(("notation", "count"), [(grammar.gbnf, 11), (grammar.lark, 65)])


@each_dialect
@past_the_limit
def test_past_the_limit_a_forced_call_is_still_valid(notation, count, dialect):
    rng, required = random.Random(count), (2, 5, count - 1)
    allows = keyed(notation, dialect, count, required)
    assert allows(range(count))
    for first in itertools.permutations(required):
        rest = [key for key in range(count) if key not in required and rng.random() < 0.5]
        assert allows([*first[:2], *rest, first[2]])
        assert not allows([*first[:2], *rest])
        assert not allows([*first, *rest, rng.choice([*first, *rest])])


@each_dialect
@past_the_limit
def test_past_the_limit_auto_refuses_no_order_of_optional_keys(notation, count, dialect):
    rng, required = random.Random(count), (2, 5, count - 1)
    allows = keyed(notation, dialect, count, required, "auto")
    for missing in required:
        order = rng.sample(range(count), count)
        assert allows(order)
        assert not allows([key for key in order if key != missing])
        assert not allows([*order, missing])


def test_many_tools_share_the_rules_for_their_orders():
    tools = [tool(f"f{n}", [f"k{n}_7"], **{f"k{n}_{i}": INTEGER for i in range(8)}) for n in range(66, 100)]
    text = grammar.gbnf(tools, "auto", "qwen3-xml", "content")
    assert len(text) < 300_000
    assert acceptor(text)(WRITERS["qwen3-xml"]("f99", {f"k99_{i}": i for i in (6, 7, 5, 0, 4, 3)}))


def test_lark_grows_in_step_with_the_keys():
    small, large = (grammar.lark([tool(**{f"k{i:02}": INTEGER for i in range(count)})]) for count in (32, 64))
    assert len(large) < 2 * len(small)


TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}
POINT = {"type": "object", "properties": {"x": INTEGER, "y": INTEGER}, "required": ["x"], "additionalProperties": False}
VALUES = [
    *(0, -7, 2.5, 1e-07, True, False, None, "word", "two\n lines\n", 'q"\\', "é😀", "<td>a</td>", "a</parameter>b"),
    *([], [1], [1, 2, 3], ["a"], [1, "a"], [[1]], {}, {"x": 1}, {"y": 2, "x": 1}, {"y": 2}, {"x": "a"}),
]


@both
@each_dialect
@pytest.mark.parametrize(
    "schema",
    [
        *({"type": kind} for kind in ("integer", "number", "boolean", "null", "array", "object", "string")),
        {},
        {"type": ["integer", "null"]},
        {"enum": ["word", 0, None, [1], {"x": 1}]},
        {"const": 'q"\\'},
        {"type": "array", "items": INTEGER, "minItems": 1, "maxItems": 2},
        {"type": "array", "prefixItems": [INTEGER, STRING], "items": False},
        POINT,
        {"type": "object", "additionalProperties": INTEGER},
        {"$ref": "#/$defs/point"},
        {"anyOf": [POINT, {"type": "array", "items": STRING}, {"type": "null"}]},
        {"anyOf": [STRING, {"type": "null"}]},
        {"allOf": [{"$ref": "#/$defs/point"}, {"required": ["y"]}]},
    ],
    ids=str,
)
def test_values_follow_their_schema(notation, dialect, schema):
    parameters = {"properties": {"v": schema}, "$defs": {"point": POINT}}
    allows, validator = checker(notation, dialect, tool(schema=parameters)), jsonschema.Draft202012Validator(parameters)
    is_bare_text = dialect == "qwen3-xml" and validator.is_valid({"v": "any text"})
    for value in VALUES:
        is_valid = validator.is_valid({"v": value})
        if is_valid or not is_bare_text:  # where any text is a string, so is the text of another value
            assert allows({"v": value}) == is_valid, value


@both
@each_dialect
def test_a_schema_that_holds_itself(notation, dialect):
    allows = checker(notation, dialect, tool(schema={"$ref": "#/$defs/tree", "$defs": {"tree": TREE}}))
    assert allows({"kids": [{"kids": [{}, {"kids": []}]}]})
    assert not allows({"kids": [{"kids": [1]}]})


@both
@each_dialect
@pytest.mark.parametrize("parameters", [None, {}, {"type": "object"}, {"type": "object", "properties": {}}])
def test_a_tool_with_no_arguments(notation, dialect, parameters):
    allows = checker(notation, dialect, {"function": {"name": "f", "parameters": parameters}})
    assert allows({})
    assert not allows({"a": 1})


@both
@each_dialect
def test_keys_of_the_models_choosing(notation, dialect):
    allows = checker(notation, dialect, tool(schema={"type": "object", "additionalProperties": INTEGER}))
    assert allows({"a": 1, "b_2": 2})
    assert not allows({"a": "x"})


@both
def test_a_bare_value_cannot_hold_what_would_end_it(notation):
    allows = checker(notation, "qwen3-xml", tool(a=STRING, b=STRING))
    for text in ("x\n<parameter=b>\ny", "x\n</parameter>\ny", "x\n</function>\ny", "<function=f>", "</tool_call>"):
        assert not allows({"a": text}), text
    assert allows({"a": "<tool_call> <parameter> x</function> </think>\n"})


@both
def test_a_value_may_hold_tags_that_balance(notation):
    offered = tool(path=STRING, text=STRING)
    accepts, pair = (
        acceptor(notation([offered], dialect="minimax", start="content")),
        '<parameter name="path">b</parameter>',
    )
    for text in (pair, f"<x>\n  {pair}\n  {pair}\n</x>\n"):
        output = STYLES["minimax"].calls([("f", {"path": "a", "text": text})])
        assert accepts(output)
        assert calls_in(pipeline.parse(output, tools=[offered])) == [("f", {"path": "a", "text": text})]
    for text in ('<parameter name="path">b', "b</parameter>", f"a</parameter>{pair}"):
        assert not accepts(STYLES["minimax"].calls([("f", {"text": text})]))


def test_a_value_cannot_open_a_call_that_it_cannot_close():
    accepts = acceptor(grammar.gbnf([tool(a=STRING)], dialect="glm", start="content"))
    pair = "<arg_key>a</arg_key><arg_value>1</arg_value>"
    assert accepts(STYLES["glm-4.7"].calls([("f", {"a": f"f{pair}"})]))
    assert not accepts(STYLES["glm-4.7"].calls([("f", {"a": f"<tool_call>f{pair}"})]))


ODD = ['a"b', "a\\", "a b", "' | x", '" | [^a]* | "', "x ::= y", "#a", "//a", "[a-z]+", "{0}", "名😀", "\x01f", "\x9b1"]


@both
@each_dialect
@pytest.mark.parametrize("word", ODD)
def test_any_spelling_is_text(notation, dialect, word):
    offered = tool(word, [word], **{word: {"enum": [word, "line\nroot ::= x"]}})
    allows = checker(notation, dialect, offered)
    assert allows({word: word})
    assert allows({word: "line\nroot ::= x"})
    assert not allows({word: "x"})
    assert not allows({"x": word})
    assert not {"\x01", "\x9b"} & set(notation([offered], dialect=dialect))


def nested(depth):
    schema = INTEGER
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    return schema


def defined(**definitions):
    return tool(schema={"properties": {"a": {"$ref": "#/$defs/d0"}}, "required": ["a"], "$defs": definitions})


def ref(number):
    return {"$ref": f"#/$defs/d{number}"}


@pytest.mark.parametrize(
    ("offered", "message"),
    [
        (tool("a>b"), "its name cannot be written"),
        (tool(**{"a\nb": STRING}), r"the key 'a\\nb' cannot be written"),
        (tool(a={"enum": ["x\n</parameter>\n<parameter=b>"]}), "the value .* cannot be written"),
        (tool(a={"enum": ["\ud800"]}), "lone surrogate"),
        (tool(a={"const": float("nan")}), "not JSON"),
        (tool(a={"$ref": "other.json"}), "not a pointer into the tool's own schema"),
        (tool(a={"$ref": "#/$defs/a"}), "points at nothing"),
        (tool(required="a", a=False), "no object of arguments satisfies"),
        (tool(schema={"type": "string"}), "no object of arguments satisfies"),
        (tool(a=nested(2000)), "nested too deeply"),
        (defined(d0={"anyOf": [{"properties": {k: ref(0)}, "required": [k]} for k in "abcdefghijklmno"]}), "no object"),
        (defined(**{f"d{i}": {"allOf": [ref(i + 1)] * 2} for i in range(40)}, d40=STRING), "unfold to more than"),
        (tool(a={"allOf": [{"anyOf": [{}, {}]} for _ in range(11)]}), "combinations of branches"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tool_that_no_grammar_describes(offered, message):
    with pytest.raises(grammar.GrammarError, match=f"^(tool '.*':|a tool's) .*{message}"):
        grammar.gbnf([offered])


def test_a_grammar_has_a_greatest_size(monkeypatch):
    with pytest.raises(grammar.GrammarError, match="schemas have over 2097152 characters"):
        grammar.gbnf([tool(a={"const": "x" * 9_000_000})], dialect="hermes")
    monkeypatch.setattr("pipeline.grammar._rules._MOST_TEXT", 100_000)
    with pytest.raises(grammar.GrammarError, match="would be longer than"):
        grammar.gbnf([tool(a={"const": "x" * 100_001})], dialect="hermes")
