"""Small requests of the gateway's own, which find out what a server does not show.

Nothing is learnt from a client's reply, because a client can steer its reply, and would then steer everyone else's.
All that a probe takes from a client's request is part of the key under which its result is kept.
Only an answer is kept for all. A refusal may be due to one client's key, so nobody else hears of it.
"""

import hashlib
import math
import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import trio
from attrs import Factory, define, frozen

from pipeline._inline import Parser
from pipeline.gateway.client import Client, credentials
from pipeline.gateway.failure import Failure, HttpHeaders
from pipeline.gateway.feed import Feed
from pipeline.gateway.repairs import AfterResult
from pipeline.gateway.starts import LONGEST_OPENER, opens_think
from pipeline.gateway.upstream.generic import RenderedPrompt, Server
from pipeline.serving.chunks import delta_of, texts_of
from pipeline.serving.history import text_of
from pipeline.serving.serial import Json, dumps
from stages.dialects import Dialect
from stages.keywords import Start

T = TypeVar("T")

_MOST_KEPT = 4096
_KEPT_FOR = 600.0  # seconds, in case another model has taken the name
_REST = 60.0  # seconds for which a probe that was too slow is not made again
# Seconds for which a request may be kept waiting: by a question about the server, and by a model that reasons.
_PATIENCE, _PATIENCE_WITH_A_MODEL = 10.0, 30.0
_TOKENS, _FEW_TOKENS = 512, 16  # enough to end the reasoning about a greeting, and to begin it
_SETTING = re.compile("think|reason|template|effort")
_LONGEST_NAME = 100  # of a field that could be a setting
_EDGE = 2**15  # characters at either end of the system text and of the user's, in which a switch is looked for
_SWITCH = re.compile(r"/no_?think\b|/think\b|(?:detailed )?thinking (?:on|off)\b")  # some templates look for these
_TOOL = {"type": "function", "function": {"name": "ping", "parameters": {"type": "object", "properties": {}}}}
_CALL: Json = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "ping", "arguments": "{}"}}
_QUESTION: Json = {"role": "user", "content": "Reply with only the word OK."}
_CALLED: Json = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RESULT = {"role": "tool", "tool_call_id": _CALL["id"], "content": "OK"}


@frozen
class Habit:
    """How a model's replies begin on this server."""

    start: Start = "unknown"  # of the text in `content`
    splits: bool | None = None  # the server has a reasoning parser


@define
class _Kept:
    found: Any = None
    until: float = -math.inf
    tries: int = 0
    lock: trio.Lock = Factory(trio.Lock)


