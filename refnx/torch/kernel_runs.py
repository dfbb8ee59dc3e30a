"""Calling a kernel on guarded tensors, forward and backward, and what it did to memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from softfloat.protocol import Array

from ..errors import InternalError, RefnxError, listed
from ..frontends.aten.tensors import to_numpy
from ..judging.error_location import locate
from . import guards
from .arguments import result_leaves, state_of
from .guards import Guarded, GuardedAllocations
from .specs import Spec, Trace, after_the_call, gradient_of, upstream_of

ALLOCATED = "memory that it allocated and never wrote"


@dataclass
class Run:
    # By the names of `Trace.results`.
    results: dict[str, Array] = field(default_factory=dict)
    # What is wrong whatever the values are.
    failure: str | None = None
    where: str = ""
    raised: Exception | None = None

    def same_as(self, other: "Run") -> bool:
        def bits(run: Run) -> list[bytes]:
            return [np.where(x == x, x, 0).tobytes() for x in run.results.values()]

        return self.failure == other.failure and bits(self) == bits(other)


def mismatch(name: str, x: Any, like: torch.Tensor) -> str | None:
    """Of a result's kind, shape or type."""
    if not isinstance(x, torch.Tensor):
        return f"{name} is {'missing' if x is None else f'a {type(x).__name__}, not a tensor'}"
    if x.shape != like.shape:
        return f"{name} has shape {list(x.shape)}, not {list(like.shape)}"
    return None if x.dtype == like.dtype else f"{name} is {x.dtype}, not {like.dtype}"


def returned_results(returned: Any, trace: Trace) -> tuple[dict[str, torch.Tensor], str | None]:
    """The tensors that the spec returns too, or else what is wrong with them."""
    found, wanted = result_leaves(returned), result_leaves(trace.returned)
    tensors = [n for n, x in wanted.items() if isinstance(x, torch.Tensor)]
    if [n for n, x in found.items() if isinstance(x, torch.Tensor)] != tensors and (
        found.keys() != wanted.keys()
    ):
        return {}, f"it returns {listed(found)}, where the spec returns {listed(wanted)}"
    problems = (mismatch(name, found[name], wanted[name]) for name in tensors)
    return {name: found[name] for name in tensors}, next(filter(None, problems), None)


