"""Faults planted in live PyTorch runs, and how often an audit locates them.

python -m tools.pytorch_faults prints the rates by way, type and size. See --help.
"""

import copy
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from refnx.frontends.aten.recorder import name_of
from refnx.frontends.aten.tensors import numpy_type
from refnx.torch import run_audit

from .fault_kinds import SIZED, with_fault

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
# Any change shows at a node that computes nothing, so faults there would flatter the rates.
_COMPUTING = """add mul mm addmm bmm silu silu_backward gelu gelu_backward native_layer_norm
convolution native_batch_norm _softmax _log_softmax _scaled_dot_product_flash_attention_for_cpu
_scaled_dot_product_flash_attention_for_cpu_backward"""


def spoil(y: Any, wide: Any, kind: str, ulps: int, seed: int) -> bool:
    """Writes `wide` with a fault into `y`, rounded once. Returns whether the fault shows."""
    rng = np.random.default_rng(seed)
    faulty = with_fault(wide.detach().contiguous().numpy(), kind, ulps, numpy_type(y.dtype), rng)
    y.detach().copy_(torch.from_numpy(faulty))
    return not torch.equal(y, wide.to(y.dtype))


def _widened(values: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda x: x.float() if x.is_floating_point() else x, values)


class WrongResults(TorchDispatchMode):  # type: ignore[misc]
    """Below an audit's own mode, it stands for a device whose kernels are wrong.

    `chosen` gets an operator's name and how many calls of it came before.
    """

    def __init__(self, chosen: Callable[[str, int], bool], kinds: Any, ulps: int) -> None:
        super().__init__()
        self._chosen, self._ulps = chosen, ulps
        self._kinds = cycle([kinds] if isinstance(kinds, str) else kinds)
        self._counts = Counter[str]()
        self.planted: dict[tuple[str, int], str] = {}

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operator(*args, **kwargs or {}), name_of(operator)
        y = next(iter(tree_leaves(result)), None)
        if not isinstance(y, torch.Tensor) or y.is_meta or not y.numel():
            return result
        call = name, self._counts[name]
        self._counts[name] += 1
        fit = y.is_floating_point() and y.ndim > 1 and y.numel() > 256
        if fit and self._chosen(*call) and y.any() and y.abs().max() < 1e4:
            wide = tree_leaves(operator(*_widened(args), **_widened(kwargs or {})))[0]
            if spoil(y, wide, kind := next(self._kinds), self._ulps, len(self.planted)):
                self.planted[call] = kind
        return result


class Kernel(torch.nn.Module):  # type: ignore[misc]
    """A module's work out of PyTorch's sight, in f32 and rounded once, as a fused kernel does it.

    A fault is a kind and a size, and goes into its result or into its input's gradient.
    """

    def __init__(self, plain: Any, fault: tuple[str, int] | None = None, backward: bool = False):
        super().__init__()
        self._parameters.update(plain._parameters)
        self._modules.update(plain._modules)
        self.wide, self.faults, self.planted = [copy.deepcopy(plain).float()], {backward: fault}, 0

    def forward(self, x: Any) -> Any:
        return _Unseen.apply(self, x, *self.parameters())

    def stored(self, wide: Any, dtype: Any, backward: bool) -> Any:
        y = wide.detach().to(dtype, copy=True)
        if fault := self.faults.get(backward):
            self.planted += spoil(y, wide, *fault, seed=y.numel())
        return y


class _Unseen(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, kernel: Kernel, x: Any, *_: Any) -> Any:
        with _disable_current_modes(), torch.enable_grad():
            context.kernel, context.x = kernel, x.detach().float().requires_grad_()
            context.y = kernel.wide[0](context.x)
            return kernel.stored(context.y, x.dtype, False)

    @staticmethod
    def backward(context: Any, upstream: Any) -> Any:
        with _disable_current_modes():
            leaves = [context.x, *context.kernel.wide[0].parameters()]
            first, *rest = torch.autograd.grad(context.y, leaves, upstream.float())
            first = context.kernel.stored(first, upstream.dtype, True)
            return None, first, *(each.to(upstream.dtype) for each in rest)


class Trial(NamedTuple):
    place: str
    kind: str
    verdict: str
    false_alarms: tuple[str, ...]

    @property
    def located(self) -> bool:
        return self.verdict in ("precision", "range", "fault") and not self.false_alarms


