"""The parts of the plugin that need no vLLM."""

import random
import re
import subprocess
import sys

import pytest

import pipeline
from pipeline import grammar
from pipeline.vllm.formats import forced_dialect
from pipeline.vllm.gate import Gate
from pipeline.vllm.tokens import Tokens
from stages.dialects import AUTO, DIALECTS
from tests.pipeline.grammar.engine import acceptor, hermes, tool, xml

ADDED = ("<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>")
TURN = "<|im_start|>user\nIs it <think> or </think>?<|im_end|>\n<|im_start|>assistant\n"


class Tokenizer:
    """Bytes, and five special tokens."""

    all_special_ids, eos_token_id = range(256, 261), 257

    def __init__(self):
        self.decoded = 0

    def encode(self, text):
        parts = re.split(f"({'|'.join(map(re.escape, ADDED))})", text)
        return [token for part in parts for token in ([256 + ADDED.index(part)] if part in ADDED else part.encode())]

    def decode(self, ids, skip_special_tokens):
        self.decoded += len(ids)
        return b"".join(bytes([i]) if i < 256 else ADDED[i - 256].encode() for i in ids).decode(errors="replace")


TOKENS = Tokens(Tokenizer(), AUTO)
encode = TOKENS.tokenizer.encode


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
    ],
)
def test_where_a_prompt_leaves_the_model(ending, place):
    assert TOKENS.place_after(encode(TURN + ending)) == place


def has_ended(output, start):
    parser = pipeline.Parser(tools=[tool()], start=start)
    parser.feed(TOKENS.text(output).rstrip("\ufffd"))
    return parser.reasoning_ended


@pytest.mark.parametrize("seed", range(150))
def test_the_gate_follows_the_parser_while_drafts_are_taken_back(seed):
    rng = random.Random(seed)
    pieces = ["Hm. ", "x" * 40, "\n", " `</think>`", " “</think>”", " `", "<tool_call>", xml("f", {}), "é", "</think>"]

    def some(count):
        return [token for piece in rng.choices(pieces, k=count) for token in rng.choice((encode, str.encode))(piece)]

    ending, lead = rng.choice([("<think>\n", ""), ("", "<think>"), ("", "\n")])
    prompt, output, start = encode(TURN + ending), encode(lead) + some(6), "reasoning" if ending else "content"
    gate, done = Gate(TOKENS, prompt), 0
    while done < len(output):
        size = rng.randint(1, 4)
        for new in (some(1)[:9], output[done : done + size]):
            for length in range(len(new), 0, -1):  # as the engine looks for the token that ended it
                so_far = output[:done] + new[:length]
                assert gate.has_ended(prompt + so_far, len(prompt) + done) == has_ended(so_far, start)
        done += size


def test_a_prompt_that_closed_the_block_opens_the_gate_at_once():
    prompt = encode(TURN + "<think>\n\n</think>\n\n")
    assert Gate(TOKENS, prompt).has_ended([*prompt, 32], len(prompt))


def test_each_token_is_decoded_a_bounded_number_of_times():
    tokens, prompt = Tokens(Tokenizer(), AUTO), encode(TURN + "<think>\n")
    ids, gate = prompt + encode(("Hm. " * 20 + " `</think>` ") * 40), Gate(tokens, prompt)
    assert not any(gate.has_ended(ids[: end + 1], end) for end in range(len(prompt), len(ids)))
    assert tokens.tokenizer.decoded < 50 * len(ids)


def test_a_call_is_forced_as_the_prompt_shows_one():
    calls = {"xml": xml("f", {}), "json": hermes("f", {}), "seed": xml("f", {}, wrapper="seed:tool_call")}

    def forced(prompt, served=AUTO):
        accepts = acceptor(grammar.gbnf([tool()], dialect=forced_dialect(served, prompt, False), start="content"))
        return [name for name, call in calls.items() if accepts(call)]

    for name, call in calls.items():
        assert forced(f"Use <tool_call></tool_call> tags:\n{call}\nUser: {calls['xml']} {calls['json']}") == [name]
    assert forced("No example.") == ["xml"]
    assert forced(calls["xml"], DIALECTS["hermes"]) == ["json"]


def test_the_entry_point_is_all_that_loads_without_vllm():
    code = "import sys, pipeline, pipeline.vllm as v; assert callable(v.register) and 'vllm' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
