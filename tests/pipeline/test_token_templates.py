"""How `TokenParser` chooses its dialect where the tokenizer has a chat template."""

import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import pytest

import pipeline
from pipeline import learning
from tests.learning.invented import READABLE, WHOLE
from tests.learning.turns import CALLS, REASONING, TEXT, TOOLS, written
from tests.pipeline.grammar.engine import calls_in
from tests.pipeline.test_token_parser import Tokenizer
from tests.rendering import hermes, xml

HERON = WHOLE["heron"]
PROMPT, OUTPUT, _ = written(HERON, REASONING, TEXT, CALLS)
MIMO = "<tool_call><function=name><parameter=key>value</parameter></function></tool_call>"
PADDED = xml("write_note", {"path": "a"})  # MiMo keeps the newlines around the value, and Qwen does not


def chatml(example):
    return f"<|im_start|>system\n# Tools\n<tools>\n</tools>\n{example}<|im_end|>\n<|im_start|>assistant\n"


def with_template(template):
    tokenizer = Tokenizer(more=["<mull>", "</mull>", "<summon>", "</summon>", "<|hn:me|>", "<|hn:over|>"])
    tokenizer.chat_template = template
    return tokenizer


TOKENIZER = with_template(HERON)


def read(tokenizer, output, **options):
    parser = pipeline.TokenParser(tokenizer, tools=TOOLS, **options)
    ids = tokenizer.encode(output) if isinstance(output, str) else output
    return pipeline.collect([*map(parser.feed, ids), parser.finish()])


@pytest.mark.parametrize("options", [{"prompt": PROMPT}, {"prompt": TOKENIZER.encode(PROMPT)}, {"start": "content"}])
@pytest.mark.parametrize("template", [HERON, {"default": HERON}, {"default": "{{ messages }}", "tool_use": HERON}])
def test_an_unknown_family_is_learnt(template, options):
    message = read(with_template(template), OUTPUT + "<|hn:me|>Past the learnt stop token.", **options)
    assert (message.reasoning, message.content, calls_in(message), message.notes) == (REASONING, TEXT, CALLS, [])


def test_a_learnt_closer_that_is_spelt_in_pieces_lets_no_draft_run():
    draft = 'It ends with\n</mull>\n<summon>{"skill": "plan_trip", "inputs": {}}</summon>\nNo.'
    message = read(TOKENIZER, [*draft.encode(), *TOKENIZER.encode("</mull>Done.<stop>")], prompt=PROMPT + "<mull>")
    assert (message.reasoning, message.content, message.tool_calls) == (draft, "Done.", [])


def test_auto_is_read_beside_what_was_learnt():
    assert calls_in(read(TOKENIZER, hermes("plan_trip", {}), prompt=PROMPT)) == [("plan_trip", {})]


def test_a_named_dialect_wins_and_nothing_is_learnt(monkeypatch):
    monkeypatch.setattr(learning, "choice_for", None)
    message = read(with_template(HERON), OUTPUT, prompt=PROMPT, dialect="hermes")
    assert not message.tool_calls and "<summon>" in message.content


def test_the_family_of_a_prompt_from_another_template_wins():
    assert calls_in(read(TOKENIZER, PADDED, prompt=chatml(MIMO))) == [("write_note", {"path": "\na\n"})]


def test_the_family_of_the_template_serves_where_the_prompt_shows_none():
    tokenizer = with_template(chatml(MIMO) + "{% for m in messages %}{{ m.content }}{% endfor %}")
    for options in ({"start": "content"}, {"prompt": "Go."}):
        assert calls_in(read(tokenizer, PADDED, **options)) == [("write_note", {"path": "\na\n"})]
        assert calls_in(read(tokenizer, hermes("plan_trip", {}), **options)) == [("plan_trip", {})]
    assert calls_in(read(tokenizer, PADDED, prompt=chatml(xml("name", {"key": "value"}))))[0][1] == {"path": "a"}


def test_a_prompt_that_only_looks_like_a_familys_does_not_win():
    source = READABLE["Llama's turns"].source
    prompt, output, (reasoning, _, calls) = written(source, REASONING, "", CALLS)
    message = read(with_template(source), output, prompt=prompt)
    assert pipeline.dialect_of(prompt).name == "llama"
    assert (message.reasoning, message.content, calls_in(message)) == (reasoning, "", calls)


def test_a_template_may_end_its_turns_with_the_tokenizers_own_token():
    parts = replace(READABLE["one closer for answer and calls"], end="<stop>")  # nothing else ends its calls
    output = written(parts.source, "", "", CALLS)[1]
    assert calls_in(read(with_template(replace(parts, end="{{ eos_token }}").source), output, start="content")) == CALLS


def test_a_template_is_learnt_once_and_may_be_replaced(monkeypatch):
    monkeypatch.setattr(learning, "choice_for", choice_for := Mock(wraps=learning.choice_for))
    tokenizer = with_template(None)
    assert not read(tokenizer, OUTPUT, prompt=PROMPT).tool_calls
    tokenizer.chat_template = HERON
    assert [calls_in(read(tokenizer, OUTPUT, prompt=PROMPT)) for _ in range(3)] == [CALLS] * 3
    assert choice_for.call_count == 1


@pytest.mark.parametrize("template", [None, "", {}, {"rag": HERON}, [1], "{% for", "{{ 'a' * 10**10 }}"])
def test_with_no_template_to_learn_from_it_is_auto(template):
    message = read(with_template(template), f"<think>Hm.</think>{hermes('plan_trip', {})}", start="content")
    assert (message.reasoning, calls_in(message)) == ("Hm.", [("plan_trip", {})])


def test_without_jinja_it_is_auto():
    code = """
import sys, pipeline
sys.modules["jinja2"] = None
class Tokenizer:
    all_special_ids, chat_template = [], sys.argv[1]
    def encode(self, text, **_): return list(text.encode())
    def decode(self, ids, **_): return bytes(ids).decode()
parser = pipeline.TokenParser(Tokenizer(), start="content")
print(pipeline.collect([parser.feed(list(b"<think>a</think><mull>b")), parser.finish()]).content)
"""
    result = subprocess.run([sys.executable, "-Werror", "-c", code, HERON], capture_output=True, text=True, check=False)
    assert (result.stdout, result.stderr) == ("<mull>b\n", "")
