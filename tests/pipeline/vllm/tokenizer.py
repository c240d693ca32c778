"""A real tokenizer: SmolLM2's, with the four markers added as Qwen's has them."""

from functools import cache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")


@cache
def load(markers=True):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    if markers:
        tokenizer.add_tokens(list(MARKERS))
    return tokenizer


def save(folder, template, markers=MARKERS, special=()):
    """Make a model's folder with no weights, as a server loads it. `special` are markers that decoding may skip."""
    from transformers import AutoConfig

    tokenizer = load.__wrapped__(markers=False)
    tokenizer.add_tokens([marker for marker in markers if marker not in special])
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    AutoConfig.from_pretrained(MODEL, vocab_size=49280, max_position_embeddings=65536).save_pretrained(folder)
    return str(folder)
