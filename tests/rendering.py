"""Writes calls as each family's chat template does. It uses none of the dialects' declarations."""

import json
from collections.abc import Callable

from attrs import frozen

TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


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


def invoke(name, arguments, prefix=""):
    body = "".join(f'<{prefix}parameter name="{k}">{bare(v)}</{prefix}parameter>\n' for k, v in arguments.items())
    return f'<{prefix}invoke name="{name}">\n{body}</{prefix}invoke>'


def dsml(name, arguments, tag="｜DSML｜"):
    body = "".join(
        f'<{tag}parameter name="{k}" string="{js(isinstance(v, str))}">{bare(v)}</{tag}parameter>\n'
        for k, v in arguments.items()
    )
    return f'<{tag}invoke name="{name}">\n{body}</{tag}invoke>'


def k3(name, arguments):
    body = "".join(
        f'<|open|>argument key="{k}" type="{TYPES[type(v)]}"<|sep|>{bare(v)}<|close|>argument<|sep|>'
        for k, v in arguments.items()
    )
    return f'<|open|>call tool="{name}" index="1"<|sep|>{body}<|close|>call<|sep|>'


def glm(name, arguments, gap="", wrapper="tool_call", tag="arg"):
    body = "".join(
        f"<{tag}_key>{k}</{tag}_key>{gap}<{tag}_value>{bare(v)}</{tag}_value>{gap}" for k, v in arguments.items()
    )
    return f"<{wrapper}>{name}{gap}{body}</{wrapper}>"


