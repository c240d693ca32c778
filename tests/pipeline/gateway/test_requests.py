"""What the upstream is asked: profiles, starts, forced calls and history."""

import re
from itertools import pairwise

import pytest
import trio
from jsonschema import Draft202012Validator

from pipeline.gateway.repairs import repaired
from pipeline.serving.history import text_of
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
JSON_FORM = '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>'
OFF = {"enable_thinking": False}
GRAMMAR_FIELDS = {"vllm": "structured_outputs", "sglang": "ebnf", "llama.cpp": "grammar"}


def user(text):
    return [{"role": "user", "content": text}]


def slowly(first, rest=""):
    return [*pieces(first), 30, *says(rest)]


def asked(server):
    """Of the last request, the fields that say how the output is to be parsed."""
    body = server.chats[-1]
    own = {name: body[name] for name in ("tool_choice", "reasoning_format", "separate_reasoning") if name in body}
    return own | dict.fromkeys({*GRAMMAR_FIELDS.values(), "input_ids"} & set(body), True)


@pytest.mark.parametrize(
    ("kind", "how", "fields"),
    [
        ("vllm", {}, {"tool_choice": None}),
        ("vllm", {"parses_calls": True}, {"tool_choice": "auto"}),
        ("sglang", {}, {"tool_choice": "none", "separate_reasoning": False, "input_ids": True}),
        ("sglang", {"form": "Call them somehow."}, {"tool_choice": "auto"}),
        ("llama.cpp", {}, {"tool_choice": "none", "reasoning_format": "none", "grammar": True}),
        ("llama.cpp", {"form": "Call them somehow."}, {}),
        ("ollama", {}, {}),
        ("generic", {}, {}),
    ],
)
async def test_each_server_is_asked_in_its_own_way(kind, how, fields, autojump_clock):
    recognised, told = Server(kind, says("Hi"), **how), Server(kind, says("Hi"), **how)
    async with gateway_to(recognised) as client, gateway_to(told, profile=kind) as other:
        assert (await client.chat()).status == (await other.chat()).status == 200
    assert asked(recognised) == fields
    assert told.chats == recognised.chats and told.chats[-1]["tools"] == [WEATHER, CLOCK]
    assert "/v1/models" not in [path for path, _, _ in told.requests]


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
async def test_strict_tools_get_a_grammar_that_does_not_force(kind, autojump_clock):
    server = Server(kind, says("Hm</think>Hi"))
    strict = {"type": "function", "function": WEATHER["function"] | {"strict": True}}
    async with gateway_to(server) as client:
        assert await client.both(tools=[strict]) == ("Hm", "Hi", [], "stop")
        await client.chat(tools=[strict], tool_choice="required")
    free, forced = (str(body[GRAMMAR_FIELDS[kind]]) for body in (server.chats[0], server.chats[-1]))
    assert "get_weather" in free and free != forced


async def test_llama_cpp_splits_the_reasoning_itself_under_a_response_format(autojump_clock):
    server = Server("llama.cpp", [chunk(reasoning_content="Hm"), *says("{}")])
    async with gateway_to(server) as client:
        assert await client.both(response_format={"type": "json_object"}) == ("Hm", "{}", [], "stop")
    assert asked(server) == {}


async def test_llama_cpp_is_asked_for_a_completion_to_keep_a_special_opener(autojump_clock):
    texts = ["[TOOL_CALLS]", "get_time[ARGS]{}"]
    script = [*({"choices": [{"text": text, "index": 0}]} for text in texts), {"choices": [{"finish_reason": "stop"}]}]
    server = Server("llama.cpp", script, thinks=False, completes=True)
    async with gateway_to(server, dialect="mistral") as client:
        assert await client.both() == ("", "", [("get_time", {})], "tool_calls")
    assert "[TOOL_CALLS]" in server.chats[0]["preserved_tokens"] and "get_time" in server.chats[0]["prompt"]


