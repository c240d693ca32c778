"""Renders real chat templates as transformers does, and cuts an assistant's turn out of what they write."""

import json
import os
import re
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import product, takewhile
from pathlib import Path

import jinja2.sandbox

FOLDER = Path(os.environ.get("UNBRAID_TEMPLATES", ".cache/templates"))
PATHS = {path.stem.replace("tool_chat_template_", "vllm-"): path for path in sorted(FOLDER.glob("*/*.jinja"))}
# Some templates go on to another turn, asked or not.
_NEXT_TURN = re.compile(
    r"<\|START_OF_TURN_TOKEN\|>|(?<=sentence｜>)<｜Assistant｜>"
    r"|(?:<\|assistant\|>|<\|start_header_id\|>assistant<\|end_header_id\|>)\s*\Z"
)
QUESTION = "Please see to the ferry."


@cache
def compiled(source):
    def refuse(message):
        raise jinja2.TemplateError(message)

    def to_json(value, ensure_ascii=False, **options):
        return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **options)

    jinja = jinja2.sandbox.SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters.update(tojson=to_json, from_json=json.loads)
    jinja.globals.update(raise_exception=refuse, strftime_now=datetime(2026, 1, 1).strftime)
    return jinja.from_string(re.sub(r"\{%-? *(end)?generation *-?%\}", "", source))


@cache
def source_of(name):
    return PATHS[name].read_text("utf-8")


def render(name, messages, tools, generate=True):
    """Raises if the template refuses these messages."""
    aliases = {"functions": json.dumps(tools), "xml_tools": tools, "datetime": "today"}
    switches = {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}
    return compiled(source_of(name)).render(
        messages=messages,
        add_generation_prompt=generate,
        bos_token="",
        eos_token="",
        **({"tools": tools} if tools else {}),
        **aliases,
        **switches,
    )


def user(content=QUESTION):
    return {"role": "user", "content": content}


def assistant(reasoning, content, calls, encode=dict):
    calls = [
        {"id": f"k3tq9zxa{index}", "type": "function", "function": {"name": name, "arguments": encode(arguments)}}
        for index, (name, arguments) in enumerate(calls)
    ]
    thoughts = dict.fromkeys(("reasoning_content", "reasoning", "thinking", "tool_plan"), reasoning)
    return {"role": "assistant", "content": content, "tool_calls": calls, **thoughts}


def _shared_start(one, other):
    return "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _with_turn(name, tools, reasoning, content, calls):
    """The conversation with as much of the turn as the template takes, and the calls that it took."""
    for (text, some), encode in product([(content, calls), (content, calls[:1]), ("", calls[:1])], [dict, json.dumps]):
        with suppress(Exception):  # templates refuse with every kind of error
            return render(name, [user(), assistant(reasoning, text, some, encode)], tools, generate=False), some
    raise ValueError(f"{name} takes no turn with calls")


def turn(name, tools, reasoning, content, calls):
    """A prompt, the turn that follows it, and the calls in that turn: as many as the template takes."""
    prompt = render(name, [user()], tools)
    whole, some = _with_turn(name, tools, reasoning, content, calls)
    # Some templates write other things between the question and the assistant's marker in a past turn.
    anchor = next((each for each in ("<|CHATBOT_TOKEN|>", "<｜Assistant｜>") if each in prompt), QUESTION)
    before, _, opening = prompt.rpartition(anchor)
    written = whole[whole.rindex(QUESTION) :].partition(anchor)[2]
    written = _NEXT_TURN.split(written)[0]
    if not written.startswith(opening):  # it opens a past turn in another way than a new one
        shared = re.sub(r"<[^<>]*\Z", "", _shared_start(opening, written))
        prompt = prompt if written.startswith((reasoning, "</think>"), len(shared)) else before + anchor + shared
        opening = shared
    return prompt, written[len(opening) :].rstrip(), some
