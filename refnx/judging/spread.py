"""The spread of honest replays, for graphs whose bounds are too wide or whose branches may flip.

A replay computes in binary64, and errs at random wherever a kernel may round, several times as much
as a kernel can. Unlike bounds, replays keep the correlations by which errors cancel. A result is
rejected only if, by some measure, it errs far more than every replay.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import softfloat
from softfloat.formats import F32, F64, Format
from softfloat.protocol import Array, Engine, Tensor

from ..errors import OutOfMemory, RefnxError
from ..execution.executor import Inputs, Step, Values
from ..execution.plan import Plan
from ..graph.values import DTYPE_OF, FORMAT_OF, to_array
from ..operators.registry import Scope
from ..operators.traits import Trait
from .bounds.bounded import finite_size
from .bounds.functions import ABSOLUTE_ERROR, FUNCTIONS
from .bounds.precision import precision_of
from .kernel_model import KernelModel
from .metrics import norm
from .replay import with_uncorrected_mean

# How many times a kernel's error a replay makes. It is more in f32 and wider, where the order of
# sums and the choice of formula matter more than the storing of results.
_NARROW, _WIDE = 2.5, 16
# How far past the replays a result may lie.
_MARGIN = 2
# Replays are added until the result is explained, so a rejection has seen them all.
_FEWEST, _MOST = 4, 120
# The last replays err less, by a factor in this range, and their results count that least factor
# more. That adds nothing where errors grow in proportion. Where they saturate, as in a norm of
# equal values, a small one may do the most, and larger ones give no margin.
_GENTLE, _GENTLER = 30, (4, 64)
# No more are added once they have computed this many elements, which takes about half a minute.
_BUDGET = 1 << 29

_STEPS: dict[str, Callable[..., Any]] = {
    "mul": np.multiply,
    "div": np.divide,
    "fma": lambda a, b, c: a * b + c,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
}
_EXACT = {"neg": np.negative, "absolute": np.abs, "maximum": np.maximum, "minimum": np.minimum}


class PerturbedEngine:
    """See `softfloat.protocol.Engine`. A tensor's data are binary64. With no seed it is exact."""

    def __init__(self, model: KernelModel, seed: int | None, unit: float, share: float = 1) -> None:
        """`unit` is that of the graph's least precise type, and `share` scales every error."""
        self._share = share
        self.model, self._rng = model, None if seed is None else np.random.default_rng(seed)
        # Values that round to one value may err alike, as 1 + tiny does, so in half they do.
        self._alike = bool((seed or 0) % 2)
        # A difference that is within a rounding of its terms may come out as exactly zero.
        self._cancels = unit * (_NARROW if unit > precision_of(F32).unit else _WIDE)
        self._cancels *= share * ((seed or 0) % 4 > 1)
        self._reduce: Callable[..., Tensor] = self._reduced

    def compute(self, step: Step, _: Engine, inputs: Inputs, scope: Scope) -> Values:
        # Few kernels correct the rounding of a mean, as the recipe does.
        corrects = Trait.NORMALISATION not in step.traits or not self._rng
        self._reduce = (
            self._reduced if corrects else with_uncorrected_mean(self.model, self._reduced)
        )
        return step.run(self, inputs, scope)

    def from_bits(self, bits: Array, format: Format) -> Tensor:
        values = bits.astype(format.storage, copy=False).view(DTYPE_OF[format])
        return Tensor(self, format, values.astype(np.float64))

    def to_bits(self, x: Tensor) -> Array:
        return np.asarray(x.data.astype(DTYPE_OF[x.format]).view(x.format.storage))

    def apply(self, name: str, *operands: Tensor) -> Tensor:
        values, format = [x.data for x in operands], operands[0].format
        steps = format if format == F64 else self.model.steps
        if name in _EXACT:
            return Tensor(self, format, np.asarray(_EXACT[name](*values)))
        if name in _STEPS:
            return Tensor(self, format, self._erring(_STEPS[name](*values), steps))
        if name in ("add", "sub"):
            # A kernel may scale each side first, so cancellation spares no rounding.
            size = finite_size(values[0]) + finite_size(values[1])
            y = self._erring(values[0] + values[1] * (1 if name == "add" else -1), steps, size)
            if self._cancels:
                y = np.where(np.abs(y) < self._cancels * size, 0.0, y)
            return Tensor(self, format, y)
        rule = FUNCTIONS[name]
        y = np.asarray(rule.evaluate(*values))
        size = np.abs(y) * (1 + rule.scales_argument * np.minimum(np.abs(values[-1]), 128) / 2)
        absolute = rule.gate_scale * rule.units / 2
        if rule.absolute and self.model.absolute_functions:
            absolute += ABSOLUTE_ERROR / precision_of(F32).unit
        size = size + absolute * (np.abs(values[0]) if rule.gated else 1) * (steps == F32) / 4
        return Tensor(self, format, self._erring(y, steps, size) if rule.units else y)

    def compare(self, name: str, a: Tensor, b: Tensor) -> Array:
        return np.asarray(getattr(np, name)(a.data, b.data))

    def convert(self, x: Tensor, format: Format) -> Tensor:
        narrows = format.precision < x.format.precision or format.bias < x.format.bias
        return Tensor(self, format, self._stored(x.data, format) if narrows else x.data)

    def held_as(self, x: Tensor, format: Format) -> Tensor:
        return Tensor(self, x.format, self._stored(x.data, format))

    def from_integer(self, values: Array, format: Format) -> Tensor:
        return Tensor(self, format, self._stored(values.astype(np.float64), format))

    def to_integer(self, x: Tensor, dtype: np.dtype[Any]) -> Array:
        return softfloat.to_integer(softfloat.to_bits(x.data), dtype=dtype, format=F64)

    def tie_order(self, order: Array) -> Array:
        return self._rng.permutation(order) if self._rng else order

    def reduce(self, name: str, *rows: Tensor) -> Tensor:
        return self._reduce(name, *rows)

    def _reduced(self, name: str, *rows: Tensor) -> Tensor:
        if name == "max":
            return rows[0].move(lambda data: data.max(-1, keepdims=True, initial=-np.inf))
        terms = rows[0].data if name == "sum" else rows[0].data * rows[1].data
        squares = np.einsum("...k,...k->...", terms, terms)[..., None]
        return self._sum(terms.sum(-1, keepdims=True), squares, terms.shape[-1], rows[0].format)

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor, depth_axes: int) -> Tensor:
        depth, model = a.shape[-1], self.model
        left, right = a.data, b.data.reshape(*a.shape[:-2], depth, bias.shape[-1])
        if a.format == F32 and model.operands != F32:
            left, right = (self._stored(x, model.operands) for x in (left, right))
        y = left @ right
        if model.unbiased != F32 and bias.data.any():
            y = self._stored(y, model.unbiased)
        if model.scores != F32:
            y = self._erring(y, model.scores)
        squares = np.square(left) @ np.square(right) + np.square(bias.data) if self._rng else y
        return self._sum(y + bias.data, squares, depth, a.format)

    def _sum(self, total: Array, squares: Array, terms: int, format: Format) -> Tensor:
        # Partial sums wander as far as the root of the squares, on their way to the total.
        size = np.sqrt(terms / 3) * (np.abs(total) + np.sqrt(squares))
        held = F64 if format == F64 else F32
        if self._alike and (risk := 2 * size > precision_of(held).largest).any():
            # A partial sum may overflow where the total does not.
            total = np.where(risk, np.inf, total)
        total = self._erring(total, held, size)
        return Tensor(self, format, self._stored(total, format) if format.width < 32 else total)

    def _stored(self, x: Array, format: Format) -> Array:
        """What the format holds is left alone."""
        if not self._rng or format == F64:
            return x
        x, limits = np.asarray(x), precision_of(format)
        inexact = x.view(np.uint64) << np.uint64(format.precision + 11) != 0
        size = np.abs(x)
        return self._erring(x, format, size * (inexact | (size < limits.smallest_normal)))

    def _erring(self, x: Any, format: Format, size: Any = None) -> Array:
        """With an error of up to several units of `size`, which is by default its own."""
        if not self._rng:
            return np.asarray(x)
        limits = precision_of(format, self.model.flush_results)
        size = finite_size(x if size is None else size)
        reach = limits.unit * size + np.minimum(limits.floor, size)
        if self._alike:
            # The error is a hash of the value's leading bits.
            key, factor = self._rng.integers(1 << 62, 1 << 63, 2, np.uint64)
            cells = np.abs(x).view(np.uint64) >> np.uint64(F64.precision - format.precision)
            bits = (cells ^ key) * (factor | np.uint64(1))
            bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
        else:
            bits = self._rng.bit_generator.random_raw(x.shape)
        times = (_NARROW if format.precision < F32.precision else _WIDE) * self._share * 2.0**-63
        y = np.asarray(x + np.copysign(reach, x) * (np.asarray(bits).view(np.int64) * times))
        overflows = np.abs(y) > limits.largest
        return np.where(overflows, y * np.inf, y) if overflows.any() else y


