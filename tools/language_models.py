"""Language models as onnxruntime-genai's builder writes them, from seeded or pretrained weights."""

import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import Any

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"

_SMALL = {
    **{"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2},
    # The builder takes any layer of this width for the head.
    "vocab_size": 500,
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256},
    # Wide enough for attention to prefer some keys, and for greedy tokens to differ.
    **{"initializer_range": 0.1, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
}
_LONG_ROPE = {"short_factor": [1.0] * 16, "long_factor": [2.0] * 16, "type": "longrope"}
_GEMMA = {"head_dim": 32, "sliding_window": 8, "query_pre_attn_scalar": 32}
# For each name, its type in transformers and what it changes of the small configuration.
SEEDED: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma2": ("gemma2", _GEMMA),
    "gemma3": ("gemma3_text", {**_GEMMA, "num_hidden_layers": 6}),
    "phi2": ("phi", {"num_key_value_heads": 4}),
    "phi3": ("phi3", {"original_max_position_embeddings": 256}),
    "phi3-long": ("phi3", {"original_max_position_embeddings": 64, "rope_scaling": _LONG_ROPE}),
    "gpt-oss": (
        "gpt_oss",
        {"head_dim": 32, "sliding_window": 8, "num_local_experts": 4, "num_experts_per_tok": 2},
    ),
}


def checkpoint(name: str, home: Path, **changes: Any) -> Path:
    """A folder that transformers loads. A name that is not seeded is one on the Hub."""
    import tokenizers
    import torch
    import transformers

    if name not in SEEDED:
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
    if not (folder := home / name / "checkpoint").exists():
        kind, own = SEEDED[name]
        config = transformers.AutoConfig.for_model(kind, **_SMALL | own | changes)
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for vector in (each for each in model.parameters() if each.ndim == 1):
            vector.data += torch.randn_like(vector) / 10
        model.save_pretrained(folder)
        letters = tokenizers.models.BPE({chr(code): code for code in range(128)}, [])
        tokenizer = tokenizers.Tokenizer(letters)
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder


def built(name: str, precision: str, provider: str, home: Path, *options: str) -> Path:
    """The ONNX file. Each of `options` is one of the builder's, as `key=value`."""
    folder = home / name / "-".join([precision, provider, *options]).replace("/", "+")
    if not (folder / "genai_config.json").exists():
        # The builder is a script, and needs nothing of its package's native library.
        package = find_spec("onnxruntime_genai")
        assert package is not None, "onnxruntime-genai is not installed"
        sys.path.append(str(Path(package.origin or "").with_name("models")))
        builder = import_module("builder")
        places = str(checkpoint(name, home)), str(folder)
        arguments = None, *places, precision, provider, str(folder / "cache")
        logging.getLogger("onnxruntime").setLevel(logging.WARNING)
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            parsed = builder.parse_extra_options(*arguments, ["hf_token=false", *options])
            if (config := parsed["hf_details"]["hf_config"]).model_type == "gemma3_text":
                # It reads these where transformers 4 had them.
                config.rope_local_base_freq = config.rope_parameters["sliding_attention"][
                    "rope_theta"
                ]
                config.rope_parameters = config.rope_parameters["full_attention"]
            builder.create_model(*arguments, **parsed)
    return folder / "model.onnx"
