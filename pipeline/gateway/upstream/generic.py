"""Any server with an OpenAI-compatible chat route. Each other kind overrides what it can do better.

A *wording* is one way to put a client's request to a server: a route and a body. A server's *raw* text is the model's
own, with its markers still in it.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeAlias

from attrs import field, frozen
from attrs.validators import instance_of

from pipeline.gateway.failure import Failure
from pipeline.serving.request import Request
from pipeline.serving.serial import Json, present, without
from stages.dialects import Dialect

# Asks a route of the server, with a body or none, for its JSON. A route with a leading slash is beside `/v1`.
Fetch: TypeAlias = Callable[[str, Json | None], Awaitable[Any]]


@frozen
class RenderedPrompt:
    text: str = field(validator=instance_of(str))
    tokens: list[int] | None = None
    room: int = 0  # the tokens that the context has left, if that is known


@frozen
class Groundwork:
    """What is known of a request before it is sent."""

    body: Json  # from `Server.body`
    prompt: RenderedPrompt | None
    family: Dialect | None
    grammar: str | None  # for the request's `tool_choice`, if `Server.wants_grammar` and there is one
    is_learnt: bool = False  # the family is one that was learnt from the chat template


@frozen
class Wording:
    """If the server refuses it, the next is tried."""

    body: Json
    route: str = "chat/completions"
    raw: bool = False  # the server is sure to leave the reasoning in the text
    json_call: bool = False  # the server may hold the output to a call in plain JSON
    # For a route that is not OpenAI's, and is asked for a whole reply: from that reply to a chat completion.
    translated: Callable[[Json], Json] | None = None


class Server:
    name = "generic"
    owner: str | None = None  # `owned_by` in its list of models
    context_flag = ""  # with which its operator sets the size of the context
    takes_grammar = False
    renders_slowly = False  # so that showing each request's prompt would delay its first token
    truncates = False  # it cuts a prompt that is too long without a word, and then shows and counts only the rest
    # A server with a reasoning parser may apply a grammar only after the reasoning, whatever the request says.
    may_bind_late = True
    # How it counts tokens as it goes: in each chunk's `usage`, or in `timings` with a `usage` for each choice.
    counts: Literal["usage", "timings"] | None = None

    async def answers(self, fetch: Fetch, models: list[Json]) -> bool:
        """For a kind with no `owner`: whether the server shows in some other way that it is of this kind."""
        return False

    def body(self, request: Request) -> Json:
        """The chat request, with all that decides its prompt, and with no `tool_choice`."""
        said: Json = {
            "model": request.model or None,
            "messages": request.messages,
            "tools": request.offered or None,
            "parallel_tool_calls": False if request.offered and not request.parallel else None,
            "n": request.choices if request.choices > 1 else None,
            "max_tokens": request.max_tokens,
            "reasoning_effort": request.effort,
            "response_format": request.response_format,
        }
        body = request.fields | present(said)
        return body if request.thinking is None else with_thinking(body, request.thinking)

    async def render(self, fetch: Fetch, body: Json) -> RenderedPrompt | None:
        """The prompt for a body, if the server can show it."""
        return None

    async def template(self, fetch: Fetch, model: str) -> str | None:
        """The source of a model's Jinja chat template, if the server can show it."""
        return None

    async def count(self, fetch: Fetch, prompt: RenderedPrompt, model: str) -> int | None:
        return None if prompt.tokens is None else len(prompt.tokens)

    async def context(self, fetch: Fetch, listed: Json) -> object:
        """How many tokens a request may have, if the server says. `listed` is the model's entry in its list."""
        return listed.get("max_model_len") or listed.get("context_length")

    async def effort_meant(self, fetch: Fetch, body: Json) -> str | None:
        """The effort for which `render` gives the prompt that the chat route makes of this body, or "" if none does."""
        return None

    async def keeps_budget(self, fetch: Fetch) -> bool:
        """Whether it enforces a thinking budget."""
        return False

    def wants_grammar(self, request: Request) -> bool:
        return self.takes_grammar and (request.forced or request.strict)

    def wordings(self, request: Request, known: Groundwork) -> list[Wording]:
        """The surest first."""
        if not request.forced:
            return [Wording(known.body)]
        named = [Wording(known.body | {"tool_choice": request.chat_choice}, json_call=True)] if request.named else []
        return named + forced_by_server(request, known.body)

    def amended(self, body: Json, refusal: str) -> Json | None:
        """A body that means the same, if this kind of server is known to refuse the first with such a message."""
        return None

    def explained(self, failure: Failure, request: Request) -> Failure:
        """What a failure means, where this kind of server says something else."""
        return failure

    def streaming(self, request: Request) -> Json:
        """The fields that ask for a stream. The gateway may hang up at a stop string, before the final count."""
        options = request.stream_options | {"include_usage": True}
        if request.stops and request.choices == 1 and self.counts == "usage":
            options["continuous_usage_stats"] = True
        return {"stream": True, "stream_options": options}


async def optional(answer: Awaitable[Any]) -> Any:
    """None if the server has no such route. A refusal of one client's key says nothing of the server, and is raised."""
    try:
        return await answer
    except Failure as failure:
        if failure.status in (401, 403, 429):
            raise
        return None


def with_thinking(body: Json, on: bool) -> Json:
    """Templates read one name or the other. What the client told the template itself stands."""
    given = body.get("chat_template_kwargs") or {}
    return body | {"chat_template_kwargs": {"enable_thinking": on, "thinking": on, **given}}


def with_past_reasoning(body: Json) -> Json:
    """For a route that reads the reasoning of earlier turns from `reasoning` alone."""
    messages = [
        message | {"reasoning": message["reasoning_content"]} if message.get("reasoning_content") else message
        for message in body["messages"]
    ]
    return body | {"messages": messages}


def forced_by_server(request: Request, body: Json) -> list[Wording]:
    """Some servers refuse or ignore a named tool, so it is offered alone. The last resort is to ask plainly."""
    body = body | {"tools": [request.functions[request.named]]} if request.named else body
    return [Wording(body | {"tool_choice": "required"}, json_call=True), Wording(body)]


def as_completion(body: Json, prompt: str | list[int], no_limit: int) -> Wording:
    """The completions route gives raw text, whichever parsers the server has. Its default limit may be 16 tokens."""
    limit = body.get("max_completion_tokens") or body.get("max_tokens") or no_limit
    chat_only = ("messages", "tools", "tool_choice", "parallel_tool_calls", "max_completion_tokens", "logprobs")
    return Wording(without(body, *chat_only) | {"prompt": prompt, "max_tokens": limit}, route="completions", raw=True)


SERVER = Server()
