"""Random tools, with odd names, keys and constants."""

import re
from functools import cache

from pipeline import grammar
from pipeline.grammar._layout import layout_of
from stages.dialects import Elements
from tests.pipeline.grammar.engine import tool

_NAMES = ("f", "f2", "get.it", "a b", 'q"\\', "名前", "x::=y|z", "#1", "[a-z]*")
_KEYS = (
    *("a", "b", "ab", "name", "arguments", "input", "a b", 'k"'),
    *("ключ", "$x", "a\\n", "a/b", "1", "{k}", "#", "type"),
)
_CONSTANTS = (
    *("", "a", "ab", "a b", " a", "x\ny", 'q"\\', "é😀"),
    *("\x01f", "\x9b1", "1", "null", "true", "<b>", 0, 1, 10, -2.5),
)
_OTHER_CONSTANTS = (True, False, None, [1, "a"], {"k": None}, [], {})
_SCALARS = ("string", "string", "integer", "number", "boolean", "null")


def random_tools(rng, dialect):
    """Tools that the dialect can spell. Few dialects can spell every name and key."""
    names = [name for name in _NAMES if _has_grammar(dialect, name, "k")]
    keys = [key for key in _KEYS if _has_grammar(dialect, "f", key)]
    while True:
        tools = [_tool(name, keys, rng) for name in rng.sample(names, rng.randint(1, 2))]
        if not isinstance(layout_of(dialect).body, Elements) or _suits_elements(tools, dialect):
            return tools


def _suits_elements(tools, dialect):
    """No key is the model's choice, and what a place inside a list or an object holds is plain from its schema."""
    has_free_keys = "{0,63}" in grammar.lark(tools, dialect=dialect)
    return not (has_free_keys or re.search(r"prefixItems|\[1, 'a'\]|'k': None", str(tools)))


@cache
def _has_grammar(dialect, name, key):
    """Only a refusal of that very name or key lets it be left out."""
    try:
        grammar.lark([tool(name, schema={"properties": {key: {"type": "null"}}})], dialect=dialect, start="content")
    except grammar.GrammarError as error:
        assert "cannot be written" in str(error) and not re.fullmatch(r"\w+", name + key, re.ASCII), error
        return False
    return True


def _tool(name, keys, rng):
    node = {"type": "object", "properties": {"v": _value(rng, keys, 0), "next": {"$ref": "#/$defs/node"}}}
    parameters = {
        **_object(rng, keys, 2, rng.choice((0, 1, 2, 3, 4))),
        "$defs": {"node": node, "leaf": _value(rng, keys, 0)},
    }
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def _object(rng, keys, depth, size):
    own = rng.sample(keys, size)
    required = [key for key in own if rng.random() < 0.6]
    return {"type": "object", "properties": {key: _value(rng, keys, depth) for key in own}, "required": required}


def _value(rng, keys, depth):
    def inner():
        return _value(rng, keys, depth - 1)

    leaves = [
        lambda: {"type": rng.choice(_SCALARS)},
        lambda: {"type": "string"},
        lambda: {"type": sorted(set(rng.sample([*_SCALARS, "array", "object"], 2)))},
        lambda: {"enum": rng.sample(_CONSTANTS + _OTHER_CONSTANTS, 3)},
        lambda: {"const": rng.choice(_CONSTANTS + _OTHER_CONSTANTS)},
        lambda: {},
    ]
    nests = [
        lambda: {
            "type": "array",
            "items": inner(),
            **rng.choice(({}, {"minItems": 1}, {"minItems": 2, "maxItems": 3})),
        },
        lambda: {"type": "array", "prefixItems": [inner(), inner()], "items": rng.choice((False, inner()))},
        lambda: _object(rng, keys, depth - 1, rng.randint(0, 3)),
        lambda: {"type": "object", "additionalProperties": inner()},
        lambda: {"anyOf": [inner(), inner()]},
        lambda: {"anyOf": [inner(), {"type": "null"}]},
        lambda: {"allOf": [inner(), {"description": "x"}]},
        lambda: {"$ref": rng.choice(("#/$defs/node", "#/$defs/leaf"))},
    ]
    return rng.choice(leaves + nests if depth else leaves)()
