"""A spec as a graph, for given shapes, and its reference result."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from softfloat.protocol import Array, Engine

from ..engines import make_engine
from ..errors import RefnxError, about, listed
from ..execution.executor import Step
from ..execution.plan import Plan
from ..execution.varying import varying_tensors
from ..frontends.aten.tensors import to_numpy, to_torch
from ..frontends.aten.tracer import Tracer
from ..frontends.aten.writer import OPSETS
from ..graph.ir import Graph, Port, needed_nodes
from ..graph.values import FORMAT_OF, to_array, to_value
from ..operators.traits import Trait
from ..storage.onnx_tensors import dtype_of_code
from .arguments import Arguments, result_leaves, title_of


class Result(NamedTuple):
    # The graph's tensor, and one on the meta device with its shape and type.
    tensor: str
    like: torch.Tensor


def gradient_of(name: str) -> str:
    return f"the gradient of {name}"


def after_the_call(name: str) -> str:
    return f"{name} after the call"


def upstream_of(name: str) -> str:
    return f"the upstream gradient of {name}"


@dataclass(frozen=True)
class Trace:
    plan: Plan
    # What the spec returned, with tensors on the meta device.
    returned: Any
    # All that is judged: what it returns, the tensors that it changes, and the gradients.
    results: dict[str, Result]
    # The results that take an upstream gradient, which is an input of the graph.
    differentiable: list[str]
    # The graph's tensors whose values decided its shapes or branches.
    peeked: list[str]
    # How many elements it computes.
    elements: int

    def run(self, feeds: Mapping[str, Array], engine: Engine) -> dict[str, Array]:
        """By the names of the graph's tensors."""
        return _outputs(self.plan, feeds, engine)


class Spec:
    def __init__(
        self, function: Callable[..., Any], args: Any, *, gradients: bool, arithmetic: str = "exact"
    ) -> None:
        self.function, self.arguments = function, Arguments(function, args)
        self.name, self._arithmetic = title_of(function), arithmetic
        self.differentiated = self.arguments.differentiable() if gradients else []
        self.given: dict[str, Array] = {}
        for name, x in self.arguments.all.items():
            with about(f"{self.name}: {name}"):
                self.given[name] = to_numpy(x)
        self._traces: dict[tuple[Any, ...], Trace] = {}

    @cached_property
    def engine(self) -> Engine:
        return make_engine("native", self._arithmetic, None)

    def trace(self, arrays: Mapping[str, Array]) -> Trace:
        key = tuple(arrays[name].shape for name in self.given)
        if key not in self._traces:
            with about(f"{self.name} cannot be traced"):
                trace = self._traced(arrays)
            if trace.peeked:
                return trace
            self._traces[key] = trace
        return self._traces[key]

    def holding(self, tensors: Mapping[str, torch.Tensor]) -> Callable[..., Any]:
        """The spec, or a copy of its module with these as its parameters and buffers."""
        if not isinstance(self.function, torch.nn.Module):
            return self.function
        with about("its module cannot be copied", RuntimeError, TypeError):
            own = {id(x): tensors[name] for name, x in self.arguments.state.items()}
            module = getattr(self.function, "_orig_mod", self.function)
            return copy.deepcopy(module, own)  # type: ignore[no-any-return]

    def _traced(self, arrays: Mapping[str, Array]) -> Trace:
        def evaluate(graph: Graph) -> Array:
            if upstream.keys() & {name for node in graph.nodes for name in node.inputs}:
                raise RefnxError("it branches on the values of a gradient")
            return _outputs(Plan(graph, OPSETS), arrays, self.engine)[graph.outputs[0].name]

        tracer, upstream = Tracer(evaluate), dict[str, torch.Tensor]()
        with torch.inference_mode(False):
            inputs = {
                name: tracer.input(name, arrays[name].shape, x.dtype)
                for name, x in self.arguments.all.items()
            }
        for name in self.differentiated:
            inputs[name].requires_grad_()
        function = self.holding(inputs)
        with tracer.tracing(), torch.set_grad_enabled(bool(self.differentiated)):
            # Autograd refuses a write to a leaf, so the spec gets copies.
            own = {name: inputs[name].clone() for name in self.arguments.tensors}
            before = {name: tracer.read(x).name for name, x in (inputs | own).items()}
            returned = function(*self.arguments.with_tensors(own))
            found = {
                n: x for n, x in result_leaves(returned).items() if isinstance(x, torch.Tensor)
            }
            differentiable = [name for name, x in found.items() if x.requires_grad]
            now = inputs | own
            changed = [n for n, x in now.items() if x.numel() and tracer.read(x).name != before[n]]
            results = {n: _result(tracer, x) for n, x in found.items()}
            results |= {after_the_call(name): _result(tracer, now[name]) for name in changed}
            for name in differentiable:
                key, x = upstream_of(name), found[name]
                upstream[key] = tracer.input(key, x.shape, x.dtype)
            if differentiable:
                leaves = [inputs[name] for name in self.differentiated]
                gradients = torch.autograd.grad(
                    [found[name] for name in differentiable],
                    leaves,
                    list(upstream.values()),
                    materialize_grads=True,
                )
                for name, gradient in zip(self.differentiated, gradients, strict=True):
                    results[gradient_of(name)] = _result(tracer, gradient)
        self._refuse_shared_memory(changed, tracer.uses_strides)
        graph = tracer.writer.graph([*(each.tensor for each in results.values()), *tracer.peeked])
        plan = self._with_fixed_choices(Plan(graph, OPSETS))
        return Trace(plan, returned, results, differentiable, tracer.peeked, tracer.elements)

    def _with_fixed_choices(self, plan: Plan) -> Plan:
        """An index or mask that follows from constants alone is part of the spec, though floats
        lead to it, as in a resize. So the reference computes it, and no bound doubts it."""
        graph, varying = plan.graph, varying_tensors(plan.graph, plan.steps)
        fixed = [
            step.node
            for step in plan.steps
            if varying.isdisjoint(step.node.outputs) and _chooses(step)
        ]
        if not fixed:
            return plan
        names = [name for node in fixed for name in node.outputs]
        constants = tuple(n for n in graph.nodes if varying.isdisjoint(n.outputs))
        part = Graph((), tuple(map(Port, names)), constants, graph.weights)
        weights = graph.weights | _outputs(Plan(part, OPSETS), {}, self.engine)
        nodes = needed_nodes(
            [n for n in graph.nodes if n not in fixed], {p.name for p in graph.outputs}
        )
        return Plan(replace(graph, nodes=tuple(nodes), weights=weights), OPSETS)

    def _refuse_shared_memory(self, changed: Sequence[str], uses_strides: bool) -> None:
        """A trace gives each tensor contiguous memory of its own."""
        tensors = self.arguments.all
        for name in changed:
            address = tensors[name].untyped_storage().data_ptr()
            sharing = [n for n, x in tensors.items() if x.untyped_storage().data_ptr() == address]
            if len(sharing) > 1:
                raise RefnxError(f"it changes {name}, and {listed(sharing)} share their memory")
        for name, x in tensors.items() if uses_strides else ():
            if x.storage_offset() or not x.is_contiguous():
                raise RefnxError(f"it uses as_strided, and {name} is not a whole contiguous tensor")


