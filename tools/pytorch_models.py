"""Hugging Face models with inputs and a loss, for audits of live PyTorch runs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from .sentences import SEEN, UNSEEN

Run = tuple[Any, dict[str, Any]]


def tokens(name: str, rows: int, count: int) -> dict[str, Any]:
    """Of real text. A second row is padded."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(" ".join([*SEEN, *UNSEEN] * 4), return_tensors="pt").input_ids
    mask = torch.ones(rows, count, dtype=torch.int64)
    mask[1:, -3:] = 0
    return {"input_ids": ids[0, : rows * count].view(rows, count), "attention_mask": mask}


def _causal(model: Any) -> Run:
    inputs = tokens("distilbert/distilgpt2", 2, 16)
    inputs["input_ids"] %= model.config.vocab_size
    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
    return model, inputs | {"labels": labels}


def distilgpt2(dtype: Any) -> Run:
    name = "distilbert/distilgpt2"
    return _causal(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype))


def llama_config(layers: int = 3) -> Any:
    """With grouped keys and values."""
    sizes = {"hidden_size": 192, "intermediate_size": 512, "num_hidden_layers": layers}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2}
    return transformers.LlamaConfig(vocab_size=2000, **sizes, **heads)


def llama(dtype: Any) -> Run:
    torch.manual_seed(0)
    return _causal(transformers.LlamaForCausalLM(llama_config()).to(dtype).eval())


def flan_t5(dtype: Any) -> Run:
    inputs = tokens(name := "google/flan-t5-small", 2, 16)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=dtype)
    return model, inputs | {"labels": inputs["input_ids"][:, :8].contiguous()}


def _smooth(*shape: int) -> Any:
    """Seeded values that vary as an image's do."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.randn(*shape[:2], *(size // 8 for size in shape[2:]), generator=generator)
    fine = torch.randn(shape, generator=generator) / 4
    return torch.nn.functional.interpolate(coarse, shape[2:]) + fine


def _classifier(name: str, dtype: Any) -> Run:
    model = transformers.AutoModelForImageClassification.from_pretrained(name, dtype=dtype)
    return model, {"pixel_values": _smooth(1, 3, 224, 224).to(dtype), "labels": torch.tensor([7])}


def whisper(dtype: Any) -> Run:
    name = "openai/whisper-tiny"
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype=dtype)
    labels = torch.tensor([[50259, 50359, 50363, 440, 1523, 307, 510, 13]])
    return model, {"input_features": _smooth(1, 80, 3000).to(dtype) / 2, "labels": labels}


MODELS: dict[str, Callable[[Any], Run]] = {
    "llama": llama,
    "distilgpt2": distilgpt2,
    "flan-t5-small": flan_t5,
    "resnet-50": partial(_classifier, "microsoft/resnet-50"),
    "vit-b": partial(_classifier, "google/vit-base-patch16-224"),
    "whisper-tiny": whisper,
}
