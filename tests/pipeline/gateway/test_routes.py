"""Counting tokens, routes that pass through, browsers, and a user's own graph and dialect."""

import httpx2
import pytest

import pipeline
import stages
from pipeline.gateway.settings import Settings
from stages.dialects import Call, Dialect, Form, JsonObject
from tests.pipeline.gateway.scripted import DONE, KINDS, Refusal, Server, call, chunk, gateway_to, parsed, pieces, says

LOOP_BREAKER = "docs.examples.loop_breaker:GRAPH"
REDACTOR = "docs.examples.redactor:GRAPH"
PAGE = {"origin": "http://localhost:3000"}


class OnlyTheClock:
    def __init__(self, options):
        pass

    def feed(self, item):
        return [] if isinstance(item, stages.ToolCall) and item.name != "get_time" else [item]


class Budget(OnlyTheClock):
    def feed(self, item):
        return [item, stages.Finish("length")] if isinstance(item, stages.ReasoningDelta) else [item]


GUARDED = pipeline.DEFAULT_GRAPH.after(stages.ToolCalls, OnlyTheClock)
BUDGETED = pipeline.DEFAULT_GRAPH.after(stages.Reasoning, Budget)
ARROWS = Dialect(name="arrows", forms=[Form(opener="<<do>>", calls=[Call(head="@{name}:", body=JsonObject())])])


class Echo(Server):
    def answer(self, path, headers, body):
        self.requests.append((path, headers, body))
        return self.script or {"path": path, "body": body}


@pytest.mark.parametrize("kind", KINDS)
async def test_tokens_are_counted_by_a_server_that_can(kind, autojump_clock):
    server, messages = Server(kind), [{"role": "user", "content": "word " * 700}]
    async with gateway_to(server) as client:
        answer = await client.request("/v1/messages/count_tokens", {"model": "m", "messages": messages})
    count, how = answer.json["input_tokens"], answer.headers["x-unbraid-count"]
    if kind in ("ollama", "generic"):
        assert how == "estimate" and 1000 < count < 1050
        assert not any(body and "messages" in body for _, _, body in server.requests)  # Ollama would truncate it
    else:  # the scripted vocabulary has a token for each character
        assert (how, count) == ("exact", len(server.prompt({"messages": messages})))
    assert not server.chats


@pytest.mark.parametrize(
    ("method", "path"),
    [
        *[("POST", path) for path in ("/v1/completions", "/v1/embeddings", "/v1/rerank", "/infill", "/tokenize")],
        *[("GET", path) for path in ("/props", "/v1/models/Qwen/Qwen3:8b", "/api/tags")],
    ],
)
async def test_inference_routes_pass_through(method, path, autojump_clock):
    body = {"a": 1} if method == "POST" else None
    async with gateway_to(server := Echo()) as client:
        answer = await client.request(path, body or b"", method, {"authorization": "Bearer a"})
    assert answer.json == {"path": path, "body": body} and server.requests[0][1]["authorization"] == "Bearer a"


@pytest.mark.parametrize(
    ("method", "path"),
    [
        *[("POST", path) for path in ("/props", "/slots/0", "/models/load", "/v1/load_lora_adapter", "/api/pull")],
        *[("GET", path) for path in ("/slots", "/flush_cache", "/v1/models/../../slots", "/v1/models/a/..")],
        ("DELETE", "/v1/models/m"),
    ],
)
async def test_routes_that_manage_the_server_do_not(method, path, autojump_clock):
    async with gateway_to(server := Echo()) as client:
        assert (await client.request(path, method=method)).status in (404, 405)
    assert not server.requests


async def test_an_error_passes_through_in_the_upstreams_words(autojump_clock):
    async with gateway_to(Echo(script=Refusal(404, {"error": "no such model"}))) as client:
        answer = await client.request("/api/show", {"model": "x"})
    assert (answer.status, answer.json) == (404, {"error": "no such model"})


async def test_a_stream_passes_through_as_it_comes_and_a_broken_one_is_not_closed(autojump_clock):
    async with gateway_to(Echo(script=[b"data: 1\n\n", 9, b"data: 2\n\n", httpx2.ReadError("reset")])) as client:
        answer = await client.request("/v1/completions", {"stream": True})
    assert (answer.when(b"1"), answer.when(b"2"), answer.closed) == (0, 9, False)
    assert answer.headers["content-type"] == "text/event-stream"


async def test_only_an_admitted_page_may_use_the_gateway(autojump_clock):
    server, asking = Server("generic", says("Hi")), {"access-control-request-headers": "authorization"}
    async with gateway_to(server) as closed, gateway_to(server, cors=["http://localhost:3000/"]) as client:
        for gateway, page in ((closed, PAGE), (client, {"origin": "http://localhost:4000"})):
            preflight = await gateway.request("/v1/messages", method="OPTIONS", headers=page)
            unasked = await gateway.chat({"headers": page | {"content-type": "text/plain"}})
            assert (preflight.status, unasked.status, server.requests) == (403, 403, [])
            assert "access-control-allow-origin" not in preflight.headers
        preflight = await client.request("/v1/messages", method="OPTIONS", headers=PAGE | asking)
        assert (preflight.status, preflight.headers["access-control-allow-headers"]) == (200, "authorization")
        for answer in (preflight, *[await client.chat({"headers": PAGE}, stream=each) for each in (True, False, 7)]):
            assert answer.headers["access-control-allow-origin"] == PAGE["origin"]


