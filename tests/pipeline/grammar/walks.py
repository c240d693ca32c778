"""Random tools, random walks through their grammar, and the check that the parser reads a walk as it was written."""

import ast
import json
import random
import re

import jsonschema
import llguidance

import pipeline
from tests.pipeline.grammar.engine import calls_in, matcher

# What a walk likes to write: whatever could be taken for markup, whole and in pieces.
_MARKERS = ("think", "tool_call", "seed:think", "seed:tool_call", "function", "parameter", "parameter1", "mm:think")
_PIECES = [
    *(form.format(name) for name in _MARKERS for form in ("<{}>", "</{}>", "</{}", "\n</{}>", "\n</{}>\n")),
    *("<function=f>", "<function=", "<parameter=", "\n<parameter=a>\n", "<parameter=b>", '{"name": "f", "arguments": '),
    *(
        " `</think>`",
        ' "</think>"',
        "<|im_end|>",
        "<|channel|>",
        "<|start|>",
        "to=f",
        "[THINK]",
        "[/THINK]",
        "```",
        "</",
        "\r\n",
    ),
    *(
        "null",
        "None",
        "true",
        "True",
        "1e5",
        "0.5",
        "{}",
        "[]",
        "()",
        "\\u",
        "\\ud83d",
        "é",
        "\u2028",
        "\xa0",
        "😀",
        "=f>",
    ),
    *" \n\t\r<>/`'\"\\{}[],:-.01a",
]
_ENDINGS = ("</think>", "</seed:think>", "\n</parameter>", "</parameter>", "\n</function>\n", '"', "]", "}", "\n", ",")
VOCABULARY = list(dict.fromkeys([bytes([byte]) for byte in range(256)] + [piece.encode() for piece in _PIECES]))
END = len(VOCABULARY)
_LIKED = {VOCABULARY.index(piece.encode()) for piece in _PIECES}
_CLOSING = {VOCABULARY.index(piece.encode()) for piece in _ENDINGS}


class _Tokenizer:
    eos_token_id, bos_token_id, special_token_ids = END, None, (END,)
    tokens = (*VOCABULARY, b"<end>")

    def __call__(self, text):
        return list(text.encode() if isinstance(text, str) else text)


_TOKENIZER = llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Tokenizer()))


class Guidance:
    """What a walk asks of an engine."""

    def __init__(self, text):
        self.state = matcher(text, _TOKENIZER)

    def reset(self):
        self.state.reset()

    def allowed(self):
        return [token for token, bias in enumerate(self.state.compute_logit_bias()) if bias]

    def take(self, token):
        assert self.state.consume_token(token), self.state.get_error()


def walk(engine, rng):
    """One output that the grammar allows. The longer it is, the more it wants to close what is open."""
    engine.reset()
    data, patience = b"", rng.choice((200, 600, 1500))
    while True:
        allowed = engine.allowed()
        assert allowed, f"a dead end after {data!r}"
        assert len(data) < 100_000, f"no end to {data[:2000]!r}"
        hurry = rng.random() < 0.08 + 0.8 * min(len(data) / patience, 1)
        if END in allowed and (hurry or len(allowed) == 1 or rng.random() < 0.3):
            return data.decode()
        wanted = _CLOSING if hurry else _LIKED if rng.random() < 0.8 else ()
        # An engine may allow bytes that are not UTF-8, which a server turns into other text.
        allowed = [token for token in allowed if token != END]
        allowed = [token for token in allowed if not 127 < token < 256] or allowed
        # Often the only one that is liked is a blank, and then the others deserve their turn.
        choices = [token for token in allowed if token in wanted]
        token = rng.choice(choices if len(choices) > 2 or (choices and rng.random() < 0.6) else allowed)
        engine.take(token)
        data += VOCABULARY[token]


_NAMES = ("f", "f2", "get.it", "a b", 'q"\\', "名前", "x::=y|z", "#1", "[a-z]*")
_KEYS = (
    "a",
    "b",
    "ab",
    "name",
    "arguments",
    "input",
    "a b",
    'k"',
    "ключ",
    "$x",
    "a\\n",
    "a/b",
    "1",
    "{k}",
    "#",
    "type",
)
_CONSTANTS = (
    "",
    "a",
    "ab",
    "a b",
    " a",
    "x\ny",
    'q"\\',
    "é😀",
    "\x01f",
    "\x9b1",
    "1",
    "null",
    "true",
    "<b>",
    0,
    1,
    10,
    -2.5,
)
_OTHER_CONSTANTS = (True, False, None, [1, "a"], {"k": None}, [], {})
_SCALARS = ("string", "string", "integer", "number", "boolean", "null")


