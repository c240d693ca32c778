"""What each kind of server must be sent for raw text, and how it shows a rendered prompt."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from attrs import Factory, frozen

from pipeline.wire.serial import Json
from stages.dialects import AUTO

Post: TypeAlias = Callable[[str, Json], Awaitable[Any]]

_SPELT = str.maketrans("ĊĠ▁", "\n  ")  # how vocabularies write a newline and a space
_TAIL = 64  # tokens, enough for the end of any generation prompt


@frozen(kw_only=True)
class Profile:
    name: str
    owner: str | None = None  # `owned_by` in its list of models
    raw: Json = Factory(dict)  # sent with every request
    with_tools: Json = Factory(dict)  # puts the tools in the prompt and leaves the calls in the text
    prefill: Json = Factory(dict)  # makes the model go on with the last message
    grammar: Callable[[str], Json] | None = None
    # The prompt for a chat body. Unless the last argument is true, only the end is needed.
    render: Callable[[Post, Json, bool], Awaitable[str]] | None = None
    echoes_prompt: bool = False  # as `prompt_text` in the first chunk, if asked
    counts_in_timings: bool = False  # running token counts are in `timings`, and each choice has a `usage` of its own
    counts_as_it_goes: bool = False  # takes `continuous_usage_stats`
    streams_logprobs_with_tools: bool = True


async def _render_vllm(post: Post, body: Json, whole: bool) -> str:
    settings = dict(body.get("chat_template_kwargs") or {})
    if (effort := body.get("reasoning_effort")) is not None:  # which only the chat route gives to the template
        settings = {"enable_thinking": effort != "none", **settings, "reasoning_effort": effort}
    names = ("model", "messages", "tools", "chat_template", "add_generation_prompt", "continue_final_message")
    request = {name: body[name] for name in names if name in body}
    reply = await post("/tokenize", request | {"chat_template_kwargs": settings, "return_token_strs": True})
    if reply.get("token_strs"):
        return "".join(reply["token_strs"]).translate(_SPELT).replace("<0x0A>", "\n")
    return str((await post("/detokenize", _model(body) | {"tokens": reply["tokens"]}))["prompt"])


async def _render_sglang(post: Post, body: Json, whole: bool) -> str:
    tokens = (await post("/tokenize", body))["tokens"]
    request = {"tokens": tokens if whole else tokens[-_TAIL:], "skip_special_tokens": False}
    return str((await post("/detokenize", _model(body) | request))["text"])


async def _render_llama(post: Post, body: Json, whole: bool) -> str:
    return str((await post("/apply-template", body))["prompt"])


def _model(body: Json) -> Json:
    return {"model": body["model"]} if "model" in body else {}


VLLM = Profile(
    name="vllm",
    owner="vllm",
    raw={"skip_special_tokens": False, "spaces_between_special_tokens": False},
    with_tools={"tool_choice": None},  # a missing key means "auto", which is refused without a parser
    prefill={"continue_final_message": True, "add_generation_prompt": False},
    grammar=lambda text: {"structured_outputs": {"grammar": text}},
    render=_render_vllm,
    echoes_prompt=True,
    counts_as_it_goes=True,
)
SGLANG = Profile(
    name="sglang",
    owner="sglang",
    raw={"skip_special_tokens": False},
    with_tools={"tool_choice": "auto"},  # "none" would leave the tools out of the prompt
    prefill={"continue_final_message": True},
    grammar=lambda text: {"ebnf": text},
    render=_render_sglang,
    counts_as_it_goes=True,
)
LLAMA_CPP = Profile(
    name="llama.cpp",
    owner="llamacpp",
    raw={"reasoning_format": "none"},
    with_tools={"tool_choice": "none", "preserved_tokens": list(AUTO.special)},
    grammar=lambda text: {"grammar": text},
    render=_render_llama,
    counts_in_timings=True,
    streams_logprobs_with_tools=False,
)
GENERIC = Profile(name="generic")

PROFILES = {profile.name: profile for profile in (VLLM, SGLANG, LLAMA_CPP, GENERIC)}


def listed(models: Any) -> list[Json]:
    """The entries of a reply from `/v1/models`."""
    entries = models.get("data") if isinstance(models, dict) else None
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def recognise(models: Any) -> Profile:
    """A router with several kinds of server behind it is generic."""
    owners = [entry.get("owned_by") for entry in listed(models)]
    fits = (each for each in PROFILES.values() if owners and all(owner == each.owner for owner in owners))
    return next(fits, GENERIC)
