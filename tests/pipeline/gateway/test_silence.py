"""A client is never left in silence: keep-alives, and calls that go live."""

import json
from itertools import pairwise

import httpx2
import pytest
import trio

from pipeline import CallAborted, CallDelta, ToolCall
from pipeline.gateway.holding import Holder, may_quote
from stages.dialects import resolve
from tests.pipeline.gateway.scripted import DONE, Refusal, Server, call, chunk, gateway_to, parsed, pieces, says
from tests.rendering import STYLES

CITY = "Llanfair" * 12
LONG, SHORT = call(city=CITY), call(city="Oslo")
SLOW = says(LONG, size=10, pause=1)
FRAGMENTS = [each for text in ['{"city": "', *["Llanfair"] * 12, '"}'] for each in (parsed(text, "get_weather"), 1)]


class Queueing(Server):
    """As llama.cpp, it sends no status until it has read the prompt."""

    def transport(self):
        inner = super().transport()

        async def handle(request):
            await trio.sleep(1000 if b'"Hi"' in request.content else 0)
            return await inner.handle_async_request(request)

        return httpx2.MockTransport(handle)


def inputs(answer):
    """Those of a Messages stream's closed calls."""
    texts, closed = {}, []
    for event in answer.events:
        if "partial_json" in event.get("delta", ()):
            texts[event["index"]] = texts.get(event["index"], "") + event["delta"]["partial_json"]
        elif event["type"] == "content_block_stop" and event["index"] in texts:
            closed.append(json.loads(texts[event["index"]]))
    return closed


@pytest.mark.parametrize("server", [Queueing("generic", says("Hi")), Server("generic", [1000, *says("Hi")])])
async def test_keep_alives_flow_until_the_first_token_which_is_no_stall(server, autojump_clock):
    async with gateway_to(server, start="content") as client:
        chat, messages, responses = [await ask(stream=True) for ask in (client.chat, client.messages, client.responses)]
        assert (await client.chat()).summary() == chat.summary() == ("", "Hi", [], "stop")
    for answer in (chat, messages, responses):
        times = [0, *(time for time, data in answer.writes if b"data: {" in data)]
        assert times[-1] >= 1000 and max(later - earlier for earlier, later in pairwise(times)) < 10.1
    assert len({event["id"] for event in chat.events}) == 1 and chat.body.count(b'"role"') == 1
    assert (messages.events[-1]["type"], responses.events[-1]["type"]) == ("message_stop", "response.completed")


async def test_an_error_after_the_first_keep_alive_is_an_event(autojump_clock):
    async with gateway_to(Queueing("generic", Refusal(400, {"error": "over the context size"}))) as client:
        answer = await client.chat(stream=True)
    assert (answer.status, answer.error["code"]) == (200, "context_length_exceeded")


@pytest.mark.parametrize("script", [SLOW, [*FRAGMENTS, chunk("tool_calls"), DONE]], ids=["raw", "parsed"])
async def test_a_slow_call_goes_live_after_two_seconds_but_not_in_chat(script, autojump_clock):
    asked = [{"role": "user", "content": 'Use f.get_weather(), or "get_weather".'}]
    async with gateway_to(Server("generic", script, thinks=False)) as client:
        chat, messages = [await ask(stream=True, messages=asked) for ask in (client.chat, client.messages)]
        responses = await client.responses(stream=True, input=asked)
    assert chat.when(b"Llanfair") > 13 and chat.summary()[2] == [("get_weather", {"city": CITY})]
    assert 2 <= messages.when(b"tool_use") <= 6 and inputs(messages) == [{"city": CITY}]
    assert 2 <= responses.when(b"function_call") <= 6 and messages.body.count(b"input_json_delta") > 5
    assert json.loads(responses.events[-1]["response"]["output"][0]["arguments"]) == {"city": CITY}


async def test_quick_calls_come_whole_and_all_keep_their_order(autojump_clock):
    server = Server("generic", says(f"{SHORT}\n{SHORT}"), thinks=False)
    async with gateway_to(server) as client:
        assert (await client.messages(stream=True)).body.count(b"input_json_delta") == 2
        server.script = [*pieces(f"{SHORT}\n"), *pieces(LONG, size=10, pause=1), *says(f"\n{SHORT}")]
        assert inputs(await client.messages(stream=True)) == [{"city": "Oslo"}, {"city": CITY}, {"city": "Oslo"}]


