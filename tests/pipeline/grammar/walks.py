"""Random walks through a grammar: outputs that an engine allows, written by a model that likes markup."""

import random
import re
from functools import cache

import llguidance

from pipeline import grammar
from pipeline.grammar._layout import TagLayout, layout_of
from pipeline.grammar._speller import filled, spelt
from stages.dialects import AUTO, DIALECTS, BareObject, Elements, Keywords
from stages.prompts import _generation
from tests.pipeline.grammar import schemas, strict
from tests.pipeline.grammar.engine import matcher

_PIECES = [
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "</parameter1>", "<function=f>", "[THINK]", "[/THINK]"),
    *("<|im_end|>", "<|channel|>", "<|start|>", "to=f", '{"name": "f", "arguments": ', "```", "</", "\r\n", "=f>"),
    *("null", "None", "true", "True", "1e5", "0.5", "{}", "[]", "()", "\\u", "\\ud83d", "é", "\u2028", "\xa0", "😀"),
    *" \n\t\r<>/`'\"\\{}[],:-.01a",
]
_TAG = re.compile(r"\]<\]minimax\[>\[|｜\w+｜|<[^<>\s\[\]=]+>|\[/?[A-Z_]+\]")


def has_grammar(dialect, tool_choice="required"):
    """By the manual, and not by trying: an error in any other case must fail the tests."""
    if not dialect.forms:
        return True
    form = dialect.forms[0]
    is_written = not isinstance(form.calls[0].body, Keywords) and dialect.name != "tool-tags"
    return is_written and not (form.plain and tool_choice == "auto")


def _generations():
    """Each dialect that has a grammar, and each other generation of it that a prompt can show."""
    found = {"auto": AUTO}
    for name, dialect in DIALECTS.items():
        shown = dict.fromkeys([dialect, *(_generation(dialect, sign) for sign in dialect.signs)])
        for number, each in enumerate(shown):
            if has_grammar(each):
                found[f"{name}, {number}" if number else name] = each
    return found


GENERATIONS = _generations()


@cache
class Vocabulary:
    """Bytes, whatever could be taken for the dialect's markup, and last the `added` tokens and the end of the turn."""

    def __init__(self, dialect, has_added=False):
        layout = layout_of(dialect)
        body = layout.body
        think = [filled(spelt(marker)) for each in dialect.think[:1] for marker in (each.closer[0], each.opener)]
        fields = {"name": "f", "id": "1", "key": "a", "type": getattr(body, "string_type", None) or ""}
        endings = [filled(each, **fields) for each in (layout.end, layout.closed)] + think[:1]
        endings += [body.padding + filled(body.closer), filled(body.closer)] if isinstance(body, TagLayout) else []
        endings += [body.quote] if isinstance(body, BareObject) else []
        endings += [body.prefix + "</"] if isinstance(body, Elements) else []
        endings += [filled(layout.between or ""), filled(layout.heads[0], **fields)]
        endings += ["<![CDATA[", "]]>", "]]"] if getattr(body, "has_cdata", False) else []
        starts = [layout.opened, *layout.heads, getattr(body, "key", "")]
        markers = list(filter(None, (*endings, *think, layout.trigger, *(filled(each, **fields) for each in starts))))
        liked = [*_PIECES, *(each for text in markers for each in (text, text[:-1], f"\n{text}\n", f" `{text}`"))]
        added = list(dict.fromkeys(tag for text in markers for tag in _TAG.findall(text))) * has_added
        plain = dict.fromkeys([bytes([byte]) for byte in range(256)] + [text.encode() for text in liked if text])
        self.tokens = [*plain, *map(str.encode, added)]
        self.added = {token: len(plain) + index for index, token in enumerate(added)}
        self.end, self.first_added = len(self.tokens), len(plain)
        self.liked = self.ids(liked + added)
        self.closing = self.ids([*endings, *(tag for text in endings for tag in _TAG.findall(text)), *'"]}\n,'])

    def ids(self, texts):
        wanted = set(map(str.encode, texts))
        return {number for number, token in enumerate(self.tokens) if token in wanted}