async def test_vllm_is_asked_for_a_completion_where_that_means_the_same(autojump_clock):
    server = Server("vllm", says("Hm</think>Hi"), parses_calls=True, completes=True)
    async with gateway_to(server) as client:
        for fields in ({}, {"max_completion_tokens": 50}, {"logprobs": True}):
            assert (await client.chat(**fields)).summary() == ("Hm", "Hi", [], "stop")
    unlimited, limited, with_logprobs = server.chats
    assert "get_time" in "".join(map(chr, unlimited["prompt"])) and "prompt" not in with_logprobs
    assert (unlimited["max_tokens"], limited["max_tokens"]) == (9999 - len(unlimited["prompt"]), 50)


async def test_ollama_shows_its_prompt_once(autojump_clock):
    server = Server("ollama", says("Hi"), thinks=False)
    async with gateway_to(server) as client:
        await client.chat()
        server.requests.clear()
        await client.chat(messages=user("Something else"))
    assert len(server.requests) == 1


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


@pytest.mark.parametrize("kind", KINDS)
async def test_the_first_reply_streams_from_its_start(kind, autojump_clock):
    async with gateway_to(Server(kind, slowly("Well"))) as client:
        assert (await client.chat(stream=True)).when(b'"reasoning":"Wel') < 1
        assert (await client.chat(stream=True, chat_template_kwargs=OFF)).when(b'"content":"Wel') < 1
        assert (await client.messages(stream=True, thinking={"type": "disabled"})).when(b'"text":"Wel') < 1


async def test_a_probe_is_shared_and_kept_for_its_model_and_settings(autojump_clock):
    server = Server("generic", says("Hi"))
    async with gateway_to(server) as client:
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(client.chat)
        await client.chat(messages=user("Something else"), temperature=1)
        assert len(server.probes) == 1
        for fields in ({"model": "n"}, {"chat_template_kwargs": OFF}, {"messages": user("A secret /no_think")}):
            await client.chat(**fields)
    assert len(server.probes) == 4 and server.probes[-1]["messages"][0]["content"].endswith("/no_think")
    assert "secret" not in str(server.probes)


@pytest.mark.parametrize("kind", ["generic", "vllm"])
@pytest.mark.parametrize("first", [says("Hm"), says("<think>Hm</think>Hi"), [chunk(reasoning="Hm"), *says("Hi")]])
async def test_one_clients_reply_never_changes_anothers(kind, first, autojump_clock):
    server, draft = Server(kind, first), f"Maybe\n{PARIS}\nNo."
    async with gateway_to(server) as client:
        await client.chat(stop="Hm")
        server.script = says(f"{draft}\n</think>\nNothing to do.")
        assert await client.both() == (draft, "Nothing to do.", [], "stop")


@pytest.mark.parametrize("probed", [says("Let me", "length"), says(""), [60], Refusal(400, b"no"), [{"choices": [7]}]])
async def test_where_a_probe_shows_nothing_the_reply_is_held(probed, autojump_clock):
    class Unclear(Server):
        def _chat(self, body):
            return probed if "max_tokens" in body else self.script

    async with gateway_to(Unclear("generic", slowly("Well", "\n</think>\nHi"))) as client:
        answer = await client.chat(stream=True)
    assert answer.when(b"Wel") > 30 and answer.summary() == ("Well", "Hi", [], "stop")


@pytest.mark.parametrize("key", ["Bearer other", "Bearer bad"])
async def test_a_refused_probe_changes_no_other_reply(key, autojump_clock):
    class Choosy(Server):
        def answer(self, path, headers, body):
            return Refusal(400, b"no") if self.refuses else super().answer(path, headers, body)

    server = Choosy("generic", slowly("Well", "\n</think>\nHi"))
    async with gateway_to(server) as client:
        server.refuses = True
        assert (await client.chat({"headers": {"authorization": "Bearer bad"}})).status == 400
        server.refuses = False
        assert (await client.chat({"headers": {"authorization": key}}, stream=True)).when(b'"reasoning":"Wel') < 1


@pytest.mark.parametrize(("probed", "wait"), [([2, {"error": {"message": "busy", "code": 503}}], 2), ([999], 30)])
async def test_requests_do_not_queue_for_a_probe_that_fails(probed, wait, autojump_clock):
    class Failing(Server):
        def _chat(self, body):
            return probed if "max_tokens" in body else self.script

    async with gateway_to(Failing("generic", says("Hi", pause=0))) as client, trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(client.chat)
    assert trio.current_time() == wait


