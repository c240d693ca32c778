"""Requests and replies that could hold up every other stream. All are constructed, and fit in a body."""

from attrs import Factory, frozen

from tests.benchmarks.gateway.load import TOOL

_TEXT = 'def read(path):\n    return "think" + open(path).read()  # é\n'


@frozen
class Burden:
    fields: dict  # of the request
    deltas: list = Factory(lambda: [{"content": "Hm.</think>OK"}])  # of the reply, which comes all at once
    route: str = "chat/completions"
    sign: bytes = b"[DONE]"  # of the right reply


def _tool(name, properties):
    parameters = {"type": "object", "properties": properties, "required": [*properties][:4]}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def _said(*contents):
    return {"messages": [{"role": ("user", "assistant")[at % 2], "content": each} for at, each in enumerate(contents)]}


def _fragment(arguments, index=0):
    return {"tool_calls": [{"index": index, "function": {"name": "edit", "arguments": arguments}}]}


def _past_call(arguments, sign):
    used = {"type": "tool_use", "id": "a", "name": "edit", "input": arguments}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Done."}
    return Burden(_said("Hi", [used], [result]) | {"max_tokens": 9}, route="messages", sign=sign)


def burdens(salt):
    """`salt` makes the tools new to the gateway's cache of grammars."""
    kinds = [{"type": "string"}, {"type": "integer"}, {"type": "array", "items": {"type": "string"}}]
    many = [_tool(f"tool_{salt}_{at}", {f"key_{at}_{key}": kinds[key % 3] for key in range(8)}) for at in range(128)]
    enum = [_tool("pick", {"city": {"enum": [f"city {salt} {at}" for at in range(30_000)]}})]
    stops = [f"{'a' * 1000}{number}" for number in range(64)]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 30_000_000}}
    most = _TEXT * 90_000 + "😀"
    crowded = {"id": "a", "function": {"name": "edit", "arguments": '{"text": [' + "[]," * 1_800_000 + "1]}"}}
    answered = {"role": "tool", "tool_call_id": "a", "content": "Done."}
    write = "</think><tool_call>\n<function=edit>\n<parameter=text>\n{}\n</parameter>\n</function>\n</tool_call>"
    return {
        "nothing": Burden({}),
        "a grammar for 128 tools of 8 keys": Burden({"tools": many, "tool_choice": "required"}),
        "a grammar for an enum of 30,000 values": Burden({"tools": enum, "tool_choice": "required"}),
        "64 long stop strings that nearly match": Burden(
            {"stop": stops}, [{"content": "</think>"}, *[{"content": "a" * 990 + "b"}] * 2000]
        ),
        "a field name of 100 KB": Burden({"think" * 20_000 + "budget": 1}),
        "99,000 settings for the template, refused": Burden(
            {"chat_template_kwargs": dict.fromkeys(map(str, range(99_000)), 0)}, sign=b"at most 1000 fields"
        ),
        "128 choices with 128 tools": Burden({"tools": many, "n": 128}),
        "a conversation of 4 MB": Burden(_said(*[_TEXT * 70] * 1001) | {"tools": [TOOL]}),
        "the same in Messages": Burden(
            _said(*[_TEXT * 70] * 1001) | {"max_tokens": 9}, route="messages", sign=b"message_stop"
        ),
        "33,000 messages": Burden(_said(*["Hi"] * 33_001) | {"tools": [TOOL]}),
        "an image of 30 MB": Burden(_said([image])),
        "a text of 28 MB, refused": Burden(_said(_TEXT * 420_000 + "😀"), sign=b"beside its media"),
        "a past call of 28 MB, refused": _past_call({"data": "A" * 28_000_000, "title": "😀"}, b"beside its media"),
        "5.4 million characters with an emoji": Burden(_said(most) | {"tools": [TOOL]}),
        "the same in a past call, refused": _past_call({"data": most}, b"no model writes"),
        "1.8 million of them in a past call": _past_call({"data": most[-1_800_000:]}, b"message_stop"),
        "5.4 million of them in a tool's schema": Burden(
            {"tools": [_tool("pick", {"a": {"const": most}})], "tool_choice": "required"}
        ),
        "a grammar for a constant of 1.8 million characters": Burden(
            {"tools": [_tool("pick", {"a": {"const": _TEXT * 29_000 + salt * "😀"}})], "tool_choice": "required"}
        ),
        "1.8 million characters as instructions, which Responses repeat": Burden(
            {"input": "Hi", "instructions": most[-1_800_000:]}, route="responses", sign=b"completed_at"
        ),
        "a past call in Chat with 1.8 million values": Burden(
            {"messages": [*_said("Hi")["messages"], {"role": "assistant", "tool_calls": [crowded]}, answered]}
        ),
        "a conversation of 5.4 MB": Burden(_said(*[_TEXT * 70] * 1281) | {"tools": [TOOL]}),
        "a server's call in 20,000 fragments": Burden(
            {"tools": [TOOL]}, list(map(_fragment, ['{"text": "', *["a word}{"] * 20_000, '"}']))
        ),
        "2,000 calls from the server": Burden(
            {"tools": [TOOL]}, [_fragment(f'{{"line": {at}}}', at) for at in range(2000)]
        ),
        "a call of 1 MB in one chunk": Burden({"tools": [TOOL]}, [{"content": write.format(_TEXT * 17_000)}]),
    }
