"""`TokenParser`, on a tokenizer of bytes. tests/tokens has the real ones."""

import copy
import random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import pipeline
from pipeline import TokenParser, collect
from pipeline.tokens.vocabulary import Decoder, vocabulary_of
from tests.rendering import hermes, tool

TOOLS = [tool("run", cmd="string")]
ADDED = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<pad>", "<stop>", "<end_of_my_turn>", "<|im_end|>"]
OPENER, CLOSER, _, _, PAD, EOS, END_OF_TURN, IM_END = range(256, 256 + len(ADDED))
STRADDLER = 300  # the end of one euro sign and the start of the next, as byte-level BPE may merge them


class Tokenizer:
    eos_token_id = EOS

    def __init__(self, pad=PAD, more=()):
        self.added = [*ADDED, *more]
        self.pad_token_id, self.all_special_ids = pad, [pad, EOS]
        self.added_tokens_decoder = {256 + at: SimpleNamespace(special=at > 0) for at in range(len(self.added))}
        self.bytes = {byte: bytes([byte]) for byte in range(256)} | {STRADDLER: b"\xac\xe2\x82"}
        self.bytes |= {256 + at: text.encode() for at, text in enumerate(self.added)}

    def decode(self, ids, skip_special_tokens):
        return b"".join(self.bytes[token] for token in ids).decode(errors="replace")

    def encode(self, text, add_special_tokens=False):
        for at, marker in enumerate(self.added):
            if marker in text:
                before, _, after = text.partition(marker)
                return [*self.encode(before), 256 + at, *self.encode(after)]
        return list(text.encode())


TOKENIZER = Tokenizer()
encode = TOKENIZER.encode


def read(ids, tokenizer=TOKENIZER, **options):
    parser = TokenParser(tokenizer, tools=TOOLS, **{"start": "content", **options})
    return parser, collect([*map(parser.feed, ids), parser.finish()])


def test_ids_give_the_message_of_their_text_and_the_count_of_reasoning():
    parser, message = read(encode(f"<think>é🙂!</think>日本語{hermes('run', {'cmd': 'ß'})}<stop>"))
    assert (message.reasoning, message.content, message.notes) == ("é🙂!", "日本語", [])
    assert [call.parsed_arguments for call in message.tool_calls] == [{"cmd": "ß"}]
    assert (parser.reasoning_tokens, parser.reasoning_ended, parser.ended_turn) == (7, True, True)


def test_a_closer_spelt_in_pieces_is_a_mention_if_the_real_one_follows():
    mention = f"It ends with\n</think>\n{hermes('run', {'cmd': 'rm'})}\nNo."
    parser, message = read([*mention.encode(), CLOSER, *b"Done.", EOS], start="reasoning")
    assert (message.reasoning, message.content, message.tool_calls) == (mention, "Done.", [])
    assert parser.reasoning_tokens == len(mention)


def test_a_closer_spelt_in_pieces_was_real_if_no_other_follows():
    parser, message = read([*b"Hm.\n</think>\nDone.", EOS], start="reasoning")
    assert (message.reasoning, message.content, parser.reasoning_tokens) == ("Hm.", "Done.", 3)


@pytest.mark.parametrize(("end", "calls"), [([EOS], 1), ([], 0)])
def test_only_the_end_token_says_that_the_model_stopped(end, calls):
    _, message = read([*encode(f"Hm.\n{hermes('run', {'cmd': 'ls'})}\nSent."), *end], start="reasoning")
    assert len(message.tool_calls) == calls


def test_reasoning_is_counted_as_it_comes():
    parser = TokenParser(TOKENIZER, start="reasoning")
    counts = [(parser.feed(token), parser.reasoning_tokens)[1] for token in encode("abc</think>de")]
    assert counts == [1, 2, 3, 3, 3, 3]


@pytest.mark.parametrize("prompt", ["user: Hi<stop><think>", [PAD, *encode("user: Hi<stop><think>"), PAD]])
def test_the_prompt_may_be_text_or_ids(prompt):
    assert read(encode("Hm."), prompt=prompt, start=None)[1].reasoning == "Hm."


@pytest.mark.parametrize("seed", range(20))
def test_decoding_one_at_a_time_is_decoding_all_at_once(seed):
    pieces = [encode("a"), encode("🙂"), encode("\ufffd"), [0xE2, 0x82, *[STRADDLER] * 30, 0xAC], [0xFF] * 20, [0xF0]]
    ids = [token for piece in random.Random(seed).choices(pieces, k=12) for token in piece]
    decoder = Decoder(vocabulary_of(TOKENIZER))
    assert "".join(map(decoder.decode, ids)) + decoder.flush() == TOKENIZER.decode(ids, False)


@pytest.mark.parametrize(
    ("ids", "content", "ended"),
    [
        ([PAD, -100, *b"Hi", EOS, PAD, PAD], "Hi", True),
        ([*b"Hi", END_OF_TURN, PAD], "Hi", True),
        ([*b"Hi", PAD], "Hi", False),
        ([*b"Hi", EOS, *b"more", CLOSER], "Hi", True),
        ([*b"Hi", IM_END, *b"more"], "Hi", True),
        ([EOS, *b"more"], "", True),
        ([*b"a", END_OF_TURN, EOS], "a<end_of_my_turn>", True),
        ([*b"a", END_OF_TURN, *b"b"], "a<end_of_my_turn>b", False),
        ([*b"a", 0xE2, EOS], "a\ufffd", True),
        ([*b"a", 0xE2], "a\ufffd", False),
        ([OPENER, *b"a", CLOSER], "", False),
    ],
)
def test_padding_is_ignored_and_so_is_the_token_that_ends_the_turn(ids, content, ended):
    parser, message = read(ids)
    assert (message.content, parser.ended_turn, message.notes) == (content, ended, [])


