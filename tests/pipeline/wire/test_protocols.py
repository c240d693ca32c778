"""Requests in the shapes that agents send, written for these tests, and what each protocol makes of them."""

import json

import pytest

from pipeline import ContentDelta, Finished, Step, wire
from pipeline.serving.request import RequestError
from pipeline.serving.updates import Update

MESSAGES, RESPONSES = wire.PROTOCOLS[1:]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
PIXEL = "data:image/png;base64,AA=="
IMAGE = {"type": "image_url", "image_url": {"url": PIXEL}}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def said(role, *content):
    return {"role": role, "content": list(content)}


def called(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def source(kind, media_type):
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": "AA=="}}


CLAUDE_CODE = {
    "model": "m",
    "max_tokens": 32000,
    "stream": True,
    "system": [text("x-anthropic-billing-header: build=1;"), text("Be brief.") | {"cache_control": {}}],
    "thinking": {"type": "adaptive", "display": "omitted"},
    "output_config": {"effort": "xhigh"},
    "context_management": {"edits": []},
    "metadata": {"user_id": "u"},
    "tools": [{"name": "Read", "input_schema": SCHEMA}, {"type": "web_search_20250305", "name": "web_search"}],
    "messages": [
        said("user", text("A reminder."), text("Read both.")),
        said("system", text("You are in /tmp.")),
        said(
            "assistant",
            {"type": "thinking", "thinking": "Hm.", "signature": ""},
            {"type": "redacted_thinking", "data": "AA=="},
            text("On "),
            text("it."),
            {"type": "tool_use", "id": "a", "name": "Read", "input": {"path": "a.pdf"}},
            {"type": "tool_use", "id": "b", "name": "Read", "input": {}},
        ),
        said(
            "user",
            {
                "type": "tool_result",
                "tool_use_id": "a",
                "content": [source("document", "application/pdf"), source("image", "image/png")],
            },
            {
                "type": "tool_result",
                "tool_use_id": "b",
                "content": [{"type": "tool_reference", "tool_name": "Fetch"}],
                "is_error": True,
            },
            text("Go on."),
        ),
        said(
            "system",
            {
                "type": "tool_addition",
                "tool": {"type": "tool_definition", "definition": {"name": "Fetch", "input_schema": {}}},
            },
            {"type": "not_yet_invented"},
        ),
    ],
}

CODEX = {
    "model": "m",
    "stream": True,
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "k",
    "client_metadata": {"turn": "1"},
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "text": {"verbosity": "low"},
    "tools": [
        {"type": "function", "name": "read", "description": "Reads.", "strict": False, "parameters": SCHEMA},
        {
            "type": "custom",
            "name": "patch",
            "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
        },
        {"type": "namespace", "name": "notes", "tools": [{"type": "function", "name": "read", "parameters": SCHEMA}]},
        {"type": "tool_search", "execution": "client", "parameters": SCHEMA},
        {"type": "web_search"},
    ],
    "input": [
        {"type": "message", "id": "1", **said("developer", text("Be brief.", "input_text"))},
        {"role": "user", "content": "Fix it."},
        {"type": "reasoning", "summary": [], "content": [text("Hm.", "reasoning_text")], "encrypted_content": None},
        {"type": "message", **said("assistant", text("On it.", "output_text"))},
        {"type": "web_search_call", "id": "w", "status": "completed"},
        {"type": "function_call", "call_id": "a", "namespace": "notes", "name": "read", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "+1\n"},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": PIXEL}]},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Done."},
        {"type": "message", **said("developer", text("Time is short.", "input_text"))},
        said("user", {"type": "input_file", "filename": "a.pdf", "file_data": "AA=="}),
    ],
}
BODIES = {MESSAGES: CLAUDE_CODE, RESPONSES: CODEX}


def read(protocol, **changes):
    return protocol.read(BODIES[protocol] | changes, "reasoning")[0]


def test_a_request_shaped_like_claude_codes():
    request = read(MESSAGES)
    left_out = " left out: this server cannot show it to the model]"
    assert request.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "A reminder.\n\nRead both."},
        {"role": "system", "content": "You are in /tmp."},
        {
            "role": "assistant",
            "content": "On it.",
            "reasoning_content": "Hm.",
            "tool_calls": [called("a", "Read", '{"path":"a.pdf"}'), called("b", "Read", "{}")],
        },
        {"role": "tool", "tool_call_id": "a", "content": "[application/pdf document" + left_out},
        {"role": "tool", "tool_call_id": "b", "content": "Error: [the tool Fetch is now available]"},
        said("user", IMAGE, text("Go on.")),
        {"role": "system", "content": "[the tool Fetch is now available]\n\n[not_yet_invented block" + left_out},
    ]
    assert list(request.functions) == ["Read", "Fetch"]
    assert (request.thinking, request.effort, request.max_tokens, request.streamed) == (True, "xhigh", 32000, True)
    assert request.fields == {"user": "u"}


