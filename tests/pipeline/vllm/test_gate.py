"""The parts of the plugin that need no vLLM."""

import logging
import random
import re
import sys
from functools import partial
from types import SimpleNamespace

import pytest

import pipeline.vllm
from pipeline.tokens.vocabulary import Vocabulary
from pipeline.vllm.gate import Gate
from pipeline.vllm.pieces import Pieces
from pipeline.vllm.prompt import EnginePrompt
from stages import Token

ADDED = ("<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>")
TURN = "<|im_start|>user\nIs it <think> or </think>?<|im_end|>\n<|im_start|>assistant\n"
DRAFT = "<tool_call>\n<function=f>\n<parameter=a>\n</think>\n</parameter>\n</function>\n</tool_call>"


class Tokenizer:
    """Bytes, and six special tokens."""

    all_special_ids, eos_token_id = range(256, 262), 257

    def __init__(self):
        self.decoded = 0

    def encode(self, text, **_):
        parts = re.split(f"({'|'.join(map(re.escape, ADDED))})", text)
        return [token for part in parts for token in ([256 + ADDED.index(part)] if part in ADDED else part.encode())]

    def decode(self, ids, **_):
        self.decoded += len(ids)
        return b"".join(bytes([i]) if i < 256 else ADDED[i - 256].encode() for i in ids).decode(errors="replace")


TOKENIZER = Tokenizer()
VOCABULARY, encode = Vocabulary(TOKENIZER), TOKENIZER.encode


def spelt(text):
    return list(text.encode())


@pytest.mark.parametrize(
    ("ending", "place"),
    [
        ("", "fresh"),
        ("<think>\n", "reasoning"),
        ("<think>\n\n</think>\n\n", "answer"),
        ("<think></think>", "answer"),
        ("<think>\nThe client began this, with a <tool_call> and a `</think>` in it", "reasoning"),
        ("<think>\nHm.\n</think>\n\nThe client began this", "answer"),
        ("The client began this", "answer"),
        ("<think>\nHm.\n</think>\n\nHi.<|im_end|>\n" + TURN, "fresh"),
        ("é" * 2000 + "<|im_end|>\n" + TURN + "<think>\n", "reasoning"),
    ],
    ids=lambda value: value[-30:],
)
def test_where_a_prompt_leaves_the_model(ending, place):
    assert EnginePrompt(TOKENIZER, encode(TURN + ending)).place == place


def opens_after(output, ending="<think>\n", tokenizer=TOKENIZER):
    """How many tokens of the output it takes to open the gate, if any do."""
    prompt = encode(TURN + ending)
    gate, ids = Gate(EnginePrompt(tokenizer, prompt), ["f"]), prompt + output
    return next(
        (end + 1 - len(prompt) for end in range(len(prompt), len(ids)) if gate.is_open(ids[: end + 1], end)), None
    )


@pytest.mark.parametrize("closer", ["\n</think>", "</think>", " </think>\n"])
@pytest.mark.parametrize(
    "doubt",
    [
        spelt("\n</think>\nAnd"),
        *map(
            encode, ["", "`</think>`", "The </think> tag, so", "`a</think>b`", "\n```\n</think>\n```\n", f"\n{DRAFT}\n"]
        ),
    ],
    ids=["pieces", "none", "quoted", "sentence", "code span", "fence", "value"],
)
def test_the_gate_opens_at_the_real_closer_and_at_no_doubtful_one(doubt, closer):
    thought = encode("Hm. ") + doubt + encode(f" Done.{closer}")
    assert opens_after(thought + encode("Hello.")) == len(thought)


def test_the_gate_never_opens_in_the_middle_of_an_answer():
    assert opens_after(encode('{"a": 1}'), ending="") is None
    assert opens_after(encode('Hm. </think>{"a": "</think>"}')) is None


def test_an_empty_think_block_opens_the_gate_at_its_closer():
    assert opens_after(encode("\n</think>Hello")) == 2
    assert opens_after(encode("<think></think>Hello"), ending="") == 2


