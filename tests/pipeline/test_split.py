"""`split_chunks` and `split_completion`, on dicts and on the objects of the real SDK."""

import copy
import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import stages
from pipeline import DEFAULT_GRAPH, LimitError, Limits, UnfinishedError, split_chunks, split_completion
from tests.rendering import tool, xml

OPTIONS = {"tools": [tool("run", cmd="string")], "start": "reasoning"}
CALL = xml("run", {"cmd": "ls"})
TEXT = f"Maybe {xml('run', {'cmd': 'rm'})} or not.</think>Sure.{CALL}"
HEAD = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "odd": {"a": [1]}}
USAGE = {**HEAD, "choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}}
SERVER_CALL = {"id": "theirs", "type": "function", "function": {"name": "run", "arguments": '{"cmd": "ls"}'}, "sig": 1}


def chunk(reason=None, index=0, **delta):
    return {**HEAD, "choices": [{"index": index, "delta": delta, "finish_reason": reason, "logprobs": None}]}


def raw(text, reason="stop", index=0, size=5):
    pieces = [chunk(index=index, content=text[at : at + size]) for at in range(0, len(text), size)]
    return [chunk(index=index, role="assistant"), *pieces, *([chunk(reason, index)] if reason else [])]


def joined(chunks):
    """What the SDK's own accumulator makes of them."""
    state = ChatCompletionStreamState()
    for each in chunks:
        state.handle_chunk(ChatCompletionChunk.construct(**each) if isinstance(each, dict) else each)
    return state.current_completion_snapshot


def parts(choice):
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()]
    return getattr(choice.message, "reasoning", None), choice.message.content, calls, choice.finish_reason


EXPECTED = (TEXT.partition("</think>")[0], "Sure.", [("run", {"cmd": "ls"})], "tool_calls")


@pytest.mark.parametrize("arguments", ["whole", "live"])
@pytest.mark.parametrize("size", [3, 999])
@pytest.mark.parametrize("kind", [dict, ChatCompletionChunk.construct])
def test_each_chunk_comes_back_split_and_of_its_own_kind(kind, size, arguments):
    chunks = [kind(**each) for each in [*raw(TEXT, size=size), USAGE]]
    before = copy.deepcopy(chunks)
    split = list(split_chunks(chunks, arguments=arguments, **OPTIONS))
    assert [type(each) for each in split] == [type(each) for each in chunks]
    assert chunks == before
    whole = joined(split)
    assert parts(whole.choices[0]) == EXPECTED
    assert (whole.id, whole.odd, whole.usage.total_tokens) == ("chatcmpl-1", {"a": [1]}, 3)


def test_unknown_fields_stay_on_their_chunk_while_its_text_is_held():
    held = chunk(content="</th", refusal=None, mood="calm")
    held["choices"][0]["token_ids"] = [7]
    first = next(split_chunks([held], **OPTIONS))
    assert first == {**HEAD, "choices": [{**held["choices"][0], "delta": {"refusal": None, "mood": "calm"}}]}


def test_choices_are_split_apart():
    first, second = raw(TEXT), raw("Hm.</think>No.", "length", index=1)
    mixed = [each for pair in zip(first, second, strict=False) for each in pair] + first[len(second) :]
    split = list(split_chunks(mixed, **OPTIONS))
    own = [[each["choices"][0] for each in split if each["choices"][0]["index"] == index] for index in (0, 1)]
    assert ["".join(each["delta"].get("content", "") for each in choice) for choice in own] == ["Sure.", "No."]
    assert [choice[-1]["finish_reason"] for choice in own] == ["tool_calls", "length"]


def test_what_the_server_parsed_is_passed_on():
    chunks = [
        chunk(role="assistant", reasoning_content="A </think> tag."),
        chunk(content="Sure."),
        chunk("tool_calls", tool_calls=[{"index": 0, **SERVER_CALL}]),
    ]
    [choice] = joined(split_chunks(chunks, **OPTIONS)).choices
    assert parts(choice) == ("A </think> tag.", *EXPECTED[1:])
    assert (choice.message.tool_calls[0].id, choice.message.tool_calls[0].sig) == ("theirs", 1)


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_a_cut_call_is_a_note_and_the_reason_is_kept(reason):
    [last] = list(split_chunks(raw("</think>" + CALL[:-40], reason), **OPTIONS))[-1]["choices"]
    assert (last["finish_reason"], last["delta"].get("tool_calls")) == (reason, None)
    assert [note["kind"] for note in last["notes"]] == ["cut_off_call"]


def broken(chunks):
    yield from chunks
    raise ConnectionError


