"""A huge body is decoded in pieces, and must read as it would in one."""

import json
import random

import pytest

from pipeline.gateway import bodies
from pipeline.gateway.failure import Failure

ROOM = 2**25
PIECES = ["a", "word ", "\\", '"', "\n", "é", "語", "😀", "\\u0041", "\x00", ",[{"]


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(bodies, "HUGE", 0)
    monkeypatch.setattr(bodies, "_SLICE", 7)


@pytest.mark.parametrize("escaped", [False, True])
def test_strings_are_cut_in_no_character_and_no_escape(escaped):
    rng = random.Random(3)
    for _ in range(300):
        pieces = rng.sample([*PIECES, *["\ud83d", "\ude00"] * escaped], rng.randint(1, 3))
        text, key = ("".join(rng.choices(pieces, k=rng.randint(0, 200))) for _ in range(2))
        body = json.dumps({key: [text, 1.5, {"0": None, "": ["1", ""]}]}, ensure_ascii=escaped).encode()
        assert bodies.decoded(body, ROOM) == json.loads(body)


def test_the_last_of_a_repeated_key_wins():
    assert bodies.decoded(b'{"a": "x", "b": 1, "\\u0061": "y"}', ROOM) == {"a": "y", "b": 1}


@pytest.mark.parametrize(
    "body",
    [b'["a', b'["a" "b"]', b'["a\\x"]', b'["a\nb"]', b'["%b"]' % (b"\x80" * 200), b'["a"]\\', b"[NaN]", b"[" * 5000],
    ids=lambda body: repr(body[:12]),
)
def test_what_is_no_json_is_refused(body):
    with pytest.raises(Failure, match="not JSON"):
        bodies.decoded(body, ROOM)


DATA = "A" * 300


def beside_emoji(block, name="messages"):
    return {name: [{"content": [block, {"text": "😀"}]}]}


@pytest.fixture
def whole_names(monkeypatch):
    monkeypatch.setattr(bodies, "_SLICE", 64)


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "a" * 97},
        {"text": "a" * 60, "more": "語" * 60},
        {"data": DATA, "text": "😀"},
        {DATA + "😀": 1},
        beside_emoji({"type": "tool_use", "input": {"data": DATA}}),
        beside_emoji({"type": "tool_use", "input": {"source": {"type": "base64", "data": DATA}}}),
        beside_emoji({"type": "document", "source": {"data": DATA, "type": "text"}}),
        beside_emoji({"image_url": {"url": DATA + "😀"}}),
    ],
)
def test_long_text_is_refused_wherever_it_stands(whole_names, fields):
    with pytest.raises(Failure, match="over 100 characters beside its media"):
        bodies.decoded(json.dumps(fields).encode(), 600)


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "😀" * 96},
        beside_emoji({"type": "image_url", "image_url": {"url": DATA}}),
        beside_emoji({"type": "input_audio", "input_audio": {"data": DATA}}),
        beside_emoji({"type": "file", "file": {"file_data": DATA}}),
        beside_emoji({"type": "tool_result", "content": [{"source": {"type": "base64", "data": DATA}}]}),
        beside_emoji({"type": "input_image", "image_url": DATA}, "input"),
        {"input": [{"output": [{"image_url": DATA}]}], "instructions": "😀"},
    ],
)
def test_short_text_and_media_are_taken(whole_names, fields):
    assert bodies.decoded(json.dumps(fields).encode(), 600) == fields