def test_output_past_a_limit_does_not_raise_in_the_engine(monkeypatch):
    monkeypatch.setattr("pipeline.vllm.gate.Parser", partial(pipeline.Parser, limits=pipeline.Limits(held=50)))
    call = '<tool_call>{"name": "f", "arguments": {"a": "' + "x" * 500 + '"}}</tool_call>'
    assert opens_after(encode(f"So:\n{call}\nNo.\n</think>Hello")) is None


def test_a_draft_that_is_nested_too_deeply_is_only_text():
    deep = '<tool_call>{"name": "f", "arguments": {"a": ' + "[" * 300 + "]" * 300 + "}}</tool_call>"
    reasoning = encode(f"So:\n{deep}\nNo.\n</think>")
    assert opens_after(reasoning + encode("Hello")) == len(reasoning)


def test_a_prompt_that_closed_the_block_opens_the_gate_at_once():
    assert opens_after([32], "<think>\n\n</think>\n\n") == 1


@pytest.mark.parametrize("seed", range(15))
def test_drafts_that_are_taken_back_leave_no_trace(seed):
    rng = random.Random(seed)
    pieces = ["Hm. ", "x" * 20, "\n", " `</think>`", " “</think>”", " `", "<tool_call>", "é", "</think>", "</think>"]

    def some(count):
        return [token for piece in rng.choices(pieces, k=count) for token in rng.choice((encode, spelt))(piece)]

    ending, lead = rng.choice([("<think>\n", ""), ("", "<think>"), ("", "\n")])
    prompt, output = encode(TURN + ending), encode(lead) + some(6)
    gate, done = Gate(EnginePrompt(TOKENIZER, prompt), ["f"]), 0
    while done < len(output):
        size = rng.randint(1, 4)
        for new in (some(1)[:9], output[done : done + size]):
            end = opens_after(output[:done] + new, ending) or sys.maxsize
            for length in range(len(new), 0, -1):  # as the engine looks for the token that ended it
                assert gate.is_open(prompt + output[:done] + new[:length], len(prompt) + done) == (done + length >= end)
        done += size


def test_each_token_is_decoded_a_bounded_number_of_times():
    tokenizer, output = Tokenizer(), encode(("Hm. " * 20 + " `</think>` ") * 40)
    assert opens_after(output, tokenizer=tokenizer) is None
    assert tokenizer.decoded < 5 * len(output)


@pytest.mark.parametrize("lag", [0, 1, 5, 30])
@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize("lead", ["", " "], ids=["same text", "vLLM adds a space"])
def test_only_real_markers_come_as_tokens_however_the_text_lags(lead, size, lag):
    ids = spelt("é</think>") + encode("</think>é") + spelt("</think>") + encode("<tool_call>end<|im_end|>")
    cutter, pieces, given = Pieces(VOCABULARY), [], 0
    for start in range(0, len(ids), size):
        is_last = start + size >= len(ids)
        text = lead + VOCABULARY.decode(ids[: start + size]).removesuffix("<|im_end|>").rstrip("\ufffd")
        upto = len(text) if is_last else max(len(text) - lag, given)
        pieces += cutter.cut(text[given:upto], ids[start : start + size], is_last)
        given = upto
    shown = "".join(f"[{piece}]" if type(piece) is Token else piece for piece in pieces)
    assert shown == lead + "é</think>[</think>]é</think>[<tool_call>]end"


def test_a_stop_string_may_cut_a_marker():
    assert Pieces(VOCABULARY).cut("a</th", encode("a</think>"), is_last=True) == ["a", "</th"]


def test_a_vllm_of_another_shape_is_left_to_start(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__version__="9.0.0"))
    with caplog.at_level(logging.WARNING):
        pipeline.vllm.register.__wrapped__()
    assert "tested with vLLM 0.33" in caplog.text