async def test_the_start_can_be_given(autojump_clock):
    server = Server("generic", slowly("Well"))
    async with gateway_to(server, start="content") as client:
        assert (await client.chat(stream=True)).when(b'"content":"Wel') < 1
    assert not server.probes


@pytest.mark.parametrize("kind", ["vllm", "ollama", "generic"])
async def test_an_answer_is_not_taken_for_reasoning_that_the_server_found_empty(kind, autojump_clock):
    async with gateway_to(Server(kind, says("Hi"), splits=True)) as client:
        assert await client.both() == ("", "Hi", [], "stop")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("begun", "lane"), [("<think>a</think>So", "text"), ("So", "text")])
async def test_a_prefilled_answer_is_continued(kind, begun, lane, autojump_clock):
    async with gateway_to(Server(kind, says(" more"))) as client:
        answer = await client.messages(messages=[*user("Hi"), {"role": "assistant", "content": begun}])
    assert answer.json["content"][0][lane] == " more"


async def test_prefilled_reasoning_is_continued(autojump_clock):
    server = Server("vllm", says(" more", "length"))
    async with gateway_to(server) as client:
        answer = await client.messages(messages=[*user("Hi"), {"role": "assistant", "content": "<think>\nFirst"}])
    assert answer.json["content"][0]["thinking"] == " more"
    assert server.chats[0]["continue_final_message"] and not server.chats[0]["add_generation_prompt"]


@pytest.mark.parametrize("kind", GRAMMAR_FIELDS)
@pytest.mark.parametrize("choice", ["required", NAMED])
async def test_a_forced_call_sends_the_grammar(kind, choice, autojump_clock):
    server = Server(kind, says(f"Hm\n</think>\n\n{PARIS}"), parses_calls=True)
    async with gateway_to(server) as client:
        assert (await client.both(tool_choice=choice))[2] == [("get_weather", {"city": "Paris"})]
        await client.chat(tool_choice=choice, chat_template_kwargs=OFF)
    thinking, _, direct = (str(body[GRAMMAR_FIELDS[kind]]) for body in server.chats)
    assert "<function=" in thinking and "get_weather" in thinking
    assert ("get_time" in thinking) == (choice == "required")
    assert thinking != direct


@pytest.mark.parametrize(
    ("how", "settings", "model", "marker"),
    [
        ({"form": JSON_FORM}, {}, "m", "arguments"),
        ({"form": "Somehow."}, {}, "m", None),
        ({"form": "Somehow."}, {"dialect": "qwen3-xml"}, "m", "<function="),
        ({"renders": False}, {}, "Qwen/Qwen3.5-9B", "<function="),
        ({"renders": False}, {}, "DeepSeek-R1-Distill-Qwen-7B", None),
    ],
)
async def test_the_grammar_is_for_the_form_that_the_template_shows(how, settings, model, marker, autojump_clock):
    server = Server("llama.cpp", says("Hi"), **how)
    async with gateway_to(server, **settings) as client:
        await client.chat(tool_choice=NAMED, model=model, messages=user(PARIS))
    body = server.chats[0]
    if marker is None:
        assert ("grammar" in body, body["tool_choice"], body["tools"]) == (False, "required", [WEATHER])
    else:
        assert marker in body["grammar"] and ("<function=" in body["grammar"]) == (marker == "<function=")


async def test_a_server_that_refuses_to_force_is_asked_plainly(autojump_clock):
    server = Server("vllm", says("[TOOL_CALLS]get_time[ARGS]{}"), form="[TOOL_CALLS]", thinks=False)
    async with gateway_to(server) as client:
        assert (await client.chat(tool_choice="required")).summary()[2] == [("get_time", {})]
    assert [body["tool_choice"] for _, _, body in server.requests[-3:]] == ["required", "auto", None]


