"""llama.cpp's server. Alone it holds calls to a grammar, so it is asked for raw text only under a grammar of ours.

A learnt dialect is the exception, since the server's own parser can only guess at such a template too.
"""

import re
from urllib.parse import urlencode

from pipeline.gateway.upstream.generic import (
    Fetch,
    Groundwork,
    RenderedPrompt,
    Server,
    Wording,
    as_completion,
    forced_by_server,
    with_thinking,
)
from pipeline.learning.files import with_stop
from pipeline.serving.request import Request
from pipeline.serving.serial import Json, present, without
from stages.dialects import Dialect

_TOKEN = re.compile(r"<[^<>\s'{]+>|\[[/A-Z_]+\]")
_LONGEST_NAME = 1024  # characters of a model's name in a URL. Only a router reads it.
_NO_RESULT = "[This call has no result yet.]"


class LlamaCpp(Server):
    name, owner = "llama.cpp", "llamacpp"
    context_flag = "--ctx-size, for each of its --parallel slots"
    takes_grammar = True
    may_bind_late = False
    counts = "timings"

    def body(self, request: Request) -> Json:
        body = super().body(request)
        if calls := request.messages[-1].get(
            "tool_calls"
        ):  # or it would take that message for a prefill, less its calls
            results = [{"role": "tool", "tool_call_id": call.get("id"), "content": _NO_RESULT} for call in calls]
            body["messages"] = [*request.messages, *results]
        if request.thinking_budget is not None:
            body["thinking_budget_tokens"] = request.thinking_budget
        return with_thinking(body, False) if request.effort == "none" else body

    async def render(self, fetch: Fetch, body: Json) -> RenderedPrompt:
        return RenderedPrompt((await fetch("/apply-template", without(body, "grammar")))["prompt"])

    async def template(self, fetch: Fetch, model: str) -> str | None:
        props = await fetch("/props?" + urlencode({"model": model[:_LONGEST_NAME]}, errors="replace"), None)
        source = props.get("chat_template_tool_use") or props["chat_template"]
        return with_stop(source, props.get("eos_token")) if isinstance(source, str) else None

    async def count(self, fetch: Fetch, prompt: RenderedPrompt, model: str) -> int:
        """As a router of several models, it needs the name of one."""
        body = present({"model": model or None, "content": prompt.text, "add_special": True})
        return len((await fetch("/tokenize", body))["tokens"])

    async def context(self, fetch: Fetch, listed: Json) -> object:
        return listed["meta"]["n_ctx"]

    async def keeps_budget(self, fetch: Fetch) -> bool:
        return True

    def wants_grammar(self, request: Request) -> bool:
        return True

    def wordings(self, request: Request, known: Groundwork) -> list[Wording]:
        body = known.body
        parsed = forced_by_server(request, body) if request.forced else [Wording(body)]
        grammar = known.grammar or body.get("grammar")
        is_ours = known.is_learnt and not (request.forced or request.constrained)
        if not (grammar or is_ours) and (request.offered or request.constrained):  # its grammar must know of reasoning
            return parsed
        raw = body | {"reasoning_format": "none"} | ({"grammar": grammar} if grammar else {})
        raw |= {"tool_choice": "none"} if request.offered else {}
        family = known.family
        if not (family and (known.is_learnt or (request.offered and (family.headers or family.special)))):
            return [Wording(raw, raw=True), *parsed]
        # The chat route would lose this family's calls. It drops special tokens that it has not found in the template,
        # and under "none" it still reads headers, and throws away the messages that are calls.
        if not known.prompt or request.has_media or raw.get("logprobs") or "thinking_budget_tokens" in raw:
            return parsed if request.offered else [Wording(raw, raw=True), *parsed]
        return [as_completion(raw | {"preserved_tokens": _markers(family)}, known.prompt.text, -1), *parsed]

    def streaming(self, request: Request) -> Json:
        if request.offered and request.fields.get("logprobs"):  # which it refuses to stream
            return {"stream": False}
        timings = {"timings_per_token": True} if request.stops and request.choices == 1 else {}
        return super().streaming(request) | timings


def _markers(family: Dialect) -> list[str]:
    """All that might be a special token. The server ignores any that is not one token."""
    written = repr((family.think, family.forms, family.headers))
    return list(dict.fromkeys([*family.special, *_TOKEN.findall(written)]))


SERVER = LlamaCpp()
