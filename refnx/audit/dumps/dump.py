"""One sample of a run: its tensors under the model's names, read one at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from softfloat.formats import BF16, Format
from softfloat.protocol import Array

from ...errors import RefnxError, about, listed
from ...graph.ir import Graph
from ...graph.values import FORMAT_OF, native_order
from ...storage.tensor_files.tensors import Stored, Tensors
from .closeness import CLEARLY, NEAR, distances, probes
from .layouts import Form, Layout, element_types, layouts


@dataclass(frozen=True)
class Match:
    # The tensor's name in the dump.
    source: str
    # "name", "mapping", "sanitised name", "position", "shape" or "values".
    by: str = "name"
    # For an output that was matched by its shape, a tensor that its values are much nearer to.
    nearer: str = ""
    # Known once the reference has computed the tensor.
    layout: Layout | None = None

    @property
    def guessed(self) -> bool:
        return self.by in ("shape", "values") or bool(self.layout and self.layout.guessed)


class Dump:
    """`held` has the tensors as they were stored. `record` says how refnx ran it, if it did."""

    def __init__(self, held: Tensors, record: Mapping[str, Any]) -> None:
        self.held, self.record = held, record
        # Each name in `held` is the source of a match, unmatched so far, or skipped with a reason.
        self.matches: dict[str, Match] = {}
        self.unmatched = dict.fromkeys(held)
        self.skipped: dict[str, str] = {}
        self._stored: dict[str, Stored] = {}
        # Those that are matched, by the model's names.
        self.tensors = Tensors(held.path, self._stored)
        self._channels_last = False

    @property
    def storage(self) -> Format | None:
        """The narrow type that the runner was set to work in, as in `openvino:bf16`."""
        return BF16 if "bf16" in str(self.record.get("runner")).split(":") else None

    def match(self, name: str, match: Match) -> None:
        self.unmatched.pop(match.source, None)
        self.matches[name], self._stored[name] = match, Stored(partial(self.read, name))

    def skip(self, source: str, reason: str) -> None:
        self.unmatched.pop(source, None)
        self.skipped[source] = reason

    def require_computed(self, graph: Graph) -> None:
        """Refuse a dump of which nothing can be judged."""
        if not any(name in self.matches for node in graph.nodes for name in node.outputs if name):
            skipped = list(self.skipped.items())[:3]
            reasons = "".join(f"; {source or 'its tensor'!r}: {why}" for source, why in skipped)
            outputs = listed(port.name for port in graph.outputs)
            with about(self.held.path):
                raise RefnxError(
                    f"no tensor is one that the model computes{reasons}. It holds "
                    f"{listed(self.held, 4)}, and the model's outputs are {outputs}. "
                    "NAME=FILE or --names says which tensor is which"
                )

    def is_raw(self, source: str) -> bool:
        return self.held.stored[source].raw

    def described(self, source: str, form: Form) -> str:
        return f"{form.shape[0]} bytes" if self.is_raw(source) else f"shape {list(form.shape)}"

    def read_held(self, source: str) -> Array:
        return native_order(np.asarray(self.held[source]))

    def read(self, name: str) -> Array:
        """In the model's shape and type, once `take` has seen it."""
        match = self.matches[name]
        array = self.read_held(match.source)
        return match.layout.restored(array) if match.layout else array

    def take(self, name: str, expected: Array) -> Array | None:
        """The tensor, read in the way that brings it nearest to the reference's value.

        One whose shape is really another keeps that shape. One that cannot be read is skipped.
        """
        match = self.matches[name]
        array = self.read_held(match.source)
        try:
            layout = self._layout(match.source, array, expected)
            tensor = layout.restored(array)
            if tensor.dtype not in FORMAT_OF and layout.element != tensor.dtype:
                _require_unchanged(layout, array, tensor)
        except RefnxError as error:
            del self.matches[name], self._stored[name]
            self.skip(match.source, str(error))
            return None
        self.matches[name] = replace(match, layout=layout)
        self._channels_last |= layout.channels_last
        return tensor

    def _layout(self, source: str, array: Array, expected: Array) -> Layout:
        held, model, raw = Form.of(array), Form.of(expected), self.is_raw(source)
        if not (elements := element_types(held, model, raw)):
            raise RefnxError(f"it has type {array.dtype}, where the model gives {expected.dtype}")
        unchanged = Layout(held, Form(model.dtype, held.shape), elements[0])
        typed = not raw and elements[0].itemsize == array.itemsize
        if self.record and typed and {held.shape, model.shape} != {(), (1,)}:
            # What refnx stores has the very shapes that the runtime gave.
            return unchanged
        if options := layouts(held, model, raw):
            layout, distance = self._nearest(options, array, expected)
            if not typed or array.ndim != expected.ndim or not layout.order:
                return layout
            # The right values in the right order, with another shape, are no transposition.
            flat = distances(probes(layout.elements(array)), probes(expected))
            return unchanged if CLEARLY * flat < distance else layout
        if typed and array.ndim == expected.ndim:
            return unchanged
        raise RefnxError(
            f"it has {self.described(source, held)}, where the model gives {expected.dtype} "
            f"{list(model.shape)}"
        )

    def _nearest(
        self, options: list[Layout], array: Array, expected: Array
    ) -> tuple[Layout, float]:
        """The likeliest stands unless another is clearly nearer."""
        if len(options) == 1 and not options[0].order:
            return options[0], 0.0
        if self._channels_last:
            options = sorted(options, key=lambda layout: not layout.channels_last)
        far = {
            each: float(distances(probes(each.elements(array)), probes(each.stored(expected))))
            for each in options
        }
        likeliest, nearest = options[0], min(options, key=far.__getitem__)
        # With the model's own shape, only a close match is reason enough to reorder it.
        doubted = array.shape == expected.shape and nearest.order and far[nearest] > NEAR
        chosen = nearest if 1.5 * far[nearest] < far[likeliest] and not doubted else likeliest
        return chosen, far[chosen]


def _require_unchanged(layout: Layout, array: Array, tensor: Array) -> None:
    if not np.array_equal(layout.stored(tensor).ravel(), layout.elements(array)):
        raise RefnxError(f"it has type {layout.element}, where the model gives {tensor.dtype}")


def array_tensors(arrays: Mapping[str, Any]) -> Tensors:
    def read(name: str) -> Array:
        value = arrays[name]
        with about(f"tensor {name!r}", ValueError, TypeError):
            return np.asarray(value)

    return Tensors(Path("the outputs"), {name: Stored(partial(read, name)) for name in arrays})


def in_memory(arrays: Mapping[str, Any], record: Mapping[str, Any] | None = None) -> Dump:
    """For arrays that have the model's names."""
    dump = Dump(array_tensors(arrays), record or {})
    for name in arrays:
        dump.match(name, Match(name))
    return dump