@dataclass
class Envelope:
    """How far from one true result a kernel may be, by the replays so far."""

    truth: Array
    # For each element. It is infinite where a replay disagrees on what is finite.
    reach: Array
    # For each replay, the L2 norm of its errors, and their gain.
    norms: list[float] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)

    def errors(self, result: Array) -> Array:
        values = result.astype(np.float64)
        errors = np.asarray(values - self.truth)
        if np.isfinite(errors).all():
            return errors
        same = (values == self.truth) | (np.isnan(values) & np.isnan(self.truth))
        return np.where(same, 0, np.where(np.isnan(errors), np.inf, errors))

    def gain(self, errors: Array) -> float:
        values = self.values.ravel()
        length = norm(values)
        return float(errors.ravel() @ (values / length) / length) if length else 0.0

    @property
    def values(self) -> Array:
        return np.where(np.isfinite(self.truth), self.truth, 0)

    def add(self, result: Array, weight: float = 1) -> None:
        errors = self.errors(result) * (_MARGIN * weight)
        self.reach = np.maximum(self.reach, np.abs(errors))
        finite = np.where(np.isfinite(errors), errors, 0)
        self.norms.append(float(norm(finite)))
        self.gains.append(abs(self.gain(finite)))


@dataclass(frozen=True)
class Standing:
    """Of a result among the replays. `used` maps each test to the share of their spread."""

    used: dict[str, float]
    # For each element, its error and the largest that passes.
    errors: Array
    limits: Array
    # The smallest gain that would have failed.
    gain: float

    @property
    def failed(self) -> list[str]:
        return [test for test, share in self.used.items() if not share <= 1]


