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
