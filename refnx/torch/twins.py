"""Judging a module that has kernels of its own against its plain twin, on its own inputs."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from softfloat.protocol import Array

from ..errors import RefnxError
from ..frontends.aten.recorder import RANDOM, tensors_in
from ..frontends.aten.source_lines import Origin, source_line
from ..frontends.aten.tensors import is_plain, to_numpy
from ..frontends.aten.writer import Ref
from ..storage.captures import Call
from .arguments import result_leaves, state_of, title_of
from .specs import Spec, Trace, gradient_of, upstream_of
from .watcher import Watcher

_PLAIN = (torch.Tensor, bool, int, float, str, torch.dtype, torch.device, type(None))


class _WithKeywords(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, twin: torch.nn.Module) -> None:
        super().__init__()
        self.twin = twin

    def forward(self, args: Any, kwargs: Any) -> Any:
        return self.twin(*args, **kwargs)


@dataclass
class _Visit:
    """One call of a module."""

    origin: Origin
    op: str
    first_call: int
    # Its arguments and parameters: each as it was on entry, and where its gradient goes.
    tensors: list[torch.Tensor]
    refs: dict[int, Ref]
    edges: dict[int, tuple[Any, int]]
    # The gradients that have left it so far, by the name of their tensor.
    gradients: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))


class Twins(ExitStack):
    """While it is entered, the model's modules have hooks."""

    def __init__(self, watcher: Watcher, model: Any, spec: Any) -> None:
        super().__init__()
        if not isinstance(model, torch.nn.Module) or not isinstance(spec, torch.nn.Module):
            raise RefnxError("with spec=, the model and the spec must both be modules")
        self._watcher, self._model, self._spec = watcher, model, spec
        self._visits: list[_Visit] = []
        # The backward passes that have begun, each as the function that records it.
        self._unfinished: dict[int, Any] = {}
        # The calls of kernels that a twin stands for, and the modules whose backward pass one does.
        self.covered: set[int] = set()
        self._covered_backward: set[str] = set()

    def __enter__(self) -> "Twins":
        twins = dict(self._spec.named_modules(remove_duplicate=False))
        for path, module in self._model.named_modules():
            # Nothing may be added inside a compiled block.
            if path in twins and "_orig_mod" not in path and self._watcher.watches(path):
                enter, leave = partial(self._enter, path), partial(self._leave, twins[path])
                self.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                self.enter_context(module.register_forward_hook(leave, with_kwargs=True))
        return self

    def finish(self) -> None:
        """Call it after the run."""
        for record in list(self._unfinished.values()):
            record()
        for index, call in enumerate(self._watcher.calls):
            inside = any(_within(call.module, path) for path in self._covered_backward)
            if call.backward and _opaque(call) and inside:
                self.covered.add(index)

    def _enter(self, path: str, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling():
            return
        origin, given = Origin(path, source_line()), tensors_in((args, kwargs))
        edges = {id(x): _edge(x) for x in given if x.requires_grad and torch.is_grad_enabled()}
        with self._watcher.aside():
            refs = {id(x): self._watcher.read(x, origin) for x in given if is_plain(x)}
        first = len(self._watcher.calls)
        self._visits.append(_Visit(origin, title_of(module), first, given, refs, edges))

    def _leave(
        self, twin: torch.nn.Module, module: torch.nn.Module, args: Any, kwargs: Any, returned: Any
    ) -> None:
        if torch.compiler.is_compiling():
            return
        visit, watcher = self._visits.pop(), self._watcher
        with watcher.aside():
            watcher.notice_writes([*visit.tensors, *tensors_in(returned)], visit.origin)
        opaque = [
            index
            for index in range(visit.first_call, len(watcher.calls))
            if _opaque(watcher.calls[index]) and index not in self.covered
        ]
        replaced = type(module) is not type(twin) or "forward" in vars(module)
        if not opaque and not replaced:
            return
        call = Call(op=visit.op, twin=True, **visit.origin._asdict())
        try:
            self._compare(call, visit, twin, module, (args, kwargs), returned)
        except RefnxError as error:
            watcher.add(replace(call, unjudged=f"Its twin cannot stand for it: {error}."), [])
        self.covered.update(opaque)

    def _compare(
        self, call: Call, visit: _Visit, twin: Any, module: Any, arguments: Any, returned: Any
    ) -> None:
        watcher, own = self._watcher, state_of(module)
        if odd := [x for x in tree_leaves(arguments) if not isinstance(x, _PLAIN)]:
            raise RefnxError(
                f"it is given a {type(odd[0]).__name__}, which a second call may change"
            )
        if any(map(torch.is_autocast_enabled, ("cpu", "cuda"))):
            raise RefnxError("it runs under autocast")
        results = {n: x for n, x in result_leaves(returned).items() if isinstance(x, torch.Tensor)}
        tracked = torch.is_grad_enabled() and any(x.requires_grad for x in results.values())
        edges = visit.edges | {id(x): _edge(x) for x in own.values() if tracked and x.requires_grad}
        with watcher.aside():
            state = {name: own.get(name, x) for name, x in state_of(twin).items()}
            # A copy of the twin that holds the module's own parameters, wherever it has them.
            holding = copy.deepcopy(twin, {id(x): state[n] for n, x in state_of(twin).items()})
            spec = Spec(_WithKeywords(holding), arguments, gradients=False)
            tensors = spec.arguments.all
            spec.differentiated = [
                name for name, x in tensors.items() if tracked and id(x) in edges
            ]
            trace = spec.trace(spec.given)
            refs = {
                name: visit.refs.get(id(x)) or watcher.read(x, visit.origin)
                for name, x in tensors.items()
            }
            if missing := [n for n in trace.results if n.startswith("result") and n not in results]:
                raise RefnxError(f"it returns {missing[0]}, and the module does not")
            self._record(call, trace, refs, {n: to_numpy(x) for n, x in results.items()})
        if trace.differentiable:
            leaving = {edges[id(tensors[name])]: name for name in spec.differentiated}
            ends = {name: results[name] for name in trace.differentiable}
            self._watch_backward(call, visit, trace, refs, ends, leaving)

    def _watch_backward(
        self,
        forward: Call,
        visit: _Visit,
        trace: Trace,
        refs: dict[str, Ref],
        results: Mapping[str, torch.Tensor],
        leaving: Mapping[tuple[Any, int], str],
    ) -> None:
        """Hooks on autograd's own nodes see the gradients, and change no order of summation."""
        watcher, origin = self._watcher, visit.origin._replace(backward=True)
        ends = {name: _edge(x) for name, x in results.items() if x.requires_grad}
        if any(edge in leaving for edge in ends.values()):
            # It returned an argument as it was, so its gradient cannot be told from others.
            return
        exits, visit.tensors = _exits([node for node, _ in ends.values()], leaving), []
        waiting = {id(node) for node in exits}

        def arriving(name: str, place: int, gradients: Sequence[torch.Tensor | None]) -> None:
            self._unfinished[id(visit)] = record
            if (gradient := gradients[place]) is not None:
                with watcher.aside():
                    refs[upstream_of(name)] = watcher.read(gradient, origin)

        def left(key: int, names: Mapping[int, str], gradients: Any, _: Any) -> None:
            with watcher.aside():
                for place, name in names.items():
                    if gradients[place] is not None:
                        watcher.notice_writes([gradients[place]], origin)
                        visit.gradients[name].append(to_numpy(gradients[place]).copy())
            waiting.discard(key)
            if not waiting and id(visit) in self._unfinished:
                record()

        def record() -> None:
            del self._unfinished[id(visit)]
            writer, actual = watcher.recorder.writer, {}
            watcher.begin()
            for name in trace.differentiable:
                like = trace.results[name].like
                if upstream_of(name) not in refs:
                    refs[upstream_of(name)] = writer.scalar(0, like.dtype).expand(like.shape)
            for name, parts in visit.gradients.items():
                total = parts[0] if len(parts) == 1 else np.sum(parts, 0, np.float64)
                actual[gradient_of(name)] = np.asarray(total).astype(parts[0].dtype)
            visit.gradients.clear()
            self._covered_backward.add(origin.module)
            self._record(Call(op=forward.op, twin=True, **origin._asdict()), trace, refs, actual)

        for name, (node, place) in ends.items():
            self.enter_context(node.register_prehook(partial(arriving, name, place)))
        for node, names in exits.items():
            self.enter_context(node.register_hook(partial(left, id(node), names)))

    def _record(
        self, call: Call, trace: Trace, refs: Mapping[str, Ref], actual: Mapping[str, Array]
    ) -> None:
        watcher, judged = self._watcher, [name for name in actual if name in trace.results]
        watcher.begin()
        writer = watcher.recorder.writer
        made = writer.inline(trace.plan.graph, refs, [trace.results[n].tensor for n in judged])
        shown = {name.removeprefix("twin."): ref.name for name, ref in refs.items()}
        call.kwargs = {name: {"tensor": tensor, "strides": None} for name, tensor in shown.items()}
        watcher.kept += shown.values()
        pairs = zip(made, judged, strict=True)
        results = [(Ref(writer, t, trace.results[n].like.dtype), actual[n]) for t, n in pairs]
        watcher.add(call, results)


def _opaque(call: Call) -> bool:
    """Whether a twin may do with other operators what no lowering does."""
    return bool(call.unjudged) and not call.twin and RANDOM not in call.unjudged


def _within(module: str, path: str) -> bool:
    return not path or f"{module}.".startswith(f"{path}.")


def _edge(x: torch.Tensor) -> tuple[Any, int]:
    """The node of autograd that takes the tensor's gradient, and as which of its inputs."""
    with _disable_current_modes():
        edge = torch.autograd.graph.get_gradient_edge(x)
    return edge.node, edge.output_nr


def _exits(ends: list[Any], leaving: Mapping[tuple[Any, int], str]) -> dict[Any, dict[int, str]]:
    """The nodes that pass a gradient along one of those edges, with the edges' places."""
    found: dict[Any, dict[int, str]] = defaultdict(dict)
    seen = set(ends)
    while ends:
        node = ends.pop()
        for place, edge in enumerate(node.next_functions):
            if edge in leaving:
                found[node][place] = leaving[edge]
            elif edge[0] is not None and edge[0] not in seen:
                seen.add(edge[0])
                ends.append(edge[0])
    return found
