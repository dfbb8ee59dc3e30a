"""Which inputs a gate reaches, and what it says of those that it did not."""

from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import Phase, find, settings
from onnx import TensorProto, helper

from refnx.testing import GateWarning, gate, strategies
from tests.gates import planted, tiles
from tests.support.models import model_of


def shapes_seen(**options):
    seen = set()

    def kernel(a, b):
        seen.add((len(a), *b.shape))
        return a @ b

    return gate("matmul", kernel, kinds="normal", **options), seen


def test_every_pair_of_named_sizes_is_run_and_reported():
    named = {"m": [1, 16, 260], "k": [3, 64], "n": [2, 8, 130]}
    report, seen = shapes_seen(examples=30, **named)
    for i, j in (0, 1), (0, 2), (1, 2):
        wanted = product(*(list(named.values())[axis] for axis in (i, j)))
        assert {(sizes[i], sizes[j]) for sizes in seen} == set(wanted)
    assert report.sizes == {name: tuple(values) for name, values in named.items()}
    assert report.kinds == {"normal": report.examples}
    assert report.left_out == report.warnings == ()


def test_a_named_pair_that_is_too_large_is_not_dropped_in_silence():
    with pytest.warns(GateWarning, match="left out m=9000 with n=9000: it is too large") as caught:
        report, seen = shapes_seen(examples=12, m=[1, 9000], k=2, n=[1, 9000])
    assert {(m, n) for m, _, n in seen} == {(1, 1), (1, 9000), (9000, 1)}
    assert caught[0].filename == __file__
    assert "left out: m=9000 with n=9000" in str(report)


def test_too_few_examples_for_the_named_sizes_are_warned_of():
    with pytest.warns(GateWarning, match="examples=4 leaves room for 2 planned ones"):
        shapes_seen(examples=4, m=[1, 2, 3, 4], k=1, n=[1, 2, 3, 4])


@pytest.mark.parametrize(
    "op", ["matmul", *(pytest.param(op, marks=pytest.mark.slow) for op in ("conv2d", "attention"))]
)
def test_a_fault_in_the_far_tile_of_any_two_axes_is_caught(op):
    assert tiles.missed(op, [(2, 2)], examples=40) == []


def test_a_fault_in_one_tile_is_shrunk_and_located(tmp_path):
    with pytest.raises(AssertionError) as caught:
        gate("matmul", tiles.faulty("matmul", ("m", "n"), (1, 2)), failures=tmp_path)
    assert "a=float32[129, 1], b=float32[1, 257]" in str(caught.value)
    assert "in the block [128:256, 256:" in str(caught.value)
    assert "pattern" not in str(caught.value).replace("no clear pattern", "")


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("causal", ["11100", "11110", "11111"]),
        ("windowed", ["00100", "00010", "00001"]),
        ("left-padded", ["00011"] * 3),
        ("empty-rows", ["00000"]),
    ],
)
def test_masks_have_structure(kind, rows):
    def drawn(call):
        kept = ["".join(str(int(x == 0)) for x in row) for row in call.kwargs["mask"]]
        return kept[: len(rows)] == rows

    calls = strategies.calls("attention", kinds=[kind], mask=True, queries=3, keys=5, head_size=1)
    assert drawn(find(calls, drawn, settings=settings(max_examples=60, phases=[Phase.generate])))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int64"])
def test_integers_span_their_type_with_the_ends_side_by_side(dtype):
    node = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)
    seen, limits = [], np.iinfo(dtype)

    def kernel(x):
        seen.extend(x.tolist())
        return np.float32(x)

    gate(model_of([node], {"x": np.zeros(64, dtype)}), kernel, examples=30)
    assert (limits.min, limits.max) in pairwise(seen)
    assert len({8 * (x - limits.min) // (limits.max + 1 - limits.min) for x in seen}) == 8


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("nan_swallowed", "with 'nan' values, the result is finite where the reference is NaN"),
        ("f64_returned", "the result is float64, not float16"),
    ],
)
def test_what_a_kernel_may_leave_undefined_is_a_warning_unless_strict(name, warning):
    op, kernel, options = planted.BUGS[name]
    small = {"height": 4, "width": 5, "batch": 1} if op == "max_pool2d" else {}
    with pytest.warns(GateWarning, match=f"(?s){warning}.*strict=True"):
        report = gate(op, kernel, examples=30, **options | small | {"strict": False})
    assert f"warning: {warning}" in str(report)


def test_a_dtype_that_a_graph_does_not_have_is_warned_of():
    with pytest.warns(GateWarning, match="dtype='float16' is not used"):
        gate(planted.int8_weights(), lambda x, w: x @ np.float32(w), dtype="float16", examples=4)


def test_a_declared_accumulator_that_hides_gross_bugs_is_warned_of():
    _, kernel, _ = planted.BUGS["bf16_attention_with_a_gain"]
    narrow = {"dtype": "bfloat16", "accumulator": "bfloat16", "batch": 1, "heads": 1}
    with pytest.warns(GateWarning, match=r"only 0 of \d+ examples .* declare scores='bfloat16'"):
        gate("attention", kernel, examples=20, **narrow)
