"""Gates whose operator is PyTorch code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..arguments import FileName, checked_integer, checked_path, require_switches
from ..errors import RefnxError, listed
from ..testing.checks import declared_options
from ..testing.gates import passed
from ..testing.report import Report, Tried, reported
from ..testing.search import Scope, Search
from .arguments import state_of
from .checks import SpecChecker
from .dims import Dims
from .examples import SpecCall, SpecExamples
from .kernel_runs import require_same_state
from .specs import Spec
from .weakness import Shortcuts

# A default gate runs at most so many examples, and fewer if they would compute more elements.
_EXAMPLES, _ELEMENTS = 100, 20_000_000
_CONSTANT = "a constant would pass, whatever the arguments"


def gate(
    spec: Callable[..., Any],
    kernel: Callable[..., Any],
    args: Sequence[Any],
    *,
    gradients: bool = False,
    dims: Sequence[str | None] | None = None,
    layouts: bool = True,
    strategies: Mapping[str, Any] | None = None,
    examples: int | None = None,
    seed: int = 0,
    kinds: Iterable[str] | None = None,
    failures: FileName | None = None,
    replay: FileName | None = None,
    **options: Any,
) -> Report:
    """Test `kernel` against `spec`, or raise AssertionError with the smallest failing case.

    Args:
        spec: A function or an `nn.Module` of plain PyTorch operators.
        kernel: Takes the same arguments. A module gets the spec's parameters by name.
        args: Example arguments, which give ranks, types and the device. Float tensors are varied.
        gradients: Judge the gradients too: of the float arguments that require one, or of all if
            none does, and of the parameters.
        dims: For each argument, the names of its axes, as in `("m k", "k n")`. Axes of one name
            vary together. `_` keeps an axis, `2*d` is a product, and None keeps an argument.
        layouts: Also pass transposed, sliced, strided, offset, expanded and channels-last tensors.
        strategies: For a tensor's name, its values: a tensor, a Hypothesis strategy, or a function
            from a dictionary of the sizes to either.
        examples: How many inputs to try. By default 100, or fewer of large ones.
        seed, kinds, failures: As for `refnx.testing.gate`.
        replay: The file that a failure names. Only that case is run.
        options: Those of `refnx.testing.gate` that describe a kernel, or limits on the `dims`, as
            in `k=range(16, 513, 16)`.

    Raises:
        RefnxError: The spec cannot be traced, or an option is wrong.

    Example:
        >>> import torch
        >>> def swish(x):
        ...     return x * x.sigmoid()
        >>> silu, x = torch.nn.functional.silu, torch.randn(4, 8)
        >>> refnx.torch.gate(swish, silu, (x,), gradients=True, examples=12).op
        'swish'
    """
    __tracebackhide__ = True
    require_switches(gradients=gradients, layouts=layouts)
    if not callable(kernel):
        raise RefnxError(f"the kernel must be a function or a module, not {kernel!r}")
    if not isinstance(strategies, Mapping | None):
        raise RefnxError("strategies must be a dictionary from the names of tensors")
    given = Spec(spec, args, gradients=gradients)
    require_same_state(given, kernel)
    trace, axes = given.trace(given.given), Dims(given.arguments, dims)
    if gradients and not trace.differentiable:
        raise RefnxError(f"{given.name}: no result depends on a tensor that takes a gradient")
    limits = {name: options.pop(name) for name in axes.names if name in options}
    drawn = SpecExamples(
        given,
        axes,
        layouts=layouts,
        strategies=strategies or {},
        parameters=bool(state_of(kernel)),
        limited=limits,
    )
    checker = _checker(drawn, options)
    if replay is not None:
        call = checker.loaded(checked_path(replay, "replay"))
        outcome = checker.run(kernel, call)
        if outcome.failure:
            checker.require(call, lambda each: each.run(kernel, call))
        return reported(given.name, [Tried({}, call.kind, outcome)], outcome.relative_element)
    if examples is None:
        fitting = _EXAMPLES if axes.names else _ELEMENTS // max(trace.elements, 1)
        examples = min(max(fitting, 1), _EXAMPLES)
    scope = Scope.checked("float32", examples, checked_integer(seed, "seed"), kinds, limits)
    scope = replace(scope, fixed=drawn.fixed(), shrink_budget=_EXAMPLES)
    findings = passed(Search(checker, kernel, scope), failures)
    if checker.shortcuts.constant:
        raise AssertionError(f"{given.name}: the gate is vacuous: in every example, {_CONSTANT}")
    findings.notices.extend(checker.shortcuts.notices())
    return reported(*findings)


def assert_matches(
    actual: Any, spec: Callable[..., Any], args: Sequence[Any], **options: Any
) -> Report:
    """Check one result as a gate would, or raise AssertionError.

    Args:
        actual: What the kernel gave for `args`, nested as the spec nests it.
        spec, args: As for `gate`.
        options: Those of `gate` that describe the kernel.

    Example:
        >>> import torch
        >>> a = torch.randn(8, 8)
        >>> refnx.torch.assert_matches(a @ a.T, lambda a: a @ a.T, (a,)).examples
        1
    """
    __tracebackhide__ = True
    given = Spec(spec, args, gradients=False)
    drawn = SpecExamples(given, Dims(given.arguments, None), parameters=True)
    checker, call = _checker(drawn, options), SpecCall((), given.given, "given")
    outcome = checker.require(call, lambda each: each.check(actual, call))
    if checker.shortcuts.constant:
        raise AssertionError(f"{given.name}: the check is vacuous: {_CONSTANT}")
    tried = [Tried({}, "", outcome)]
    return reported(given.name, tried, outcome.element, notices=checker.shortcuts.notices())


def _checker(drawn: SpecExamples, options: dict[str, Any]) -> SpecChecker:
    spec = drawn.spec
    results = spec.trace(spec.given).results
    if not results:
        raise RefnxError(f"{spec.name} returns no tensor, and changes none")
    types = {x.dtype.name for x in spec.given.values()}
    types |= {str(each.like.dtype).removeprefix("torch.") for each in results.values()}
    # PyTorch's own kernels have polynomials for erf and tanh, and flush f32 and bf16 subnormals.
    usual = {"elementary": "absolute", "flush_to_zero": "float16" not in types}
    declared = declared_options(options := usual | options)
    if options:
        limits = f", or a limit on {listed(drawn.dims.names)}" if drawn.dims.names else ""
        raise RefnxError(f"unknown option {listed(options)}; give {listed(declared, 20)}{limits}")
    operation = drawn.operation(subnormals=not declared["flush_to_zero"])
    return SpecChecker(operation, declared, spec, Shortcuts(drawn))
