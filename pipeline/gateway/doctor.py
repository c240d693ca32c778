"""Tries an upstream with a few small requests, made as the gateway would make them."""

from collections.abc import Callable
from typing import Any

import trio
from attrs import frozen

from pipeline.gateway.asking import Asker, raw_body
from pipeline.gateway.failure import Failure, Headers, not_chat
from pipeline.gateway.feed import Feed
from pipeline.gateway.forcing import form_of, grammar_for
from pipeline.gateway.profiles import GENERIC, PROFILES, listed, recognise
from pipeline.gateway.settings import Settings
from pipeline.gateway.starts import proven, start_of
from pipeline.gateway.turn import Turn, read_chat
from pipeline.gateway.upstream import Transports, Upstream, stalled
from pipeline.wire.serial import Json

_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOL = {
    "type": "function",
    "function": {"name": "get_weather", "description": "The weather in a city today.", "parameters": _PARAMETERS},
}
_WORD = "quince"  # which no model would answer with unless it had to
_PLACES = {"reasoning": "inside reasoning", "content": "in the answer"}


@frozen
class Finding:
    topic: str
    found: str
    change: str | None = None  # what to do about it, if it is a problem


@frozen
class _Reply:
    text: str
    split: bool
    finished: bool
    prompt_tokens: int | None


class Doctor:
    def __init__(self, settings: Settings, headers: Headers, transports: Transports | None = None) -> None:
        self._settings, self._headers = settings, headers
        self._upstream = Upstream(settings, transports)
        self._asker = Asker(settings, self._upstream)
        self._profile = PROFILES.get(settings.profile, GENERIC)
        self._model = ""

    async def examine(self, model: str | None, report: Callable[[Finding], None]) -> None:
        """Raises `Failure` if the server cannot be used at all."""
        report(await self._server(model))
        plain = await self._reply(self._turn(max_tokens=200))
        checks = {"tools": self._tools, "start": self._start, "grammar": self._grammar, "forcing": self._forcing}
        for topic, check in checks.items():
            try:
                report(Finding(topic, *await check(plain)))
            except Failure as failure:
                guessed = self._profile is GENERIC
                change = (
                    "if this is vLLM, SGLang or llama.cpp, say so with --profile" if guessed else "see the server's log"
                )
                report(Finding(topic, f"refused with {failure.status}: {failure.message}", change))

    async def _server(self, model: str | None) -> Finding:
        try:
            models = await self._upstream.json("models", self._headers)
        except Failure as failure:
            if failure.status not in (404, 405) or model is None:
                raise
            models = None
        self._model = model or next((str(entry.get("id")) for entry in listed(models)), "")
        seen = recognise(models)
        if self._settings.profile == "auto":
            self._profile = seen
            how = "not recognised, so the generic profile" if seen is GENERIC else seen.name
            return Finding("server", f"{how}; model {self._model}")
        change = None if seen in (GENERIC, self._profile) else f"it says that it is {seen.name}: leave out --profile"
        return Finding("server", f"{self._profile.name}, as given; model {self._model}", change)

    async def _tools(self, plain: _Reply) -> tuple[str, str | None]:
        tooled = await self._reply(self._turn(max_tokens=1, tools=[_TOOL]))
        if plain.prompt_tokens is None or tooled.prompt_tokens is None:
            return "cannot tell whether they reach the prompt: the server reports no usage", None
        if (more := tooled.prompt_tokens - plain.prompt_tokens) > 0:
            return f"reach the prompt (one tool adds {more} tokens)", None
        return "do not reach the prompt", "start the server with a chat template that prints `tools`"

    async def _start(self, plain: _Reply) -> tuple[str, str | None]:
        if plain.split:
            return "the server splits off reasoning itself, and that is passed on", None
        dialect, places = self._settings.dialect, []
        for on in (None, True, False):
            turn = self._turn(chat_template_kwargs={} if on is None else {"enable_thinking": on, "thinking": on})
            if prompt := await self._prompt(turn):
                places.append(_PLACES[start_of(prompt, turn, dialect)])
        if len(places) == 3:
            return "{} (thinking on: {}; off: {}), by the rendered prompt".format(*places), None
        start = proven(plain.text, plain.finished, self._turn(), dialect)
        if start == "unknown":
            change = "pass --start reasoning or --start content, or replies are held until one shows it"
            return "unknown: the server does not show its prompt, and a short reply did not tell", change
        return f"{_PLACES[start]}, by a reply; --start {start} would let the first one stream too", None

    async def _grammar(self, plain: _Reply) -> tuple[str, str | None]:
        if self._profile.grammar is None:
            return "not sent to a generic server", None
        turn = self._turn(max_tokens=200 if plain.split else 12, **self._profile.grammar(f'root ::= "{_WORD}"'))
        reply = await self._reply(turn)
        if reply.text.strip().startswith(_WORD):
            return "obeyed", None
        if reply.split and not reply.text:
            return "cannot tell: the model was still reasoning", None
        return "ignored", "turn on the server's structured output, or a forced call may end in an error"

    async def _forcing(self, plain: _Reply) -> tuple[str, str | None]:
        turn = self._turn(tools=[_TOOL], tool_choice="required")
        dialect: str | None = self._settings.dialect
        if dialect == "auto":
            dialect = form_of(await self._prompt(turn) or "", turn)
        if self._profile.grammar is not None and grammar_for(turn, dialect, "content"):
            return f"by a grammar for {dialect} calls", None
        return "left to the server, and the result is checked", None

    def _turn(self, **fields: Any) -> Turn:
        messages = [{"role": "user", "content": "Say hello."}]
        return read_chat({"model": self._model, "messages": messages, "temperature": 0, **fields})

    async def _prompt(self, turn: Turn) -> str | None:
        return await self._asker.render(self._profile, raw_body(turn, self._profile), self._headers, whole=True)

    async def _reply(self, turn: Turn) -> _Reply:
        body = raw_body(turn, self._profile) | {"stream": True, "stream_options": {"include_usage": True}}
        chunks = await self._chunks(body)
        try:
            choices = [choice for chunk in chunks for choice in chunk.get("choices") or ()]
            deltas = [choice.get("delta") or choice.get("message") or {} for choice in choices]
            return _Reply(
                text="".join([delta.get("content") or "" for delta in deltas]),
                split=any(delta.get("reasoning") or delta.get("reasoning_content") for delta in deltas),
                finished=any(choice.get("finish_reason") == "stop" for choice in choices),
                prompt_tokens=next(
                    (int(chunk["usage"]["prompt_tokens"]) for chunk in chunks if chunk.get("usage")), None
                ),
            )
        except (TypeError, ValueError, AttributeError, KeyError):
            raise not_chat() from None

    async def _chunks(self, body: Json) -> list[Json]:
        feed, chunks = Feed(), []
        async with self._upstream.open("chat/completions", self._headers, body) as response:
            with trio.move_on_after(self._settings.stall_timeout) as waiting:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(feed.read, response)
                    while more := await feed.take():
                        chunks += more
        if waiting.cancelled_caught:
            raise stalled(self._settings.stall_timeout)
        if feed.failure or not chunks:
            raise feed.failure or not_chat()
        return chunks
