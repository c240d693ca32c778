"""Upstreams that fail, clients that leave or send nonsense, and the small routes."""

import copy
import json

import httpx2
import pytest
import trio

from pipeline.gateway import attempt
from pipeline.gateway.bodies import MOST_VALUES, decoded
from pipeline.gateway.failure import Failure
from tests.pipeline.gateway.scripted import (
    DONE,
    SCHEMA,
    WEATHER,
    Refusal,
    Server,
    call,
    chunk,
    gateway_to,
    pieces,
    says,
)

PARIS = call(city="Paris")
PARSED = chunk(tool_calls=[{"index": 0, "id": "a", "function": {"name": "get_weather", "arguments": "{}"}}])


@pytest.mark.parametrize("held", [pieces(f"Hm {PARIS}"), pieces(f"Hm</think>{PARIS[:-12]}"), [*pieces("Hm"), PARSED]])
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ([httpx2.ReadError("reset")], 502),
        ([httpx2.RemoteProtocolError("incomplete chunked read")], 502),
        ([], 502),
        ([DONE], 502),
        ([b'data: {"choices": [{"del'], 502),
        ([b"data: <html>\n\n"], 502),
        ([{"choices": [{"delta": {"content": 5}}]}], 502),
        ([{"choices": "none"}], 502),
        ([chunk("stop", index=4)], 502),
        ([chunk("abort"), DONE], 502),
        ([9999], 504),
        ([{"error": {"message": "out of memory", "code": 503}}, DONE], 503),
        ([b'error: {"message": "out of memory", "code": 500}\n\n'], 500),
        ([chunk("stop"), {"error": "out of memory"}], 502),
    ],
)
async def test_a_failed_upstream_is_an_error_and_never_a_call(held, ending, status, autojump_clock):
    async with gateway_to(Server("vllm", [*held, *ending])) as client:
        chat, messages = await client.chat(stream=True), await client.messages(stream=True)
        wholes = await client.chat(), await client.messages()
    assert [whole.status for whole in wholes] == [status, status]
    assert len({answer.error["message"] for answer in (chat, messages, *wholes)}) == 1
    assert ("out of memory" in str(ending)) == (chat.error["message"] == "out of memory")
    assert chat.closed and b"Hm" in chat.body
    assert not any(mark in chat.body for mark in (b"[DONE]", b'"tool_calls"', b'finish_reason":"'))
    assert messages.events[-1]["type"] == wholes[1].json["type"] == "error"
    assert not any(mark in messages.body for mark in (b"message_stop", b"message_delta"))
    call_block = messages.body.partition(b"tool_use")[2]  # a call that stalls goes live, and must stay open
    assert b"content_block_stop" not in call_block and (status == 504 or not call_block)


@pytest.mark.parametrize("ending", [[], [httpx2.ReadError("reset")], [9999]])
async def test_a_reply_is_whole_once_it_has_its_finish_reason(ending, autojump_clock):
    async with gateway_to(Server("vllm", [*pieces("</think>Hi"), chunk("stop"), *ending])) as client:
        assert await client.both() == ("", "Hi", [], "stop")
        assert trio.current_time() < 20


async def test_every_choice_must_finish(autojump_clock):
    async with gateway_to(Server("vllm", [chunk(content="a", index=1), *says("Hi")])) as client:
        assert (await client.chat(n=2)).error["code"] == "upstream_unfinished"


async def test_comments_show_that_the_upstream_is_alive(autojump_clock):
    async with gateway_to(Server("vllm", [b": wait\n\n", 4] * 5 + says("</think>Hi")), stall_timeout=5) as client:
        assert await client.both() == ("", "Hi", [], "stop")


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        (Refusal(400, {"error": {"message": "too long", "code": 400, "n_ctx": 9}}), "too long"),
        (Refusal(404, {"object": "error", "message": "no model"}), "no model"),
        (Refusal(422, {"detail": [{"loc": "x"}]}), '[{"loc":"x"}]'),
        (Refusal(429, {"error": "slow down"}, {"retry-after": "3"}), "slow down"),
        (Refusal(502, b"Bad Gateway \xff"), "Bad Gateway \ufffd"),
        (Refusal(503, b""), "the upstream answered with status 503"),
    ],
)
async def test_upstream_errors_keep_their_status_and_message(refusal, message, autojump_clock):
    async with gateway_to(Server("vllm", refusal)) as client:
        for answer in (await client.chat(stream=True), await client.messages(stream=True), await client.chat()):
            assert (answer.status, answer.error["message"]) == (refusal.status, message)
            assert answer.headers.items() >= refusal.headers.items()