def test_a_request_shaped_like_codexs():
    request = read(RESPONSES)
    assert request.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Fix it."},
        {
            "role": "assistant",
            "content": "On it.",
            "reasoning_content": "Hm.",
            "tool_calls": [called("a", "notes__read", "{}"), called("b", "patch", '{"input":"+1\\n"}')],
        },
        {"role": "tool", "tool_call_id": "a", "content": ""},
        {"role": "tool", "tool_call_id": "b", "content": "Done."},
        said("user", IMAGE),
        {"role": "system", "content": "Time is short."},
        {"role": "user", "content": "[a.pdf left out: this server cannot show it to the model]"},
    ]
    assert [tool["function"]["name"] for tool in request.tools] == ["read", "patch", "notes__read"]
    assert "start: /.+/" in request.functions["patch"]["function"]["parameters"]["properties"]["input"]["description"]
    assert (request.effort, request.response_format, request.fields) == ("medium", None, {})


def test_a_request_shaped_like_an_agent_librarys():
    shape = {"name": "answer", "schema": SCHEMA, "strict": True}
    body = {"instructions": "Be brief.", "input": "Hi", "include": [], "max_output_tokens": 9, "temperature": 0}
    request = RESPONSES.read(body | {"text": {"format": {"type": "json_schema", **shape}}}, "reasoning")[0]
    assert request.messages == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    assert request.response_format == {"type": "json_schema", "json_schema": shape}
    assert (request.max_tokens, request.streamed, request.fields) == (9, False, {"temperature": 0})


@pytest.mark.parametrize(
    ("protocol", "field", "ends"), [(MESSAGES, "messages", [1, 2, 4]), (RESPONSES, "input", [2, 9, 10])]
)
def test_a_later_turn_keeps_the_earlier_messages(protocol, field, ends):
    for end in ends:
        earlier = read(protocol, **{field: BODIES[protocol][field][:end]}).messages
        assert read(protocol).messages[: len(earlier)] == earlier


@pytest.mark.parametrize(
    ("system", "kept"),
    [("x-anthropic-billing-header: a\n\nBe brief.", ["Be brief."]), ([text("x-anthropic-billing-header: a")], [])],
)
def test_the_billing_line_is_dropped(system, kept):
    messages = read(MESSAGES, system=system, messages=[said("user", text("Hi"))]).messages
    assert [each["content"] for each in messages] == [*kept, "Hi"]


@pytest.mark.parametrize(
    ("thinking", "expected"),
    [
        (None, (None, None, "xhigh")),
        ({"type": "enabled", "budget_tokens": 1024}, (True, 1024, "xhigh")),
        ({"type": "disabled"}, (False, None, None)),
    ],
)
def test_thinking_switches(thinking, expected):
    request = read(MESSAGES, thinking=thinking)
    assert (request.thinking, request.thinking_budget, request.effort) == expected


def test_blocks_that_hold_text_keep_it():
    plain = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "One."}}
    nested = {"type": "document", "source": {"type": "content", "content": [text("Two.")]}}
    found = {"type": "search_result", "title": "Three", "source": "wiki", "content": [text("Four.")]}
    request = read(MESSAGES, messages=[said("user", plain, nested, found), {"role": "assistant", "content": "So"}])
    assert request.messages[1]["content"] == "One.\n\nTwo.\n\nThree (wiki)\n\nFour." and request.prefilled


@pytest.mark.parametrize(
    ("protocol", "choice", "forced", "offered"),
    [
        (MESSAGES, {"type": "tool", "name": "Read"}, "Read", ["Read", "Fetch"]),
        (MESSAGES, {"type": "any"}, True, ["Read", "Fetch"]),
        (MESSAGES, {"type": "none"}, False, []),
        (RESPONSES, {"type": "custom", "name": "patch"}, "patch", ["read", "patch", "notes__read"]),
        (RESPONSES, "required", True, ["read", "patch", "notes__read"]),
        (
            RESPONSES,
            {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "read"}]},
            False,
            ["read"],
        ),
    ],
)
def test_tool_choice(protocol, choice, forced, offered):
    request = read(protocol, tool_choice=choice)
    assert (request.named or request.forced, list(request.functions)) == (forced, offered)