async def test_a_grammar_refused_in_the_stream_never_costs_a_parsed_call(autojump_clock):
    def script(body):
        return [{"error": {"message": "bad grammar", "code": 400}}] if "structured_outputs" in body else says(PARIS)

    server = Server("vllm", script, thinks=False, parses_calls=True)
    async with gateway_to(server) as client:
        assert (await client.chat(tool_choice=NAMED, stream=True)).summary()[2] == [("get_weather", {"city": "Paris"})]
    assert [body["tool_choice"] for body in server.chats] == ["auto", "auto", "required"]


async def test_ollama_is_forced_by_a_json_schema(autojump_clock):
    server = Server("ollama", says('{"name": "go", "arguments": {"to": {"city": "Oslo"}}}'))
    parameters = {"properties": {"to": {"$ref": "#/$defs/Place"}}, "required": ["to"], "$defs": {"Place": SCHEMA}}
    tools = [CLOCK, {"type": "function", "function": {"name": "go", "parameters": parameters}}]
    async with gateway_to(server) as client:
        reply = await client.both(tools=tools, tool_choice="required")
    assert reply == ("", "", [("go", {"to": {"city": "Oslo"}})], "tool_calls")
    allows = Draft202012Validator(server.chats[0]["response_format"]["json_schema"]["schema"]).is_valid
    assert allows({"name": "go", "arguments": {"to": {"city": "Oslo"}}}) and allows(
        {"name": "get_time", "arguments": {}}
    )
    assert not allows({"name": "go", "arguments": {"to": {}}}) and not allows({"name": "other", "arguments": {}})


async def test_sglang_forces_json_even_inside_the_think_block(autojump_clock):
    server = Server("sglang", says('[{"name": "get_time", "parameters": {}}]'), form="[TOOL_CALLS]")
    async with gateway_to(server) as client:
        assert await client.both(tool_choice="required") == ("", "", [("get_time", {})], "tool_calls")


@pytest.mark.parametrize("kind", ["llama.cpp", "generic"])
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


@pytest.mark.parametrize(
    ("arguments", "is_kept"),
    [(' {"b": 2}\n', True), ('{"c": "\\ud83d \ud83d \\\\udo"}', True), ('{"c": "\\udo"}', False), ("[" * 9999, False)],
    ids=["blanks", "half a surrogate pair", "a bad escape", "too deep"],
)
def test_past_arguments_are_kept_if_they_are_an_object(arguments, is_kept):
    [message] = repaired([{"role": "assistant", "tool_calls": [{"function": {"arguments": arguments}}]}])
    assert message["tool_calls"][0]["function"]["arguments"] == (arguments if is_kept else "{}")


