"""A language model's inputs: those of a prompt, and those of each greedy step after it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from softfloat.protocol import Array

from ..arguments import checked_integer
from ..errors import RefnxError, about, import_optional, listed
from ..frontends.sources import file_beside
from ..graph.feeds import checked_feeds
from ..graph.ir import Model
from ..graph.limits import Limit
from .samples import InputSource, Sample, samples, single_sample
from .type_conversion import to_input_type

IDS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"
STEPS = Limit("REFNX_MAX_STEPS", 100_000, "steps")
_CACHE = re.compile(r"(past|present)(?:_key_values)?(.*)")


def open_decoding(model: Model, prompt: str | None, steps: int | None) -> "Decoding | None":
    if prompt is None and steps is None:
        return None
    if (count := checked_integer(0 if steps is None else steps, "steps")) < 0:
        raise RefnxError(f"steps cannot be {count}")
    if not isinstance(prompt, str | None):
        raise RefnxError(f"the prompt must be text, not a {type(prompt).__name__}")
    STEPS.require(count)
    with about(model):
        return Decoding(model, prompt, count)


def gathered(
    model: Model,
    decoding: "Decoding | None",
    inputs: InputSource,
    seed: int | None,
    dims: Mapping[str, int] | None,
) -> list[Callable[[], Sample]]:
    """As `samples`. With a decoding, call each once, in turn."""
    return decoding.samples(inputs, seed, dims) if decoding else samples(model, inputs, seed, dims)


def greedy(logits: Array) -> Array:
    """The next token of each row of the batch: of equal ones the first, and a NaN wins."""
    if logits.ndim != 3 or not logits.size:
        raise RefnxError(
            f"{LOGITS!r} must be [batch, tokens, vocabulary], not {list(logits.shape)}"
        )
    return np.asarray(logits[:, -1].astype(np.float64).argmax(-1))


class Decoding:
    """Each sample follows from the results of the one before, so let it `see` those in between."""

    def __init__(self, model: Model, prompt: str | None, steps: int) -> None:
        self.model, self._prompt, self._steps = model, prompt, steps
        self._ports = {port.name: port for port in model.graph.required_inputs()}
        outputs = [port.name for port in model.graph.outputs]
        if IDS not in self._ports or LOGITS not in outputs:
            raise RefnxError(
                f"a prompt and steps need the input {IDS!r} and the output {LOGITS!r}; it takes "
                f"{listed(self._ports, 4)} and gives {listed(outputs, 4)}"
            )
        made = {found[2]: name for name in outputs if (found := _CACHE.fullmatch(name))}
        found_in = filter(None, map(_CACHE.fullmatch, self._ports))
        # From each input that is a cache to the output that follows it.
        self.caches = {found[0]: made[found[2]] for found in found_in if found[2] in made}
        self.needed = {LOGITS, *self.caches.values()}
        # Those chosen so far for the first row of the batch.
        self.tokens: list[int] = []
        self._feeds: dict[str, Array] = {}
        self._seen: dict[str, Array] = {}

    def samples(
        self, inputs: InputSource, seed: int | None, dims: Mapping[str, int] | None
    ) -> list[Callable[[], Sample]]:
        first = self._first(inputs, seed, dict(dims or {}))
        self._feeds = first.feeds
        if self._steps and MASK in first.feeds and not first.feeds[MASK][..., -1:].all():
            raise RefnxError(f"{MASK!r} hides the last token; for steps, pad prompts on the left")
        return [lambda: first, *[self._next] * self._steps]

    def see(self, name: str, array: Array) -> None:
        if name == LOGITS:
            self.tokens.append(int(greedy(array)[0]))
        if name in self.needed:
            self._seen[name] = array[:, -1:].copy() if name == LOGITS else array

    def spelled(self, token: int) -> str:
        """With its text, if there was a prompt."""
        if self._prompt is None:
            return str(token)
        return f"{token} {self._tokenizer.decode([token], skip_special_tokens=False)!r}"

    @cached_property
    def _tokenizer(self) -> Any:
        if not (path := file_beside(self.model, "tokenizer.json")):
            raise RefnxError(
                f"a prompt needs a tokenizer.json beside {self.model} or in the folder above; "
                f"without one, give {IDS!r} as an input"
            )
        tokenizers = import_optional("tokenizers", needed_by="a prompt")
        # The library raises plain Exceptions.
        with about(path, Exception):
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
            # From version 1, settings are attributes, and only a compiled tokenizer encodes.
            if hasattr(tokenizer, "compile"):
                tokenizer.padding = tokenizer.truncation = None
                return tokenizer.compile()
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def _first(self, inputs: InputSource, seed: int | None, dims: dict[str, int]) -> Sample:
        given = list[Any](
            inputs if isinstance(inputs, list | tuple) else [inputs] if inputs else []
        )
        if self._prompt is not None:
            tokenizer = self._tokenizer
            with about("the prompt", Exception):
                # Some versions would drop the bytes of an argument that are not text.
                self._prompt.encode()
                ids = tokenizer.encode(self._prompt).ids
            if not ids:
                raise RefnxError("the prompt has no token")
            given.append({IDS: np.array([ids])})
        sample = single_sample(self.model, given, seed or 0, dims)
        if POSITIONS not in sample.rules:
            return sample
        feeds, rules = dict(sample.feeds), dict(sample.rules)
        mask, tokens = feeds.get(MASK, np.ones_like(feeds[IDS])), feeds[IDS].shape[-1]
        counted = np.maximum(np.cumsum(mask != 0, -1) - 1, 0)[..., -tokens:]
        feeds[POSITIONS] = to_input_type(self._ports[POSITIONS], counted)
        del rules[POSITIONS]
        return replace(sample, feeds=checked_feeds(self.model.graph, feeds), rules=rules)

    def _next(self) -> Sample:
        if lacking := sorted(self.needed.difference(self._seen)):
            raise RefnxError(f"the next step needs {listed(lacking, 4)} of the one before")
        feeds, seen, self._seen = dict(self._feeds), self._seen, {}
        last = {name: feeds[name][..., -1:] for name in (MASK, POSITIONS) if name in feeds}
        new = {name: x + int(name == POSITIONS) for name, x in last.items()}
        new[IDS] = greedy(seen[LOGITS])[:, None].astype(feeds[IDS].dtype)
        for name, x in new.items():
            # A model with no cache reads all its tokens again.
            alone = self.caches and name != MASK
            feeds[name] = x if alone else np.concatenate([feeds[name], x], -1)
        feeds |= {past: seen[present] for past, present in self.caches.items()}
        if "use_cache_branch" in feeds:
            feeds["use_cache_branch"] = np.ones_like(feeds["use_cache_branch"])
        self._feeds = checked_feeds(self.model.graph, feeds)
        return Sample(self._feeds, None, {})