class Spread:
    """Use it with NumPy's floating-point warnings off."""

    def __init__(
        self,
        plan: Plan,
        feeds: Mapping[str, Array],
        model: KernelModel,
        reference: Mapping[str, Array],
        unit: float,
    ) -> None:
        """`reference` has the results to judge. `unit` is that of the least precise type."""
        self._plan, self._feeds, self._model, self._unit = plan, feeds, model, unit
        self._names, self._spent = reference.keys(), 0
        truths, self._choices = self._run(PerturbedEngine(model, None, unit))
        self.envelopes = {
            name: Envelope(truth := x.astype(np.float64), np.zeros(truth.shape))
            for name, x in (dict(reference) | truths).items()
        }
        for name, envelope in self.envelopes.items():
            # It keeps every rounding, and so shows what absorbs, saturates or overflows.
            envelope.add(reference[name])
        # Whether some index or rank differs between replays, and whether one could not be run.
        self._reordered, self.broken, self._count = False, False, 0
        # Whether any choice does, a comparison included.
        self.flipped = False

    def glance(self) -> None:
        """One replay of each kind of error, which tells their size if the result is large."""
        while self._count < 2:
            self._replay()

    def standing(self, name: str, actual: Array) -> Standing:
        while True:
            if self._count >= _FEWEST:
                standing = self._standing(self.envelopes[name], actual)
                if not standing.failed or self._count >= _MOST or self._spent > _BUDGET:
                    return standing
            for _ in range(min(max(self._count // 2, _FEWEST), _MOST - self._count)):
                self._replay()

    def _standing(self, envelope: Envelope, actual: Array) -> Standing:
        errors, limits = envelope.errors(actual), envelope.reach
        if self.broken or (actual.dtype not in FORMAT_OF and self._reordered):
            limits = np.where(self.broken | (limits > 0), np.inf, 0)
        elif actual.dtype not in FORMAT_OF:
            limits = np.ceil(limits / _MARGIN)
        elif self._reordered:
            # Among many near ties, a kernel may choose an element that no replay chose.
            limits = np.maximum(limits, finite_size(limits).max(initial=0))
        if actual.dtype in FORMAT_OF:
            # An element that is mostly noise has errors with a long tail, which no sample bounds.
            # Beside larger elements a small one still has a scale, unless some replay overflows.
            values = np.abs(envelope.values)
            wild = any(np.isinf(each.reach).any() for each in self.envelopes.values())
            scale = 0 if wild else norm(values) / np.sqrt(values.size)
            limits = np.where(limits > np.maximum(values, scale), np.inf, limits)
        known = np.isfinite(limits)
        used = {"spread": float(np.where(known & (errors != 0), np.abs(errors) / limits, 0).max())}
        length, gain = norm(envelope.values[known]), np.inf
        size, allowed = norm(errors[known]), max(envelope.norms) * (1 + self._reordered)
        # Past that the result is mostly noise, and these measures say nothing.
        if actual.dtype in FORMAT_OF and allowed < length:
            used["spread-size"] = float(size / allowed) if size else 0.0
            # The replays that a failure would add may go half as far again.
            gain = (1.5 * allowed + size) / length + self._unit
            if known.all() and np.isfinite(errors).all() and not self._reordered:
                # A constant that the kernel rounds, or a factor that it cuts, is a gain.
                own, allowed = abs(envelope.gain(errors)), max(envelope.gains) + 2 * self._unit
                used["spread-gain"] = own / allowed
                gain = min(gain, 3 * allowed + own)
        return Standing(used, errors, limits, float(gain))

    def _replay(self) -> None:
        self._count += 1
        share, weight = 1.0, 1
        if (left := _MOST - self._count) < _GENTLE:
            share, weight = 1 / np.geomspace(*_GENTLER, _GENTLE)[left], _GENTLER[0]
        try:
            results, choices = self._run(
                PerturbedEngine(self._model, self._count, self._unit, share)
            )
        except OutOfMemory:
            raise
        except RefnxError:
            # A branch that went the other way has changed a shape or an index.
            self.broken = True
            return
        changed = [
            a for a, b in zip(choices, self._choices, strict=True) if not np.array_equal(a, b)
        ]
        self.flipped |= bool(changed)
        # A choice that goes the other way makes a whole step, whatever error caused it.
        weight = 1 if changed else weight
        self._reordered |= any(each.dtype.kind != "b" for each in changed)
        for name, result in results.items():
            if result.shape == self.envelopes[name].truth.shape:
                self.envelopes[name].add(result, weight if result.dtype in FORMAT_OF else 1)
            else:
                self.broken = True

    def _run(self, engine: PerturbedEngine) -> tuple[dict[str, Array], list[Array]]:
        """The results, and every index or truth value that a step chose."""
        results, choices = dict[str, Array](), list[Array]()
        for step, _, _, outputs in self._plan.execute(engine, self._feeds, compute=engine.compute):
            results |= dict(_among(outputs, self._names))
            self._spent += sum(getattr(x, "size", 0) for x in outputs.values())
            if Trait.DISCONTINUOUS in step.traits:
                choices += [to_array(x) for x in outputs.values() if not isinstance(x, Tensor)]
        return results, choices


def _among(values: Mapping[str, Any], names: Collection[str]) -> Iterator[tuple[str, Array]]:
    for name, x in values.items():
        if name in names:
            yield name, x.data if isinstance(x, Tensor) else x