async def test_history_is_repaired(autojump_clock):
    def past(*arguments):
        return [{"id": "a", "type": "function", "function": {"name": "f", "arguments": each}} for each in arguments]

    history = [
        {"role": "developer", "content": "One."},
        {"role": "system", "content": [{"type": "text", "text": "Two."}]},
        *user("Hi"),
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


@pytest.mark.parametrize("kind", ["vllm", "ollama"])
async def test_past_reasoning_is_sent_under_the_name_that_is_read(kind, autojump_clock):
    server, past = Server(kind, says("Hi")), {"role": "assistant", "content": "Hi", "reasoning_content": "Hm"}
    async with gateway_to(server) as client:
        await client.chat(messages=[*user("Hi"), past, *user("So?")])
    assert server.chats[0]["messages"][1]["reasoning"] == "Hm"


@pytest.mark.parametrize("takes", [True, False])
async def test_a_later_turn_never_changes_the_earlier_prompt(takes, autojump_clock):
    calls = [{"id": "a", "type": "function", "function": {"name": "get_time", "arguments": "{}"}}]
    turns = [
        [{"role": "system", "content": "One."}, *user("Hi"), {"role": "system", "content": "Two."}],
        [
            {"role": "assistant", "content": "", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "a", "content": "noon"},
            {"role": "developer", "content": "Three."},
        ],
        [{"role": "assistant", "content": "Noon."}, {"role": "system", "content": "Four."}, *user("Thanks")],
    ]
    server, history = Server("llama.cpp", says("</think>Hi"), takes_late_system=takes), []
    async with gateway_to(server) as client:
        for turn in turns:
            history += turn
            assert (await client.chat(messages=history)).status == 200
    first, second, third = (body["messages"] for body in server.chats)
    assert second[: len(first)] == first and third[: len(second)] == second
    assert re.findall("One|Hi|Two|noon|Three|Noon|Four|Thanks", str(third)) == [
        "One",
        "Hi",
        "Two",
        "noon",
        "Three",
        "Noon",
        "Four",
        "Thanks",
    ]
    assert [each["role"] for each in third].count("system") == (4 if takes else 1)


def loop_with(*after, id="a"):
    made = {"id": id, "type": "function", "function": {"name": "get_time", "arguments": "{}"}}
    called = {"role": "assistant", "content": "", "reasoning_content": "Hm", "tool_calls": [made]}
    return [*user("Hi"), called, {"role": "tool", "tool_call_id": id, "content": "Noon"}, *after]


@pytest.mark.parametrize("kind", ["llama.cpp", "generic"])
@pytest.mark.parametrize("refuses", [True, False])
async def test_a_users_turn_after_a_result_is_folded_only_if_the_template_refuses_it(kind, refuses, autojump_clock):
    class Alternating(Server):
        def _template_refusal(self, body):
            is_bad = refuses and ("tool", "user") in pairwise(each["role"] for each in body["messages"])
            return Refusal(500, {"error": "conversation roles must alternate"}) if is_bad else None

    async with gateway_to(server := Alternating(kind, says("</think>Hi"))) as client:
        for said in ("Stop.", IMAGE):
            assert (await client.chat(messages=loop_with(*user(said)))).status == 200
    text, image = (body["messages"] for body in server.chats)
    assert text[-1]["content"] == ("Noon\n\n<user>\nStop.\n</user>" if refuses else "Stop.")
    assert (image[-1]["content"], image[-2]["role"]) == (IMAGE, "assistant" if refuses else "tool")


async def test_past_ids_get_the_shape_that_kimi_writes(autojump_clock):
    async with gateway_to(server := Server("generic", says("Hi"), thinks=False), dialect="kimi") as client:
        await client.chat(messages=[*loop_with(id="functions.get_time:7"), *loop_with(id="call_1")])
    assert re.findall(r"id': '(.*?)'", str(server.chats[0]["messages"])) == [
        f"functions.get_time:{number}" for number in (7, 7, 1, 1)
    ]


async def test_vllm_that_reads_null_as_auto_is_asked_with_none(autojump_clock):
    class Newer(Server):
        def _refusal(self, body):
            return super()._refusal(body | {"tool_choice": body.get("tool_choice") or "auto"})

    async with gateway_to(server := Newer("vllm", says(PARIS), thinks=False)) as client:
        assert (await client.chat()).summary()[2] == [("get_weather", {"city": "Paris"})]
    assert asked(server) == {"tool_choice": "none"}


async def test_mlx_lm_is_given_a_limit_and_its_404_is_a_400(autojump_clock):
    class Mlx(Server):
        def answer(self, path, headers, body):
            own = {"/v1/models": {"data": [{"id": "m"}]}, "/health": {"status": "ok"}}
            return own.get(path) or super().answer(path, headers, body)

    async with gateway_to(server := Mlx("generic", Refusal(404, {"error": "the template says no"}))) as client:
        answers = await client.chat(), await client.chat(max_tokens=7)
    assert [(each.status, each.error["message"]) for each in answers] == [(400, "the template says no")] * 2
    assert [body["max_tokens"] for body in server.chats] == [32768, 7]


@pytest.mark.parametrize(
    ("kind", "strict", "noted"),
    [("sglang", True, False), ("sglang", False, True), ("vllm", 0, False), ("ollama", 0, True)],
)
async def test_a_budget_that_the_server_will_not_keep_leaves_a_note(kind, strict, noted, autojump_clock):
    class Informing(Server):
        def answer(self, path, headers, body):
            return {"enable_strict_thinking": strict} if path == "/server_info" else super().answer(path, headers, body)

    async with gateway_to(Informing(kind, says("</think>Hi"))) as client:
        answer = await client.messages(thinking={"type": "enabled", "budget_tokens": 9})
    assert (answer.status, b"dropped_budget" in answer.body) == (200, noted)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("vllm", {"thinking_token_budget": 1024}),
        ("sglang", {"custom_params": {"thinking_budget": 1024}}),
        ("llama.cpp", {"thinking_budget_tokens": 1024}),
        ("generic", {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}}),
    ],
)
async def test_a_thinking_budget_is_given_in_the_servers_words(kind, fields, autojump_clock):
    server = Server(kind, says("Hi"))
    async with gateway_to(server) as client:
        await client.messages(thinking={"type": "enabled", "budget_tokens": 1024}, max_tokens=2000)
    assert server.chats[-1].items() >= fields.items()


