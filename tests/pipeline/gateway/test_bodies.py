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


@pytest.mark.parametrize(
    "fields", [{"text": "a" * 100 + "😀"}, {"text": "a" * 101, "more": "語"}, {"data": "a b" * 40, "text": "😀"}]
)
def test_long_text_is_refused_if_one_character_could_make_it_all_wide(fields):
    with pytest.raises(Failure, match="more than 100 characters, and they are not all Latin-1"):
        bodies.decoded(json.dumps(fields).encode(), 400)


@pytest.mark.parametrize("fields", [{"text": "😀" * 96}, {"text": "é " * 150}, {"url": "A" * 300, "text": "😀"}])
def test_short_text_narrow_text_and_media_are_taken(fields):
    assert bodies.decoded(json.dumps(fields).encode(), 400) == fields
