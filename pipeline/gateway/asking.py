"""Turns a client's request into the upstream's, and opens it.

First comes a *survey*: the kind of server, the rendered prompt, the family and where the reply will start. It is made
by *side questions*: requests other than the client's own, whose failure only leaves something unknown. Then the
server's wordings of the request are tried in turn, until one is accepted.
"""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Literal, TypeVar

import trio
from attrs import evolve, frozen
from msgspec.structs import replace

from pipeline.gateway.adjusting import Adjuster
from pipeline.gateway.client import Client, Response
from pipeline.gateway.failure import Failure, HttpHeaders
from pipeline.gateway.feed import Feed
from pipeline.gateway.probes import Probes, patiently
from pipeline.gateway.settings import Settings
from pipeline.gateway.upstream import GENERIC, SERVERS, recognise
from pipeline.gateway.upstream.generic import Fetch, Groundwork, RenderedPrompt, Server, Wording, without
from pipeline.serving.forcing import grammar_for
from pipeline.serving.history import has_late_system, has_media, repaired, text_of
from pipeline.serving.request import CONSTRAINTS, Request
from pipeline.serving.serial import Json, dumps
from pipeline.serving.starts import prefills_answer
from stages.dialects import AUTO, Dialect
from stages.options import Options, Start

T = TypeVar("T")

_TRUSTED_FOR = 60.0  # seconds before the server is looked at again, in case another has taken its place
_BYTES_IN_A_TOKEN, _TOKENS_IN_AN_IMAGE = 3.5, 1000  # for an estimate: between prose and code, and a common size


@frozen
class Survey:
    """What the gateway has found out about a request before it is sent."""

    server: Server
    body: Json
    prompt: RenderedPrompt | None
    family: Dialect | None
    start: Start  # of the model's own text
    splits: bool | None  # the server would take the reasoning out of that text; None if that is not known


@frozen
class Asked:
    """An upstream's reply that has begun well, and how to read it."""

    feed: Feed
    server: Server
    prompt: str | None
    start: Start  # of the text in `content`, unless reasoning comes before it
    bound: Literal["answer", "call"] | None  # see `Splitter`


