"""What the upstream is asked: profiles, starts, forced calls and history."""

import pytest
import trio

from tests.pipeline.gateway.scripted import (
    CLOCK,
    KINDS,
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
NAMED = {"type": "function", "function": {"name": "get_weather"}}
OFF = {"enable_thinking": False}
GRAMMAR_FIELDS = {"vllm": "structured_outputs", "sglang": "ebnf", "llama.cpp": "grammar"}


def user(text):
    return [{"role": "user", "content": text}]


def slowly(first, rest=""):
    return [*pieces(first), 30, *says(rest)]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("vllm", {"tool_choice": None, "skip_special_tokens": False, "return_prompt_text": True}),
        ("sglang", {"tool_choice": "auto", "skip_special_tokens": False}),
        ("llama.cpp", {"tool_choice": "none", "reasoning_format": "none"}),
        ("generic", {}),
    ],
)
async def test_each_server_is_asked_in_its_own_way(kind, fields, autojump_clock):
    recognised, told = Server(kind, says("Hi")), Server("generic", says("Hi"))
    async with gateway_to(recognised) as client, gateway_to(told, profile=kind) as other:
        await client.chat()
        await other.chat()
    assert recognised.chats[0].items() >= {**fields, "tools": [WEATHER, CLOCK], "stream": True}.items()
    assert told.chats == recognised.chats
    assert fields or set(recognised.chats[0]) == {"model", "messages", "tools", "stream", "stream_options"}


async def test_a_server_that_is_replaced_is_recognised_again(autojump_clock):
    server = Server("generic", says("Hi"))
    async with gateway_to(server) as client:
        await client.chat()
        server.kind = "vllm"
        await trio.sleep(61)
        assert (await client.chat()).status == 200


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fields", [{"tool_choice": "none"}, {"tools": []}, {"tools": None}])
async def test_with_no_tools_nothing_is_a_call(kind, fields, autojump_clock):
    server = Server(kind, says(PARIS), thinks=False)
    async with gateway_to(server) as client:
        assert await client.both(**fields) == ("", PARIS, [], "stop")
    assert not {"tools", "tool_choice"} & set(server.chats[0])


@pytest.mark.parametrize("kind", GRAMMAR_FIELDS)
async def test_the_start_is_read_off_the_prompt(kind, autojump_clock):
    async with gateway_to(Server(kind, slowly("Well"))) as client:
        assert (await client.chat(stream=True)).when(b'"reasoning":"Wel') < 1
        assert (await client.chat(stream=True, chat_template_kwargs=OFF)).when(b'"content":"Wel') < 1
        assert (await client.messages(stream=True, thinking={"type": "disabled"})).when(b'"text":"Wel') < 1


@pytest.mark.parametrize(("kind", "renders"), [("generic", True), ("vllm", False), ("sglang", False)])
async def test_what_a_reply_proved_is_remembered_for_its_model_and_settings(kind, renders, autojump_clock):
    def script(body):
        return slowly("Well", " then" if "chat_template_kwargs" in body else "\n</think>\nHi")

    async with gateway_to(Server(kind, script, renders=renders)) as client:
        for fields, lane in [
            ({}, b"reasoning"),
            ({"chat_template_kwargs": OFF}, b"content"),
            ({"model": "n"}, b"reasoning"),
        ]:
            first, second = await client.chat(stream=True, **fields), await client.chat(stream=True, **fields)
            assert first.summary() == second.summary()
            assert first.when(b'"%b":"Wel' % lane) > 30 > second.when(b'"%b":"Wel' % lane)


@pytest.mark.parametrize(
    ("reply", "asked"),
    [
        (says("Let me", "length"), "Hi"),
        (says(f"Let me\n{PARIS}"), "Hi"),
        (says("It is\n</think>\nof course"), "What is </think>?"),
        (says("The tag </think> ends it"), "Hi"),
    ],
)
async def test_a_reply_that_proves_nothing_is_not_believed(reply, asked, autojump_clock):
    server = Server("generic", reply)
    async with gateway_to(server) as client:
        await client.chat(messages=user(asked))
        server.script = slowly("Well")
        assert (await client.chat(stream=True)).when(b"Wel") > 30


async def test_replies_that_disagree_are_held_again(autojump_clock):
    server = Server("generic", says("Hm</think>Hi"))
    async with gateway_to(server) as client:
        await client.chat()
        server.script = says("Hi")
        await client.chat()
        assert await client.both() == ("", "Hi", [], "stop")
        server.script = says("Hm</think>Hi")
        assert await client.both() == ("Hm", "Hi", [], "stop")


async def test_the_start_can_be_given(autojump_clock):
    server = Server("llama.cpp", slowly("Well"))
    async with gateway_to(server, start="content") as client:
        assert (await client.chat(stream=True)).when(b'"content":"Wel') < 1
    assert "/apply-template" not in [path for path, _, _ in server.requests]


