"""The real vocabularies of Qwen, DeepSeek, GLM, Kimi and gpt-oss, as the package tml-renderers carries them.

Its renderers also write each family's prompts and turns, in the ids that the model would write.
"""

import codecs
import json
import re
from functools import cached_property

from stages.dialects import DIALECTS

_KEYS = {"port": {"type": "string"}, "days": {"type": "integer"}}
_TIDE = {"type": "object", "properties": _KEYS, "required": ["port"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Look it up.", "parameters": parameters}}
    for name, parameters in (("tide", _TIDE), ("ping", {"type": "object", "properties": {}}))
]
REASONING = "Is 3 < 4? 潮汐は二回。👩‍👩‍👧 So `a[0]` it is."
CALL = ("tide", {"days": 2, "port": 'Oban 𠜎 <b>\n"x"'})


class Family:
    def __init__(self, renderer, dialect):
        self._renderer, self.dialect = renderer, DIALECTS[dialect]
        self.calls = [CALL] if self.dialect.headers else [CALL, ("ping", {})]  # gpt-oss's first ends its turn

    @cached_property
    def renderer(self):
        from tml_renderers import renderers

        return getattr(renderers, self._renderer)()

    @cached_property
    def added(self):
        """The id of each added token."""
        own = self.renderer.tokenizer
        return {own.decode([token]): token for token in map(own.encode_special, own.special_tokens())}

    @cached_property
    def _tags(self):
        return re.compile(f"({'|'.join(map(re.escape, sorted(self.added, key=len, reverse=True)))})")

    def encode(self, text):
        """A marker that the vocabulary has is one token."""
        parts = self._tags.split(text)
        return [token for part in parts for token in ([self.added[part]] if part in self.added else self.spell(part))]

    def spell(self, text):
        """Markers are in pieces."""
        return self.renderer.tokenizer.encode_ordinary(text)

    def deltas(self, ids):
        """The text that each token adds."""
        decoder = codecs.getincrementaldecoder("utf-8")()
        return [decoder.decode(self.renderer.tokenizer.decode_bytes([token])) for token in ids]

    @cached_property
    def tokenizer(self):
        """It as transformers has it. The merges are not to be had, so it decodes exactly but encodes byte by byte.

        As in the families' own files, the markers of reasoning and calls are not special, except in gpt-oss's.
        """
        from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
        from transformers import PreTrainedTokenizerFast
        from transformers.convert_slow_tokenizer import bytes_to_unicode

        names, letters, vocabulary = {token: text for text, token in self.added.items()}, bytes_to_unicode(), {}
        for token in range(max(names) + 1):
            text = names.get(token) or self.bytes_of(token).decode("latin-1").translate(letters)
            vocabulary[text if text and text not in vocabulary else f"<unused {token}>"] = token
        made = Tokenizer(models.BPE(vocabulary, []))
        made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        ordinary = "" if self.dialect.headers else repr((self.dialect.think, self.dialect.forms))
        made.add_tokens([AddedToken(text, normalized=False, special=text not in ordinary) for text in self.added])
        eos = names[self.renderer.stop()[0]]
        return PreTrainedTokenizerFast(tokenizer_object=made, eos_token=eos, clean_up_tokenization_spaces=False)

    def save(self, folder):
        """Make a model's folder with no weights. Its chat template writes the setting `prompt`."""
        from transformers import GenerationConfig, LlamaConfig

        self.tokenizer.chat_template = "{{ prompt }}"
        self.tokenizer.save_pretrained(folder)
        sizes = {"vocab_size": len(self.tokenizer), "max_position_embeddings": 65536}
        LlamaConfig(architectures=["LlamaForCausalLM"], eos_token_id=None, **sizes).save_pretrained(folder)
        GenerationConfig(eos_token_id=self.renderer.stop()).save_pretrained(folder)
        return str(folder)

    def bytes_of(self, token):
        try:
            return self.renderer.tokenizer.decode_bytes([token])
        except ValueError:  # a gap in the numbers
            return b""

    def prompt(self, tools):
        """The ids of a prompt, and the renderer's own parser for what follows it."""
        spans, parser = self.renderer.render_for_completion(_messages(tools))
        return _ids(spans), parser

    def turn(self, tools, reasoning, content="", calls=()):
        """The ids that follow the prompt in such a turn, with the token that ends it."""
        made = [
            {"id": f"functions.{name}:{at}", "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
            for at, (name, a) in enumerate(calls)
        ]
        reply = {"role": "assistant", "reasoning_content": reasoning, "content": content, "tool_calls": made}
        *_, example = self.renderer.render_for_sft(_messages(tools, reply))
        ids, (prompt, _) = _ids(example.input_token_spans), self.prompt(tools)
        assert ids[: len(prompt)] == prompt
        return ids[len(prompt) :]


def _messages(tools, *replies):
    from tml_renderers import chat

    return chat.OpenAIMessage.from_openai_chat_dicts([{"role": "user", "content": "Go."}, *replies], tools=tools)


def _ids(spans):
    return [token for each in spans for token in each.span.tokens]


FAMILIES = {
    "Qwen3.5": Family("Qwen35", "qwen3-xml"),
    "Qwen3": Family("Qwen3", "hermes"),
    "DeepSeek V4": Family("DeepSeekV4", "deepseek"),
    "GLM 5.2": Family("Glm52", "glm"),
    "Kimi K2.5": Family("KimiK25", "kimi"),
    "gpt-oss": Family("GptOss", "harmony"),
}