def gemma(value, quote='<|"|>'):
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{gemma(v, quote)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(gemma(each, quote) for each in value) + "]"
    return quote + value + quote if isinstance(value, str) else js(value)


def plamo(part, text):
    return f"<|plamo:begin_{part}:plamo|>{text}<|plamo:end_{part}:plamo|>"


def plamo_request(name, arguments):
    body = "<|plamo:constrain|>json<|plamo:msg|>" + js(arguments)
    return plamo("tool_request", plamo("tool_name", name) + plamo("tool_arguments", body))


def m3(tag, value, attributes="", prefix="]<]minimax[>["):
    if isinstance(value, (dict, list)):
        children = value.items() if isinstance(value, dict) else (("item", each) for each in value)
        value = "".join(m3(*child, prefix=prefix) for child in children)
    elif not prefix and isinstance(value, str) and value.startswith("\n"):  # or that newline would be taken for markup
        value = f"\n{value}\n"
    return f"{prefix}<{tag}{attributes}>{bare(value)}{prefix}</{tag}>"


def minicpm(name, arguments):
    def value(v):
        return f"<![CDATA[{v}]]>" if isinstance(v, str) and set(v) & set("<&\n") else bare(v)

    body = "".join(f'<param name="{k}">{value(v)}</param>' for k, v in arguments.items())
    return f'<function name="{name}">{body}</function>'


def hunyuan(name, arguments, suffix="", separator=""):
    body = "".join(
        f"<arg_key{suffix}>{k}</arg_key{suffix}><arg_value{suffix}>{bare(v)}</arg_value{suffix}>"
        for k, v in arguments.items()
    )
    return f"<tool_call{suffix}>{name}{separator}{body}</tool_call{suffix}>"


def beam(name, arguments):
    body = "".join(f'<rfl:parameter name="{k}">\n{bare(v)}\n</rfl:parameter>' for k, v in arguments.items())
    return f" to={name}<|channel|>analysis <|constrain|>xml<|message|>{body}<|call|>"


@frozen
class Style:
    dialect: str
    call: Callable
    before: str = ""
    between: str = ""
    after: str = ""
    think: tuple[str, str] = ("<think>", "</think>")
    around_text: tuple[str, str] = ("", "\n")
    auto: bool = True  # whether the text can be read without knowing the family

    @property
    def dialects(self):
        """The values of `dialect` that read it."""
        return [self.dialect, "auto"] if self.auto else [self.dialect]

    def calls(self, calls):
        return self.before + self.between.join(self.call(*call) for call in calls) + self.after

    def turn(self, reasoning, calls, text=""):
        before, after = self.around_text if text else ("", "")
        return f"{reasoning.join(self.think)}{before}{text}{after + self.calls(calls) if calls else ''}"


_DS = ("<｜tool▁calls▁begin｜>", "", "<｜tool▁calls▁end｜>")
_NAMESPACE = "antml:"
_NEXT = "<|start|>assistant"
_FINAL = ("<|channel|>final<|message|>", "<|end|>" + _NEXT)
# In these a header begins each part of the turn. So a call is never a draft, and no template opens the reasoning.
ROUTED = ("harmony", "harmony-stripped", "beam", "muse", "inkling", "solar", "functionary")
STYLES = {
    "qwen3-xml": Style("qwen3-xml", xml, between="\n"),
    "hermes": Style("hermes", hermes, between="\n"),
    "nemotron": Style("nemotron", lambda n, a: xml(n, a, spell=repr) + "\n"),
    "nemotron-nano": Style("nemotron", envelope, "<TOOLCALL>[", ", ", "]</TOOLCALL>"),
    "mimo": Style("mimo", lambda n, a: xml(n, a, pad=""), auto=False),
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
    "deepseek-v3.2": Style("deepseek", dsml, "\n\n<｜DSML｜function_calls>\n", "\n", "\n</｜DSML｜function_calls>"),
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
        around_text=_FINAL,
    ),
    "harmony-stripped": Style(
        "harmony-stripped",
        lambda n, a: f" to=functions.{n} json{js(a)}",
        between="assistantcommentary",
        think=("analysis", "assistantcommentary"),
        auto=False,
    ),
    "deepseek-doubled-bars": Style(
        "deepseek",
        lambda n, a: dsml(n, a, "｜｜DSML｜｜"),
        "<｜｜DSML｜｜tool_calls>\n",
        "\n",
        "\n</｜｜DSML｜｜tool_calls>",
    ),
    "kimi-vl": Style(
        "kimi",
        lambda n, a: f"<|tool_call_begin|>functions.{n}:0<|tool_call_argument_begin|>{js(a)}<|tool_call_end|>",
        "<|tool_calls_section_begin|>",
        "",
        "<|tool_calls_section_end|>",
        ("◁think▷", "◁/think▷"),
    ),
    "zaya": Style("zaya", lambda n, a: xml(n, a, wrapper="zyphra_tool_call"), between="\n"),
    "granite-20b": Style("granite-20b", lambda n, a: f"<function_call> {envelope(n, a)}", between=" "),
    "dots": Style("dots", invoke, "<dots_function_call>\n", "\n", "\n</dots_function_call>"),
    "ling": Style("ling", lambda n, a: glm(n, a, "\n"), between="\n"),
    "laguna": Style("laguna", glm),
    "spark": Style("spark", glm),
    "iquest": Style("iquest", lambda n, a: glm(n, a, wrapper="iquest_tool_call")),
    "xing": Style("xing", lambda n, a: glm(n, a, tag="param")),
    "longcat": Style("longcat", lambda n, a: f"<longcat_tool_call>\n{envelope(n, a)}\n</longcat_tool_call>", "", "\n"),
    "longcat-tagged": Style("longcat", lambda n, a: glm(n, a, "\n", "longcat_tool_call", "longcat_arg"), "", "\n"),
    "lfm2": Style("lfm2", python, "<|tool_call_start|>[", ", ", "]<|tool_call_end|>"),
    "olmo3": Style("olmo3", python, "<function_calls>", "\n", "</function_calls>"),
    "cohere": Style(
        "cohere",
        lambda n, a: js({"tool_call_id": "0", "tool_name": n, "parameters": a}),
        "<|START_ACTION|>[\n    ",
        ",\n    ",
        "\n]<|END_ACTION|>",
        ("<|START_THINKING|>", "<|END_THINKING|>"),
    ),
    "command-r": Style(
        "command-r",
        lambda n, a: js({"tool_name": n, "parameters": a}),
        "Action:\n```json\n[",
        ",\n",
        "]```",
        auto=False,
    ),
    "functiongemma": Style(
        "functiongemma", lambda n, a: f"<start_function_call>call:{n}{gemma(a, '<escape>')}<end_function_call>"
    ),
    "phi4": Style("phi4", envelope, "functools[", ", ", "]", auto=False),
    "jamba": Style("jamba", envelope, "<tool_calls>[", ", ", "]</tool_calls>"),
    "hunyuan-a13b": Style("hunyuan-a13b", envelope, "<tool_calls>[", ", ", "]</tool_calls>"),
    "apriel": Style(
        "apriel",
        envelope,
        "<tool_calls>[",
        ", ",
        "]</tool_calls>",
        ("Here are my reasoning steps:\n", "\n[BEGIN FINAL RESPONSE]\n"),
        auto=False,
    ),
    "minimax-m1": Style("minimax-m1", envelope, "<tool_calls>\n", "\n", "\n</tool_calls>"),
    "ernie-4.5": Style("ernie", hermes, between="\n"),
    "ernie-5.5": Style(
        "ernie", invoke, "<ernie:tool_call>\n", "\n", "\n</ernie:tool_call>", ("<ernie:think>", "</ernie:think>")
    ),
    "internlm": Style(
        "internlm", lambda n, a: f"<|action_start|><|plugin|>\n{envelope(n, a, 'parameters')}<|action_end|>"
    ),
    "intern-s1": Style(
        "internlm", lambda n, a: f"<|action_start|> <|plugin|>\n{envelope(n, a, 'parameters')}<|action_end|>"
    ),
    "gigachat-3": Style("gigachat", lambda n, a: f"<|message_sep|>\n\nfunction call<|role_sep|>\n{envelope(n, a)}"),
    "gigachat-3.1": Style("gigachat", lambda n, a: f"<|function_call|>{envelope(n, a)}"),
    "gigachat-3.5": Style(
        "gigachat", lambda n, a: dsml(n, a, "｜GCML｜"), "<｜GCML｜tool_calls>\n", "\n", "\n</｜GCML｜tool_calls>"
    ),
    "xlam": Style("xlam", envelope, '{"tool_calls": [', ", ", "]}"),
    "step3": Style(
        "step3",
        lambda n, a: f"<｜tool_call_begin｜>function<｜tool_sep｜>{invoke(n, a, 'steptml:')}<｜tool_call_end｜>",
        "<｜tool_calls_begin｜>",
        "",
        "<｜tool_calls_end｜>",
    ),
    "solar": Style(
        "solar",
        lambda n, a: f"<|tool_call:begin|>k3tq9zxa17<|tool_call:name|>{n}<|tool_call:args|>{js(a)}<|tool_call:end|>",
        "<|tool_calls|>",
        think=("<|think|>", "<|end|><|begin|>assistant"),
        around_text=("<|content|>", "<|end|><|begin|>assistant"),
    ),
    "plamo": Style(
        "plamo",
        plamo_request,
        "<|plamo:begin_tool_requests:plamo|>",
        "",
        "<|plamo:end_tool_requests:plamo|>",
        ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    ),
    "functiongemma-quoted": Style(
        "functiongemma", lambda n, a: STYLES["functiongemma"].call(n, {k: bare(v) for k, v in a.items()})
    ),
    "minimax-m3": Style(
        "minimax-m3",
        lambda n, a: m3("invoke", a, f' name="{n}"'),
        "]<]minimax[>[<tool_call>\n",
        "\n",
        "\n]<]minimax[>[</tool_call>",
        ("<mm:think>", "</mm:think>"),
    ),
    "muse": Style(
        "muse",
        lambda n, a: f" to={n}<|message|><atem:function_calls>\n{invoke(n, a, 'atem:')}\n</atem:function_calls>",
        between="<|eom|>" + _NEXT,
        think=(" to=self<|message|>", "<|eom|>" + _NEXT),
        around_text=(" to=user<|message|>", "<|eom|>" + _NEXT),
    ),
    "beam": Style(
        "harmony", beam, between=_NEXT, think=("<|channel|>analysis<|message|>", "<|end|>" + _NEXT), around_text=_FINAL
    ),
    "inkling": Style(
        "inkling",
        lambda n, a: f"<|message_model|>{n}<|content_invoke_tool_json|>{envelope(n, a, 'args')}<|end_message|>",
        think=("<|content_thinking|>", "<|end_message|>"),
        around_text=("<|message_model|><|content_text|>", "<|end_message|>"),
    ),
    "hunyuan-hy3": Style(
        "hunyuan", lambda n, a: hunyuan(n, a, separator="<tool_sep>\n"), "<tool_calls>\n", "\n", "\n</tool_calls>"
    ),
    "hunyuan-hy4": Style(
        "hunyuan",
        lambda n, a: hunyuan(n, a, ":ab12"),
        "<tool_calls:ab12>",
        "",
        "</tool_calls:ab12>",
        ("<think:ab12>", "</think:ab12>"),
    ),
    "minicpm5": Style("minicpm", minicpm, between="\n"),
    "apertus": Style(
        "apertus",
        lambda n, a: js({n: a}),
        "<|tools_prefix|>[",
        ", ",
        "]<|tools_suffix|>",
        ("<|inner_prefix|>", "<|inner_suffix|>"),
    ),
    "k2-horizon": Style(
        "k2-horizon",
        lambda n, a: glm(n, a, "", "ifm|tool_call", "ifm|arg"),
        "<ifm|tool_calls>",
        "",
        "</ifm|tool_calls>",
        ("<ifm|think>", "</ifm|think>"),
    ),
    "invoke-namespaced": Style(
        "invoke",
        lambda n, a: invoke(n, a, _NAMESPACE),
        f"<{_NAMESPACE}function_calls>\n",
        "\n",
        f"\n</{_NAMESPACE}function_calls>",
    ),
    "tool-tags": Style("tool-tags", lambda n, a: m3(n, a, prefix=""), between="\n", auto=False),
    "react": Style("react", lambda n, a: f"Action: {n}\nAction Input: {js(a)}", between="\n", auto=False),
    "functionary": Style(
        "functionary", lambda n, a: f"{n}\n{js(a)}", between=">>>", around_text=("all\n", ">>>"), auto=False
    ),
}
