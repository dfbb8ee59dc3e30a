import json
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import softfloat
from refnx import RefnxError
from refnx.testing import assert_matches, emulate, gate, identify, replay
from softfloat.tensor_cores import TENSOR_CORES
from tests.gates.planted import tf32
from tests.support import plain_kernels as plain


def chain(terms):
    """Along the last axis, in the terms' own type."""
    return np.add.accumulate(terms, -1)[..., -1]


def products(a, b):
    return a[:, None] * b.T


def by_softfloat(arithmetic):
    def kernel(a, b):
        format = softfloat.formats.STORED_FORMATS[a.dtype.name]
        rows, columns = np.broadcast_arrays(softfloat.to_bits(a)[:, None], softfloat.to_bits(b.T))
        bits = softfloat.dot(rows, columns, format=format, arithmetic=arithmetic)
        return softfloat.from_bits(bits, format=format)

    return kernel


def blocked(a, b):
    terms = products(a, b)
    return chain(np.stack([chain(terms[..., i : i + 64]) for i in range(0, len(b), 64)], -1))


def fused_from_the_last(a, b):
    total = np.zeros((len(a), b.shape[1]), np.int64)
    for column, row in zip(softfloat.to_bits(a.T[::-1]), softfloat.to_bits(b[::-1]), strict=True):
        total = softfloat.fma(column[:, None], row, total)
    return softfloat.from_bits(total)


def folded(x):
    return folded(np.add(*np.split(x, 2, -1))) if x.shape[-1] > 1 else x[..., 0]


def random_tree(x):
    rng, sums = np.random.default_rng(5), list(x.T)
    while len(sums) > 1:
        sums.append(sums.pop(rng.integers(len(sums))) + sums.pop(rng.integers(len(sums))))
    return sums[0]


def widened(kernel, dtype=np.float32):
    return lambda *args: kernel(*(x.astype(dtype) for x in args)).astype(args[0].dtype)