class Probes:
    """Each method takes a body from `Server.body`, and answers for all requests that are like it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._kept: OrderedDict[bytes, _Kept] = OrderedDict()

    def forget(self) -> None:
        self._kept.clear()

    async def habit(self, body: Json, dialect: Dialect, opened: bool, headers: HttpHeaders) -> Habit:
        """`opened` says that the prompt is known to open the think block."""
        probe = _like(body, with_tools=not opened) | {"max_tokens": _FEW_TOKENS if opened else _TOKENS, "stream": True}
        observe = partial(self._observe, probe, dialect, opened, headers)
        return await self._recall(["habit", probe, dialect.name], headers, observe, _PATIENCE_WITH_A_MODEL) or Habit()

    async def prompt(self, server: Server, body: Json, headers: HttpHeaders) -> RenderedPrompt | None:
        """That of a tiny request. It shows the same family and the same start."""
        probe = _like(body, with_tools=True)
        render = partial(server.render, self._client.fetcher(headers), probe)
        return await self._recall(["prompt", probe, server.name], headers, render)

    async def effort(self, server: Server, body: Json, headers: HttpHeaders) -> str | None:
        """See `Server.effort_meant`."""
        probe = _settings(body) | {"messages": [_QUESTION]}
        find = partial(server.effort_meant, self._client.fetcher(headers), probe)
        return await self._recall(["effort", probe, server.name], headers, find)

    async def keeps_budget(self, server: Server, headers: HttpHeaders) -> bool | None:
        find = partial(server.keeps_budget, self._client.fetcher(headers))
        return await self._recall(["budget", server.name], headers, find)

    async def takes_late_system(self, server: Server, body: Json, headers: HttpHeaders) -> bool:
        """Templates that do not will refuse such a message, or drop it, or move it to the top."""
        roles = ["system", "user", "system", "assistant", "user", "system"]
        messages = [{"role": role, "content": f"message{number}"} for number, role in enumerate(roles)]
        _, shown = await self._before_and_after(server, _settings(body), messages[1:2], messages, headers)
        return re.findall(r"message\d", shown or "") == [each["content"] for each in messages]

    async def after_result(self, server: Server, body: Json, headers: HttpHeaders) -> AfterResult:
        thought = dict.fromkeys(["reasoning", "reasoning_content"], "message0")
        probe, called = _settings(body) | {"tools": [_TOOL]}, [_QUESTION, _CALLED | thought, _RESULT]
        before, after = await self._before_and_after(server, probe, called, [*called, _QUESTION], headers)
        if before is None or after is None:
            return "takes" if before is None else "refuses"
        return "forgets" if "message0" in before and "message0" not in after else "takes"

    async def _before_and_after(
        self, server: Server, probe: Json, plain: list[Json], tried: list[Json], headers: HttpHeaders
    ) -> tuple[str | None, str | None]:
        """The prompts of two conversations. With the first one shown, a refusal of the second is the template's."""

        async def find() -> tuple[str | None, str | None] | None:
            render = partial(server.render, self._client.fetcher(headers))
            if (before := await render(probe | {"messages": plain})) is None:
                return None
            try:
                after = await render(probe | {"messages": tried})
            except Failure as failure:
                if not failure.is_refusal:
                    raise
                after = None
            return before.text, after.text if after else None

        return await self._recall([tried, probe, server.name], headers, find) or (None, None)

    async def _recall(
        self, key: list[Any], headers: HttpHeaders, find: Callable[[], Awaitable[T | None]], patience: float = _PATIENCE
    ) -> T | None:
        """Requests that arrive together with the same credentials share one probe, however it ends.

        An answer that has expired is still used if no new one comes: a busy server has most likely not changed.
        """
        kept = self._entry(digest := _digest(key))
        if trio.current_time() >= kept.until:
            tries = (own := self._entry(digest + _digest(credentials(headers)))).tries
            with trio.move_on_after(patience) as waiting:
                async with own.lock:
                    if own.tries == tries and trio.current_time() >= max(kept.until, own.until):
                        if (found := await side_question(find(), math.inf)) is not None:
                            kept.found, kept.until = found, trio.current_time() + _KEPT_FOR
                        own.tries += 1
            if waiting.cancelled_caught:
                own.until = trio.current_time() + _REST
        return cast(T | None, kept.found)

    def _entry(self, digest: bytes) -> _Kept:
        kept = self._kept.setdefault(digest, _Kept())
        self._kept.move_to_end(digest)
        if len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        return kept

    async def _observe(self, probe: Json, dialect: Dialect, opened: bool, headers: HttpHeaders) -> Habit:
        """Reads only as far as it must. A reply that is cut before any think marker shows nothing."""
        parser, text, reason = Parser(dialect=dialect, start="reasoning"), "", None
        async with self._client.open("chat/completions", headers, probe) as response:
            await response.check()
            feed = Feed(response)
            while chunks := await feed.take():
                for choice in (choice for chunk in chunks for choice in chunk.get("choices") or ()):
                    reasoning, more = texts_of(delta_of(choice))
                    if reasoning:
                        return Habit("content", splits=True)
                    reason = choice.get("finish_reason") or reason
                    was_short, text = len(text) < LONGEST_OPENER, text + more
                    if was_short and opens_think(text, dialect):
                        return Habit("content", splits=False)
                    parser.feed(more)
                    if parser.reasoning_ended:
                        return Habit("reasoning", splits=False)
        if opened:
            return Habit("reasoning", splits=False) if reason == "length" and text.strip() else Habit()
        return Habit("content") if reason == "stop" and text.strip() else Habit()


async def side_question(answer: Awaitable[T], seconds: float = _PATIENCE) -> T | None:
    """None if it fails, or is too slow, or is not in the shape that its kind of server gives.

    If it is the client's request that the server refuses, the chat route will say why.
    """
    with trio.move_on_after(seconds), suppress(Failure, LookupError, TypeError, AttributeError):
        return await answer
    return None


def _digest(key: list[Any]) -> bytes:
    return hashlib.sha256(dumps(key)).digest()


def _settings(body: Json) -> Json:
    names = (name for name in body if len(name) <= _LONGEST_NAME and (name == "model" or _SETTING.search(name)))
    return {name: body[name] for name in sorted(names) if "budget" not in name}


def _switch(messages: list[Json], role: str) -> str:
    """The last one in the messages of a role."""
    text = "\n".join([_edges(text_of(message)) for message in messages if message["role"] == role])
    found: list[str] = _SWITCH.findall(_edges(text))
    return found[-1] if found else ""


def _edges(text: str) -> str:
    return text if len(text) < 2 * _EDGE else f"{text[:_EDGE]}\n{text[-_EDGE:]}"


def _like(body: Json, with_tools: bool) -> Json:
    """A tiny request with all that templates are known to consult in opening the think block."""
    system, user = _switch(body["messages"], "system"), _switch(body["messages"], "user")
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    messages.append(_QUESTION | {"content": f"{_QUESTION['content']} {user}".strip()})
    probe = _settings(body)
    if with_tools and body.get("tools"):
        probe["tools"] = [_TOOL]
    if with_tools and body["messages"][-1]["role"] == "tool":
        messages += [_CALLED, _RESULT]
    return probe | {"messages": messages}
