"""Writes calls as each family's chat template does. It uses none of the dialects' declarations."""

import json
from collections.abc import Callable

from attrs import frozen


def tool(name, required=(), **properties):
    properties = {key: {"type": kind} if isinstance(kind, (str, list)) else kind for key, kind in properties.items()}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def js(value):
    return json.dumps(value, ensure_ascii=False)


def bare(value, spell=js):
    return value if isinstance(value, str) else spell(value)


def xml(name, arguments, pad="\n", wrapper="tool_call", spell=js):
    """`arguments` is a dict or, so that a key can repeat, pairs."""
    pairs = arguments.items() if isinstance(arguments, dict) else arguments
    body = "".join(f"<parameter={k}>{pad}{bare(v, spell)}{pad}</parameter>\n" for k, v in pairs)
    return f"<{wrapper}>\n<function={name}>\n{body}</function>\n</{wrapper}>"


def envelope(name, arguments, key="arguments"):
    return js({"name": name, key: arguments})


def hermes(name, arguments):
    return f"<tool_call>\n{envelope(name, arguments)}\n</tool_call>"


def python(name, arguments):
    return f"{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})"


def invoke(name, arguments):
    body = "".join(f'<parameter name="{k}">{bare(v)}</parameter>\n' for k, v in arguments.items())
    return f'<invoke name="{name}">\n{body}</invoke>'


def dsml(name, arguments, tag="｜DSML｜"):
    body = "".join(
        f'<{tag}parameter name="{k}" string="{js(isinstance(v, str))}">{bare(v)}</{tag}parameter>\n'
        for k, v in arguments.items()
    )
    return f'<{tag}invoke name="{name}">\n{body}</{tag}invoke>'


def k3(name, arguments):
    body = "".join(
        f'<|open|>argument key="{k}" type="{"string" if isinstance(v, str) else "object"}"<|sep|>{bare(v)}'
        "<|close|>argument<|sep|>"
        for k, v in arguments.items()
    )
    return f'<|open|>call tool="{name}" index="1"<|sep|>{body}<|close|>call<|sep|>'


def glm(name, arguments, gap=""):
    body = "".join(f"<arg_key>{k}</arg_key>{gap}<arg_value>{bare(v)}</arg_value>{gap}" for k, v in arguments.items())
    return f"<tool_call>{name}{gap}{body}</tool_call>"


def gemma(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{gemma(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else js(value)


@frozen
class Style:
    dialect: str
    call: Callable
    before: str = ""
    between: str = ""
    after: str = ""
    think: tuple[str, str] = ("<think>", "</think>")

    def calls(self, calls):
        return self.before + self.between.join(self.call(*call) for call in calls) + self.after

    def turn(self, reasoning, calls):
        return f"{self.think[0]}{reasoning}{self.think[1]}{self.calls(calls)}"


_DS = ("<｜tool▁calls▁begin｜>", "", "<｜tool▁calls▁end｜>")
_NEXT = "<|start|>assistant"
STYLES = {
    "qwen3-xml": Style("qwen3-xml", xml, between="\n"),
    "hermes": Style("hermes", hermes, between="\n"),
    "nemotron": Style("nemotron", lambda n, a: xml(n, a, spell=repr) + "\n"),
    "nemotron-nano": Style("nemotron", envelope, "<TOOLCALL>[", ", ", "]</TOOLCALL>"),
    "mimo": Style("mimo", lambda n, a: xml(n, a, pad="")),
    "seed-oss": Style(
        "seed-oss",
        lambda n, a: xml(n, a, "", "seed:tool_call", repr),
        "\n",
        "\n",
        "",
        ("<seed:think>", "</seed:think>"),
    ),
    "granite-3": Style("granite", envelope, "<|tool_call|>[", ", ", "]"),
    "granite-3.1": Style("granite", envelope, "<tool_call>[", ", ", "]"),
    "granite-4": Style("granite", hermes, between="\n"),
    "mistral-v3": Style("mistral", envelope, "[TOOL_CALLS] [", ", ", "]"),
    "mistral-v11": Style("mistral", lambda n, a: f"[TOOL_CALLS]{n}[CALL_ID]k3Tq9ZxA1[ARGS]{js(a)}"),
    "mistral-v13": Style("mistral", lambda n, a: f"[TOOL_CALLS]{n}[ARGS]{js(a)}", think=("[THINK]", "[/THINK]")),
    "llama-json": Style("llama", lambda n, a: envelope(n, a, "parameters"), "<|python_tag|>", "; "),
    "llama-function": Style("llama", lambda n, a: f"<function={n}>{js(a)}</function>"),
    "llama-python": Style("llama", python, "[", ", ", "]"),
    "llama-4": Style("llama", python, "<|python_start|>[", ", ", "]<|python_end|>"),
    "bare-json": Style("llama", envelope, between="\n"),
    "bare-json-list": Style("llama", envelope, "[", ", ", "]"),
    "bracket": Style("bracket", lambda n, a: f"[Calling tool: {n}({js(a)})]", between="\n"),
    "bracket-bare": Style("bracket", lambda n, a: f"[{n}({js(a)})]", between="\n"),
    "minimax": Style("minimax", invoke, "<minimax:tool_call>\n", "\n", "\n</minimax:tool_call>"),
    "invoke": Style("invoke", invoke, "<function_calls>\n", "\n", "\n</function_calls>"),
    "invoke-bare": Style("invoke", invoke, between="\n"),
    "deepseek-v3": Style(
        "deepseek",
        lambda n, a: f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{n}\n```json\n{js(a)}\n```<｜tool▁call▁end｜>",
        *_DS,
    ),
    "deepseek-v3.1": Style(
        "deepseek", lambda n, a: f"<｜tool▁call▁begin｜>{n}<｜tool▁sep｜>{js(a)}<｜tool▁call▁end｜>", *_DS
    ),
    "deepseek-v4": Style("deepseek", dsml, "\n\n<｜DSML｜tool_calls>\n", "\n", "\n</｜DSML｜tool_calls>"),
    "deepseek-v4.1": Style(
        "deepseek", lambda n, a: dsml(n, a, "｜DSML｜ "), "<｜DSML｜ calls>\n", "\n", "\n</｜DSML｜ calls>"
    ),
    "kimi-k2": Style(
        "kimi",
        lambda n, a: f"<|tool_call_begin|>functions.{n}:7<|tool_call_argument_begin|>{js(a)}<|tool_call_end|>",
        "<|tool_calls_section_begin|>",
        "",
        "<|tool_calls_section_end|>",
    ),
    "kimi-k3": Style(
        "kimi",
        k3,
        "<|open|>tools<|sep|>",
        "",
        "<|close|>tools<|sep|><|close|>message<|sep|>",
        ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|><|close|>response<|sep|>"),
    ),
    "glm-4.5": Style("glm", lambda n, a: glm(n, a, "\n"), between="\n"),
    "glm-4.7": Style("glm", glm),
    "gemma4": Style(
        "gemma4",
        lambda n, a: f"<|tool_call>call:{n}{gemma(a)}<tool_call|>",
        think=("<|channel>thought\n", "<channel|>"),
    ),
    "harmony": Style(
        "harmony",
        lambda n, a: f"<|channel|>commentary to=functions.{n} <|constrain|>json<|message|>{js(a)}",
        between="<|call|>" + _NEXT,
        think=("<|channel|>analysis<|message|>", "<|end|>" + _NEXT),
    ),
}
