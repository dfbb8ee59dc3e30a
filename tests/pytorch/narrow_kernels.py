"""PyTorch's CPU kernels that round to f16 or bf16 more than once, and a way to do without them.

test_narrow_kernels.py shows each one's habit without refnx.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

NARROW_KERNELS = {
    "convolution",
    "convolution_backward",
    "avg_pool2d_backward",
    "max_pool2d_with_indices_backward",
    "embedding_dense_backward",
    "index_add",
    "native_layer_norm_backward",
    "native_batch_norm",
    "native_batch_norm_backward",
    "sigmoid_backward",
    "mse_loss",
    "mse_loss_backward",
    "smooth_l1_loss",
    "_softmax",
    "_log_softmax",
}
# Past a few hundred tokens, it adds each block's share of a gradient in the narrow type.
LONG_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu_backward"
_NARROW = (torch.float16, torch.bfloat16)


class RoundingOnce(TorchDispatchMode):
    """Runs those kernels in f32, and rounds their results."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = getattr(operator, "__name__", "").partition(".")[0], kwargs or {}
        narrow = [x for x in args if isinstance(x, torch.Tensor) and x.dtype in _NARROW]
        if name not in NARROW_KERNELS or not narrow or narrow[0].is_meta:
            return operator(*args, **kwargs)
        wide = tree_map_only(torch.Tensor, lambda x: x.float() if x.dtype in _NARROW else x, args)
        results = operator(*wide, **kwargs)
        if name == "native_batch_norm" and args[5]:
            for statistic, updated in zip(args[3:5], wide[3:5], strict=True):
                if statistic is not None:
                    statistic.copy_(updated)
        return tree_map(lambda y: None if y is None else y.to(narrow[0].dtype), results)
