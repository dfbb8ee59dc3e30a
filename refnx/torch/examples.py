"""The examples of a spec: its arguments at other sizes, with other values and layouts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from random import Random
from typing import Any

import hypothesis
import numpy as np
import torch

from softfloat.protocol import Array

from ..errors import RefnxError, listed
from ..frontends.aten.tensors import is_small, numpy_type, to_numpy
from ..frontends.aten.writer import OPSETS
from ..frontends.layers import Workload
from ..graph.ir import Model
from ..graph.values import FORMAT_OF
from ..judging.metrics import masked, norm
from ..testing.examples import Call, Example
from ..testing.limits import LONG, RandomPicker, SizePicker, Sizes
from ..testing.operations import GatedOperator
from ..testing.values import ValueSource
from .arguments import computes_in_floats
from .dims import Dims
from .domains import index_limits, restricted, restrictions, tiled
from .guards import LAYOUTS, applies
from .specs import Spec, after_the_call, upstream_of

_KINDS = (
    "normal", "integers", "positive", "large", "small", "offset", "wide", "zeros", "constant",
    "one-hot", "flat",
)  # fmt: skip
# About how many elements the largest argument of a random example has, and how many it computes.
_ROOM, _MOST_COMPUTED = 6000, 300_000
# The rest of the random examples have one of LAYOUTS.
_PLAIN_SHARE = 0.6


@dataclass(frozen=True, repr=False)
class SpecCall(Call):
    """`kwargs` holds every tensor by name, and `args` the pairs of a name and its layout."""

    @property
    def layouts(self) -> dict[str, str]:
        return dict(self.args)

    def __repr__(self) -> str:
        return f"<{self.kind} values: {self.shown()}>"

    def shown(self) -> str:
        def brief(name: str, x: Array) -> str:
            return f"{x.dtype}{list(x.shape)} {self.layouts.get(name, '')}".strip()

        upstream = upstream_of("")
        return ", ".join(
            f"{name}={brief(name, x)}"
            for name, x in self.kwargs.items()
            if not name.startswith(upstream) or name in self.layouts
        )


class SpecExamples:
    def __init__(
        self,
        spec: Spec,
        dims: Dims,
        *,
        parameters: bool,
        layouts: bool = False,
        strategies: Mapping[str, Any] = {},
        limited: Collection[str] = (),
    ) -> None:
        """With `parameters`, a module's are varied too. The user gave sizes for the `limited`."""
        if unknown := [name for name in strategies if name not in spec.given]:
            raise RefnxError(f"strategies: {listed(unknown)} is not among {listed(spec.given)}")
        self.spec, self.dims, self._strategies, self._limited = spec, dims, strategies, limited
        self.layouts = LAYOUTS if layouts else ()
        own = spec.arguments.tensors
        self.varied = [
            name
            for name, x in spec.arguments.all.items()
            if computes_in_floats(x)
            and name not in strategies
            and (name in own or (parameters and isinstance(x, torch.nn.Parameter)))
        ]
        self._index_limits = index_limits(spec, dims)

    @cached_property
    def _restrictions(self) -> dict[str, str]:
        def normal(seed: int) -> dict[str, Array]:
            return self._arrays(self.dims.given, "normal", seed, {})

        return restrictions(self.spec, self.varied, normal)

    def operation(self, *, subnormals: bool) -> GatedOperator:
        limits = dict.fromkeys(self.dims.names, LONG)
        model = Model(self.spec.trace(self.spec.given).plan.graph, OPSETS, None, str)
        kinds = (*_KINDS, *["subnormal"] * subnormals)
        problem = partial(Workload, model)
        return GatedOperator(
            self.spec.name, problem, self._example, limits, kinds=kinds, graph=model
        )

    def fixed(self) -> list[SpecCall]:
        """The example arguments themselves, and normal values in each layout."""
        calls = [self._completed(dict(self.spec.given), "given", 0, self.dims.given, "")]
        for seed, layout in enumerate(self.layouts):
            arrays = self._arrays(self.dims.given, "normal", seed)
            call = self._completed(arrays, "normal", seed, self.dims.given, layout, share=1)
            calls += [call] * bool(call.layouts)
        return calls

    def redrawn(self, call: Call, name: str, seed: int) -> Array:
        """Other values of the call's kind for one of its tensors."""
        old, kind = call.kwargs[name], call.kind.replace("given", "normal")
        return self._values(
            name, old, ValueSource(kind, seed, old.dtype), self._restrictions, stressed=True
        )

    def _example(self, pick: SizePicker, kind: str) -> Example:
        # The last axes are the ones that kernels reduce and vectorise, so they choose first.
        for name in reversed(self.dims.names):
            shapes = self.dims.shapes(dict.fromkeys(self.dims.names, 3) | pick.picked | {name: 1})
            pick.size(name, _ROOM / max(max(prod(shapes[x]) for x in self.dims.sharing(name)), 1))
        sizes = {name: pick.picked[name] for name in self.dims.names}

        def cost() -> float:
            return self.spec.trace(self._tiled(sizes)).elements

        def fill(values: ValueSource) -> Call:
            drawn = isinstance(pick, RandomPicker)
            free = [n for name, n in sizes.items() if name not in self._limited]
            seed = values.seed()
            layout = ""
            if drawn and self.layouts and Random(seed).random() > _PLAIN_SHARE:
                layout = Random(-seed - 1).choice(self.layouts)
            arrays = self._arrays(sizes, kind, seed)
            try:
                if drawn and max(free, default=0) > 8 and cost() > _MOST_COMPUTED:
                    hypothesis.reject()
                return self._completed(arrays, kind, seed, sizes, layout)
            except RefnxError:
                # A spec may refuse some sizes, such as an odd one that it splits in two.
                if drawn:
                    hypothesis.reject()
                raise

        return Example(cost, fill)

    def _tiled(self, sizes: Sizes) -> dict[str, Array]:
        arrays = dict(self.spec.given)
        arrays |= {name: tiled(arrays[name], to) for name, to in self.dims.shapes(sizes).items()}
        for name, axis in self._index_limits.items():
            # A negative one may be a marker, such as the index that a loss ignores.
            arrays[name] = np.where(arrays[name] < 0, arrays[name], arrays[name] % sizes[axis])
        return arrays

    def _arrays(
        self, sizes: Sizes, kind: str, seed: int, domains: Mapping[str, str] | None = None
    ) -> dict[str, Array]:
        arrays, random = self._tiled(sizes), Random(seed)
        domains = self._restrictions if domains is None else domains
        activations = [name for name in self.varied if name in self.spec.arguments.tensors]
        chosen = random.choice(activations[:1] + activations) if activations else ""
        for name in self.varied:
            source = ValueSource(kind, random.getrandbits(32), arrays[name].dtype)
            stressed = name == chosen or (name in activations and random.random() < 0.25)
            arrays[name] = self._values(name, arrays[name], source, domains, stressed=stressed)
        for name, x in self.spec.arguments.tensors.items():
            if is_small(x.dtype):
                rng = np.random.default_rng(random.getrandbits(32))
                arrays[name] = np.asarray(
                    rng.choice(self.spec.given[name].ravel(), arrays[name].shape)
                )
        for name, strategy in self._strategies.items():
            arrays[name] = _drawn(name, strategy, arrays[name], sizes, random)
        return arrays

    def _values(
        self,
        name: str,
        like: Array,
        source: ValueSource,
        domains: Mapping[str, str],
        *,
        stressed: bool,
    ) -> Array:
        """At about the scale of the example's, and with its masks."""
        x = (source.data if stressed and like.ndim else source.scale)(*like.shape)
        if name not in self.spec.given:
            return x
        with np.errstate(all="ignore"):
            given = self.spec.given[name].astype(np.float64)
            kept = masked(like) | ~np.isfinite(like)
            ordinary = given[np.isfinite(given) & ~masked(given)]
            size = norm(ordinary) / np.sqrt(ordinary.size) if ordinary.any() else 1
            scale = 1 if source.kind == "subnormal" else 2.0 ** np.rint(np.log2(size))
            x = restricted(x.astype(np.float64) * scale, given, domains.get(name))
            largest = float(torch.finfo(self.spec.arguments.all[name].dtype).max)
            x = np.where(np.isfinite(x), x.clip(-largest, largest), x)
            return np.where(kept, like, x.astype(like.dtype))

    def _completed(
        self,
        arrays: dict[str, Array],
        kind: str,
        seed: int,
        sizes: Sizes,
        layout: str,
        share: float = 0.6,
    ) -> SpecCall:
        """With upstream gradients, and with so large a share of the tensors in the layout."""
        random = Random(f"{seed} gradients")

        def laid_out(names: Collection[str]) -> dict[str, str]:
            chosen = [n for n in names if layout and applies(layout, arrays[n].shape)]
            chosen = [name for name in chosen if random.random() < share]
            for name in chosen if layout == "expanded" else ():
                # The gradient of a sum repeats one number, and a broadcast one axis.
                whole = name not in self.spec.given and random.random() < 0.5
                axes = range(arrays[name].ndim) if whole else [random.randrange(arrays[name].ndim)]
                once = tuple(slice(1 if a in axes else None) for a in range(arrays[name].ndim))
                arrays[name] = np.broadcast_to(arrays[name][once], arrays[name].shape).copy()
            return dict.fromkeys(chosen, layout)

        names = list(self.spec.arguments.tensors)
        if layout == "expanded":
            results = self.spec.trace(self.spec.given).results
            names = [n for n in names if n in self.varied and after_the_call(n) not in results]
        layouts, trace = laid_out(names), self.spec.trace(arrays)
        for name in trace.differentiable:
            like = trace.results[name].like
            hard = kind not in ("given", "nan", "infinite") and like.ndim and random.random() < 0.5
            source = ValueSource(kind if hard else "normal", seed + 1, numpy_type(like.dtype))
            arrays[upstream_of(name)] = np.nan_to_num(source.data(*like.shape))
            seed += 1
        layouts |= laid_out([upstream_of(name) for name in trace.differentiable])
        return SpecCall(tuple(layouts.items()), arrays, kind, dict(sizes))


def _drawn(name: str, strategy: Any, like: Array, sizes: Sizes, random: Random) -> Array:
    """From a tensor, a Hypothesis strategy, or a function of the sizes that gives either."""
    value = strategy(dict(sizes)) if callable(strategy) else strategy
    if isinstance(value, hypothesis.strategies.SearchStrategy):
        seen: list[Any] = []

        def kept(x: Any) -> bool:
            seen.append(x)
            return False

        settings = hypothesis.settings(
            max_examples=4, database=None, phases=[hypothesis.Phase.generate]
        )
        try:
            # Its first example is always its simplest.
            hypothesis.find(value, kept, settings=settings, random=Random(random.random()))
        except hypothesis.errors.NoSuchExample:
            value = seen[-1]
    array = to_numpy(value) if isinstance(value, torch.Tensor) else np.asarray(value)
    if array.shape != like.shape or (array.dtype in FORMAT_OF) != (like.dtype in FORMAT_OF):
        got, wanted = (f"{x.dtype}{list(x.shape)}" for x in (array, like))
        raise RefnxError(f"strategies: {name} got {got}, where {wanted} is needed")
    return array.astype(like.dtype)