def _chooses(step: Step) -> bool:
    cast = Trait.CAST in step.traits and dtype_of_code(step.node.attributes["to"]) not in FORMAT_OF
    return cast or Trait.DISCONTINUOUS in step.traits


def _result(tracer: Tracer, x: torch.Tensor) -> Result:
    return Result(tracer.read(x.detach()).name, x)


def _outputs(plan: Plan, feeds: Mapping[str, Array], engine: Engine) -> dict[str, Array]:
    names = [port.name for port in plan.graph.outputs]
    values = {name: to_value(engine, array) for name, array in feeds.items()}
    return dict(zip(names, map(to_array, plan.run(engine, values, names)), strict=True))


def reference(spec: Callable[..., Any], args: Sequence[Any], *, arithmetic: str = "exact") -> Any:
    """What `spec(*args)` gives when each of its operators follows refnx's recipe.

    The bits are the same on every machine. The arguments are left unchanged.

    Args:
        spec: A function or an `nn.Module`.
        args: A tuple of its arguments.
        arithmetic: How sums round, as for `Interpreter`.

    Returns:
        Tensors on the arguments' device, nested as the spec nests them.

    Raises:
        RefnxError: The spec cannot be traced. The message names the operator and its source line.

    Example:
        >>> import torch
        >>> refnx.torch.reference(torch.sum, (torch.tensor([1e9, 1.0, -1e9]),))
        tensor(1.)
    """
    given = Spec(spec, args, gradients=False, arithmetic=arithmetic)
    trace = given.trace(given.given)
    with about(given.name):
        arrays = trace.run(given.given, given.engine)
    tensors = {id(each.like): each.tensor for each in trace.results.values()}

    def value(x: torch.Tensor) -> torch.Tensor:
        if id(x) not in tensors:
            raise RefnxError(f"{given.name} must return tensors in tuples, lists or dictionaries")
        return to_torch(arrays[tensors[id(x)]], given.arguments.device)

    return tree_map_only(torch.Tensor, value, trace.returned)
