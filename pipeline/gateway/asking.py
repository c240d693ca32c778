"""Turns a client's request into the upstream's, and opens it.

First comes a *survey*: the kind of server, the rendered prompt, the family and where the reply will start. It is made
by *side questions*: requests other than the client's own, whose failure only leaves something unknown. Then the
server's wordings of the request are tried in turn, until one is accepted.
"""

import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import trio
from attrs import evolve, frozen
from msgspec.structs import replace

from pipeline.gateway import repairs
from pipeline.gateway.adjusting import Adjuster
from pipeline.gateway.choosing import Chooser
from pipeline.gateway.client import Client
from pipeline.gateway.failure import Failure, HttpHeaders
from pipeline.gateway.feed import Feed
from pipeline.gateway.probes import Probes, side_question
from pipeline.gateway.settings import Settings
from pipeline.gateway.starts import prefills_answer
from pipeline.gateway.tasks import aside
from pipeline.gateway.upstream import GENERIC, SERVERS, recognise
from pipeline.gateway.upstream.generic import Groundwork, RenderedPrompt, Server, Wording
from pipeline.learning import Choice
from pipeline.serving.chunks import Bound
from pipeline.serving.forcing import grammar_for
from pipeline.serving.history import media_of, text_of
from pipeline.serving.request import Request
from pipeline.serving.serial import Json, dumps
from stages.dialects import Dialect
from stages.keywords import OptionArguments, Start

_TRUSTED_FOR = 60.0  # seconds before the server is looked at again, in case another has taken its place
_BYTES_IN_A_TOKEN, _TOKENS_IN_AN_IMAGE = 3.5, 1000  # for an estimate: between prose and code, and a common size
_MOST_IN_A_TOKEN = 8  # characters, over a whole prompt
_FEW_TOOLS = 1000  # bytes of them, whose grammar takes a few milliseconds unless they refer to their own parts


@frozen
class Survey:
    """What the gateway has found out about a request before it is sent."""

    server: Server
    body: Json
    prompt: RenderedPrompt | None
    reading: OptionArguments  # those of a parser that decide its dialect
    family: Dialect | None
    start: Start  # of the model's own text
    splits: bool | None  # the server would take the reasoning out of that text; None if that is not known
    template: Choice | None  # what the chat template showed, if one is at hand


@frozen
class Asked:
    """An upstream's reply that has begun well, and how to read it."""

    feed: Feed
    server: Server
    request: Request  # as it was adjusted
    family: Dialect | None
    reading: OptionArguments  # with the start of the text in `content`, unless reasoning comes before it
    bound: Bound
    limit: int | None  # of the tokens that the model may write

    def was_truncated(self, prompt_tokens: int) -> bool:
        """Whether the server has counted far fewer tokens than it was sent."""
        if not (self.server.truncates and prompt_tokens):
            return False
        return sum(map(len, map(text_of, self.request.messages))) > prompt_tokens * _MOST_IN_A_TOKEN


