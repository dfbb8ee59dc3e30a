"""PyTorch's and torchao's products and quantisers of fp8, MX and NVFP4."""

import numpy as np
import pytest

import refnx.testing
from tests.support.marks import thorough

torch = pytest.importorskip("torch")
pytest.importorskip("torchao")

from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor, utils  # noqa: E402

import refnx.torch  # noqa: E402
from refnx.frontends.aten.tensors import to_numpy, to_torch  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::refnx.testing.GateWarning")]
E4M3, PAIRS = torch.float8_e4m3fn, torch.float4_e2m1fn_x2
ELEMENTS = {
    **{"float8_e4m3fn": E4M3, "float8_e5m2": torch.float8_e5m2, "float4_e2m1fn": PAIRS},
    **{"float6_e2m3fn": "fp6_e2m3", "float6_e3m2fn": "fp6_e3m2"},
}
DTYPES = ["bfloat16", *thorough("float32")]


def scaled_mm(a, b, scale_a, scale_b, out_dtype, bias=None):
    a, b, scale_a, scale_b = map(to_torch, (a, b.T, scale_a, scale_b))
    bias = None if bias is None else to_torch(bias)
    return torch._scaled_mm(a, b.T, scale_a, scale_b, bias, out_dtype=getattr(torch, out_dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_scaled_mm_on_the_cpu(dtype):
    settings = {"scaling": ["tensor", "row"], "format": True, "format_b": True, "bias": True}
    refnx.testing.gate("scaled_matmul", scaled_mm, dtype=dtype, **settings)


def mx_product(a, b, scale_a, scale_b, out_dtype):
    def tensor(codes, scales):
        element, dtype = (
            PAIRS if codes.dtype == np.uint8 else ELEMENTS[codes.dtype.name],
            getattr(torch, out_dtype),
        )
        emulated = mx_tensor.KernelPreference.EMULATED
        return mx_tensor.MXTensor(
            to_torch(codes), to_torch(scales), element, 32, dtype, emulated, None, False
        )

    return torch.mm(tensor(a, scale_a), tensor(b.T, scale_b.T).t())


@pytest.mark.parametrize("dtype", DTYPES)
def test_torchao_s_mx_product(dtype):
    # It cannot tell that a single column is transposed.
    formats = {"n": range(2, 258), "format": ["e4m3fn", "e5m2", "e2m1fn"], "packed": True}
    refnx.testing.gate("scaled_matmul", mx_product, scaling="mx", dtype=dtype, **formats)


def nvfp4_product(a, b, scale_a, scale_b, out_dtype, tensor_scale):
    """torchao multiplies these only on a GPU, and emulates that by dequantising."""
    dtype = getattr(torch, out_dtype)
    left = nvfp4_tensor.NVFP4Tensor(
        to_torch(a), to_torch(scale_a), 16, dtype, to_torch(tensor_scale)
    )
    right = nvfp4_tensor.NVFP4Tensor(to_torch(b.T), to_torch(scale_b.T), 16, dtype)
    return left.dequantize() @ right.dequantize().T


def test_torchao_s_nvfp4_product(tmp_path):
    settings = {"scaling": "nvfp4", "packed": True, "failures": tmp_path}
    refnx.testing.gate("scaled_matmul", nvfp4_product, **settings)
    # In bf16 it rounds each factor, which has the tensor's scale in it.
    with pytest.raises(AssertionError):
        refnx.testing.gate("scaled_matmul", nvfp4_product, dtype="bfloat16", **settings)
    refnx.testing.gate(
        "scaled_matmul", nvfp4_product, dtype="bfloat16", operands="bfloat16", **settings
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rule", ["floor", "ceil", "even", "rceil"])
def test_torchao_s_mx_quantiser(rule, dtype):
    def kernel(x, format, rule, **_):
        return mx_tensor.to_mx(
            to_torch(x), ELEMENTS[format], 32, mx_tensor.ScaleCalculationMode(rule)
        )[::-1]

    settings = {"scaling": "mx", "rule": rule, "dtype": dtype, "examples": 100}
    refnx.testing.gate(
        "quantize", kernel, format=list(ELEMENTS)[:2] + list(ELEMENTS)[3:], **settings
    )
    refnx.testing.gate("quantize", kernel, format="e2m1fn", packed=True, **settings)


@pytest.mark.parametrize("dtype", DTYPES)
def test_torchao_s_nvfp4_quantiser(dtype):
    def kernel(x, **_):
        whole = nvfp4_tensor.per_tensor_amax_to_scale(to_torch(x).float().abs().max().clamp(1e-12))
        return *nvfp4_tensor.nvfp4_quantize(to_torch(x), 16, whole)[::-1], whole

    refnx.testing.gate(
        "quantize", kernel, scaling="nvfp4", rule="reciprocal", packed=True, dtype=dtype
    )


def operands(rows=48, depth=64, columns=32):
    torch.manual_seed(0)
    return (torch.randn(rows, depth) * 50).to(E4M3), (torch.randn(columns, depth) * 50).to(E4M3).T


def spec(a, b, scale_a, scale_b):
    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.float32)


def test_scaled_mm_as_a_spec(tmp_path):
    args = *operands(), torch.rand(48, 1) / 50, torch.rand(1, 32) / 50

    def kernel(a, b, scale_a, scale_b):
        return a.float() @ b.float() * scale_a * scale_b

    refnx.torch.gate(spec, kernel, args, examples=40, layouts=False)
    with pytest.raises(AssertionError, match="fn-fnuz"):
        refnx.torch.gate(spec, lambda *x: kernel(*x) / 2, args, layouts=False, failures=tmp_path)


@pytest.mark.parametrize("kind", ["mxfp8", "mxfp4", "nvfp4"])
def test_scales_in_nvidia_s_order(kind):
    torch.manual_seed(0)
    x, w = (torch.randn(rows, 160) * torch.rand(rows, 160) ** 4 for rows in (144, 48))
    if kind == "nvfp4":
        a, b = (nvfp4_tensor.NVFP4Tensor.to_nvfp4(each) for each in (x, w))
    else:
        a, b = (
            mx_tensor.MXTensor.to_mx(each, E4M3 if kind == "mxfp8" else PAIRS) for each in (x, w)
        )
    codes = [each.qdata.view(E4M3 if kind == "mxfp8" else PAIRS) for each in (a, b)]
    args = codes[0], codes[1].T, *(utils.to_blocked(each.scale) for each in (a, b))
    truth = a.dequantize(torch.float32).double() @ b.dequantize(torch.float32).double().T
    assert torch.equal(refnx.torch.reference(spec, args), truth.float())


def test_a_live_run_that_quantises():
    class Linear(torch.nn.Module):
        def forward(self, x, w):
            scales = [each.abs().amax() / 448 for each in (x, w)]
            a, b = ((each / scale).to(E4M3) for each, scale in zip((x, w), scales, strict=True))
            y = torch.nn.functional.scaled_mm(a, b.T, scales[0], tensorwise, scales[1], tensorwise)
            return y + spec(a, b.T, *scales)

    tensorwise = torch.nn.functional.ScalingType.TensorWise
    report = refnx.torch.run_audit(Linear(), (torch.randn(32, 64), torch.randn(16, 64)))
    assert {node.verdict for node in report.nodes} == {"ok"}
    assert sum("_scaled_mm" in node.op for node in report.nodes) == 2


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_conversions(name):
    dtype, x = (
        getattr(torch, f"float8_{name}"),
        torch.arange(1 << 16).to(torch.int16).view(torch.half),
    )
    ours = refnx.torch.reference(lambda x: x.to(dtype), (x,))
    np.testing.assert_array_equal(to_numpy(ours).astype("f4"), x.to(dtype).float())


def test_a_spec_that_ends_in_fp8(tmp_path):
    def quantised(x, w):
        return (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w).to(E4M3)

    def kernel(x, w, gain=1.0):
        return (torch.nn.functional.rms_norm(x.double(), x.shape[-1:], w.double(), 1e-6) * gain).to(
            E4M3
        )

    args = torch.randn(16, 96), torch.randn(96) * 20
    refnx.torch.gate(quantised, kernel, args, examples=60)
    with pytest.raises(AssertionError):
        refnx.torch.gate(quantised, lambda x, w: kernel(x, w, 1.002), args, failures=tmp_path)
