"""PyTorch's own database of operators and sample inputs, as an outside suite for the front end.

`python -m tests.pytorch.opinfo` prints the counts, and each operator that is not simply right.
"""

import sys
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from refnx import RefnxError
from refnx.frontends.aten.tensors import to_numpy, to_torch
from refnx.judging.kernel_model import KernelModel
from refnx.torch.arguments import result_leaves
from refnx.torch.specs import Spec, gradient_of, upstream_of
from refnx.torch.verdicts import Judge


class Verdict(NamedTuple):
    # "agrees", "refused", "wrong", or "no oracle" if PyTorch cannot run it in binary64.
    word: str
    detail: str = ""


def float_operators():
    from torch.testing._internal.common_methods_invocations import op_db

    supported = (op for op in op_db if torch.float32 in op.supported_dtypes("cpu"))
    # What uninitialised memory holds is no result.
    return {op.full_name: op for op in supported if "empty" not in op.name}


def as_spec(op, sample):
    """A function of the sample's tensors, and those."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]

    def spec(*given, widen=False):
        rest = iter(given)
        filled = [next(rest) if isinstance(x, torch.Tensor) else x for x in leaves]
        if widen:
            filled = [torch.float64 if x is torch.float32 else x for x in filled]
        first, args, kwargs = tree_unflatten(filled, structure)
        return op(first, *args, **kwargs)

    return spec, tensors


def in_binary64(spec, tensors, traced, feeds):
    """PyTorch's own results, under the names that the trace gives them."""
    wide = [x.detach().double() if x.dtype == torch.float32 else x.detach() for x in tensors]
    leaves = dict(zip(traced.arguments.tensors, (x.clone() for x in wide), strict=True))
    for name in traced.differentiated:
        leaves[name].requires_grad_()
    results = result_leaves(spec(*leaves.values(), widen=True))
    if ends := traced.trace(traced.given).differentiable:
        upstream = [to_torch(feeds[upstream_of(name)]).double() for name in ends]
        wanted = [leaves[name] for name in traced.differentiated]
        gradients = torch.autograd.grad(
            [results[name] for name in ends], wanted, upstream, materialize_grads=True
        )
        results |= dict(zip(map(gradient_of, traced.differentiated), gradients, strict=True))
    return results


def check_sample(op, sample, gradients):
    spec, tensors = as_spec(op, sample)
    try:
        traced = Spec(spec, tensors, gradients=gradients)
        trace, feeds, rng = traced.trace(traced.given), dict(traced.given), np.random.default_rng(0)
        for port in trace.plan.graph.inputs[len(feeds) :]:
            feeds[port.name] = np.asarray(rng.standard_normal(port.shape)).astype(port.dtype)
        judge = Judge(trace, feeds, KernelModel(), traced.engine)
    except RefnxError as error:
        return Verdict("refused", str(error))
    try:
        theirs = in_binary64(spec, tensors, traced, feeds)
    except RuntimeError as error:
        return Verdict("no oracle", str(error))
    for name, ours in result_leaves(trace.returned).items():
        if not isinstance(ours, torch.Tensor) and ours != theirs[name]:
            return Verdict("wrong", f"{name} is {ours}, not {theirs[name]}")
    for name, (tensor, _) in trace.results.items():
        if name in theirs:
            ours, truth = judge.reference[tensor], to_numpy(theirs[name].contiguous())
            if problem := disagreement(judge, tensor, ours, truth):
                return Verdict("wrong", f"{name}: {problem}, on {sample.summary()}")
    return Verdict("agrees")


def disagreement(judge, tensor, ours, truth):
    if ours.shape != truth.shape or ours.dtype.kind != truth.dtype.kind:
        return f"{ours.dtype}{ours.shape} for {truth.dtype}{truth.shape}"
    for whose, x in (("PyTorch's", truth.astype(ours.dtype)), ("the reference's", ours)):
        outcome = judge.outcome(tensor, np.asarray(x), judge_nans=True)
        if outcome.failure:
            return f"in {whose} result {outcome.failure}; {'; '.join(outcome.details)}"
    # Bounds that have grown infinite must not hide a wrong lowering.
    ours, truth = ours.astype(np.float64), truth.astype(np.float64)
    scale = np.abs(truth[np.isfinite(truth)]).max(initial=1)
    close = np.isclose(ours, truth, rtol=1e-3, atol=1e-3 * scale, equal_nan=True)
    return "" if close.all() else f"{ours[~close][0]} for {truth[~close][0]}"


def check(op, gradients, most):
    """The worst verdict on at most so many of its samples, evenly spaced."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=gradients))
        chosen = samples[:: max(-(-len(samples) // most), 1)]
        verdicts = [check_sample(op, sample, gradients) for sample in chosen]
    order = ("wrong", "refused", "agrees", "no oracle")
    return min(verdicts, key=lambda v: order.index(v.word), default=Verdict("no oracle"))


def check_both(op, most=64):
    forward = check(op, False, most)
    if forward.word != "agrees" or not op.supports_autograd:
        return forward
    backward = check(op, True, most)
    return backward._replace(word="refused backward") if backward.word == "refused" else backward


def main(names):
    counts = Counter()
    for name, op in float_operators().items():
        if not names or name in names:
            verdict = check_both(op)
            counts[verdict.word] += 1
            if verdict.word != "agrees":
                print(f"{name}: {verdict.word}: {verdict.detail[:330]!r}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(sys.argv[1:])