class Asker:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._settings, self._client, self._dialect = settings, client, settings.load_dialect()
        self._probes = Probes(client)
        self._server, self._trusted_until = SERVERS.get(settings.profile, GENERIC), -math.inf
        self._builders = trio.CapacityLimiter(2)  # of grammars: each more would take its turn before every stream

    async def server(self, headers: HttpHeaders) -> Server:
        """The list of models may need a key, so it is asked for with a client's."""
        if self._settings.profile == "auto" and trio.current_time() >= self._trusted_until:
            await _side_question(self._recognise(headers))
        return self._server

    async def survey(self, request: Request, headers: HttpHeaders) -> Survey:
        """The start is the operator's word, else the rendered prompt's, else a probe's, else "unknown"."""
        server, body = await self._worded(request, headers)
        if server.renders_slowly and request.messages[-1]["role"] != "assistant":
            prompt = await self._probes.prompt(server, self._fetch(headers), body)
        else:
            prompt = await _side_question(server.render(self._fetch(headers), body))
        shown = Options(
            prompt=prompt.text if prompt else None, dialect=self._dialect, start=None if prompt else "unknown"
        )
        start, splits = shown.start, None
        if self._settings.start != "auto":
            start = self._settings.start
        elif start == "reasoning" and prefills_answer(request):
            start = "unknown"  # the template has put the answer after its own opener, which the model may never close
        elif start == "unknown" and request.messages[-1]["role"] != "assistant":
            habit = await self._probes.habit(body, shown.dialect, False, headers)
            start, splits = habit.start, habit.splits
        if start == "reasoning" and splits is None and server.may_bind_late:
            # A server that shows nothing is taken at the operator's word.
            splits = (await self._probes.habit(body, shown.dialect, True, headers)).splits if prompt else False
        return Survey(server, body, prompt, None if shown.dialect is AUTO else shown.dialect, start, splits)

    async def count(self, request: Request, headers: HttpHeaders) -> tuple[int, bool]:
        """The tokens in a request's prompt, and whether the server counted them."""
        server, body = await self._worded(replace(request, effort=None, max_tokens=None), headers)
        prompt = await _side_question(server.render(self._fetch(headers), body))
        if prompt and (prompt.tokens is not None or not has_media(request.messages)):
            count = await _side_question(server.count(self._fetch(headers), prompt))
            if count is not None:
                return count, True
        messages = [message | {"content": text_of(message)} for message in body["messages"]]
        size = len(dumps(prompt.text if prompt else [messages, request.offered]))
        images = sum(has_media([message]) for message in request.messages)
        return math.ceil(size / _BYTES_IN_A_TOKEN) + images * _TOKENS_IN_AN_IMAGE, False

    @asynccontextmanager
    async def ask(
        self, request: Request, headers: HttpHeaders, accepted: Callable[[Response], Awaitable[None]]
    ) -> AsyncIterator[Asked]:
        """The upstream's reply, once its first chunk is there. Raises `Failure`.

        `accepted` is called at each status of success. A server may still refuse the request with its first event.
        """
        if request.forced:  # the reply is a call, so a format for the answer has nothing to bind
            request = replace(request, response_format=None, fields=without(request.fields, *CONSTRAINTS))
        adjuster, wordings = Adjuster(), list[Wording]()
        while True:
            if not wordings:
                survey = await self.survey(request, headers)
                wordings = survey.server.wordings(request, await self._groundwork(request, survey))
            wording, server = wordings.pop(0), survey.server
            async with AsyncExitStack() as stack:
                try:
                    body = wording.body | server.streaming(request)
                    response = await stack.enter_async_context(self._client.open(wording.route, headers, body))
                    await response.check()
                    await accepted(response)
                    await (feed := Feed(response)).wait()
                except Failure as failure:
                    if failure.is_refusal and (amended := server.amended(wording.body, failure.message)):
                        wordings.insert(0, evolve(wording, body=amended))
                    elif adjusted := adjuster.adjusted(request, failure):
                        request, wordings = adjusted, []
                    elif not (wordings and _may_be_the_wording(failure)):
                        if failure.fields.get("code") == "upstream_unreachable":  # it may come back as another
                            self._trusted_until = -math.inf
                            self._probes.forget()
                        raise
                    continue
                yield _asked(feed, request, survey, wording)
                return

    async def _recognise(self, headers: HttpHeaders) -> None:
        try:
            models = await self._client.json("models", headers)
        except Failure as failure:
            if failure.status not in (404, 405):
                raise
            models = None
        self._server = await recognise(models, self._fetch(headers))
        self._trusted_until = trio.current_time() + _TRUSTED_FOR

    async def _groundwork(self, request: Request, survey: Survey) -> Groundwork:
        grammar = None
        is_free = request.constrained or (request.messages[-1]["role"] == "assistant" and not request.forced)
        if request.functions and not is_free and survey.server.wants_grammar(request):
            # A server that splits off reasoning applies a grammar only to what follows it.
            start: Start = "content" if survey.splits else survey.start
            grammar = await trio.to_thread.run_sync(
                grammar_for, request, survey.family, start, abandon_on_cancel=True, limiter=self._builders
            )
        return Groundwork(survey.body, survey.prompt, survey.family, grammar)

    async def _worded(self, request: Request, headers: HttpHeaders) -> tuple[Server, Json]:
        server, takes_late_system = await self.server(headers), False
        if has_late_system(request.messages):
            takes_late_system = await self._probes.takes_late_system(server, self._fetch(headers), server.body(request))
        return server, server.body(replace(request, messages=repaired(request.messages, takes_late_system)))

    def _fetch(self, headers: HttpHeaders) -> Fetch:
        return lambda route, body: self._client.json(route, headers, body)


async def _side_question(answer: Awaitable[T]) -> T | None:
    """If it is the request that the server refuses, the chat route will say why."""
    with suppress(Failure):
        return await patiently(answer)
    return None


def _may_be_the_wording(failure: Failure) -> bool:
    """Whether another way to ask might be taken. A proxy may hide any route but chat."""
    return (failure.is_refusal or failure.status == 404) and failure.fields.get("code") != "context_length_exceeded"


def _asked(feed: Feed, request: Request, survey: Survey, wording: Wording) -> Asked:
    start = survey.start
    # Text in `content` with no reasoning before it may be the answer, if the server has a parser or a constraint.
    if start == "reasoning" and (request.constrained or not (wording.raw or survey.splits is False)):
        start = "unknown"
    bound: Literal["answer", "call"] | None = "call" if wording.json_call else "answer" if request.wants_json else None
    return Asked(feed, survey.server, survey.prompt.text if survey.prompt else None, start, bound)