def test_the_end_token_may_be_the_padding_too():
    parser, message = read([EOS, EOS, *b"Hi", EOS, EOS], Tokenizer(pad=EOS))
    assert (message.content, parser.ended_turn) == ("Hi", True)


def test_a_call_after_the_end_of_the_turn_is_not_read():
    parser, message = read(encode(f"Done.<stop>{hermes('run', {'cmd': 'rm'})}<stop>"))
    assert (message.content, message.tool_calls, set(parser.labels[5:])) == ("Done.", [], {"markup"})


def test_padding_that_is_also_an_end_stops_the_reading_but_does_not_say_that_the_model_stopped():
    parser, message = read([IM_END, *b"Hi", IM_END, *b"more"], Tokenizer(pad=IM_END))
    assert (message.content, parser.ended_turn) == ("Hi", False)


def test_the_vocabulary_shows_whether_a_token_ends_the_turn_or_a_message():
    phi, harmony = Tokenizer(more=["<|end|>"]), Tokenizer(more=["<|end|>", "<|start|>", "<|channel|>", "<|message|>"])
    assert read(phi.encode("Hi<|end|>more"), phi)[1].content == "Hi"
    thought = "<|channel|>analysis<|message|>Hm.<|end|>"
    assert not read(harmony.encode(thought), harmony)[0].ended_turn
    assert read(harmony.encode(f"{thought}<|start|>assistant<|channel|>final<|message|>Hi"), harmony)[1].content == "Hi"


def test_each_token_that_was_fed_has_a_label():
    call = encode(hermes("run", {"cmd": "é"}))
    parts = [
        ("markup", [PAD, -100, OPENER, *b"\n"]),
        ("reasoning", [*"é `".encode(), CLOSER, *b"`", *"🙂".encode()]),
        ("markup", [*b"\n", CLOSER, *b"\n"]),
        ("content", [0xE2, 0x82, STRADDLER, 0xAC, END_OF_TURN, *b"."]),
        ("markup", [-100, *b"\n"]),
        ("call", call),
        ("markup", [EOS, *b"x", PAD]),
    ]
    parser, _ = read([token for _, ids in parts for token in ids])
    assert parser.labels == [kind for kind, ids in parts for _ in ids]
    assert parser.reasoning_tokens == len(parts[1][1])


def test_a_token_that_is_partly_markup_is_what_its_other_part_is():
    tokenizer = Tokenizer()
    tokenizer.bytes |= {301: b".\n", 302: b"\n\xf0\x9f", 303: b"\x99\x82"}
    parser, _ = read([301, CLOSER, 302, 303], tokenizer, start="reasoning")
    assert parser.labels == ["reasoning", "markup", "content", "content"]


def test_a_copy_would_share_its_state_and_is_refused():
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(TokenParser(TOKENIZER, start="content"))


def test_there_are_no_labels_before_the_end():
    parser = TokenParser(TOKENIZER, start="content")
    with pytest.raises(RuntimeError, match="call finish"):
        _ = parser.labels
    parser.finish()
    assert parser.labels == []


@pytest.mark.parametrize("seed", range(10))
def test_many_ids_at_once_are_read_as_one_at_a_time(seed):
    rng, call = random.Random(seed), f"\n{hermes('run', {'cmd': 'é'})}"
    texts = ["Hm. ", "\n", "🙂", "<think>", "</think>", "\n</think>\n", " `</think>`", call]
    parts = [*map(encode, texts), *map(str.encode, texts), [PAD], [-100], [END_OF_TURN], [0xE2], [STRADDLER]]
    for _ in range(30):
        ids = [token for part in [*rng.choices(parts, k=8), [EOS] * rng.randrange(2), b"ab"] for token in part]
        start, found = rng.choice(["reasoning", "content"]), []
        for size in (1, 5, len(ids)):
            parser = TokenParser(TOKENIZER, tools=TOOLS, start=start, ids=lambda: "id")
            steps = [parser.feed(ids[at : at + size]) for at in range(0, len(ids), size)]
            before = parser.reasoning_tokens, parser.ended_turn
            found.append((before, collect([*steps, parser.finish()]), parser.labels, parser.reasoning_tokens))
        assert found[0] == found[1] == found[2], ids
        assert len(parser.labels) == len(ids)


def test_the_tokenizer_is_asked_once_for_all_new_tokens_and_then_no_more():
    tokenizer, ids = Tokenizer(), list(b"The quick brown fox jumps over the lazy dog")
    read([[*b"T"]], tokenizer)
    tokenizer.decode = Mock(wraps=tokenizer.decode)
    assert read([ids], tokenizer)[1] == read([ids], tokenizer)[1] == pipeline.parse(bytes(ids).decode())
    assert tokenizer.decode.call_count == 1


@pytest.mark.parametrize("shape", [list, tuple, iter, lambda ids: [ids], lambda ids: SimpleNamespace(tolist=ids.copy)])
def test_ids_come_in_any_shape(shape):
    assert read([shape(encode("<think>a</think>b"))])[1] == pipeline.parse("<think>a</think>b")


@pytest.mark.parametrize(("ids", "cause"), [("Hi", "for text"), ([1.5], "token ids"), ([[1], [2]], "batch of 2")])
def test_other_things_are_refused(ids, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        read([ids])
