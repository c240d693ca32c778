"""Converts SmolLM2, SmolLM3 or Granite 4.0 350M to GGUF at Q8_0, without torch: make_gguf.py MODEL_DIR OUT.gguf"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors.numpy import load_file

# From the model's type to llama.cpp's names for its architecture and for its way of splitting text.
KINDS = {"llama": ("llama", "smollm"), "smollm3": ("smollm3", "smaug-bpe"), "granitemoehybrid": ("granite", "dbrx")}
Q8 = gguf.GGMLQuantizationType.Q8_0

folder, out = Path(sys.argv[1]), sys.argv[2]
config, tokenizer, tokenizer_config = (
    json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
)
heads, kv_heads, layers = config["num_attention_heads"], config["num_key_value_heads"], config["num_hidden_layers"]
architecture, splitting = KINDS[config["model_type"]]

writer = gguf.GGUFWriter(out, architecture)
writer.add_block_count(layers)
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads)
writer.add_head_count_kv(kv_heads)
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
writer.add_vocab_size(config["vocab_size"])
if architecture == "granite":
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])

added = tokenizer["added_tokens"]
vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
types = {token["id"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED for token in added}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre(splitting)
writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
writer.add_token_types([int(types.get(index, gguf.TokenType.NORMAL)) for index in range(len(vocabulary))])
writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(tokenizer_config.get("chat_template") or (folder / "chat_template.jinja").read_text())


def in_llamas_layout(name, tensor):
    if "shared_mlp.input_linear" in name:  # Granite keeps two matrices as one
        parts = (name.replace("shared_mlp.input_linear", f"mlp.{part}_proj") for part in ("gate", "up"))
        return zip(parts, np.split(tensor, 2), strict=True)
    if count := heads if "q_proj" in name else kv_heads if "k_proj" in name else 0:  # the rotary halves interleave
        tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    return [(name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor)]


names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
for file in sorted(folder.glob("*.safetensors")):
    for stored in load_file(file).items():
        for name, tensor in in_llamas_layout(*stored):
            key, values = names.get_name(name, try_suffixes=(".weight",)), tensor.astype(np.float32)
            if tensor.ndim == 1:
                writer.add_tensor(key, values)
            else:
                writer.add_tensor(key, gguf.quantize(values, Q8), raw_dtype=Q8)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