async def test_an_answer_is_not_taken_for_reasoning_that_the_server_found_empty(autojump_clock):
    server = Server("vllm", [chunk(reasoning="Hm"), *says("Hi")])
    async with gateway_to(server) as client:
        assert await client.both() == ("Hm", "Hi", [], "stop")
        server.script = says("Hi")
        assert await client.both() == ("", "Hi", [], "stop")


@pytest.mark.parametrize(
    ("text", "expected"), [('{"a": "</think>"}', ("", '{"a": "</think>"}')), ("Hm</think>{}", ("Hm", "{}"))]
)
async def test_a_response_format_may_bind_inside_the_think_block(text, expected, autojump_clock):
    async with gateway_to(Server("vllm", says(text))) as client:
        assert await client.both(response_format={"type": "json_object"}) == (*expected, [], "stop")


@pytest.mark.parametrize(("begun", "lane"), [("<think>\nFirst", "thinking"), ("<think>a</think>So", "text")])
async def test_a_prefilled_message_is_continued(begun, lane, autojump_clock):
    class Continuing(Server):
        def prompt(self, body):
            assert body["continue_final_message"] and not body["add_generation_prompt"]
            return "<|im_start|>assistant\n" + body["messages"][-1]["content"]

    async with gateway_to(Continuing("vllm", says(" more"))) as client:
        answer = await client.messages(messages=[*user("Hi"), {"role": "assistant", "content": begun}])
    assert answer.json["content"][0][lane] == " more"


@pytest.mark.parametrize("kind", GRAMMAR_FIELDS)
@pytest.mark.parametrize("choice", ["required", NAMED])
async def test_a_forced_call_sends_the_grammar(kind, choice, autojump_clock):
    server = Server(kind, says(f"Hm\n</think>\n\n{PARIS}"))
    async with gateway_to(server) as client:
        assert (await client.both(tool_choice=choice))[2] == [("get_weather", {"city": "Paris"})]
        await client.chat(tool_choice=choice, chat_template_kwargs=OFF)
    thinking, _, direct = (str(body[GRAMMAR_FIELDS[kind]]) for body in server.chats)
    assert "<function=" in thinking and "get_weather" in thinking
    assert ("get_time" in thinking) == (choice == "required")
    assert thinking != direct


@pytest.mark.parametrize(
    ("form", "said", "settings", "marker"),
    [
        ('<tool_call>\n{"name": <function-name>, "arguments": <args>}\n</tool_call>', PARIS, {}, "arguments"),
        ("<tool_call>{function-name}<arg_key>", PARIS, {}, None),
        ("[AVAILABLE_TOOLS][TOOL_CALLS]", "Hi", {}, None),
        ("[AVAILABLE_TOOLS][TOOL_CALLS]", "Hi", {"dialect": "qwen3-xml"}, "<function="),
        (PARIS, "Hi", {"dialect": "glm"}, None),
    ],
)
async def test_the_grammar_is_for_the_form_that_the_template_shows(form, said, settings, marker, autojump_clock):
    server = Server("llama.cpp", says("Hi"), form=form)
    async with gateway_to(server, **settings) as client:
        await client.chat(tool_choice=NAMED, messages=user(said))
    body = server.chats[0]
    if marker is None:
        assert ("grammar" in body, body["tool_choice"], body["tools"]) == (False, "required", [WEATHER])
    else:
        assert marker in body["grammar"] and ("<function=" in body["grammar"]) == (marker == "<function=")


@pytest.mark.parametrize(
    ("server", "model", "sent"),
    [
        ({"form": ""}, "m", True),
        ({"form": "", "thinks": False}, "m", False),
        ({"form": "", "thinks": False}, "Qwen/Qwen3.5-9B", True),
        ({"form": "<minimax:tool_call>"}, "qwen", False),
        ({"renders": False}, "qwen3.5", True),
        ({"renders": False}, "DeepSeek-R1-Distill-Qwen-7B", False),
    ],
)
async def test_where_no_form_is_shown_only_a_qwen_gets_a_grammar(server, model, sent, autojump_clock):
    server = Server("llama.cpp", says("Hi"), **server)
    async with gateway_to(server) as client:
        await client.chat(tool_choice=NAMED, model=model, messages=user("Please invoke a function with a tool_call"))
    assert ("grammar" in server.chats[0]) == sent


async def test_a_server_that_refuses_to_force_is_asked_plainly(autojump_clock):
    server = Server("vllm", says("[TOOL_CALLS]get_time[ARGS]{}"), form="[TOOL_CALLS]", thinks=False)
    async with gateway_to(server) as client:
        assert (await client.chat(tool_choice="required")).summary()[2] == [("get_time", {})]
    assert [body["tool_choice"] for body in server.chats] == ["required", None]


