"""Tries an upstream with a few small requests, alone and through a gateway that runs in this process."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import httpx2
import msgspec
import trio
from attrs import evolve, frozen
from msgspec import Struct

from pipeline.gateway.app import open_gateway
from pipeline.gateway.asking import Asker, Survey
from pipeline.gateway.client import Client, Transports
from pipeline.gateway.failure import Failure, HttpHeaders, not_chat, upstream_fault
from pipeline.gateway.probes import side_question
from pipeline.gateway.settings import Settings
from pipeline.gateway.upstream import GENERIC, listed_models
from pipeline.gateway.upstream.generic import Groundwork
from pipeline.learning import NO_THINK
from pipeline.serving.forcing import grammar_for
from pipeline.serving.request import read_chat
from pipeline.serving.serial import Json, without
from stages.dialects import AUTO

_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOL = {
    "type": "function",
    "function": {"name": "get_weather", "description": "The weather in a city today.", "parameters": _PARAMETERS},
}
_GREETING = "Say hello to Paris."  # which needs no tool
_FORCED: Json = {"tools": [_TOOL], "tool_choice": "required"}
_TRIALS: dict[str, tuple[str, Json]] = {
    "call": ("What is the weather in Paris?", {"tools": [_TOOL]}),
    "forced": (_GREETING, _FORCED),
}
_MOST_TOKENS = 600  # room for a short thought and a call
# Tokens of context: below the first, an agent's own prompt leaves no room for work. Claude Code needs the second.
_FOR_ANY_AGENT, _FOR_ALL_AGENTS = 16384, 65536
_WORD = "quince"  # which no model would answer with unless it had to
_PLACES = {"reasoning": "inside reasoning", "content": "in the answer", "unknown": "unknown"}
_VALID, _SPILT, _RAN_OUT = "a valid call", "a valid call, but reasoning in the answer", "out of tokens"
_RANKS = {_VALID: 2, _SPILT: 1}


@frozen
class Finding:
    topic: str
    found: str
    change: str | None = None  # what to do about it, if it is a problem
    warning: str | None = None  # the same, if it is a problem only for some clients


class _ReturnedFunction(Struct):
    name: str = ""
    arguments: Any = None


class _ReturnedCall(Struct):
    function: _ReturnedFunction


class _ReturnedMessage(Struct):
    content: str | None = None
    tool_calls: list[_ReturnedCall] | None = None


class _ReturnedChoice(Struct):
    message: _ReturnedMessage
    finish_reason: str | None = None


class _Completion(Struct):
    choices: list[_ReturnedChoice]
    usage: Json | None = None


class _Weather(Struct):
    city: str


async def examine(
    settings: Settings,
    headers: HttpHeaders,
    model: str | None,
    report: Callable[[Finding], None],
    transports: Transports | None = None,
) -> None:
    """Raises `Failure` if the server cannot be used at all."""
    async with open_gateway(settings, transports) as gateway:
        through = Client(evolve(settings, upstream="http://localhost/v1"), partial(httpx2.ASGITransport, gateway))
        await _Doctor(settings, headers, Client(settings, transports), through).examine(model, report)


class _Doctor:
    def __init__(self, settings: Settings, headers: HttpHeaders, alone: Client, through: Client) -> None:
        self._settings, self._headers, self._alone, self._through = settings, headers, alone, through
        self._asker = Asker(settings, alone)
        self._model = ""

    async def examine(self, model: str | None, report: Callable[[Finding], None]) -> None:
        report(await self._server(model))
        plain = await self._ask(self._through, self._body(max_tokens=1))
        if context := await self._context():
            report(context)
        if template := _template(await self._survey(tools=[_TOOL])):
            report(template)
        checks: dict[str, Callable[[], Awaitable[tuple[str, str | None]]]] = {
            "tools": partial(self._tools, plain),
            "start": self._start,
            "grammar": self._grammar,
            "forcing": self._forcing,
        }
        for topic, check in checks.items():
            try:
                report(Finding(topic, *await check()))
            except Failure as failure:
                is_guessed = await self._asker.server(self._headers) is GENERIC
                change = "name the kind of server with --profile" if is_guessed else "see the server's log"
                report(Finding(topic, _refusal(failure), change))
        outcomes = {}
        for topic, (question, fields) in _TRIALS.items():
            body = self._body(question, max_tokens=_MOST_TOKENS, **fields)
            outcomes[topic] = await self._outcome(self._alone, body), await self._outcome(self._through, body)
            report(Finding(topic, "alone: {}; through the gateway: {}".format(*outcomes[topic])))
        report(Finding("better", *_verdict(outcomes, await self._survey(**_FORCED))))

    async def _server(self, model: str | None) -> Finding:
        models, trouble = None, ""
        try:
            models = await self._alone.json("models", self._headers)
        except Failure as failure:
            if failure.status in (401, 403) or failure.code == "upstream_unreachable":
                raise
            trouble = f"; its list of models was {_refusal(failure)}"
        self._model = model or next((str(entry.get("id")) for entry in listed_models(models)), "")
        seen = await Asker(evolve(self._settings, profile="auto"), self._alone).server(self._headers)
        given, about = self._settings.profile, f"model {self._model or 'not named'}{trouble}"
        if given == "auto":
            return Finding("server", f"{'not recognised, so generic' if seen is GENERIC else seen.name}; {about}")
        change = None if seen.name in (GENERIC.name, given) else f"it says that it is {seen.name}: leave out --profile"
        return Finding("server", f"{given}, as given; {about}", change)

    async def _context(self) -> Finding | None:
        """A server may say it only of a model that it has loaded."""
        server, fetch = await self._asker.server(self._headers), self._alone.fetcher(self._headers)
        entries = listed_models(await side_question(fetch("models", None)))
        listed = next((each for each in entries if each.get("id") in (self._model, f"{self._model}:latest")), {})
        tokens = await side_question(server.context(fetch, listed))
        if not isinstance(tokens, int):
            return None
        remedy = f"give the server {_FOR_ALL_AGENTS}{server.context_flag and ' with '}{server.context_flag}"
        who = "no coding agent fits" if tokens < _FOR_ANY_AGENT else "Claude Code does not fit"
        cuts = ", and this server cuts a longer prompt without a word" if server.truncates else ""
        warning = f"{who} in a context of {tokens} tokens{cuts}: {remedy}" if tokens < _FOR_ALL_AGENTS else None
        return Finding("context", f"{tokens} tokens", warning=warning)

    async def _tools(self, plain: _Completion) -> tuple[str, str | None]:
        tooled = await self._ask(self._through, self._body(max_tokens=1, tools=[_TOOL]))
        before, after = ((each.usage or {}).get("prompt_tokens") for each in (plain, tooled))
        if not (before and after and isinstance(before, int) and isinstance(after, int)):
            return "cannot tell whether they reach the prompt: the server reports no usage", None
        if after > before:
            return f"reach the prompt (one tool adds {after - before} tokens)", None
        return "do not reach the prompt", "start the server with a chat template that prints `tools`"

    async def _start(self) -> tuple[str, str | None]:
        usual = await self._survey()
        splits = "; the server splits off reasoning itself" if usual.splits else ""
        if self._settings.start != "auto":
            return f"{_PLACES[usual.start]}, as given{splits}", None
        if usual.prompt:
            on, off = [
                _PLACES[(await self._survey(chat_template_kwargs={"enable_thinking": each, "thinking": each})).start]
                for each in (True, False)
            ]
            return f"{_PLACES[usual.start]} (thinking on: {on}; off: {off}), by the rendered prompt{splits}", None
        if usual.start == "unknown" and not usual.splits:
            change = "pass --start reasoning or --start content, or each reply is held until it shows where it started"
            return "unknown: the server does not show its prompt, and a short reply did not tell", change
        return f"{_PLACES[usual.start]}, by a short reply{splits}", None

    async def _grammar(self) -> tuple[str, str | None]:
        survey = await self._survey(**_FORCED, max_tokens=_MOST_TOKENS)
        if not survey.server.takes_grammar:
            return "not sent to this kind of server", None
        known = Groundwork(survey.body, None, None, f'root ::= "{_WORD}"')
        bound = survey.server.wordings(read_chat(self._body(**_FORCED)), known)[0].body
        [choice] = (await self._ask(self._alone, without(bound, "tools", "tool_choice"))).choices
        if (choice.message.content or "").strip().endswith(_WORD):  # llama.cpp first repeats the prompt's think opener
            return "obeyed", None
        if choice.finish_reason == "length" and not choice.message.content:
            return "cannot tell: the model was still reasoning", None
        return "ignored", "turn on the server's structured output, or a forced call may end in an error"

    async def _forcing(self) -> tuple[str, str | None]:
        survey = await self._survey(**_FORCED)
        request = read_chat(self._body(**_FORCED))
        if survey.server.takes_grammar and grammar_for(request, survey.family, "content"):
            return f"by a grammar{f' for {survey.family.name} calls' if survey.family else ''}", None
        if "response_format" in survey.server.wordings(request, Groundwork(survey.body, None, None, None))[0].body:
            return "by a JSON schema", None
        return "left to the server, and the result is checked", None

    async def _outcome(self, client: Client, body: Json) -> str:
        try:
            [choice] = (await self._ask(client, body)).choices
        except Failure as failure:
            return _refusal(failure)
        calls, content = choice.message.tool_calls, choice.message.content or ""
        if not calls:
            return _RAN_OUT if choice.finish_reason == "length" else "no call"
        if not all(_is_valid(call.function) for call in calls):
            return "a call that does not fit the tool"
        return _SPILT if any(closer in content for think in AUTO.think for closer in think.closer) else _VALID

    def _body(self, question: str = _GREETING, **fields: Any) -> Json:
        named = {"model": self._model} if self._model else {}
        return {**named, "messages": [{"role": "user", "content": question}], "temperature": 0, **fields}

    async def _survey(self, **fields: Any) -> Survey:
        return await self._asker.survey(read_chat(self._body(**fields)), self._headers)

    async def _ask(self, client: Client, body: Json) -> _Completion:
        try:
            with trio.fail_after(patience := self._settings.stall_timeout):
                completion = msgspec.convert(await client.json("chat/completions", self._headers, body), _Completion)
        except trio.TooSlowError:
            raise upstream_fault("upstream_stalled", f"a short reply took over {patience:g} seconds", 504) from None
        except msgspec.ValidationError:
            raise not_chat() from None
        if len(completion.choices) != 1:
            raise not_chat()
        return completion


def _template(survey: Survey) -> Finding | None:
    if (template := survey.template) is None:
        return None
    if survey.family and survey.family is not (template.learnt or template.dialect):
        return Finding("dialect", f"{survey.family.name}, by the rendered prompt")
    warning = NO_THINK if template.learnt and not template.learnt.think else None
    return Finding("dialect", template.description, warning=warning)


def _is_valid(function: _ReturnedFunction) -> bool:
    try:
        msgspec.json.decode(function.arguments, type=_Weather)
    except (msgspec.DecodeError, TypeError, UnicodeError):
        return False
    return function.name == "get_weather"


def _refusal(failure: Failure) -> str:
    return f"refused with {failure.status} ({failure.message[:160]})"


def _verdict(outcomes: dict[str, tuple[str, str]], survey: Survey) -> tuple[str, str | None]:
    """`outcomes` holds, for each trial, that of the server alone and that of the gateway."""
    gains = [_RANKS.get(through, 0) - _RANKS.get(alone, 0) for alone, through in outcomes.values()]
    family = f"check that its calls are {survey.family.name}'s, and if not, " if survey.family else ""
    by_dialect = f"{family}name the model's family with --dialect"
    if min(gains) < 0:
        return "the server alone" if max(
            gains
        ) <= 0 else "each at one of the two", f"{by_dialect}, or use the server alone"
    is_stuck = outcomes["forced"][1] not in (*_RANKS, _RAN_OUT)
    remedy = by_dialect if survey.server.takes_grammar else "use a server that takes a grammar"
    change = f"forced calls fail: if your clients force calls, {remedy}" if is_stuck else None
    return "the gateway" if max(gains) > 0 else "neither: they did equally well", change