def _run(dtype: Any) -> tuple[Any, dict[str, Any]]:
    """A Llama with no embedding and no loss, whose narrow CPU kernels are findings of their own."""
    import transformers

    from .pytorch_models import llama_config

    torch.manual_seed(0)
    model = transformers.LlamaModel(llama_config()).to(dtype)
    return model, {"inputs_embeds": torch.randn(2, 16, 192).to(dtype), "use_cache": False}


def _kinds(rng: np.random.Generator) -> Iterator[str]:
    return cycle(SIZED[index] for index in rng.permutation(len(SIZED)))


def wrong_results(dtype: Any, ulps: int, seed: int) -> list[Trial]:
    """In a third of the computing operators of one run, forward and backward."""
    rng, (model, inputs) = np.random.default_rng([seed, ulps]), _run(dtype)
    names = {f"aten.{name}" for name in _COMPUTING.split()}
    with WrongResults(
        lambda op, _: op in names and rng.random() < 1 / 3, _kinds(rng), ulps
    ) as mode:
        report = run_audit(model, (), kwargs=inputs, backward=True)
    counts, nodes = Counter[str](), {}
    for node in report.nodes:
        nodes[node.op, counts[node.op]] = node
        counts[node.op] += 1
    return _trials(nodes, mode.planted, report)


def wrong_kernels(dtype: Any, ulps: int, seed: int) -> list[Trial]:
    """In two thirds of a run's norms, products and activations, each replaced by a kernel."""
    rng, (twin, inputs) = np.random.default_rng([seed, ulps]), _run(dtype)
    model, kinds, kernels = copy.deepcopy(twin), _kinds(rng), {}
    for path, module in list(model.named_modules()):
        if path.endswith(("norm", "proj", "act_fn")):
            fault, backward = (
                (next(kinds), ulps) if rng.random() < 2 / 3 else None,
                rng.random() < 0.5,
            )
            kernels[path, backward] = Kernel(module, fault, backward)
            model.set_submodule(path, kernels[path, backward])
    inputs["inputs_embeds"].requires_grad_()
    report = run_audit(model, (), kwargs=inputs, backward=True, spec=twin)
    regions = (node for node in report.nodes if node.op == "Kernel")
    nodes = {(node.figures["module"], node.figures["backward"]): node for node in regions}
    planted = {key: each.faults[key[1]] for key, each in kernels.items() if each.planted}
    return _trials(nodes, {key: fault[0] for key, fault in planted.items() if fault}, report)


def _trials(nodes: dict[Any, Any], planted: dict[Any, str], report: Any) -> list[Trial]:
    faulty = {id(nodes[key]) for key in planted}
    alarms = tuple(f"{n.name} ({n.op})" for n in report.findings if id(n) not in faulty)
    return [
        Trial(f"{nodes[key].name} ({nodes[key].op})", kind, nodes[key].verdict, alarms)
        for key, kind in planted.items()
    ]


WAYS = {"result": wrong_results, "kernel": wrong_kernels}


def _shares(trials: Sequence[Trial]) -> str:
    located = [trial.verdict for trial in trials if trial.located]
    return f"{len(located) / len(trials):.0%}, {located.count('fault') / len(trials):.0%}"


def main() -> None:
    parser = ArgumentParser(prog="python -m tools.pytorch_faults")
    parser.add_argument("--ways", nargs="+", default=list(WAYS), choices=WAYS)
    parser.add_argument("--types", nargs="+", default=["f16", "bf16"], choices=TYPES)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 2, 4, 16], metavar="ULPS")
    parser.add_argument("--runs", type=int, default=2, help="for each way, type and size")
    parser.add_argument("--misses", action="store_true", help="list the faults not located")
    options = parser.parse_args()
    for way, name, ulps in product(options.ways, options.types, options.sizes):
        trials = [t for seed in range(options.runs) for t in WAYS[way](TYPES[name], ulps, seed)]
        print(f"{way} {name} {ulps} ULPs: {len(trials)} planted; {_shares(trials)}", flush=True)
        for trial in trials if options.misses else ():
            if not trial.located:
                print(f"  missed {trial}")


if __name__ == "__main__":
    main()