IMAGE = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]


@pytest.mark.parametrize("in_stream", [True, False])
@pytest.mark.parametrize(
    ("field", "sent", "message", "adjusted"),
    [
        ("reasoning_effort", "high", "Unexpected reasoning effort high. Use xhigh, medium or low.", "medium"),
        ("reasoning_effort", "max", "invalid reasoning value (must be high, medium, low or none)", "high"),
        ("reasoning_effort", "high", '"m" does not support thinking', None),
        ("max_tokens", 32000, "max_tokens=32000 cannot be greater than max_model_len=4096", None),
        ("max_tokens", 32000, "Over the context length: 9 tokens of input and 32000 for the completion", None),
        ("max_completion_tokens", 32000, "max_completion_tokens is too large", None),
        (
            "messages",
            user(IMAGE),
            "image input is not supported",
            user("See\n[An image was left out, because this model cannot see images.]"),
        ),
    ],
)
async def test_a_setting_that_the_server_refuses_is_adjusted(field, sent, message, adjusted, in_stream, autojump_clock):
    def script(body):
        error = {"error": {"message": message, "code": 400}}
        return says("Hi") if body.get(field) != sent else [error] if in_stream else Refusal(400, error)

    server = Server("generic", script, thinks=False)
    async with gateway_to(server) as client:
        assert await client.both(**{field: sent}) == ("", "Hi", [], "stop")
        [note] = (await client.chat(**{field: sent})).json["choices"][0]["unbraid_notes"]
    assert server.chats[1].get(field) == adjusted
    assert note == {"reasoning_effort": "changed_effort", "messages": "dropped_image"}.get(field, "changed_limit")


async def test_a_prompt_that_is_too_long_stays_an_error(autojump_clock):
    server = Server("generic", Refusal(400, {"error": "The context length is 9: lower max_tokens or the effort"}))
    async with gateway_to(server) as client:
        answer = await client.chat(max_tokens=5, reasoning_effort="low")
    assert (answer.status, answer.error["code"], len(server.chats)) == (400, "context_length_exceeded", 3)


async def test_only_the_clients_own_credentials_go_upstream(autojump_clock):
    server = Server("sglang", Refusal(401, {"error": "no"}, {"set-cookie": "session=1"}))
    async with gateway_to(server) as client:
        for sent, expected in [
            ({"authorization": "Bearer a", "cookie": "c=1", "host": "localhost"}, "Bearer a"),
            ({"x-api-key": "b"}, "Bearer b"),
            ({}, None),
        ]:
            server.requests.clear()
            assert "set-cookie" not in (await client.chat({"headers": sent})).headers
            seen = {(each.get("authorization"), each.get("cookie"), each["host"]) for _, each, _ in server.requests}
            assert seen == {(expected, None, "127.0.0.1:1")}


async def test_a_huge_body_reaches_the_server_whole_and_with_its_length():
    text = 'é"\\\n\u2028😀 ' * 300_000 + "\ud800"
    messages = [{"role": "user", "content": [{"type": "text", "text": text}]}]
    other = {"a": [[], {}, [1, "b"], [[[[[[[None]]]]]]]], "": 1.5}
    async with gateway_to(server := Server("generic", says("Hi", pause=0), thinks=False)) as client:
        assert (await client.chat(messages=messages, other=other)).status == 200
    _, headers, sent = server.requests[-1]
    assert text_of(sent["messages"][0]) == text and sent["other"] == other
    assert "content-length" in headers and "transfer-encoding" not in headers
