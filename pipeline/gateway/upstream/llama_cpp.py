"""llama.cpp's server. Alone it holds calls to a grammar, so it is asked for raw text only under a grammar of ours."""

from pipeline.gateway.upstream.generic import (
    Fetch,
    Groundwork,
    RenderedPrompt,
    Server,
    Wording,
    as_completion,
    forced_by_server,
    with_thinking,
    without,
)
from pipeline.serving.history import has_media
from pipeline.serving.request import Request
from pipeline.serving.serial import Json
from stages.dialects import Dialect


class LlamaCpp(Server):
    name, owner = "llama.cpp", "llamacpp"
    takes_grammar = True
    may_bind_late = False
    counts = "timings"

    def body(self, request: Request) -> Json:
        body = super().body(request)
        if request.thinking_budget is not None:
            body["thinking_budget_tokens"] = request.thinking_budget
        return with_thinking(body, False) if request.effort == "none" else body

    async def render(self, fetch: Fetch, body: Json) -> RenderedPrompt:
        return RenderedPrompt((await fetch("/apply-template", without(body, "grammar")))["prompt"])

    async def count(self, fetch: Fetch, prompt: RenderedPrompt) -> int:
        return len((await fetch("/tokenize", {"content": prompt.text, "add_special": True}))["tokens"])

    def wants_grammar(self, request: Request) -> bool:
        return True

    def wordings(self, request: Request, known: Groundwork) -> list[Wording]:
        body = known.body
        parsed = forced_by_server(request, body) if request.forced else [Wording(body)]
        grammar = known.grammar or body.get("grammar")
        if not grammar and (request.offered or request.constrained):  # its own grammar must know of the reasoning
            return parsed
        raw = body | {"reasoning_format": "none"} | ({"grammar": grammar} if grammar else {})
        raw |= {"tool_choice": "none"} if request.offered else {}
        wordings = [Wording(raw, raw=True), *parsed]
        chat_only = has_media(request.messages) or raw.get("logprobs") or "thinking_budget_tokens" in raw
        if known.prompt and known.family and request.offered and _has_special_opener(known.family) and not chat_only:
            # The chat route drops special tokens that its own reading of the template has not found.
            wordings.insert(0, as_completion(raw | {"preserved_tokens": known.family.special}, known.prompt.text, -1))
        return wordings

    def streaming(self, request: Request) -> Json:
        if request.offered and request.fields.get("logprobs"):  # which it refuses to stream
            return {"stream": False}
        timings = {"timings_per_token": True} if request.stops and request.choices == 1 else {}
        return super().streaming(request) | timings


def _has_special_opener(family: Dialect) -> bool:
    return any(token in opener for form in family.forms[:1] for opener in form.opener[:1] for token in family.special)


SERVER = LlamaCpp()
