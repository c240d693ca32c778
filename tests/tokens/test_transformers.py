"""`TokenParser` with real tokenizers and a real model. Run it with tests/tokens/run."""

import os
import random
import runpy
import sys
from pathlib import Path

import pytest

import pipeline
from pipeline.tokens.vocabulary import Decoder, vocabulary_of
from tests.rendering import hermes, tool

pytestmark = pytest.mark.transformers

GRANITE = os.environ.get("UNBRAID_GRANITE", "ibm-granite/granite-4.0-350m")
EXAMPLE = Path(__file__).parents[2] / "docs/examples/generate.py"
TOOLS = [tool("run", cmd="string")]


def load(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def read(tokenizer, ids, **options):
    parser = pipeline.TokenParser(tokenizer, tools=TOOLS, **options)
    return parser, pipeline.collect([*map(parser.feed, ids), parser.finish()])


@pytest.mark.parametrize("name", [GRANITE, "HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/xlm-roberta-base"])
def test_decoding_one_at_a_time_is_decoding_all_at_once(name):
    tokenizer, rng = load(name), random.Random(0)
    vocabulary = vocabulary_of(tokenizer)
    for _ in range(200):
        text = "".join(rng.choices(["a", " ", " .", "\n", "é", "日本語", "👩‍👩‍👧", "\ufffd", "𠜎"], k=30))
        ids = tokenizer.encode(text, add_special_tokens=False) + [rng.randrange(100, 260) for _ in range(20)]
        decoder, whole = Decoder(vocabulary), tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        assert "".join(map(decoder.decode, ids)) + decoder.flush() == vocabulary.decode(ids) == whole


@pytest.mark.parametrize("tensors", ["pt", "np"])
def test_each_row_of_a_padded_batch(tensors):
    tokenizer, reasoning = load(GRANITE), "I should list 日本語 files first."
    texts = [f"<think>{reasoning}</think>{hermes('run', {'cmd': 'ls 🙂'})}", "Hi."]
    rows = tokenizer([text + tokenizer.eos_token for text in texts], padding=True, return_tensors=tensors).input_ids
    (parser, first), (_, second) = (read(tokenizer, row, start="content") for row in rows)
    assert (first.reasoning, first.content, first.tool_calls[0].parsed_arguments) == (reasoning, "", {"cmd": "ls 🙂"})
    assert (parser.reasoning_tokens, second.content) == (len(tokenizer.encode(reasoning)), "Hi.")


def test_a_closer_spelt_in_pieces_is_a_mention_if_the_real_one_follows():
    tokenizer = load(GRANITE)
    pieces = ["It ends with\n<", "/think>\n" + hermes("run", {"cmd": "rm"}) + "\nNo.", "</think>", "Done."]
    _, message = read(tokenizer, map(tokenizer.encode, pieces), start="reasoning")
    assert (message.reasoning, message.content, message.tool_calls) == ("".join(pieces[:2]), "Done.", [])


def test_the_example_calls_its_tool_and_then_answers(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["generate.py", GRANITE])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    call, answer = capsys.readouterr().out.strip().split("\n", 1)
    assert call == "get_weather {'city': 'Oslo'}"
    assert "sunny" in answer
    assert "<" not in answer


@pytest.mark.parametrize("is_named", [False, True])
def test_the_dialect_is_learnt_from_a_template_that_no_family_has(tmp_path, is_named):
    heron, tokenizer = (Path(__file__).parents[1] / "learning/templates/heron.jinja").read_text("utf-8"), load(GRANITE)
    tokenizer.add_tokens(["<mull>", "</mull>", "<summon>", "</summon>", "<|hn:me|>", "<|hn:over|>"], True)
    tokenizer.chat_template = {"default": tokenizer.chat_template, "tool_use": heron} if is_named else heron
    tokenizer.save_pretrained(tmp_path)
    tokenizer, asked = load(tmp_path), [{"role": "user", "content": "Go."}]
    call = {"function": {"name": "run", "arguments": {"cmd": "ls 🙂"}}}
    reply = {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": [call]}
    prompt = tokenizer.apply_chat_template(asked, tools=TOOLS, add_generation_prompt=True)["input_ids"]
    output = tokenizer.apply_chat_template([*asked, reply], tools=TOOLS)["input_ids"][len(prompt) :]
    parser, message = read(tokenizer, output, prompt=prompt)
    assert (message.reasoning, message.content, message.notes, parser.ended_turn) == ("Hm.", "Wait.", [], True)
    assert [(call.name, call.parsed_arguments) for call in message.tool_calls] == [("run", {"cmd": "ls 🙂"})]