def test_the_model_is_told_when_all_of_its_tools_were_left_out():
    request = read(MESSAGES, tools=CLAUDE_CODE["tools"][1:], messages=[said("user", text("Search for jam."))])
    assert request.tools == [] and "cannot run on this server" in request.messages[0]["content"]


def test_user_messages_in_a_row_become_one():
    request = read(RESPONSES, input=[{"role": "user", "content": each} for each in ("You are in /tmp.", "Fix it.")])
    assert request.messages == [{"role": "user", "content": "You are in /tmp.\n\nFix it."}]


def test_items_that_chat_has_no_role_for_keep_their_text():
    items = [
        {"type": "not_yet_invented", "content": [text("One.")]},
        {"type": "function_call_output", "output": "Two."},
    ]
    assert read(RESPONSES, input=items).messages == [{"role": "user", "content": "One.\n\nTwo."}]


def test_a_summary_that_comes_back_as_text_is_reasoning():
    items = [{"role": "assistant", "content": each} for each in ("<think>\nHm.\n</think>", "Hi.")]
    assert read(RESPONSES, input=items).messages == [
        {"role": "assistant", "content": "Hi.", "reasoning_content": "Hm."}
    ]


def test_the_reasoning_of_a_failed_reply_is_no_prefill():
    assert read(RESPONSES, input=CODEX["input"][:3]).messages[-1] == {"role": "user", "content": "Fix it."}


def test_what_is_left_out_leaves_a_note():
    assert [set(read(protocol).notes) for protocol in BODIES] == [{"dropped_block", "dropped_tool"}] * 2
    assert read(MESSAGES, messages=[said("user", text("Hi"))], tools=None).notes == ()


def test_a_removed_tool_is_not_offered_until_it_is_added_again():
    removal, addition = ({"type": kind, "tool": {"name": "Read"}} for kind in ("tool_removal", "tool_addition"))
    request = read(MESSAGES, messages=[said("user", text("Hi"), removal)])
    assert not request.functions and "Read is no longer available" in request.messages[-1]["content"]
    assert list(read(MESSAGES, messages=[said("user", removal), said("system", addition)]).functions) == ["Read"]


def test_a_compactions_summary_stands_for_what_came_before_it():
    removal = {"type": "tool_removal", "tool": {"name": "Read"}}
    compaction, failed = {"type": "compaction", "content": "We met.", "tool_changes": [removal]}, {"type": "compaction"}
    turns = [said("user", text("Old")), said("assistant", compaction, text("So.")), said("user", failed, text("New"))]
    request = read(MESSAGES, messages=turns)
    assert [each["content"].split("\n")[-1] for each in request.messages] == ["Be brief.", "We met.", "So.", "New"]
    assert not request.functions


@pytest.mark.parametrize(
    ("tools", "offered"),
    [
        ({"remove": [{"type": "namespace", "name": "notes"}, {"type": "custom", "name": "patch"}]}, ["read"]),
        ({"add": [{"definition": {"type": "function", "name": "new"}}]}, ["read", "patch", "notes__read", "new"]),
        ({"replace": [{"reference": {"type": "function", "name": "read", "namespace": "notes"}}]}, ["notes__read"]),
    ],
)
def test_a_configuration_update_changes_the_request(tools, offered):
    shape = {"type": "json_object"}
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}, "text": {"format": shape}, "tools": tools}
    request = read(RESPONSES, input=[update, said("user", text("Hi"))])
    assert (request.effort, request.response_format, list(request.functions)) == ("low", shape, offered)


