"""A model that writes a given text, whatever it is asked, so that a real server can be shown any family's output.

Each piece of the text is a token, whose embedding leads to the next piece. The rest of the vocabulary is the bytes.
"""

import re

import gguf
import numpy as np

_WIDTH, _END = 128, "<|endoftext|>"
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTES = [chr(byte if byte in _PRINTABLE else 256 + _OTHERS.index(byte)) for byte in range(256)]  # as GPT-2 spells them


def write(path, texts, template, special=()):
    """It writes the first of the `texts` whose start a grammar allows. `special` are its control tokens."""
    kinds = dict.fromkeys([*_BYTES, "ĠĠ"], gguf.TokenType.NORMAL) | dict.fromkeys(
        [_END, *special], gguf.TokenType.CONTROL
    )
    chains, used = [], set()
    for text in texts:
        chains.append(chain := _pieces(text, special, used))
        kinds |= {piece: gguf.TokenType.USER_DEFINED for piece in chain if piece not in kinds}
    ids = {token: id for id, token in enumerate(kinds)}
    embeddings, output = np.zeros((2, len(ids), _WIDTH), np.float32)
    embeddings[:, 0] = 1
    states = iter(range(1, _WIDTH))
    for rank, chain in enumerate(chains):
        output[ids[chain[0]], 0] = 9 - 2 * rank
        for piece, following in zip(chain, [*chain[1:], _END], strict=True):
            embeddings[ids[piece]] = np.eye(_WIDTH)[state := next(states)]
            output[ids[following], state] = 9
    writer = gguf.GGUFWriter(path, "llama")
    for name, value in {"block_count": 1, "context_length": 2**16, "embedding_length": _WIDTH}.items():
        writer.add_uint32(f"llama.{name}", value)
    writer.add_feed_forward_length(32)
    writer.add_head_count(2)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(list(kinds))
    writer.add_token_types([int(kind) for kind in kinds.values()])
    writer.add_token_merges(["Ġ Ġ"])
    writer.add_bos_token_id(ids[_END])
    writer.add_eos_token_id(ids[_END])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)
    shapes = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (_WIDTH, _WIDTH))
    shapes |= {"ffn_gate": (32, _WIDTH), "ffn_up": (32, _WIDTH), "ffn_down": (_WIDTH, 32)}
    tensors = {f"blk.0.{name}": np.zeros(shape, np.float32) for name, shape in shapes.items()}
    tensors |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], np.ones(_WIDTH, np.float32))
    for name, tensor in (tensors | {"token_embd": embeddings, "output": output}).items():
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _pieces(text, special, used):
    """A token can lead to only one other. So a marker that comes again is a part of the plain piece around it."""
    pieces = [""]
    for part in filter(None, re.split(f"({'|'.join(map(re.escape, [*special, _END]))})", text)):
        if part in special and part not in used and (not pieces[-1] or _is_new(pieces[-1], special, used)):
            used.update([pieces[-1], part])
            pieces += [part, ""]
        else:
            pieces[-1] += part
    if pieces[-1] and not _is_new(pieces[-1], special, used):
        pieces = [*filter(None, pieces)]
        pieces[-2:] = ["".join(pieces[-2:])]
    used.add(pieces[-1])
    return [*filter(None, pieces)]


def _is_new(piece, special, used):
    return len(piece) > 1 and piece not in used and piece not in special
