"""Turns a client's request into the upstream's, and opens it."""

import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2
import trio
from attrs import evolve, frozen

from pipeline.gateway.failure import Failure, Headers
from pipeline.gateway.forcing import form_of, grammar_for
from pipeline.gateway.profiles import GENERIC, PROFILES, Profile, recognise
from pipeline.gateway.settings import Settings
from pipeline.gateway.starts import Opening, Starts
from pipeline.gateway.turn import CONSTRAINTS, Turn
from pipeline.gateway.upstream import Upstream
from pipeline.wire.serial import Json

_TRUSTED_FOR = 60.0  # seconds before the server is looked at again, in case another has taken its place
_SIDE_QUESTION = 10.0  # seconds that a request may be kept waiting by a question about the server or the prompt


@frozen
class Asked:
    response: httpx2.Response
    turn: Turn
    profile: Profile
    opening: Opening


class Asker:
    def __init__(self, settings: Settings, upstream: Upstream) -> None:
        self._settings, self._upstream = settings, upstream
        self._starts = Starts()
        self._profile = PROFILES.get(settings.profile, GENERIC)
        self._trusted_until = -math.inf if settings.profile == "auto" else math.inf

    async def profile(self, headers: Headers) -> Profile:
        """The list of models may need a key, so it is asked for with a client's."""
        if trio.current_time() >= self._trusted_until:
            with trio.move_on_after(_SIDE_QUESTION):
                try:
                    self._profile = recognise(await self._upstream.json("models", headers))
                except Failure as failure:
                    if failure.status not in (404, 405):
                        return self._profile
                    self._profile = GENERIC
                self._trusted_until = trio.current_time() + _TRUSTED_FOR
        return self._profile

    async def render(self, profile: Profile, body: Json, headers: Headers, whole: bool) -> str | None:
        """The prompt, if the server will show it. If the request itself is at fault, the chat route will say so."""

        async def post(route: str, request: Json) -> Any:
            return await self._upstream.json(route, headers, request)

        if profile.render is not None:
            with trio.move_on_after(_SIDE_QUESTION):
                try:
                    return await profile.render(post, body, whole)
                except (Failure, LookupError, TypeError, AttributeError):
                    pass
        return None

    @asynccontextmanager
    async def ask(self, turn: Turn, headers: Headers) -> AsyncIterator[Asked]:
        """The upstream's reply, unread. Raises `Failure`."""
        profile = await self.profile(headers)
        if turn.forced:  # the reply is a call, so a format for the answer has nothing to bind
            turn = evolve(turn, body={name: value for name, value in turn.body.items() if name not in CONSTRAINTS})
        opening = Opening(turn, self._settings, self._starts)
        body = raw_body(turn, profile)
        prompt = None
        if turn.forced or (self._settings.start == "auto" and not profile.echoes_prompt):
            prompt = await self.render(profile, body, headers, whole=turn.forced)
        if prompt:
            opening.see(prompt)
        attempts = self._forcing(turn, profile, body, prompt, opening) if turn.forced else [body]
        async with AsyncExitStack() as stack:
            for attempt in attempts:
                request = attempt | self._streaming(turn, profile)
                try:
                    response = await stack.enter_async_context(
                        self._upstream.open("chat/completions", headers, request)
                    )
                    break
                except Failure as failure:
                    if attempt is attempts[-1] or failure.status not in (400, 422):
                        raise
            yield Asked(response, turn, profile, opening)

    def _forcing(self, turn: Turn, profile: Profile, body: Json, prompt: str | None, opening: Opening) -> list[Json]:
        """Requests that may bring a call, the surest first. The next is sent only if the server refuses one."""
        offered = body | {"tools": [turn.functions[turn.named]]} if turn.named else body
        if profile.grammar is not None:
            dialect = self._settings.dialect if self._settings.dialect != "auto" else form_of(prompt or "", turn)
            # A server that splits off reasoning applies a grammar only to what follows it.
            if grammar := grammar_for(turn, dialect, "content" if opening.split else opening.expected):
                bound = {name: value for name, value in body.items() if name != "parallel_tool_calls"}
                return [bound | profile.grammar(grammar), offered]
        opening.forced_by_server = True
        return [offered | {"tool_choice": turn.tool_choice if profile is GENERIC else "required"}, offered]

    def _streaming(self, turn: Turn, profile: Profile) -> Json:
        if turn.tools and turn.body.get("logprobs") and not profile.streams_logprobs_with_tools:
            return {"stream": False}
        options = turn.stream_options | {"include_usage": True}
        fields: Json = {"stream": True, "stream_options": options}
        if profile.echoes_prompt and self._settings.start == "auto":
            fields["return_prompt_text"] = True
        if turn.stops and turn.choices == 1:  # the gateway may hang up before the final count
            if profile.counts_as_it_goes:
                options["continuous_usage_stats"] = True
            if profile.counts_in_timings:
                fields["timings_per_token"] = True
        return fields


def raw_body(turn: Turn, profile: Profile) -> Json:
    """The chat request that brings the model's own text, with the tools in its prompt."""
    body = turn.body | profile.raw | (profile.prefill if turn.prefilled else {})
    return body | {"tools": turn.tools} | profile.with_tools if turn.tools else body