@pytest.mark.parametrize(
    ("source", "error"),
    [
        (list, UnfinishedError),
        (lambda chunks: [*chunks, chunk("abort")], UnfinishedError),
        (lambda chunks: [*chunks, {"error": {"message": "out of memory"}}], UnfinishedError),
        (broken, ConnectionError),
    ],
)
def test_a_stream_that_fails_gives_its_held_text_and_no_call(source, error):
    split = []
    with pytest.raises(error):
        for each in split_chunks(source(raw("I could " + CALL, None)), **OPTIONS):
            split.append(each)
    assert parts(joined(split).choices[0]) == ("I could " + CALL, None, [], None)


@pytest.mark.parametrize("arguments", ["whole", "live"])
@pytest.mark.parametrize(
    "held",
    [raw("</think>" + CALL[:-12], None) + raw(CALL[-12:], None)[1:], [chunk(tool_calls=[{"index": 0, **SERVER_CALL}])]],
)
def test_a_call_that_was_held_when_the_stream_failed_is_in_a_note(held, arguments):
    split = []
    with pytest.raises(ConnectionError):
        split.extend(split_chunks(broken(held), arguments=arguments, **OPTIONS))
    sent = "".join(call.function.arguments for call in joined(split).choices[0].message.tool_calls or ())
    notes = [note for each in split for note in each["choices"][0].get("notes", ())]
    if not sent.endswith("}"):  # a live call may have been whole before the stream failed
        assert [(note["kind"], note["calls"][0]["arguments"]) for note in notes] == [("withheld_call", '{"cmd": "ls"}')]
    assert arguments == "live" or not sent


def test_a_call_that_the_server_closed_at_the_limit_is_a_note():
    calls = [SERVER_CALL | {"id": id} for id in "ab"]
    streamed = split_chunks([chunk("length", tool_calls=[call | {"index": 0} for call in calls])], **OPTIONS)
    whole = split_completion(completion({"tool_calls": calls}, reason="length"), **OPTIONS)
    for [choice] in (next(streamed)["choices"], whole["choices"]):
        assert [call["id"] for call in (choice.get("delta") or choice["message"])["tool_calls"]] == ["a"]
        assert [(note["kind"], note["failed"], note["tool"]) for note in choice["notes"]] == [
            ("cut_off_call", True, "run")
        ]


def test_a_servers_call_after_one_that_failed_is_withheld():
    bad = {"id": "bad", "function": {"name": "run", "arguments": '{"cmd": "c'}}
    [choice] = split_completion(completion({"tool_calls": [bad, SERVER_CALL]}), **OPTIONS)["choices"]
    assert "tool_calls" not in choice["message"]
    assert [note["kind"] for note in choice["notes"]] == ["malformed_call", "withheld_call"]


@pytest.mark.parametrize("chunks", [[], [*raw("a"), chunk(index=1, content="b")], [*raw("a"), chunk(content="b")]])
def test_a_reply_with_no_proper_end_is_an_error(chunks):
    with pytest.raises(UnfinishedError):
        list(split_chunks(chunks, **OPTIONS))


def test_a_limit_is_raised_as_itself():
    with pytest.raises(LimitError):
        list(split_chunks(raw("</think>" + CALL), limits=Limits(held=20), **OPTIONS))


class Budget:
    def __init__(self, options):
        pass

    def feed(self, item):
        return [item, stages.Finish("length")] if isinstance(item, stages.ReasoningDelta) else [item]


def test_a_stage_that_ends_the_stream_closes_the_source():
    source = (each for each in raw("Wait. " * 9))
    split = list(split_chunks(source, graph=DEFAULT_GRAPH.after(stages.Reasoning, Budget), **OPTIONS))
    assert (parts(joined(split).choices[0]), len(split), list(source)) == (("Wait.", None, [], "length"), 2, [])


class Stream:
    """As the SDK's async stream, which has `close` and no `aclose`."""

    def __init__(self, chunks):
        self.chunks, self.closed = iter(chunks), False

    def __aiter__(self):
        return self

    async def __anext__(self):
        for each in self.chunks:
            return each
        raise StopAsyncIteration

    async def close(self):
        self.closed = True


async def test_an_async_stream_is_split_and_closed():
    stream = Stream(raw(TEXT))
    assert parts(joined([each async for each in split_chunks(stream, **OPTIONS)]).choices[0]) == EXPECTED
    assert stream.closed
    with pytest.raises(UnfinishedError):
        [each async for each in split_chunks(Stream(raw(TEXT, None)), **OPTIONS)]


async def test_a_stream_that_is_both_plain_and_async_is_split_either_way():
    class Both(Stream):
        def __iter__(self):
            return self.chunks

        def close(self):
            self.closed = True

    plain, asynchronous = Both(raw(TEXT)), Both(raw(TEXT))
    for split in (list(split_chunks(plain, **OPTIONS)), [each async for each in split_chunks(asynchronous, **OPTIONS)]):
        assert parts(joined(split).choices[0]) == EXPECTED
    assert plain.closed and asynchronous.closed


