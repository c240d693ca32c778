"""Mistral's tokenizers, from the files that mistral-common ships."""

import json
from importlib.resources import files

# The newest file there is of version 7. Version 13 is made from Tekken's, by naming the markers that came later.
_LATER = ("[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]")
KINDS = ("SentencePiece 7", "Tekken 3", "Tekken 13")


def save(kind, folder):
    """Make a model's folder with no weights, and return the tokenizer's file in it."""
    from transformers import MistralConfig

    data, is_tekken = files("mistral_common") / "data", kind.startswith("Tekken")
    MistralConfig(architectures=["LlamaForCausalLM"], vocab_size=131072 if is_tekken else 32768).save_pretrained(folder)
    path = folder / ("tekken.json" if is_tekken else "tokenizer.model.v7")
    path.write_bytes(
        (data / ("tekken_240911.json" if is_tekken else "mistral_instruct_tokenizer_241114.model.v7")).read_bytes()
    )
    if kind == "Tekken 13":
        from mistral_common.tokens.tokenizers.tekken import Tekkenizer

        markers = dict.fromkeys([*(each["token_str"] for each in Tekkenizer.DEPRECATED_SPECIAL_TOKENS), *_LATER])
        made = json.loads(path.read_bytes())
        made["config"]["version"] = "v13"
        made["special_tokens"] = [
            {"rank": at, "token_str": text, "is_control": True} for at, text in enumerate(markers)
        ]
        path.write_text(json.dumps(made))
    return path


def turn(kind, path, reasoning, call):
    """The ids of a turn with one call, as that version writes it. Only version 13 has reasoning."""
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    own, (name, arguments) = MistralTokenizer.from_file(path).instruct_tokenizer.tokenizer, call
    parts = ["[TOOL_CALLS]", json.dumps([{"name": name, "arguments": arguments}], ensure_ascii=False)]
    if kind == "Tekken 13":
        parts = ["[THINK]", reasoning, "[/THINK]", parts[0], name, "[CALL_ID]", "k3Tq9ZxA1", "[ARGS]"]
        parts.append(json.dumps(arguments, ensure_ascii=False))
    ids = []
    for part in [*parts, "</s>"]:
        is_marker = part in ("[TOOL_CALLS]", "</s>", *_LATER)
        ids += [own.get_special_token(part)] if is_marker else own.encode(part, bos=False, eos=False)
    return ids
