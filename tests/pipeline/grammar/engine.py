"""llguidance over single bytes, and calls written as the chat templates write them."""

import json

import llguidance

from pipeline import grammar
from tests.rendering import xml

BYTES = llguidance.LLTokenizer("byte")
NOTATIONS = (grammar.gbnf, grammar.lark)


def tool(name="f", required=(), schema=None, **properties):
    parameters = schema or {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def matcher(text, tokenizer=BYTES):
    loaded = llguidance.LLMatcher(tokenizer, llguidance.grammar_from("gbnf", text), log_level=0)
    assert not loaded.is_error(), loaded.get_error()
    return loaded


def acceptor(text):
    """Says whether the grammar allows an output, and the end of the turn after it."""
    fresh = matcher(text)

    def accepts(output):
        state, data = fresh.deep_copy(), list(output.encode())
        return state.try_consume_tokens(data) == len(data) and state.is_accepting()

    return accepts


def hermes(name, pairs):
    pairs = pairs.items() if isinstance(pairs, dict) else pairs
    body = ", ".join(json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in pairs)
    return f'<tool_call>\n{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": {{{body}}}}}\n</tool_call>'


WRITERS = {"qwen3-xml": xml, "hermes": hermes}


def calls_in(message):
    return [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