def test_leaving_early_closes_the_stream():
    source = (each for each in raw(TEXT))
    split = split_chunks(source, **OPTIONS)
    next(split)
    split.close()
    assert list(source) == []


def completion(*messages, reason="stop"):
    choices = [{"index": index, "message": each, "finish_reason": reason} for index, each in enumerate(messages)]
    return {**USAGE, "object": "chat.completion", "choices": choices}


@pytest.mark.parametrize("kind", [dict, ChatCompletion.construct])
def test_a_completion_is_split_choice_by_choice(kind):
    parsed = {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": [SERVER_CALL]}
    given = kind(**completion({"role": "assistant", "content": TEXT, "mood": "calm"}, parsed))
    split = split_completion(given, tools=OPTIONS["tools"])
    assert type(split) is type(given)
    whole = ChatCompletion.construct(**split) if kind is dict else split
    assert parts(whole.choices[0]) == EXPECTED
    assert [note["kind"] for note in whole.choices[0].notes] == ["quoted_call"]
    assert (whole.choices[0].message.mood, whole.usage.total_tokens) == ("calm", 3)
    assert whole.choices[1].message.to_dict() == parsed


@pytest.mark.parametrize(
    ("misuse", "error", "cause"),
    [
        (lambda: split_chunks([]), TypeError, "where it starts"),
        (lambda: split_chunks(completion({}), **OPTIONS), TypeError, "split_completion"),
        (lambda: list(split_chunks(["data: {}"], **OPTIONS)), TypeError, "decode it first"),
        (lambda: list(split_chunks([{"choices": [{"text": "a"}]}], **OPTIONS)), TypeError, "chat completion"),
        (lambda: split_completion(chunk("stop", content="a")), TypeError, "split_chunks"),
        (lambda: split_completion(completion({"content": "a"}, reason=None)), UnfinishedError, "no finish reason"),
    ],
)
def test_misuse_names_its_cause(misuse, error, cause):
    with pytest.raises(error, match=cause):
        misuse()


class Mark(stages.Event, frozen=True):
    word: str


class Adding:
    """Adds an event of its own, and a whole call, after the first fragment of a live call."""

    def __init__(self, options):
        pass

    def feed(self, item):
        begins = isinstance(item, stages.CallDelta) and item.name
        return [item, Mark("here"), stages.ToolCall(9, "added", "log", "{}")] if begins else [item]


def test_what_a_stage_adds_inside_a_live_call_is_kept_and_leaves_that_call_whole():
    graph = DEFAULT_GRAPH.after(stages.ToolCalls, Adding)
    chunks = list(split_chunks(raw(TEXT), **OPTIONS, graph=graph, arguments="live"))
    assert parts(joined(chunks).choices[0])[2] == [("run", {"cmd": "ls"}), ("log", {})]
    events = [event for each in chunks for event in each["choices"][0].get("events", ())]
    assert events == [{"event": "Mark", "word": "here"}]


def test_a_completion_keeps_a_stages_own_events():
    class Marking(Adding):
        def feed(self, item):
            return [Mark("end"), item] if isinstance(item, stages.Finish) else [item]

    completion = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    [choice] = split_completion(completion, graph=DEFAULT_GRAPH.after(stages.Content, Marking), start=None)["choices"]
    assert (choice["message"]["content"], choice["events"]) == ("Hi", [{"event": "Mark", "word": "end"}])


def test_a_servers_call_with_no_id_gets_one_from_the_ids_option():
    chunks = [chunk(tool_calls=[{**SERVER_CALL, "index": 0, "id": None}]), chunk("tool_calls")]
    *_, last = split_chunks(chunks, **OPTIONS, ids=lambda: "ours")
    assert last["choices"][0]["delta"]["tool_calls"][0]["id"] == "ours"


async def test_an_async_stream_may_have_a_plain_close():
    class Stream:
        closed = False

        async def __aiter__(self):
            yield chunk("stop", content="Hi")

        def close(self):
            self.closed = True

    stream = Stream()
    assert len([each async for each in split_chunks(stream, start="content")]) == 1 and stream.closed


def test_a_live_call_that_is_sent_again_is_reported_as_aborted():
    text = '</think><tool_call>{"name": "run", "arguments": {"cmd": "rm", "cmd": "ls"}}</tool_call>'
    chunks = list(split_chunks(raw(text), **OPTIONS, arguments="live"))
    calls = joined(chunks).choices[0].message.tool_calls
    assert [call.function.arguments for call in calls] == ['{"cmd": "rm"', '{"cmd": "ls"}']
    events = [event for each in chunks for event in each["choices"][0].get("events", ())]
    assert events == [{"event": "CallAborted", "index": 0}]