@pytest.mark.parametrize(
    "event",
    [
        b'event: error\ndata: {"error": {"message": "the context length is only 4096"}}\n\n',
        b'event: error\ndata: {"message": "the context length is only 4096"}\n\n',
        b"event: error\ndata: the context length is only 4096\n\n",
        {"error": {"message": "Prompt length 5000 is greater than max_seq_len 4096"}},
    ],
)
async def test_a_full_context_that_is_reported_in_the_stream_is_a_400(event, autojump_clock):
    async with gateway_to(Server("generic", [0.5, event])) as client:
        chat, messages = await client.chat(stream=True), await client.messages(stream=True)
    assert (chat.status, chat.error["code"], messages.status) == (400, "context_length_exceeded", 400)
    assert messages.error["message"].startswith("prompt is too long")


def test_a_body_with_too_many_values():
    def body(**fields):
        return {"messages": [{"role": "user", "content": '\\",[{' * MOST_VALUES}], **fields}

    assert decoded(json.dumps(body(a=[0] * (MOST_VALUES - 9))).encode(), 2**25)["messages"] == body()["messages"]
    with pytest.raises(Failure, match=f"more than {MOST_VALUES} JSON values"):
        decoded(json.dumps(body(a=[0] * MOST_VALUES)).encode(), 2**25)
    with pytest.raises(Failure, match="more than 1000 fields"):
        decoded(json.dumps(dict.fromkeys(range(1001))).encode(), 2**25)


async def test_a_redirect_is_not_followed(autojump_clock):
    server = Server("generic", Refusal(307, b"", {"location": "/elsewhere"}))
    async with gateway_to(server) as client:
        answer = await client.chat()
    assert (answer.status, answer.error["code"], "location" in answer.headers) == (502, "upstream_redirected", False)
    assert [path for path, _, _ in server.requests] == ["/v1/models", "/api/version", *["/v1/chat/completions"] * 2]


async def test_an_upstream_that_is_down_or_never_answers(autojump_clock):
    class Silent(Server):
        def transport(self):
            return httpx2.MockTransport(lambda request: trio.sleep_forever())

    async with gateway_to(Server("vllm", httpx2.ConnectError("refused"))) as client, gateway_to(Silent()) as other:
        assert (await client.chat(stream=True)).status == 502
        waiting = await other.chat({"leave_after": 2000}, stream=True)
    assert waiting.status == 200 and b"error" not in waiting.body and waiting.writes[-1][0] >= 1990


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("when", [0, 0.015, 5])
async def test_a_client_that_leaves_cancels_the_upstream(stream, when, autojump_clock):
    server = Server("vllm", [*pieces(PARIS), 60, *says("more")])
    async with gateway_to(server) as client:
        await client.chat({"leave_after": when}, stream=stream)
        assert (trio.current_time(), server.open_streams) == (pytest.approx(when), 0)


async def test_a_slow_client_holds_back_its_upstream_and_is_not_a_stall(autojump_clock):
    text = "x" * 500_000
    server = Server("vllm", says(text, size=1000, pause=0), thinks=False)
    async with gateway_to(server, stall_timeout=5) as client:
        await client.chat({"slowness": 20, "leave_after": 30}, stream=True)
        assert server.sent < 200
        assert (await client.chat({"slowness": 20}, stream=True)).summary() == ("", text, [], "stop")


async def test_streams_do_not_mix_when_some_clients_leave(autojump_clock):
    def script(body):
        return says(f"{body['user']}</think>{call(city=body['user'])}", size=1 + int(body["user"]) % 5)

    async def ask(number):
        leaves = number % 4 == 0
        answer = await client.chat({"leave_after": 0.1 if leaves else 99}, stream=True, user=str(number))
        right.append(leaves or answer.summary()[:3] == (str(number), "", [("get_weather", {"city": str(number)})]))

    right = []
    async with gateway_to(Server("vllm", script)) as client, trio.open_nursery() as nursery:
        for number in range(60):
            nursery.start_soon(ask, number)
    assert right == [True] * 60


async def test_an_interrupted_stream_ends_in_an_error(autojump_clock):
    async def interrupt():
        await trio.sleep(3)
        client.gateway.interrupt()

    async with gateway_to(Server("vllm", [*pieces(PARIS), 60])) as client, trio.open_nursery() as nursery:
        nursery.start_soon(interrupt)
        assert (await client.chat(stream=True)).error["code"] == "shutting_down"


@pytest.mark.parametrize(
    "script",
    [
        says('</think><tool_call>{"name": "get_weather", "arguments": {"a": ' + "[" * 300 + "]" * 300 + "}}", size=99),
        [
            chunk(tool_calls=[{"function": {"name": "f", "arguments": '{"a":' + "[" * 300 + "]" * 300 + "}"}}]),
            *says(""),
        ],
    ],
)
async def test_output_past_a_limit_fails_its_own_request(script, autojump_clock):
    async with gateway_to(Server("vllm", script)) as client:
        assert (await client.chat(stream=True)).error["code"] == (await client.chat()).error["code"] == "output_limit"


