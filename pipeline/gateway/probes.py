"""Small requests of the gateway's own, which find out what a server does not show.

Nothing is learnt from a client's reply, because a client can steer its reply, and would then steer everyone else's.
All that a probe takes from a client's request is part of the key under which its result is kept.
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
from pipeline.gateway.client import Client
from pipeline.gateway.failure import Failure, HttpHeaders
from pipeline.gateway.feed import Feed
from pipeline.gateway.upstream.generic import Fetch, RenderedPrompt, Server
from pipeline.serving.history import text_of
from pipeline.serving.serial import Json, dumps
from pipeline.serving.starts import LONGEST_OPENER, opens_think
from stages.dialects import Dialect
from stages.options import Start

T = TypeVar("T")

_MOST_KEPT = 4096
_KEPT_FOR, _REFUSAL_KEPT_FOR = 600.0, 60.0  # seconds, in case another model has taken the name
# Seconds for which a request may be kept waiting: by a question about the server, and by a model that reasons.
_PATIENCE, _PATIENCE_WITH_A_MODEL = 10.0, 30.0
_TOKENS, _FEW_TOKENS = 512, 16  # enough to end the reasoning about a greeting, and to begin it
_SETTING = re.compile("think(?!.*budget)|reason|template|effort")
_SWITCH = re.compile(r"/no_?think\b|/think\b|(?:detailed )?thinking (?:on|off)\b")  # some templates look for these
_TOOL = {"type": "function", "function": {"name": "ping", "parameters": {"type": "object", "properties": {}}}}
_CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "ping", "arguments": "{}"}}


@frozen
class Habit:
    """How a model's replies begin on this server."""

    start: Start = "unknown"  # of the text in `content`
    splits: bool | None = None  # the server has a reasoning parser


@define
class _Kept:
    found: Any = None
    until: float = -math.inf
    lock: trio.Lock = Factory(trio.Lock)  # so that requests that arrive together share one probe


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
        return await self._recall([probe, dialect.name], observe, _PATIENCE_WITH_A_MODEL) or Habit()

    async def prompt(self, server: Server, fetch: Fetch, body: Json) -> RenderedPrompt | None:
        """That of a tiny request. It shows the same family and the same start."""
        probe = _like(body, with_tools=True)
        return await self._recall([probe, server.name], partial(server.render, fetch, probe))

    async def takes_late_system(self, server: Server, fetch: Fetch, body: Json) -> bool:
        """Templates that do not will refuse such a message, or drop it, or move it to the top."""
        roles = ["system", "user", "system", "assistant", "user", "system"]
        messages = [{"role": role, "content": f"message{number}"} for number, role in enumerate(roles)]
        probe = _settings(body) | {"messages": messages}
        shown = await self._recall([probe, server.name], partial(server.render, fetch, probe))
        return shown is not None and re.findall(r"message\d", shown.text) == [each["content"] for each in messages]

    async def _recall(
        self, key: list[Any], find: Callable[[], Awaitable[T | None]], patience: float = _PATIENCE
    ) -> T | None:
        kept = self._kept.setdefault(digest := hashlib.sha256(dumps(key)).digest(), _Kept())
        self._kept.move_to_end(digest)
        if len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        async with kept.lock:
            if trio.current_time() >= kept.until:
                try:
                    # A server that is too busy to answer has most likely not changed.
                    kept.found = await patiently(find(), patience) or kept.found
                    kept.until = trio.current_time() + _KEPT_FOR
                except Failure as failure:
                    if not failure.is_refusal:  # a wrong key, say, which is no reason to hold the next client's reply
                        return None
                    kept.found, kept.until = None, trio.current_time() + _REFUSAL_KEPT_FOR
            return cast(T | None, kept.found)

    async def _observe(self, probe: Json, dialect: Dialect, opened: bool, headers: HttpHeaders) -> Habit:
        """Reads only as far as it must. A reply that is cut before any think marker shows nothing."""
        parser, text, reason = Parser(dialect=dialect, start="reasoning"), "", None
        async with self._client.open("chat/completions", headers, probe) as response:
            await response.check()
            feed = Feed(response)
            while chunks := await feed.take():
                for choice in (choice for chunk in chunks for choice in chunk.get("choices") or ()):
                    delta = choice.get("delta") or choice.get("message") or {}
                    if delta.get("reasoning") or delta.get("reasoning_content"):
                        return Habit("content", splits=True)
                    more, reason = delta.get("content") or "", choice.get("finish_reason") or reason
                    was_short, text = len(text) < LONGEST_OPENER, text + more
                    if was_short and opens_think(text, dialect):
                        return Habit("content", splits=False)
                    parser.feed(more)
                    if parser.reasoning_ended:
                        return Habit("reasoning", splits=False)
        if opened:
            return Habit("reasoning", splits=False) if reason == "length" and text.strip() else Habit()
        return Habit("content") if reason == "stop" and text.strip() else Habit()


async def patiently(answer: Awaitable[T], seconds: float = _PATIENCE) -> T | None:
    """The answer to a side question. None if it is too slow, or not in the shape that its kind of server gives."""
    with trio.move_on_after(seconds), suppress(LookupError, TypeError, AttributeError):
        return await answer
    return None


def _settings(body: Json) -> Json:
    return {name: value for name, value in sorted(body.items()) if name == "model" or _SETTING.search(name)}


def _like(body: Json, with_tools: bool) -> Json:
    """A tiny request with all that templates are known to consult in opening the think block."""
    switches = {"system": "", "user": ""}
    for message in body["messages"]:
        if message["role"] in switches and (found := _SWITCH.findall(text_of(message))):
            switches[message["role"]] = found[-1]
    messages: list[Json] = [{"role": "system", "content": switches["system"]}] if switches["system"] else []
    messages.append({"role": "user", "content": f"Reply with only the word OK. {switches['user']}".strip()})
    probe = _settings(body)
    if with_tools and body.get("tools"):
        probe["tools"] = [_TOOL]
    if with_tools and body["messages"][-1]["role"] == "tool":
        messages.append({"role": "assistant", "content": "", "tool_calls": [_CALL]})
        messages.append({"role": "tool", "tool_call_id": _CALL["id"], "content": "OK"})
    return probe | {"messages": messages}