def random_tools(rng):
    return [_tool(name, rng) for name in rng.sample(_NAMES, rng.randint(1, 2))]


def _tool(name, rng):
    node = {"type": "object", "properties": {"v": _value(rng, 0), "next": {"$ref": "#/$defs/node"}}}
    parameters = {**_object(rng, 2, rng.choice((0, 1, 2, 3, 4))), "$defs": {"node": node, "leaf": _value(rng, 0)}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def _object(rng, depth, size):
    keys = rng.sample(_KEYS, size)
    required = [key for key in keys if rng.random() < 0.6]
    return {"type": "object", "properties": {key: _value(rng, depth) for key in keys}, "required": required}


def _value(rng, depth):
    def inner():
        return _value(rng, depth - 1)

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
        lambda: _object(rng, depth - 1, rng.randint(0, 3)),
        lambda: {"type": "object", "additionalProperties": inner()},
        lambda: {"anyOf": [inner(), inner()]},
        lambda: {"anyOf": [inner(), {"type": "null"}]},
        lambda: {"allOf": [inner(), {"description": "x"}]},
        lambda: {"$ref": rng.choice(("#/$defs/node", "#/$defs/leaf"))},
    ]
    return rng.choice(leaves + nests if depth else leaves)()


def check(text, tools, dialect, start):
    """The parser returns the calls that a plain, strict reader sees, they satisfy their schemas, and nothing leaks."""
    message = pipeline.parse(text, tools=tools, tool_choice="required", dialect=dialect, start=start)
    calls, written = calls_in(message), _written(text, dialect, start)
    assert [name for name, _ in calls] == [name for name, _ in written] != []
    assert message.content == ""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    for (name, arguments), (_, pairs) in zip(calls, written, strict=True):
        jsonschema.Draft202012Validator(schemas[name]).validate(arguments)
        assert list(arguments) == [key for key, _ in pairs]
        for key, value in pairs:
            is_bare = dialect != "hermes" and not isinstance(arguments[key], str)
            assert arguments[key] == (_literal(value) if is_bare else value)
    return calls


def _literal(text):
    try:
        return json.loads(text.strip(), strict=False)
    except ValueError:
        return json.loads(json.dumps(ast.literal_eval(text.strip())))


def _written(text, dialect, start):
    prefix, pad = "seed:" * (dialect == "seed-oss"), "\n" * (dialect not in ("seed-oss", "mimo"))
    if start == "reasoning" or not text.lstrip("\r\n").startswith(f"<{prefix}tool_call>"):
        text = re.split(rf"</{prefix}think>(?![`'\"])", text, maxsplit=1)[1]
    if dialect == "hermes":
        calls = [json.loads(line) for line in text.split("\n") if line.startswith("{")]
        return [(call["name"], list(call["arguments"].items())) for call in calls]
    calls = re.findall(rf"<function=(.*?)>(.*?)\n</function>\n\r*</{prefix}tool_call>", text, re.DOTALL)
    argument = re.compile(rf"\n<parameter=(.*?)>{pad}(|.*?{pad})</parameter>(?=\n<parameter=|\r*\Z)", re.DOTALL)
    return [(name, [(key, raw.removesuffix(pad)) for key, raw in argument.findall(body)]) for name, body in calls]


def run(seed, engine, notation, count):
    """Check `count` walks through the grammar of one random request. Returns the calls that they made."""
    rng = random.Random(seed)
    tools = random_tools(rng)
    dialect = rng.choice(("qwen3-xml", "qwen3-xml", "auto", "hermes", "hermes", "nemotron", "mimo", "seed-oss"))
    start = rng.choice(("reasoning", "content", "unknown"))
    loaded, calls = engine(notation(tools, dialect=dialect, start=start)), []
    for _ in range(count):
        text = walk(loaded, rng)
        try:
            calls += check(text, tools, dialect, start)
        except Exception as error:
            error.add_note(f"seed {seed}, {dialect}, start {start}: {text!r}\n{tools}")
            raise
    return calls