async def test_sglang_forces_json_even_inside_the_think_block(autojump_clock):
    server = Server("sglang", says('[{"name": "get_time", "parameters": {}}]'), form="[TOOL_CALLS]")
    async with gateway_to(server) as client:
        assert await client.both(tool_choice="required") == ("", "", [("get_time", {})], "tool_calls")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("text", ["No.", call("get_time"), call(days=1), call("made_up")])
async def test_a_forced_call_is_checked(kind, text, autojump_clock):
    async with gateway_to(Server(kind, says(f"</think>{text}")), arguments="live") as client:
        streamed, whole = await client.chat(tool_choice=NAMED, stream=True), await client.chat(tool_choice=NAMED)
    assert whole.status == 502
    assert streamed.error["code"] == whole.error["code"] == "tool_choice_ignored"
    assert b"tool_calls" not in streamed.body


async def test_a_forced_call_may_run_out_of_tokens(autojump_clock):
    async with gateway_to(Server("vllm", says("Hm", "length"))) as client:
        assert await client.both(tool_choice="required") == ("Hm", "", [], "length")


async def test_allowed_tools_narrow_the_offer(autojump_clock):
    server = Server("vllm", says("Hi"))
    async with gateway_to(server) as client:
        await client.chat(tool_choice={"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}})
    assert server.chats[0]["tools"] == [WEATHER]


async def test_history_is_repaired(autojump_clock):
    def past(*arguments):
        return [{"id": "a", "type": "function", "function": {"name": "f", "arguments": each}} for each in arguments]

    history = [
        {"role": "developer", "content": "One."},
        *user("Hi"),
        {"role": "system", "content": [{"type": "text", "text": "Two."}]},
        {
            "role": "assistant",
            "reasoning": "Hm",
            "tool_calls": past('{"city": "Par', "", "[]", None, {"a": 1}, '{"b": 2}'),
        },
        {"role": "assistant", "content": None, "tool_calls": []},
    ]
    server = Server("llama.cpp", says("Hi"))
    async with gateway_to(server) as client:
        await client.chat(messages=history)
    calls = past("{}", "{}", "{}", "{}", '{"a":1}', '{"b": 2}')
    assert server.chats[0]["messages"] == [
        {"role": "system", "content": "One.\n\nTwo."},
        *user("Hi"),
        {"role": "assistant", "reasoning": "Hm", "reasoning_content": "Hm", "tool_calls": calls},
        {"role": "assistant", "content": ""},
    ]


async def test_a_messages_request_is_translated(autojump_clock):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
    result = {
        "type": "tool_result",
        "tool_use_id": "a",
        "is_error": True,
        "content": [{"type": "text", "text": "x"}, image],
    }
    said = [
        {"type": "thinking", "thinking": "Hm", "signature": ""},
        {"type": "text", "text": "So."},
        {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Oslo"}},
    ]
    server = Server("generic", says("Hi"))
    async with gateway_to(server) as client:
        await client.messages(
            system=[{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
            messages=[*user("Hi"), {"role": "assistant", "content": said}, {"role": "user", "content": [result]}],
            tool_choice={"type": "tool", "name": "get_weather"},
            thinking={"type": "enabled", "budget_tokens": 1024},
            metadata={"user_id": "u"},
            top_k=5,
        )
    function = {"name": "get_weather", "arguments": '{"city":"Oslo"}'}
    calls = [{"id": "a", "type": "function", "function": function}]
    assert server.chats[0] == {
        "model": "m",
        "max_tokens": 99,
        "top_k": 5,
        "user": "u",
        "messages": [
            {"role": "system", "content": "Be brief."},
            *user("Hi"),
            {"role": "assistant", "content": "So.", "reasoning_content": "Hm", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "a", "content": "Error: x"},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]},
        ],
        "tools": [{"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}],
        "tool_choice": NAMED,
        "chat_template_kwargs": {"enable_thinking": True, "thinking": True},
        "stream": True,
        "stream_options": {"include_usage": True},
    }


async def test_only_the_clients_own_credentials_go_upstream(autojump_clock):
    server = Server("sglang", Refusal(401, {"error": "no"}, {"set-cookie": "session=1"}))
    async with gateway_to(server) as client:
        for sent, expected in [
            ({"authorization": "Bearer a", "cookie": "c=1", "host": "elsewhere"}, "Bearer a"),
            ({"x-api-key": "b"}, "Bearer b"),
            ({}, None),
        ]:
            server.requests.clear()
            assert "set-cookie" not in (await client.chat({"headers": sent})).headers
            seen = {(each.get("authorization"), each.get("cookie"), each["host"]) for _, each, _ in server.requests}
            assert seen == {(expected, None, "127.0.0.1:1")}
