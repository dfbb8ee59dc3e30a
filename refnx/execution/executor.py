"""The one loop that runs nodes on an engine. Callers watch it, and replace or skip its work."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from softfloat.errors import OperandError
from softfloat.protocol import Array, Engine

from ..errors import RefnxError, about, internal_errors, listed
from ..graph import limits
from ..graph.ir import Graph, Node
from ..graph.values import TENSORS, Anything, to_array, to_value
from ..operators.registry import Context, Operator, Scope
from ..operators.schemas import Rules
from ..operators.traits import Trait

Values: TypeAlias = dict[str, Any]
Inputs: TypeAlias = Sequence[Any]


@dataclass(frozen=True, eq=False)
class Step:
    """A node that has been checked against its operator."""

    node: Node
    operator: Operator
    # RANDOM is among them if a node in one of its subgraphs has it.
    traits: Trait
    # The node's inputs, then what its subgraphs read from outside.
    inputs: Sequence[str]
    rules: Rules
    # For each subgraph, its plan's `run`.
    bodies: Mapping[Graph, Callable[[Engine, Values, Sequence[str], Scope], list[Any]]]
    # The tensors that no later step reads.
    last_uses: Sequence[str]

    def run(self, engine: Engine, inputs: Inputs, scope: Scope | None = None) -> Values:
        """Raises RefnxError if the inputs do not fit, and InternalError if the operator fails."""
        node, own, scope = self.node, inputs[: len(self.node.inputs)], scope or Scope()
        context = Context(engine, node, scope)
        if self.bodies:
            # Each loop of the main graph counts its iterations afresh.
            within = scope if scope.path else Scope(scope.seed)
            context.run = partial(self._run_body, engine, within, inputs)
        try:
            self.rules.check(own)
            results = self.operator(context, own)
            if any(surplus := node.outputs[len(results) :]):
                raise RefnxError(f"it has no output to give {listed(filter(None, surplus))}")
            # A broadcast view costs nothing yet, but whatever reads it will write it out.
            # One no larger than an input passes, so that a huge weight can be transposed.
            for size in map(_size, results):
                if not own or (size > _size(own[0]) and size > max(map(_size, own))):
                    limits.ELEMENTS.require(size)
        except Exception as error:
            # Entered only here, since they would cost a small node a tenth of its time.
            with internal_errors(node), about(node, OperandError):
                if not isinstance(error, RefnxError | OperandError):
                    limits.refuse_high_rank(own)
                raise
        outputs = dict(zip(node.outputs, results, strict=False))
        outputs.pop("", None)
        return outputs

    def _run_body(
        self,
        engine: Engine,
        scope: Scope,
        inputs: Inputs,
        graph: Graph,
        values: Sequence[Anything],
        iteration: int | None,
    ) -> list[Any]:
        ports = graph.inputs if len(values) == len(graph.inputs) else graph.required_inputs()
        if len(values) != len(ports):
            raise RefnxError(f"its subgraph takes {len(ports)} inputs, not {len(values)}")
        outer = dict(zip(self.inputs, inputs, strict=True))
        feeds = {name: outer[name] for name in graph.captured()}
        feeds.update(zip((port.name for port in ports), values, strict=True))
        path = f"{scope.path}#{next(iter(self.node.outputs), '')}"
        if iteration is not None:
            limits.ITERATIONS.require(next(scope.iterations))
            path += f"#{iteration}"
        inner = Scope(scope.seed, path, scope.iterations)
        return self.bodies[graph](engine, feeds, [port.name for port in graph.outputs], inner)


class Executed(NamedTuple):
    step: Step
    inputs: Inputs
    # What the step computed, and what later steps read: the same, unless `replace` changed it.
    computed: Values
    outputs: Values

    def arrays(self) -> dict[str, Array]:
        """The tensors among the outputs."""
        return {name: to_array(x) for name, x in self.outputs.items() if isinstance(x, TENSORS)}


# From a tensor's name and value, and the inputs of the step that made it, to what stands for it.
Replace: TypeAlias = Callable[[str, Any, Inputs], Any]
Compute: TypeAlias = Callable[[Step, Engine, Inputs, Scope], Values]


def execute(
    steps: Iterable[Step],
    engine: Engine,
    arrays: Mapping[str, Array],
    *,
    values: Mapping[str, Any] = {},
    scope: Scope | None = None,
    skip: Callable[[Step], bool] | None = None,
    compute: Compute | None = None,
    replace: Replace | None = None,
) -> Iterator[Executed]:
    """Run the steps in turn, and yield each. No value is held past its last use.

    Args:
        arrays: Weights and inputs. Each goes to the engine when a step first reads it.
        values: Inputs that the engine already holds. They come before `arrays`.
        skip: Whether to leave a step out.
        compute: Runs a step in place of `Step.run`.
        replace: Sees each of `arrays` as it enters and each result as it is made.
    """
    # "" names an input that is left out.
    live, scope, compute = {**values, "": None}, scope or Scope(), compute or Step.run

    def enter(name: str) -> Any:
        value = to_value(engine, arrays[name])
        live[name] = replace(name, value, ()) if replace else value
        return live[name]

    for step in steps:
        if skip and skip(step):
            continue
        inputs = [live[name] if name in live else enter(name) for name in step.inputs]
        outputs = computed = compute(step, engine, inputs, scope)
        if replace:
            outputs = {name: replace(name, x, inputs) for name, x in computed.items()}
        live.update(outputs)
        for name in step.last_uses:
            live.pop(name, None)
        yield Executed(step, inputs, computed, outputs)


def _size(value: Anything | None) -> int:
    return getattr(value, "size", 0)
