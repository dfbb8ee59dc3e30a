"""Hugging Face models with inputs and a loss, for audits of live PyTorch runs."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

from .sentences import SEEN, UNSEEN

Run = tuple[Any, dict[str, Any]]


def _tokens(name: str, count: int) -> Any:
    """Two rows of real text. The second is padded."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(" ".join([*SEEN, *UNSEEN] * 4), return_tensors="pt").input_ids[0, : 2 * count]
    mask = torch.ones(2, count, dtype=torch.int64)
    mask[1, -3:] = 0
    return ids.view(2, count), mask


def _causal(model: Any, count: int) -> Run:
    ids, mask = _tokens("distilbert/distilgpt2", count)
    ids = ids % model.config.vocab_size
    return model, {
        "input_ids": ids,
        "attention_mask": mask,
        "labels": ids.masked_fill(mask == 0, -100),
    }


def distilgpt2(tokens: int = 16) -> Run:
    return _causal(
        transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), tokens
    )


def llama_config(layers: int = 3) -> Any:
    """With grouped keys and values."""
    sizes = {"hidden_size": 192, "intermediate_size": 512, "num_hidden_layers": layers}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2}
    return transformers.LlamaConfig(vocab_size=2000, **sizes, **heads)


def llama(tokens: int = 16) -> Run:
    torch.manual_seed(0)
    return _causal(transformers.LlamaForCausalLM(llama_config()).eval(), tokens)


def flan_t5(tokens: int = 16) -> Run:
    name = "google/flan-t5-small"
    ids, mask = _tokens(name, tokens)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    return model, {"input_ids": ids, "attention_mask": mask, "labels": ids[:, :8].contiguous()}


def _smooth(*shape: int) -> Any:
    """Seeded values that vary as an image's do."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.randn(*shape[:2], *(size // 8 for size in shape[2:]), generator=generator)
    return (
        torch.nn.functional.interpolate(coarse, shape[2:])
        + torch.randn(shape, generator=generator) / 4
    )


def _classifier(name: str, side: int) -> Run:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return model, {"pixel_values": _smooth(1, 3, side, side), "labels": torch.tensor([7])}


def whisper() -> Run:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    labels = torch.tensor([[50259, 50359, 50363, 440, 1523, 307, 510, 13]])
    return model, {"input_features": _smooth(1, 80, 3000) / 2, "labels": labels}


MODELS: dict[str, Callable[[], Run]] = {
    "llama": llama,
    "distilgpt2": distilgpt2,
    "flan-t5-small": flan_t5,
    "resnet-50": lambda: _classifier("microsoft/resnet-50", 224),
    "vit-b": lambda: _classifier("google/vit-base-patch16-224", 224),
    "whisper-tiny": whisper,
}


def in_type(run: Run, dtype: torch.dtype) -> Run:
    model, inputs = run
    return model.to(dtype), {
        n: x.to(dtype) if x.is_floating_point() else x for n, x in inputs.items()
    }
