"""Ordinary sentences as inputs of the flan-t5 encoder."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from softfloat.protocol import Array

SEEN = [
    "Translate to German: The ferry leaves at seven, unless the fog is too thick to see the buoys.",
    "Summarize: The council met on Tuesday and agreed to repair the old bridge before winter, "
    "although two members argued that a new one would be cheaper in the long run.",
    "What is the capital of Portugal?",
    "She planted tomatoes, beans and a row of sunflowers along the fence.",
]
UNSEEN = [
    "Answer the question: why does bread go stale faster in the refrigerator?",
    "The orchestra tuned for a long time, and nobody in the hall seemed to mind.",
    "Is this review positive or negative? The battery died after two days.",
    "Thanks!",
    "In 1969, 600 million people watched the landing on television. Many of them stayed up all "
    "night, and some still remember what they ate, who sat beside them, and how the picture "
    "flickered when the ladder came into view.",
    "Write a short note to a neighbour about a parcel that was left at the wrong door.",
]


def tokenised(sentences: Sequence[str], batch: int = 2) -> list[dict[str, Array]]:
    """Padded batches, so that masks take part."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("google/flan-t5-small", "tokenizer.json"))
    tokenizer.enable_padding()
    starts = range(0, len(sentences), batch)
    batches = (tokenizer.encode_batch(list(sentences[i : i + batch])) for i in starts)
    return [
        {
            "input_ids": np.array([row.ids for row in rows], np.int64),
            "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        }
        for rows in batches
    ]