class KernelCall:
    """One example's tensors on the device. `layouts` names those that are not as given.

    `large` names the tensors whose guards hold large numbers in place of NaNs, or ALLOCATED.
    """

    def __init__(
        self,
        spec: Spec,
        trace: Trace,
        feeds: Mapping[str, Array],
        layouts: Mapping[str, str],
        large: tuple[str, ...] = (),
    ) -> None:
        self._spec, self._trace, self._feeds = spec, trace, feeds
        self._poison = guards.LARGE if ALLOCATED in large else guards.RESULT_NAN
        likes = spec.arguments.all | {
            upstream_of(name): torch.empty(0, dtype=trace.results[name].like.dtype)
            for name in trace.differentiable
        }
        self._tensors: dict[str, Guarded] = {}
        for name, like in likes.items():
            # An index that is read out of bounds must not lead further out.
            pattern = guards.LARGE if name in large else guards.ARGUMENT_NAN
            self._tensors[name] = guards.placed(
                feeds[name],
                layouts.get(name, ""),
                like,
                like.device if name in spec.given else spec.arguments.device,
                pattern if like.is_floating_point() else 0,
            )

    def refill(self, feeds: Mapping[str, Array]) -> None:
        """Other values at the same addresses."""
        self._feeds = feeds
        for name, guarded in self._tensors.items():
            guards.fill(guarded, feeds[name])

    def run(self, kernel: Callable[..., Any]) -> Run:
        before = {name: guarded.snapshot() for name, guarded in self._tensors.items()}
        allocations = GuardedAllocations(self._spec.arguments.device, self._poison)
        try:
            with self._state_in(kernel) as state:
                tensors, failure = self._called(kernel, state, allocations)
                results = {} if failure else {n: to_numpy(x).copy() for n, x in tensors.items()}
        except InternalError:
            raise
        except Exception as error:
            return Run(failure=f"the kernel raised {error!r}", raised=error)
        for name, guarded in self._tensors.items():
            failure = failure or self._damage(name, guarded, before[name])
        for guarded in allocations.made:
            if not failure and (place := guarded.written_outside()):
                address = guarded.tensor.untyped_storage().data_ptr()
                names = (n for n, x in tensors.items() if x.untyped_storage().data_ptr() == address)
                name = next(
                    names, f"a tensor of shape {list(guarded.tensor.shape)} that it allocated"
                )
                failure = f"the kernel wrote {place} {name}"
        if failure:
            return Run(failure=failure)
        return self._unwritten(results) or Run(results)

    def _called(
        self,
        kernel: Callable[..., Any],
        state: Mapping[str, torch.Tensor],
        allocations: GuardedAllocations,
    ) -> tuple[dict[str, torch.Tensor], str | None]:
        spec, trace = self._spec, self._trace
        own = {name: self._tensors[name].tensor.detach() for name in spec.arguments.tensors}
        leaves = {name: (own | dict(state))[name] for name in spec.differentiated}
        with torch.inference_mode(False), torch.set_grad_enabled(bool(leaves)):
            for name in leaves.keys() & own:
                own[name].requires_grad_()
                if after_the_call(name) in trace.results:
                    # Autograd refuses a write to a leaf.
                    own[name] = own[name].clone()
            with allocations:
                returned = kernel(*spec.arguments.with_tensors(own))
            results, failure = returned_results(returned, trace)
            if failure:
                return {}, failure
            for name, x in (own | dict(state)).items():
                if after_the_call(name) in trace.results:
                    results[after_the_call(name)] = x.detach()
            if not trace.differentiable:
                return results, None
            ends = [name for name in trace.differentiable if results[name].requires_grad]
            if not ends:
                return {}, f"{trace.differentiable[0]} has no backward pass"
            # A backward pass may reuse the memory of a result.
            kept = {name: x.detach().clone() for name, x in results.items()}
            upstream = [self._tensors[upstream_of(name)].tensor.detach() for name in ends]
            with allocations:
                gradients = torch.autograd.grad(
                    [results[name] for name in ends],
                    list(leaves.values()),
                    upstream,
                    allow_unused=True,
                )
        for (name, leaf), x in zip(leaves.items(), gradients, strict=True):
            kept[gradient_of(name)] = torch.zeros_like(leaf) if x is None else x
        return kept, None

    @contextmanager
    def _state_in(self, kernel: Callable[..., Any]) -> Iterator[Mapping[str, torch.Tensor]]:
        """The kernel's parameters and buffers hold the example's values meanwhile. A kernel that
        is a function may use the spec's own."""
        state = self._spec.arguments.state
        own = {name: x for name, x in state_of(kernel).items() if name in state} or state
        saved = [(name, x, x.data) for each in (state, own) for name, x in each.items()]
        try:
            for name, x, _ in saved:
                x.data = self._tensors[name].tensor
                # As an optimiser's step does, for kernels that keep something derived from it.
                torch.autograd.graph.increment_version(x)
            yield own
        finally:
            for _, x, data in saved:
                x.data = data
                torch.autograd.graph.increment_version(x)

    def _damage(self, name: str, guarded: Guarded, before: torch.Tensor) -> str | None:
        if torch.equal(guarded.snapshot(), before):
            return None
        if place := guarded.written_outside():
            return f"the kernel wrote {place} {name}"
        changed = to_numpy(guarded.tensor).tobytes() != self._feeds[name].tobytes()
        if changed and after_the_call(name) not in self._trace.results:
            return f"the kernel changed {name}, which the spec leaves alone"
        guards.fill(guarded, self._feeds[name])
        if not torch.equal(guarded.snapshot(), before):
            return f"the kernel wrote between the elements of {name}"
        return None

    def _unwritten(self, results: Mapping[str, Array]) -> Run | None:
        for name, x in results.items():
            if x.itemsize > 1 and self._poison == guards.RESULT_NAN:
                halves = np.ascontiguousarray(x).reshape(-1, 1).view(np.int16)
                blank = (halves == self._poison).all(1).reshape(x.shape)
                # A 16-bit integer may well have that value.
                if blank.any() and (x.itemsize > 2 or x.dtype.kind not in "iu"):
                    where = f"{blank.sum()} of {blank.size} elements, {locate(blank).text}"
                    failure = f"{name} holds {ALLOCATED}"
                    return Run(failure=failure, where=where if blank.size > 1 else "")
        return None


def require_same_state(spec: Spec, kernel: Callable[..., Any]) -> None:
    """A kernel that is a module takes the spec's parameters and buffers by name."""
    ours, theirs = spec.arguments.state, state_of(kernel)
    if not ours or not theirs:
        return
    if missing := [name for name in ours if name not in theirs]:
        raise RefnxError(f"the kernel lacks the spec's {listed(missing)}; it has {listed(theirs)}")
    for name, x in ours.items():
        if problem := mismatch(f"the kernel's {name}", theirs[name], x):
            raise RefnxError(problem)
        if name in spec.differentiated and not theirs[name].requires_grad:
            raise RefnxError(
                f"the kernel's {name} does not require a gradient, and the spec's does"
            )
