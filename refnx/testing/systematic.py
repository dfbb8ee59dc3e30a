"""Gains and offsets in a result that its kernel's model does not predict."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from softfloat.protocol import Array

from ..graph.values import FORMAT_OF
from ..judging.bounds.bounded import DEVIATIONS, Bounded
from ..judging.bounds.derive import bounded_step, engine_for
from ..judging.bounds.precision import spacing
from ..judging.element_errors import ElementErrors
from ..judging.fits import Fit, fit, significant_fits
from ..judging.kernel_model import KernelModel, Order
from ..judging.region import Region
from ..judging.replay import replay
from ..operators.traits import Trait

# As in the audit, one part may err this many times as much as the others.
_PART = 4


class SystematicErrors:
    """Use it with NumPy's floating-point warnings off."""

    def __init__(self, region: Region, bounds: Bounded, model: KernelModel) -> None:
        self._region, self._bounds, self._model = region, bounds, model
        self._format = FORMAT_OF[region.expected.dtype]
        self._unit = 2.0**-self._format.precision
        self._shared = _shares_roundings(bounds)
        bounds = bounds.shared() if self._shared else bounds
        # Rounded, because values that the type cannot tell apart tend to share their error.
        values = bounds.value.astype(region.expected.dtype).astype(np.float64)
        self._known = np.isfinite(values + bounds.bias)
        self._values = np.where(self._known, values, 0)
        bias = np.where(self._known, bounds.bias + np.abs(values - bounds.value), 0)
        self._bias, self._noise = bias.ravel(), np.broadcast_to(bounds.noise, bias.shape).ravel()
        self._errors = self._errors_of(region.actual)
        self._everywhere = np.arange(values.size)

    def unpredicted(self) -> list[Fit]:
        """The largest first."""
        errors = self._errors
        # No fit can pass its bound unless some element passes its own part of that.
        least = self._bias + min(DEVIATIONS / np.sqrt(self._bias.size), 1) * self._noise
        if not self._in_order and (np.abs(errors.errors).ravel() <= least).all():
            return []
        fits = significant_fits(errors, self._unit, self._everywhere)
        return [f for f in fits if abs(f.size) > f.chance + self._allowed(f)]

    def detectable_gain(self) -> float:
        """The gain beyond which `unpredicted` has a fit."""
        whole = fit(self._errors, "output", None, None, True, self._everywhere)
        if not whole:
            return np.inf
        # Storing the faulty result rounds it again, which moves the fit, its chance and scatter.
        rounding = whole.weights @ spacing(self._values.ravel(), self._format) / 2
        chance = max(whole.chance, DEVIATIONS * whole.scatter / np.sqrt(self._values.size))
        gain = abs(whole.size) + chance + self._allowed(whole) + 3 * rounding
        return float(gain / (1 - gain)) if gain < 1 else np.inf

    def _allowed(self, found: Fit) -> float:
        if not found.whole:
            # The audit can afford only a sample of a part's bounds.
            errors, places = self._errors, found.members
            x = np.abs(errors.scaled_values.flat[places]) if found.gain else np.ones(places.size)
            weights = x / (x @ x) / (errors.scales_at(places) if found.gain else 1)
            found = replace(found, places=places, weights=weights)
        places = found.places
        allowed = found.allowed(Bounded(None, None, self._bias[places], self._noise[places]))
        if not self._in_order:
            return allowed
        # Small terms that vanish in a narrow sum are a systematic loss, which the replay shows.
        size, scatter = found.measure(self._in_order)
        spread = max(found.scatter, scatter) * (1 if found.whole else _PART)
        # Two factors, their product and the result are each rounded, perhaps alike throughout.
        formats = (self._format, self._model.operands, self._model.steps)
        roundings = 4 * 2.0 ** -min(format.precision for format in formats) * found.magnitude
        flushed = found.weights @ self._flushed[places] if self._model.flush_results else 0
        return float(np.fmin(allowed, 2 * abs(size) + spread + roundings + flushed))

    @cached_property
    def _flushed(self) -> Array:
        """What flushing may add to each error. A replay does not flush products."""
        kept = replace(self._model, flush_inputs=False, flush_results=False)
        engine = engine_for(kept, self._region.steps)
        without = Bounded.of(self._region.evaluate(engine, compute=bounded_step).data)
        return np.where(self._known, self._bounds.bias - without.bias, 0).ravel()

    @cached_property
    def _in_order(self) -> ElementErrors | None:
        """The errors of the plainest loop, where the bounds of a narrow accumulator are too wide.

        Each element must be a sum of its own: the error of a shared value, such as a mean or
        Winograd's transformed filter, is a gain with no scatter.
        """
        region, model = self._region, self._model
        narrow = model.accumulator != KernelModel().accumulator
        if not narrow or not is_one_product(region) or self._shared or model.winograd:
            return None
        return self._errors_of(replay(replace(model, order=Order.SEQUENTIAL), region))

    def _errors_of(self, result: Array) -> ElementErrors:
        return ElementErrors(self._values, np.where(self._known, result.astype(np.float64), 0))


def is_one_product(region: Region) -> bool:
    """Attention and recurrent layers are single nodes too, but hold more than a product."""
    more = Trait.SCALES | Trait.RECURRENT
    return len(region.steps) == region.products == 1 and not region.steps[0].traits & more


def _shares_roundings(bounds: Bounded) -> bool:
    """Whether many neighbours are within one step of the accumulator, which is under twice the
    noise. Their partial sums may then round alike, however well the result tells them apart."""
    for axis in np.flatnonzero(np.array(bounds.value.shape) > 1):
        values, noise = (x.swapaxes(0, axis) for x in (bounds.value, bounds.noise))
        if (np.abs(values[1:] - values[:-1]) < 2 * noise[1:]).mean() > 1 / 4:
            return True
    return False