async def test_a_fault_of_our_own_is_logged_without_its_text(monkeypatch, caplog, autojump_clock):
    def fail(self, chunk, *_):
        raise RuntimeError(str(chunk))

    monkeypatch.setattr(attempt.Attempt, "_take", fail)
    async with gateway_to(Server("generic", [chunk(content="private")])) as client:
        assert (await client.chat(stream=True)).error["code"] == "gateway_fault"
    assert "RuntimeError" in caplog.text and "private" not in caplog.text


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"{}", b"\xff", b'{"messages": []}', b'{"n": NaN}', b"[" * 99_999])
async def test_a_body_that_is_no_request(path, body, autojump_clock):
    server = Server()
    async with gateway_to(server) as client:
        answer = await client.request(path, body)
    assert (answer.status, answer.error["type"], server.requests) == (400, "invalid_request_error", [])


@pytest.mark.parametrize(
    "fields",
    [
        {"stream": "yes"},
        {"n": 0},
        {"stop": [1]},
        {"tools": [{"type": "function"}]},
        {"tool_choice": "always"},
        {"tool_choice": "required", "tools": []},
        {"tool_choice": {"type": "function", "function": {"name": "other"}}},
        {"messages": [{"content": "Hi"}]},
    ],
)
async def test_a_bad_field_is_named(fields, autojump_clock):
    async with gateway_to(Server()) as client:
        answer = await client.chat(**fields)
    assert answer.status == 400 and answer.error["param"].startswith(next(iter(fields)))


def spoilt(value):
    """Copies of a request, each with one value replaced by one of another type."""
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        for other in (None, 7, "x", [[]], {"type": {}}, *spoilt(value[key])):
            changed = copy.copy(value)
            changed[key] = other
            yield changed


async def test_no_wrong_type_is_a_fault_of_ours(autojump_clock):
    class Lenient(Server):
        def _refusal(self, body):
            return None

        _template_refusal = _refusal

    text = [{"type": "text", "text": "a"}]
    past = [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]
    chat = {
        "model": "m",
        "messages": [{"role": "system", "content": text}, {"role": "assistant", "reasoning": "a", "tool_calls": past}],
        "tools": [WEATHER],
        "tool_choice": {"type": "function", "function": {"name": "get_weather"}},
        "stream_options": {"include_usage": True},
        "chat_template_kwargs": {"a": 1},
    }
    blocks = [
        {"type": "tool_result", "tool_use_id": "a", "content": text},
        {"type": "image", "source": {"type": "url", "url": "u"}},
    ]
    messages = {
        "max_tokens": 9,
        "system": text,
        "messages": [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
            {"role": "user", "content": blocks},
        ],
        "tools": [{"name": "get_weather", "input_schema": SCHEMA}],
        "tool_choice": {"type": "any"},
        "thinking": {"type": "enabled"},
        "output_config": {"effort": "low", "format": {"schema": {}}},
    }
    async with gateway_to(Lenient("llama.cpp", says("</think>" + PARIS, size=999))) as client:
        for path, request in (("/v1/chat/completions", chat), ("/v1/messages", messages)):
            for body in spoilt(request):
                assert (await client.request(path, body)).status in (200, 400, 502), body


async def test_a_body_over_the_limit(autojump_clock):
    async with gateway_to(Server(), max_body=100) as client:
        declared = await client.request("/v1/chat/completions", headers={"content-length": "101"})
        counted = await client.request("/v1/messages", [b" " * 60] * 9)
    assert (declared.status, counted.status, counted.error["type"]) == (413, 413, "request_too_large")
    assert "100 bytes" in declared.error["message"] and counted.closed


async def test_the_small_routes(autojump_clock):
    async with gateway_to(Server("vllm", says(f"{PARIS} no</think>{PARIS[:40]}", "length"))) as client:
        assert (await client.request("/health", method="GET")).json == {"status": "ok"}
        assert (await client.request("/v1/models", method="GET")).json["data"][0]["id"] == "m"
        missing, wrong = await client.request("/v1/secret"), await client.request("/v1/messages", method="GET")
        await client.chat()
        metrics = (await client.request("/metrics", method="GET")).body.decode()
    assert (missing.status, wrong.status, wrong.headers["allow"]) == (404, 405, "POST")
    assert "/v1/chat/completions" in missing.error["message"]
    assert "secret" not in metrics
    for line in (
        'unbraid_notes_total{kind="quoted_call"} 1.0',
        'unbraid_notes_total{kind="cut_off_call"} 1.0',
        'unbraid_requests_total{route="/v1/chat/completions",status="200"} 1.0',
        'unbraid_requests_total{route="other",status="404"} 1.0',
        "unbraid_open_replies 0.0",
    ):
        assert line in metrics.splitlines()