@cache
def _tokenizer(vocabulary):
    class Bytes:
        eos_token_id, bos_token_id = vocabulary.end, None
        special_token_ids = tuple(range(vocabulary.first_added, vocabulary.end + 1))
        tokens = (*vocabulary.tokens, b"<end>")

        def __call__(self, text):
            return list(text.encode() if isinstance(text, str) else text)

    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(Bytes()))


class Guidance:
    """What a walk asks of an engine."""

    def __init__(self, text, vocabulary):
        self.state = matcher(text, _tokenizer(vocabulary))

    def reset(self):
        self.state.reset()

    def allowed(self):
        return [token for token, bias in enumerate(self.state.compute_logit_bias()) if bias]

    def take(self, token):
        assert self.state.consume_token(token), self.state.get_error()


def walk(engine, vocabulary, rng, lead="", is_eager=False):
    """What the grammar allows after `lead`, up to where the turn may end. The longer it is, the more it wants to."""
    for byte in lead.encode():
        engine.take(byte)
    data, patience = lead.encode(), rng.choice((200, 600, 1500))
    while True:
        allowed = engine.allowed()
        assert allowed, f"a dead end after {data!r}"
        assert len(data) < 100_000, f"no end to {data[-2000:]!r}"
        hurry = rng.random() < 0.08 + 0.8 * min(len(data) / patience, 1)
        if vocabulary.end in allowed and (is_eager or hurry or len(allowed) == 1 or rng.random() < 0.3):
            return data.decode()
        wanted = vocabulary.closing if hurry else vocabulary.liked if rng.random() < 0.8 else ()
        # An engine may allow bytes that are not UTF-8, which a server turns into other text.
        allowed = [token for token in allowed if token != vocabulary.end]
        allowed = [token for token in allowed if not 127 < token < 256 or len(allowed) < 30] or allowed
        # Often the only one that is liked is a blank, and then the others deserve their turn.
        choices = [token for token in allowed if token in wanted]
        token = rng.choice(choices if choices and rng.random() < (0.95 if len(choices) > 2 else 0.6) else allowed)
        engine.take(token)
        data += vocabulary.tokens[token]


def run(name, seed, engine, notation, count, vocabulary=None, dialect=None):
    """Check `count` walks through the grammar of one random request. Returns the calls that they made."""
    rng, dialect = random.Random(f"{name} {seed}"), dialect or GENERATIONS[name]
    tools, layout = schemas.random_tools(rng, dialect), layout_of(dialect)
    start = rng.choice(("reasoning", "content", "unknown")[not dialect.think :])
    is_forced = rng.random() < 0.75 or not (layout.is_reserved and layout.trigger)
    vocabulary = vocabulary or Vocabulary(dialect, notation is grammar.lark and rng.random() < 0.5)
    named = {"tokens": vocabulary.added} if vocabulary.added and notation is grammar.lark else {}
    loaded = engine(notation(tools, "required" if is_forced else "auto", dialect, start, **named), vocabulary)
    calls = []
    for _ in range(count):
        loaded.reset()
        if is_forced:
            text, prose = walk(loaded, vocabulary, rng), ""
        else:  # prose is free, so it could quote or spoil a call: only the calls are left to chance
            thought = filled(spelt(dialect.think[0].closer[0])) if start == "reasoning" else ""
            lines = [f"{thought}Let me see.\n", "\nAnd then.\n"]
            text = "".join(walk(loaded, vocabulary, rng, line + layout.trigger, is_eager=True) for line in lines)
            prose = "Let me see. And then."
        try:
            calls += strict.check(text, tools, dialect, start, prose)
        except Exception as error:
            error.case = text, tools, dialect, start, prose
            error.add_note(f"{name}, seed {seed}, start {start}: {text!r}\n{tools}")
            raise
    return calls
