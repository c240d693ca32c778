"""`TokenParser` on the families' real vocabularies, prompts and turns. Run it with tests/tokens/run."""

import itertools
import random

import pytest

import pipeline
from pipeline.tokens.vocabulary import Decoder, Vocabulary
from tests.tokens import mistral
from tests.tokens.vocabularies import CALL, FAMILIES, REASONING, TOOLS

pytestmark = pytest.mark.transformers
every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def calls_in(message):
    return [(call.name, call.parsed_arguments) for call in message.tool_calls]


def read(tokenizer, ids, **options):
    """The parser and its message, which must be the same however the ids are grouped."""
    found = []
    for size in (len(ids), 1, 7):
        parser = pipeline.TokenParser(tokenizer, tools=TOOLS, **options)
        steps = [parser.feed(ids[at : at + size]) for at in range(0, len(ids), size)]
        message = pipeline.collect([*steps, parser.finish()])
        found.append((message.reasoning, message.content, calls_in(message), message.spans, parser.labels))
    assert found[0] == found[1] == found[2]
    assert len(parser.labels) == len(ids) and parser.labels.count("reasoning") == parser.reasoning_tokens
    return parser, message


def labelled(kind, parser, ids):
    return list(itertools.compress(ids, [label == kind for label in parser.labels]))


@every_family
@pytest.mark.parametrize("content", ["", "High at 二時 🌊."])
@pytest.mark.parametrize("knows_family", [True, False])
def test_a_turn_is_read_and_labelled(family, content, knows_family):
    ids, prompt = family.turn(TOOLS, REASONING, content, family.calls), family.prompt(TOOLS)[0]
    options = {"prompt": prompt} if knows_family else {"start": pipeline.start_of(family.tokenizer.decode(prompt))}
    parser, message = read(family.tokenizer, ids, **options)
    assert (message.reasoning, message.content, calls_in(message)) == (REASONING, content, family.calls)
    assert (parser.ended_turn, message.finish_reason, message.notes) == (True, "tool_calls", [])
    texts = {kind: family.tokenizer.decode(labelled(kind, parser, ids)) for kind in ("reasoning", "content", "call")}
    assert (texts["reasoning"].strip(), texts["content"].strip()) == (REASONING, content)
    assert "Oban 𠜎" in texts["call"] and parser.labels[-1] == "markup"


@every_family
@pytest.mark.parametrize("knows_family", [True, False])
def test_nothing_is_read_past_any_token_that_ends_the_turn(family, knows_family):
    prompt, ids = family.prompt(TOOLS)[0], family.turn(TOOLS, REASONING, "Hi.")
    options = {"prompt": prompt} if knows_family else {"start": pipeline.start_of(family.tokenizer.decode(prompt))}
    more = family.turn(TOOLS, "Again.", "", family.calls)
    for stop in family.renderer.stop():
        parser, message = read(family.tokenizer, [*ids[:-1], stop, *more], **options)
        assert (message.reasoning, message.content, message.tool_calls, parser.ended_turn) == (
            REASONING,
            "Hi.",
            [],
            True,
        )
        assert set(parser.labels[len(ids) - 1 :]) == {"markup"}


@every_family
def test_no_other_token_ends_the_turn(family):
    parser = pipeline.TokenParser(family.tokenizer, tools=TOOLS, start="content")
    for token in family.turn(TOOLS, REASONING, "Hi.", family.calls)[:-1]:
        parser.feed(token)
        assert not parser.ended_turn, family.tokenizer.decode(token)


@every_family
def test_a_closer_in_pieces_is_a_mention_if_the_real_one_follows(family):
    closer = "<|end|><|start|>assistant<|channel|>final<|message|>" if family.dialect.headers else "</think>"
    mention, [mark] = f"It ends with\n{closer}\nAnd so on", family.spell("X")
    ids = family.turn(TOOLS, "X", "Done.")
    ids[ids.index(mark) : ids.index(mark) + 1] = family.spell(mention)
    _, message = read(family.tokenizer, ids, prompt=family.prompt(TOOLS)[0])
    assert (message.reasoning, message.content) == (mention, "Done.")


@every_family
def test_any_ids_decode_as_the_tokenizer_decodes_them(family):
    rng, vocabulary = random.Random(0), Vocabulary(family.tokenizer)
    for _ in range(100):
        ids = [rng.randrange(rng.choice((300, len(family.tokenizer)))) for _ in range(200)]
        decoder = Decoder(vocabulary)
        assert vocabulary.decode(ids[:100]) == family.tokenizer.decode(ids[:100])
        assert "".join(map(decoder.decode, ids)) + decoder.flush() == family.tokenizer.decode(ids)


@pytest.mark.parametrize("kind", mistral.KINDS)
@pytest.mark.parametrize("library", ["transformers", "mistral-common"])
def test_mistrals_tokenizers(tmp_path, kind, library):
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
    from transformers import MistralCommonBackend

    path = mistral.save(kind, tmp_path)
    backend = MistralCommonBackend.from_pretrained(tmp_path)
    prompt = backend.apply_chat_template([{"role": "user", "content": "Go."}], tools=TOOLS, return_tensors="pt")
    tokenizer = backend if library == "transformers" else MistralTokenizer.from_file(path)
    ids = mistral.turn(kind, path, REASONING, CALL)
    parser, message = read(tokenizer, ids * 2, prompt=prompt.input_ids)
    assert (message.reasoning, message.content, message.notes) == (REASONING * (kind == "Tekken 13"), "", [])
    assert (calls_in(message), parser.ended_turn, parser.labels[len(ids) - 2]) == ([CALL], True, "call")
    text = "Two lines,\nand 𠜎  ."
    assert read(tokenizer, backend.encode(text, add_special_tokens=False), start="content")[1].content == text
    assert Vocabulary(tokenizer).decode(prompt.input_ids[0].tolist()).replace(" ", "").endswith("[INST]Go.[/INST]")
