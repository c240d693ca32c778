"""The grammars under both engines, on the families' real vocabularies. Run with tests/pipeline/vllm/run."""

import random
from functools import cache
from itertools import takewhile

import llguidance
import pytest

import pipeline
from pipeline import grammar
from tests.pipeline.grammar import walks
from tests.pipeline.grammar.engine import matcher
from tests.tokens.vocabularies import FAMILIES, REASONING, TOOLS

pytestmark = [pytest.mark.vllm, pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)]


class Sample:
    """What a walk chooses from: the bytes, 3,000 random tokens, and the dialect's markup in real tokens and in pieces.

    The engine has the whole vocabulary. `real` gives its ids for each choice.
    """

    def __init__(self, family):
        self.family, self.prompt = family, family.tokenizer.decode(family.prompt(TOOLS)[0])
        self.dialect = pipeline.dialect_of(self.prompt)
        small, raw = walks.Vocabulary(self.dialect), family.renderer.tokenizer.decode_bytes

        def cuts(tokens):
            texts = [small.tokens[token].decode() for token in tokens]
            found = {tuple(cut(text)) for text in texts for cut in (family.encode, family.spell)}
            return {ids for ids in found if set(ids).isdisjoint(family.renderer.stop())}

        liked, closing = cuts(small.liked), cuts(small.closing)
        # One such as `>@` would end a call and go on into prose, which a walk does not leave to chance.
        others = {(token,) for token in random.Random(0).sample(range(1000, 120_000), 3000)}
        others = {ids for ids in others if raw(ids).isascii() and b">" not in raw(ids).rstrip()[:-1]}
        by_byte = {raw([token]): (token,) for token in range(300)}
        self.real = [by_byte[bytes([byte])] for byte in range(256)]
        self.real += sorted((liked | closing | others).difference(self.real))
        self.liked, self.closing = ({at for at, ids in enumerate(self.real) if ids in own} for own in (liked, closing))
        self.end = len(self.real)
        self.real.append((family.renderer.stop()[0],))
        self.tokens = list(map(raw, self.real))
        markup = repr((self.dialect.think[:1], self.dialect.forms[:1], self.dialect.special))
        self.added = {text: token for text, token in family.added.items() if text in markup}


@cache
def compiler(family):
    import xgrammar

    tokens = xgrammar.TokenizerInfo.from_huggingface(family.tokenizer, stop_token_ids=family.renderer.stop())
    return xgrammar.GrammarCompiler(tokens, max_threads=1)


@cache
def guidance_tokenizer(family):
    """llguidance cuts text itself where only one can follow, so it is given the real encoder."""

    class Real:
        eos_token_id, bos_token_id, special_token_ids = family.renderer.stop()[0], None, tuple(family.added.values())
        tokens = tuple(map(family.bytes_of, range(len(family.tokenizer))))

        def __call__(self, text):
            return family.encode(text + "")  # which raises for bytes, so that it is given text

    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(Real()), eos_token=family.renderer.stop())


class Engine:
    """It takes real ids in `refusal`, and those of a `Sample` in a walk."""

    def __init__(self, sample):
        import numpy
        import xgrammar

        self.sample, self.firsts = sample, numpy.array([ids[0] for ids in sample.real])
        self.every = numpy.arange(len(sample.family.tokenizer))
        self.mask = xgrammar.allocate_token_bitmask(1, len(sample.family.tokenizer))

    def reset(self):
        self.state.reset()

    def among(self, ids):
        self.fill()
        return self.mask.numpy()[0, ids // 32] >> ids % 32 & 1

    def allowed(self):
        real, may_start = self.sample.real, self.among(self.firsts).nonzero()[0].tolist()
        if found := [at for at in may_start if len(real[at]) == 1 or self.would_accept(list(real[at]))]:
            return found
        for token in self.among(self.every).nonzero()[0][:1].tolist():  # llguidance insists on one cut of forced text
            real.append((token,))
            self.sample.tokens.append(self.sample.family.bytes_of(token))
            return [len(real) - 1]
        return []

    def take(self, token):
        assert all(map(self.accept, self.sample.real[token])), getattr(self.state, "get_error", str)()

    def refusal(self, ids):
        """The text up to the first token that a mask refuses, or None."""
        self.reset()
        taken = list(takewhile(lambda token: self.among(token) and self.accept(token), ids))
        return None if taken == ids else self.sample.family.tokenizer.decode(taken)


class Xgrammar(Engine):
    notation = staticmethod(grammar.gbnf)

    def __init__(self, text, sample):
        import xgrammar

        super().__init__(sample)
        self.state = xgrammar.GrammarMatcher(compiler(sample.family).compile_grammar(text))
        self.accept = self.state.accept_token

    def fill(self):
        self.state.fill_next_token_bitmask(self.mask)

    def would_accept(self, ids):
        taken = len(list(takewhile(self.accept, ids)))
        self.state.rollback(taken)
        return taken == len(ids)


class Guidance(Engine):
    notation = staticmethod(grammar.lark)

    def __init__(self, text, sample):
        super().__init__(sample)
        self.state = matcher(text, guidance_tokenizer(sample.family))
        self.accept = self.state.consume_token

    def fill(self):
        self.state.unsafe_compute_mask_ptr(self.mask.data_ptr(), self.mask.numel() * 4)

    def would_accept(self, ids):
        return self.state.validate_tokens(ids) == len(ids)


@pytest.mark.parametrize("choice", ["required", "auto"])
@pytest.mark.parametrize("kind", [Xgrammar, Guidance])
def test_the_masks_allow_the_familys_own_tokens_and_no_wrong_call(family, kind, choice):
    sample = Sample(family)
    named = {"tokens": sample.added} if kind is Guidance else {}
    engine = kind(kind.notation(TOOLS, choice, prompt=sample.prompt, **named), sample)
    assert engine.refusal(family.turn(TOOLS, REASONING, "", family.calls)) is None
    for content, calls in (("High at 二時.", []), ("Let me look.", family.calls)):
        refusal = engine.refusal(family.turn(TOOLS, REASONING, content, calls))
        assert (refusal is None) == (choice == "auto"), refusal
    for call in (("tide", {"days": 2}), ("tide", {"port": "Oban", "days": "two"}), ("tides", {})):
        assert REASONING in engine.refusal(family.turn(TOOLS, REASONING, "", [call]))


@pytest.mark.parametrize("kind", [Xgrammar, Guidance])
def test_the_parser_reads_back_walks(family, kind):
    sample = Sample(family)
    name = next(name for name, dialect in walks.GENERATIONS.items() if dialect is sample.dialect)
    assert [call for seed in range(4) for call in walks.run(name, seed, kind, kind.notation, 3, sample)]