@pytest.mark.parametrize(
    "script",
    [
        says(LONG[:-40], size=10, pause=1),
        [*pieces(LONG, size=10, pause=1), *says(f"\n{SHORT[:-30]}", pause=0)],
        [*FRAGMENTS[:-2], chunk("tool_calls"), DONE],
    ],
)
async def test_a_turn_that_fails_after_a_call_went_live_closes_none_and_is_whole_the_next_time(script, autojump_clock):
    server = Server("generic", script, thinks=False)
    async with gateway_to(server) as client:
        broken = await client.messages(stream=True)
        assert (broken.events[-1]["type"], inputs(broken), len(server.chats)) == ("error", [], 1)
        server.script = SLOW
        assert (await client.messages(stream=True)).when(b"tool_use") > 13


async def test_a_live_call_that_the_server_closed_at_the_limit_stays_open(autojump_clock):
    async with gateway_to(Server("generic", [*FRAGMENTS, chunk("length"), DONE], thinks=False)) as client:
        answer, again = await client.messages(stream=True), await client.messages(stream=True)
    assert b"event: error" in answer.body and b"content_block_stop" not in answer.body and b'\\"}' not in answer.body
    assert b"max_tokens" in again.body and b"tool_use" not in again.body


@pytest.mark.parametrize(
    ("settings", "said"),
    [({}, SHORT), ({"arguments": "whole"}, "Hi"), ({"graph": "docs.examples.redactor:GRAPH"}, "Hi")],
)
async def test_a_call_stays_whole_if_it_may_be_a_quotation_or_must_be_screened(settings, said, autojump_clock):
    async with gateway_to(Server("generic", SLOW, thinks=False), **settings) as client:
        answer = await client.messages(stream=True, messages=[{"role": "user", "content": said}])
    assert answer.when(b"tool_use") > 13 and inputs(answer) == [{"city": CITY}]


def opened(index):
    return CallDelta(index, '{"a": 1', f"id{index}", "f")


def closed(index):
    return CallDelta(index, "}", done=True)


def again(index, arguments='{"a": 1}'):
    return ToolCall(index, "other", "f", arguments)


@pytest.mark.parametrize(
    ("before", "after", "last"),
    [
        ([opened(0), opened(1)], [closed(0), closed(1)], [closed(0), closed(1)]),
        ([opened(0)], [opened(1), closed(0), closed(1)], [ToolCall(1, "id1", "f", '{"a": 1}'), closed(0)]),
        ([opened(0)], [CallAborted(0), again(1)], [closed(0)]),
        ([opened(0)], [opened(1), CallAborted(1), closed(0), again(2)], [closed(0), again(2)]),
        ([opened(0)], [CallAborted(0), again(1, "{}")], [CallAborted(0), again(1, "{}")]),
        ([opened(0)], [], [CallAborted(0)]),
    ],
)
async def test_calls_that_overlap_or_come_again_are_completed_only_at_the_end(before, after, last, autojump_clock):
    holder = Holder(2, [])
    assert not any(map(holder.take, before))
    await trio.sleep_until(holder.deadline)
    assert holder.wake() == before and not any(map(holder.take, after))
    assert holder.release() == last


def test_a_call_of_any_family_is_seen_in_a_message():
    """One that is a message of its own, as gpt-oss's are, is no call in the middle of a text."""
    for style in STYLES.values():
        text = style.calls([("read", {"a": "b" * 900})])
        assert all(may_quote("read", [text], resolve(each)) for each in style.dialects), text
        if style.dialect not in ("harmony", "muse", "inkling", "functionary"):
            assert may_quote("read", [f"{'Hm. ' * 99}It says `{text}` there."], resolve(style.dialect)), text
    prose = ["data = f.read()", 'mode="read"', "<b>read</b>", "p->read(n)", "[read me](a.md)", call("read_all")]
    assert not may_quote("read", prose)


async def test_a_servers_live_call_waits_at_a_value_that_must_be_fitted(autojump_clock):
    ending = [parsed(text) for text in ['", "da', 'ys": ', '"3', '"}']]
    async with gateway_to(Server("generic", [*FRAGMENTS[:-2], *ending, chunk("stop"), DONE], thinks=False)) as client:
        answer = await client.messages(stream=True)
    assert answer.when(b"tool_use") < 3 and inputs(answer) == [{"city": CITY, "days": 3}]