class Asker:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._settings, self._client, self._chooser = settings, client, Chooser(settings)
        self._probes = Probes(client)
        self._server, self._trusted_until = SERVERS.get(settings.profile, GENERIC), -math.inf

    async def server(self, headers: HttpHeaders) -> Server:
        """The list of models may need a key, so it is asked for with a client's."""
        if self._settings.profile == "auto" and trio.current_time() >= self._trusted_until:
            await side_question(self._recognise(headers))
        return self._server

    async def survey(self, request: Request, headers: HttpHeaders) -> Survey:
        """The start is the operator's word, else the rendered prompt's, else a probe's, else "unknown"."""
        server, body = await self._worded(request, headers)
        prompt = await self._prompt(server, request, body, headers)
        chosen = await self._chooser.choose(
            request, prompt.text if prompt else None, server, self._client.fetcher(headers)
        )
        dialect = chosen.dialect
        if dialect.name == "kimi":
            messages = await aside(request.is_large, partial(repairs.with_kimi_ids, request.messages))
            if messages != request.messages:
                return await self.survey(replace(request, messages=messages), headers)
        start, splits = chosen.start, None
        if self._settings.start != "auto":
            start = self._settings.start
        elif start == "reasoning" and prefills_answer(body["messages"]):
            start = "unknown"  # the template has put the answer after its own opener, which the model may never close
        elif start == "unknown" and not _is_prefilled(body):
            habit = await self._probes.habit(body, dialect, False, headers)
            start, splits = habit.start, habit.splits
        if start == "reasoning" and splits is None and server.may_bind_late:
            # A server that shows nothing is taken at the operator's word.
            splits = (await self._probes.habit(body, dialect, True, headers)).splits if prompt else False
        return Survey(server, body, prompt, chosen.reading, chosen.family, start, splits, chosen.template)

    async def count(self, request: Request, headers: HttpHeaders) -> tuple[int, bool]:
        """The tokens in a request's prompt, and whether the server counted them."""
        server, body = await self._worded(replace(request, effort=None, max_tokens=None), headers)
        fetch = self._client.fetcher(headers, request.size)
        prompt = None if server.truncates else await side_question(server.render(fetch, body))
        if prompt and (prompt.tokens is not None or not request.has_media):
            count = await side_question(server.count(fetch, prompt, request.model))
            if count is not None:
                return count, True
        return await aside(request.is_large, partial(_estimate, request, body, prompt)), False

    @asynccontextmanager
    async def ask(self, request: Request, headers: HttpHeaders) -> AsyncIterator[Asked]:
        """The upstream's reply, once its first chunk is there. That may still be a refusal. Raises `Failure`."""
        if request.thinking_budget and await self._probes.keeps_budget(await self.server(headers), headers) is False:
            request = replace(request, notes=(*request.notes, "dropped_budget"))
        adjuster, wordings = Adjuster(), list[Wording]()
        while True:
            if not wordings:
                survey = await self.survey(request, headers)
                wordings = await self._wordings(request, survey)
            wording, server = wordings.pop(0), survey.server
            async with AsyncExitStack() as stack:
                try:
                    body = wording.body | ({"stream": False} if wording.translated else server.streaming(request))
                    response = await stack.enter_async_context(
                        self._client.open(wording.route, headers, body, request.size)
                    )
                    await response.check()
                    await (feed := Feed(response, wording.translated)).wait()
                except Failure as said:
                    failure = server.explained(said, request)
                    if failure.is_refusal and (amended := server.amended(wording.body, failure.message)):
                        wordings.insert(0, evolve(wording, body=amended))
                    elif adjusted := await aside(request.is_large, partial(adjuster.adjusted, request, failure)):
                        request, wordings = adjusted, []
                    elif not (wordings and _may_be_the_wording(failure)):
                        if failure.code == "upstream_unreachable":  # it may come back as another
                            self._trusted_until = -math.inf
                            self._probes.forget()
                        raise failure from None
                    continue
                try:
                    yield _asked(feed, request, survey, wording)
                except Failure as failure:
                    raise server.explained(failure, request) from None
                return

    async def _recognise(self, headers: HttpHeaders) -> None:
        try:
            models = await self._client.json("models", headers)
        except Failure as failure:
            if failure.status not in (404, 405):
                raise
            models = None
        self._server = await recognise(models, self._client.fetcher(headers))
        self._trusted_until = trio.current_time() + _TRUSTED_FOR

    async def _worded(self, request: Request, headers: HttpHeaders) -> tuple[Server, Json]:
        """The chat request, with the repairs that the model's template needs."""
        server, messages, takes_late_system = await self.server(headers), request.messages, False
        after_result: repairs.AfterResult = "takes"
        plain = server.body(replace(request, messages=messages[:1]))
        if await aside(request.is_large, partial(repairs.has_late_system, messages)):
            takes_late_system = await self._probes.takes_late_system(server, plain, headers)
        if await aside(request.is_large, partial(repairs.has_user_after_result, messages)):
            after_result = await self._probes.after_result(server, plain, headers)

        def word() -> Json:
            repaired = repairs.folded(repairs.repaired(messages, takes_late_system), after_result)
            return server.body(replace(request, messages=repaired))

        return server, await aside(request.is_large, word)

    async def _prompt(
        self, server: Server, request: Request, body: Json, headers: HttpHeaders
    ) -> RenderedPrompt | None:
        if server.renders_slowly and not (_is_prefilled(body) or request.wants_raw_text):
            return await self._probes.prompt(server, body, headers)
        meant = await self._probes.effort(server, body, headers) if body.get("reasoning_effort") else None
        body = body | {"reasoning_effort": meant} if meant else body
        prompt = await side_question(server.render(self._client.fetcher(headers, request.size), body))
        return RenderedPrompt(prompt.text) if prompt and meant == "" else prompt  # its tokens are not the server's own

    async def _wordings(self, request: Request, survey: Survey) -> list[Wording]:
        def word() -> list[Wording]:
            is_free = request.constrained or (_is_prefilled(survey.body) and not request.forced)
            # A server that splits off reasoning applies a grammar only to what follows it.
            start: Start = "content" if survey.splits else survey.start
            grammar = grammar_for(request, survey.family, start) if wants_grammar and not is_free else None
            known = Groundwork(survey.body, survey.prompt, survey.family, grammar, is_learnt)
            return survey.server.wordings(request, known)

        is_learnt = bool(survey.template and survey.family and survey.family is survey.template.learnt)
        # A learnt grammar may allow other blanks or keys than the model is used to, so it is sent only if it must be.
        wants_grammar = bool(request.functions) and survey.server.wants_grammar(request)
        wants_grammar &= not is_learnt or request.forced or request.strict
        tools = dumps(request.offered) if wants_grammar and not request.is_large else b""
        return await aside(request.is_large or len(tools) > _FEW_TOOLS or b"$ref" in tools, word)


def _is_prefilled(body: Json) -> bool:
    return bool(body["messages"][-1]["role"] == "assistant")


def _estimate(request: Request, body: Json, prompt: RenderedPrompt | None) -> int:
    messages = [message | {"content": text_of(message)} for message in body["messages"]]
    size = len(dumps(prompt.text if prompt else [messages, request.offered]))
    images = sum(len(media_of(message)) for message in request.messages)
    return math.ceil(size / _BYTES_IN_A_TOKEN) + images * _TOKENS_IN_AN_IMAGE


def _may_be_the_wording(failure: Failure) -> bool:
    """Whether another way to ask might be taken. A proxy may hide any route but chat."""
    return (failure.is_refusal or failure.status == 404) and failure.code != "context_length_exceeded"


def _asked(feed: Feed, request: Request, survey: Survey, wording: Wording) -> Asked:
    start = survey.start
    # Text in `content` with no reasoning before it may be the answer, if the server has a parser or a constraint.
    if start == "reasoning" and (request.constrained or not (wording.raw or survey.splits is False)):
        start = "unknown"
    bound: Bound = "call" if wording.json_call else "answer" if request.wants_json else None
    limit = wording.body.get("max_completion_tokens") or wording.body.get("max_tokens")
    reading: OptionArguments = {**survey.reading, "start": start}
    return Asked(feed, survey.server, request, survey.family, reading, bound, limit if type(limit) is int else None)