@pytest.mark.parametrize(
    "script", [says("Hm</think>Use sk-4fT9xQ2mZ7."), [chunk(reasoning="Hm"), *says("Use sk-4fT9xQ2mZ7.")]]
)
async def test_the_manuals_redactor_protects_every_client(script, autojump_clock):
    async with gateway_to(server := Server("vllm", script), graph=REDACTOR) as client:
        assert await client.both(logprobs=True) == ("Hm", "Use [hidden].", [], "stop")
        assert (await client.messages()).json["content"][-1]["text"] == "Use [hidden]."
        assert (await client.request("/v1/completions", {"prompt": "Use"})).status == 404
    assert "logprobs" not in server.chats[0]


async def test_the_manuals_redactor_hides_a_key_in_the_servers_own_reasoning(autojump_clock):
    script = [*pieces("Try sk-4fT9xQ2mZ7", field="reasoning"), *says("No.")]
    async with gateway_to(Server("vllm", script), graph=REDACTOR) as client:
        assert await client.both() == ("Try [hidden]", "No.", [], "stop")


@pytest.mark.parametrize("field", ["content", "reasoning"])
async def test_the_manuals_loop_breaker_hangs_up_on_reasoning_that_loops(field, autojump_clock):
    server = Server("vllm", [*pieces("Wait, let me check again. " * 900, 260, field), 60, *says("Done.")])
    async with gateway_to(server, graph=LOOP_BREAKER) as client:
        answer = await client.chat(stream=True)
    reasoning, *rest = answer.summary()
    assert 3900 < len(reasoning) < 4500 and rest == ["", [], "length"] and answer.when(b"[DONE]") < 2


async def test_the_manuals_loop_breaker_lets_one_of_an_endless_run_of_calls_go(autojump_clock):
    server = Server("vllm", says("</think>" + (call(city="Oslo") + "\n") * 200, size=200))
    async with gateway_to(server, graph=LOOP_BREAKER) as client:
        assert await client.both() == ("", "", [("get_weather", {"city": "Oslo"})], "length")


@pytest.mark.parametrize("settings", [{}, {"graph": REDACTOR}])
async def test_a_call_that_the_server_parsed_is_fitted_to_its_schema(settings, autojump_clock):
    script = [parsed('{"city": "7", "days": "3"}', "get_weather"), chunk("tool_calls"), DONE]
    async with gateway_to(Server("vllm", script), **settings) as client:
        assert (await client.both())[2] == [("get_weather", {"city": "7", "days": 3})]
        assert (await client.chat()).json["choices"][0]["unbraid_notes"] == ["repaired_type"]


async def test_a_guard_sees_the_calls_that_the_server_parsed(autojump_clock):
    calls = [
        {"index": index, "id": name, "function": {"name": name, "arguments": "{}"}}
        for index, name in enumerate(["get_weather", "get_time"])
    ]
    for script in (
        says(f"</think>{call(city='Oslo')}{call('get_time')}"),
        [chunk("tool_calls", tool_calls=calls), DONE],
    ):
        async with gateway_to(Server("vllm", script), graph=f"{__name__}:GUARDED") as client:
            assert await client.both() == ("", "", [("get_time", {})], "tool_calls")
            [sent] = (await client.chat()).json["choices"][0]["message"]["tool_calls"]
    assert sent["id"] == "get_time"


async def test_a_stage_that_ends_the_stream_hangs_up(autojump_clock):
    async with gateway_to(
        Server("vllm", [chunk(content="Hm"), 60, *says("m")]), graph=f"{__name__}:BUDGETED"
    ) as client:
        answer = await client.chat(stream=True)
    assert answer.summary() == ("Hm", "", [], "length") and answer.when(b"[DONE]") <= 1


async def test_a_stage_acts_on_time(autojump_clock):
    server = Server("generic", [chunk(content="Let me"), 9, *says(" see.")], thinks=False)
    async with gateway_to(server, graph="docs.examples.speech_chunker:GRAPH") as client:
        answer = await client.chat(stream=True)
    assert (answer.when(b"Let me"), answer.summary()[1]) == (0.5, "Let me see.")


async def test_a_dialect_of_the_users_own(autojump_clock):
    server = Server("llama.cpp", says("<<do>>@get_time:{}"), thinks=False)
    async with gateway_to(server, dialect=f"{__name__}:ARROWS") as client:
        assert await client.both() == ("", "", [("get_time", {})], "tool_calls")


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ({"graph": "nowhere:GRAPH"}, "cannot load 'nowhere:GRAPH'"),
        ({"graph": "docs.examples.redactor:SECRET"}, "must be a Graph"),
        ({"dialect": REDACTOR}, "must be a Dialect"),
        ({"dialect": "qwen9"}, "unknown dialect"),
        ({"cors": ["localhost:3000"]}, "not an origin"),
    ],
)
def test_a_bad_setting_is_refused_at_the_start(setting, problem):
    with pytest.raises(ValueError, match=problem):
        Settings(upstream="http://127.0.0.1:1", **setting)