LANES = "8 lanes term by term, then the lanes pairwise"
SMALL = {"m": 16, "k": 40, "n": 2}
CASES = {
    "numpy": (
        plain.sum,
        {"length": 2048},
        f"f32 accumulator; blocks of 128 ({LANES}), then the blocks pairwise",
    ),
    "numpy with a tail": (
        plain.sum,
        {"length": 100, "rows": 1},
        f"f32 accumulator; {LANES}, then the last 4 term by term",
    ),
    "numpy uneven": (
        plain.sum,
        {"length": 1000},
        f"f32 accumulator; blocks of up to 128 ({LANES}), then the blocks pairwise",
    ),
    "stepwise": (
        by_softfloat("stepwise"),
        SMALL,
        "f32 accumulator; term by term; products rounded",
    ),
    "blocked": (
        blocked,
        {"k": 300, "n": 2},
        "f32 accumulator; blocks of 64 term by term, then the blocks term by term; "
        "products rounded",
    ),
    "fused": (
        fused_from_the_last,
        SMALL,
        "f32 accumulator; term by term from the last; fused multiply-add",
    ),
    "f16 sums": (
        plain.in_order,
        SMALL | {"dtype": "float16"},
        "f16 accumulator; term by term; products rounded to f16",
    ),
    "bf16 sums too long to count": (
        chain,
        {"length": 700, "dtype": "bfloat16"},
        "bf16 accumulator; term by term",
    ),
    "f16 products, f32 sums": (
        lambda a, b: widened(chain)(products(a, b)),
        SMALL | {"dtype": "float16"},
        "f32 accumulator; term by term; products rounded to f16",
    ),
    "bf16 in f32": (
        widened(folded),
        {"length": 1024, "dtype": "bfloat16"},
        "f32 accumulator; folded in half",
    ),
    "f64 sums": (widened(plain.in_order, np.float64), SMALL, "f64 accumulator; term by term"),
    "tf32": (
        lambda a, b: plain.in_order(tf32(a), tf32(b)),
        SMALL,
        "f32 accumulator; term by term; operands=tf32; operand_rounding=NEAREST_AWAY",
    ),
    "rounded twice": (
        widened(widened(lambda x: chain(x) + 0, np.float64)),
        {"length": 50, "dtype": "float16"},
        "exact sum, rounded once; result=f32",
    ),
    "exact": (by_softfloat("exact"), SMALL, "exact sum, rounded once"),
    "irregular": (random_tree, {"length": 60}, "f32 accumulator; an irregular tree"),
    **{
        f"{gpu} {dtype}": (
            by_softfloat(gpu),
            SMALL | {"dtype": dtype},
            f"f32 accumulator; {gpu} tensor cores",
        )
        for gpu, dtype in [("v100", "float16"), ("a100", "float16"), ("h100", "bfloat16")]
    },
    "a100 tf32": (
        by_softfloat(replace(TENSOR_CORES["a100"], operands=softfloat.TF32)),
        SMALL,
        "f32 accumulator; a100 tensor cores; operands=tf32",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_model_is_named_and_gives_the_kernels_bits(name, tmp_path):
    kernel, options, words = CASES[name]
    op = "sum" if "length" in options else "matmul"
    model = identify(op, kernel, **options)
    assert str(model).partition(" of depth")[0] == words
    dtype = np.dtype(getattr(ml_dtypes, options.get("dtype", ""), options.get("dtype", "f4")))
    length, rng = options.get("length") or options["k"], np.random.default_rng(2024)
    shapes = [(50, length)] if op == "sum" else [(9, length), (length, 7)]
    args = [(rng.standard_normal(s) * 2.0 ** rng.integers(-6, 3, s)).astype(dtype) for s in shapes]
    assert emulate(model, op, *args).tobytes() == kernel(*args).tobytes()

    # The model survives in the file of a failing case.
    sizes = {"rows": 2} if op == "sum" else {"m": 2, "n": 2}
    sizes |= {"kinds": "normal", "dtype": dtype, "failures": tmp_path}
    with pytest.raises(AssertionError, match="the bits are not those of"):
        gate(op, lambda *args: -kernel(*args), bit_exact=model, examples=1, **sizes)
    (case,) = tmp_path.iterdir()
    replay(case, kernel)
    with pytest.raises(AssertionError) as again:
        replay(case, lambda *args: -kernel(*args))
    assert str(model) in str(again.value)


@pytest.mark.parametrize("length", [1, 2, 3])
@pytest.mark.parametrize("kernel", [blocked, fused_from_the_last, plain.in_order])
def test_the_shortest_sums(kernel, length):
    model = identify("matmul", kernel, k=length)
    gate("matmul", kernel, bit_exact=model, k=length, kinds=["wide", "zeros"], examples=10)


def test_models_are_equal_if_their_orders_are():
    first, second = (identify("matmul", k, **SMALL) for k in (plain.in_order, CASES["stepwise"][0]))
    assert first == second != identify("matmul", fused_from_the_last, **SMALL)


def test_a_gate_holds_a_kernel_to_its_order_at_that_length_alone(tmp_path):
    model = identify("sum", plain.sum, length=200)
    gate("sum", plain.sum, bit_exact=model, examples=40)
    with pytest.raises(AssertionError, match=r"the bits are not those of 'f32 accumulator; blocks"):
        gate("sum", chain, bit_exact=model, failures=tmp_path)
    x = np.ones((2, 200), np.float32)
    assert_matches(plain.sum(x), "sum", x, bit_exact=model)
    with pytest.raises(RefnxError, match=r"found for sums of 200 terms.* sums of 199"):
        assert_matches(plain.sum(x), "sum", x[:, 1:], bit_exact=model)
    with pytest.raises(RefnxError, match="found for sums of 200 terms"):
        gate("sum", plain.sum, bit_exact=model, length=5)
    with pytest.raises(RefnxError, match="only 'matmul', 'sum' have a model"):
        gate("softmax", plain.softmax, bit_exact=model)
    for bad in (np.float64(x), np.float32(1), np.ones((2, 200), int)):
        with pytest.raises(RefnxError, match="give arrays"):
            emulate(model, "sum", bad)


@pytest.mark.parametrize("damage", [{"tree": [[[0, 1], [0, 1]], None, [], True]}, {"order": []}, 7])
def test_a_damaged_model_in_a_file_is_refused(damage, tmp_path):
    with pytest.raises(AssertionError):
        gate(
            "sum", lambda x: x[:, 0], bit_exact=identify("sum", chain, length=3), failures=tmp_path
        )
    (path,) = tmp_path.iterdir()
    with np.load(path) as file:
        arrays = dict(file)
    case = json.loads(arrays["case"].tobytes())
    case["options"]["bit_exact"] = damage
    np.savez(path, **arrays | {"case": np.frombuffer(json.dumps(case).encode(), np.uint8)})
    with pytest.raises(RefnxError, match="damaged"):
        replay(path, chain)


SHUFFLER = np.random.default_rng(0)
REFUSED = {
    "shuffled": (lambda x: chain(SHUFFLER.permuted(x, axis=-1)), "not deterministic"),
    "last row": (lambda x: np.append(chain(x[:-1]), x[-1].sum()), "depends on the position"),
    "sorted": (lambda x: chain(np.sort(x)), "no tree fits"),
    "dropped term": (lambda x: chain(x[:, :-1]), "no tree fits"),
    "two accumulators": (
        lambda x: np.float32(np.float64(chain(x[:, :20])) + chain(np.float64(x[:, 20:]))),
        "no tree fits",
    ),
    "zeros": (lambda x: 0 * x[:, 0], "no tree fits"),
    "NaN": (lambda x: np.nan * x[:, 0], "no tree fits"),
    "wide result": (lambda x: x.sum(-1, np.float64), r"is float64\[64\], not float32\[64\]"),
    "raises": (lambda x: 1 / 0, "the kernel raised ZeroDivisionError"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_no_guess_is_returned(name):
    kernel, message = REFUSED[name]
    with pytest.raises(RefnxError, match=message):
        identify("sum", kernel, length=50)


def test_an_exact_sum_that_keeps_negative_zero_has_no_model():
    with pytest.raises(RefnxError, match="loses no small term"):
        identify("sum", widened(chain, np.float64), dtype="float16", length=50)


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("conv2d", {}, "not 'conv2d'"),
        ("sum", {"k": 4}, "unknown option 'k'"),
        ("sum", {"length": [4, 8]}, "length must be one number"),
        ("sum", {"length": 0}, "length cannot be 0"),
        ("sum", {"length": 10**6}, "at most 16384"),
        ("sum", {"dtype": "float64"}, "dtype must be"),
    ],
)
def test_wrong_arguments(op, options, message):
    with pytest.raises(RefnxError, match=message):
        identify(op, plain.sum, **options)