def test_counting_needs_no_max_tokens():
    assert wire.read_messages({"messages": [said("user", text("Hi"))]}).messages == [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("protocol", "changes", "message"),
    [
        (MESSAGES, {"max_tokens": None}, "max_tokens is required"),
        (MESSAGES, {"messages": [said("user", {"type": "text"})]}, r"messages\[0\].content\[0\].text is required"),
        (MESSAGES, {"messages": [said("user", source("image", "😀"))]}, "source.media_type is not valid"),
        (MESSAGES, {"tools": [{"name": "Read"}]}, r"tools\[0\].input_schema is required"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id .* stores nothing"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "1"}]}, r"input\[0\].id .* stores nothing"),
        (MESSAGES, {"thread": {"type": "create"}}, "thread .* stores nothing"),
        (MESSAGES, {"compaction": {"type": "summarize"}}, "compaction cannot be used"),
        (MESSAGES, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, r"tools\[0\].type is bash_20250124"),
        *[
            (RESPONSES, {"tools": [{"type": kind}]}, f"type is {kind}")
            for kind in ("shell", "local_shell", "apply_patch")
        ],
        *[(RESPONSES, {"input": [{"type": kind}]}, f"type is {kind}") for kind in ("shell_call_output", "compaction")],
        (RESPONSES, {"instructions": "a" * 2**21}, "instructions and tools, .* put long text in input"),
        (RESPONSES, {"chat_template_kwargs": dict.fromkeys(map(str, range(1001)))}, "kwargs .* at most 1000 fields"),
        (
            RESPONSES,
            {"input": [{"type": "custom_tool_call", "call_id": "a", "name": "a", "input": "a" * 2**21}]},
            r"input\[0\] has a call of over 2097152 bytes",
        ),
        (RESPONSES, {"input": []}, "input must hold one message"),
        (RESPONSES, {"input": [{"role": "robot", "content": ""}]}, r"input\[0\].role"),
        (RESPONSES, {"tool_choice": {"type": "web_search"}}, "hosted tools cannot run here"),
        (RESPONSES, {"tools": [*CODEX["tools"], {"type": "function", "name": "notes__read"}]}, r"tools\[5\] .* second"),
    ],
)
def test_a_refusal_names_the_field(protocol, changes, message):
    with pytest.raises(RequestError, match=message):
        read(protocol, **changes)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("protocol", BODIES, ids=lambda protocol: protocol.route)
def test_a_wrong_value_anywhere_is_taken_or_refused_clearly(protocol):
    body, refused = json.loads(json.dumps(BODIES[protocol])), 0
    for holder, key in list(places(body)):
        right = holder[key]
        for holder[key] in (None, 1, "", "\ud83d", [[]], {}, {"\ud83d": 1}):
            try:
                protocol.read(body, "reasoning")
            except RequestError:
                refused += 1
        holder[key] = right
    assert refused


def reply_to(protocol, update, stream, usage=None):
    reply = protocol.read(BODIES[protocol] | {"stream": stream}, "reasoning")[1]
    reply.set_fields({"id": "chatcmpl-1", "object": "chat.completion.chunk", "timings": 1})
    data = reply.write(update) + reply.end(usage)
    if not stream:
        return json.loads(data)
    *_, delta, last = [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: ")]
    return last["response"] if protocol is RESPONSES else delta | delta["delta"]


@pytest.mark.parametrize("stream", [False, True])
def test_usage_and_unknown_fields_reach_the_client(stream):
    update = Update(0, Step((ContentDelta("Hi"), Finished("stop"))), wire.Extra({"unbraid_notes": ["n"]}), stop="END")
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 6}}
    message, response = (reply_to(protocol, update, stream, usage) for protocol in BODIES)
    assert message["usage"] == {"input_tokens": 3, "cache_read_input_tokens": 6, "output_tokens": 4}
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "END")
    assert (response["usage"]["total_tokens"], response["usage"]["input_tokens_details"]["cached_tokens"]) == (13, 6)
    assert (response["object"], response["tools"]) == ("response", CODEX["tools"])
    assert [(each["timings"], each["unbraid_notes"]) for each in (message, response)] == [(1, ["n"])] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_the_server_filtered(stream):
    update = Update(0, Step((Finished("length"),)), wire.Extra({"finish_reason": "content_filter"}))
    assert reply_to(MESSAGES, update, stream)["stop_reason"] == "refusal"
    assert reply_to(RESPONSES, update, stream)["incomplete_details"] == {"reason": "content_filter"}


@pytest.mark.parametrize(
    ("status", "given", "code"),
    [
        (502, "upstream_broke", "server_error"),
        (429, 429, "rate_limit_exceeded"),
        (400, None, "invalid_prompt"),
        (400, "context_length_exceeded", "context_length_exceeded"),
    ],
)
def test_a_failed_response_has_a_code_that_codex_understands(status, given, code):
    last = RESPONSES.read(CODEX, "reasoning")[1].error("No.", status, {"code": given}).split(b"data: ")[-1]
    assert json.loads(last)["response"]["error"] == {"code": code, "message": "No."}


def test_a_prompt_that_is_too_long_is_worded_for_claude_code():
    error = MESSAGES.error("9 tokens", 400, {"code": "context_length_exceeded"})["error"]
    assert error == {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens"}
