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


def burdens(salt):
    """`salt` makes the tools new to the gateway's cache of grammars."""
    kinds = [{"type": "string"}, {"type": "integer"}, {"type": "array", "items": {"type": "string"}}]
    many = [_tool(f"tool_{salt}_{at}", {f"key_{at}_{key}": kinds[key % 3] for key in range(8)}) for at in range(128)]
    enum = [_tool("pick", {"city": {"enum": [f"city {salt} {at}" for at in range(30_000)]}})]
    stops = [f"{'a' * 1000}{number}" for number in range(64)]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 30_000_000}}
    used = {"type": "tool_use", "id": "a", "name": "edit", "input": {"data": "A" * 28_000_000, "title": "😀"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Done."}
    write = "</think><tool_call>\n<function=edit>\n<parameter=text>\n{}\n</parameter>\n</function>\n</tool_call>"
    return {
        "nothing": Burden({}),
        "a grammar for 128 tools of 8 keys": Burden({"tools": many, "tool_choice": "required"}),
        "a grammar for an enum of 30,000 values": Burden({"tools": enum, "tool_choice": "required"}),
        "64 long stop strings that nearly match": Burden(
            {"stop": stops}, [{"content": "</think>"}, *[{"content": "a" * 990 + "b"}] * 2000]
        ),
        "a field name of 100 KB": Burden({"think" * 20_000 + "budget": 1}),
        "190,000 settings for the template": Burden(
            {"chat_template_kwargs": dict.fromkeys(map(str, range(190_000)), 0)}
        ),
        "128 choices with 128 tools": Burden({"tools": many, "n": 128}),
        "a conversation of 4 MB": Burden(_said(*[_TEXT * 70] * 1001) | {"tools": [TOOL]}),
        "the same in Messages": Burden(
            _said(*[_TEXT * 70] * 1001) | {"max_tokens": 9}, route="messages", sign=b"message_stop"
        ),
        "60,000 messages": Burden(_said(*["Hi"] * 60_001) | {"tools": [TOOL]}),
        "an image of 30 MB": Burden(_said([image])),
        "a text of 28 MB": Burden(_said(_TEXT * 420_000) | {"tools": [TOOL]}),
        "the same with an emoji, refused": Burden(_said(_TEXT * 420_000 + "😀"), sign=b"not all Latin-1"),
        "8 million characters with an emoji": Burden(_said(_TEXT * 139_000 + "😀") | {"tools": [TOOL]}),
        "a past call with 28 MB of data and an emoji": Burden(
            _said("Hi", [used], [result]) | {"max_tokens": 9}, route="messages", sign=b"message_stop"
        ),
        "a conversation of 28 MB": Burden(_said(*[_TEXT * 70] * 6001) | {"tools": [TOOL]}),
        "a server's call in 20,000 fragments": Burden(
            {"tools": [TOOL]}, list(map(_fragment, ['{"text": "', *["a word}{"] * 20_000, '"}']))
        ),
        "2,000 calls from the server": Burden(
            {"tools": [TOOL]}, [_fragment(f'{{"line": {at}}}', at) for at in range(2000)]
        ),
        "a call of 1 MB in one chunk": Burden({"tools": [TOOL]}, [{"content": write.format(_TEXT * 17_000)}]),
    }
