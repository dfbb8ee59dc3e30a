"""The gates for a language model's layers: what their settings mean, and the bugs they catch."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refnx import RefnxError
from refnx.testing import GateWarning, assert_matches, gate, replay, search, strategies
from refnx.testing.checks import Checker
from tests.gates.planted import widened
from tests.support import plain_kernels as plain
from tests.support.marks import thorough

BUGS = {}
# These show only past a tile of 128.
LARGE = ("skips_a_tile_that_the_window_reaches", "late_tiles_of_queries_lose_their_offset")


def bug(op, **options):
    def register(kernel):
        BUGS[kernel.__name__] = (op, kernel, options)
        return kernel

    return register


@bug("rms_norm")
def eps_outside_the_root(x, gamma, eps):
    return x / (np.sqrt((x * x).mean(-1, keepdims=True)) + eps) * gamma


@bug("rms_norm")
def eps_fixed(x, gamma, eps):
    return plain.rms_norm(x, gamma, 1e-5)


@bug("rms_norm")
def mean_over_the_padded_length(x, gamma, eps):
    padded = -(-x.shape[-1] // 8) * 8
    return x / np.sqrt((x * x).sum(-1, keepdims=True) / padded + eps) * gamma


@bug("swiglu")
def gate_and_up_swapped(gate, up):
    return plain.swiglu(up, gate)


@bug("swiglu")
def gelu_for_silu(gate, up):
    return plain.gelu_tanh(gate) * up


@bug("swiglu")
def sigmoid_that_overflows(gate, up):
    return gate * np.exp(gate) / (1 + np.exp(gate)) * up


@bug("rope")
def pairs_for_halves(x, cos, sin):
    return plain.rope(x, cos, sin, interleaved=True)


@bug("rope", interleaved=True)
def halves_for_pairs(x, cos, sin, interleaved):
    return plain.rope(x, cos, sin)


@bug("rope")
def rotated_backwards(x, cos, sin):
    return plain.rope(x, cos, -sin)


@bug("rope")
def positions_restart_in_each_block(x, cos, sin):
    positions = np.arange(len(cos)) % 32
    return plain.rope(x, cos[positions], sin[positions])


@bug("cross_entropy", ignore_index=-100, reduction="mean")
def ignored_rows_counted_in_the_mean(logits, labels, ignore_index, reduction):
    return plain.cross_entropy(logits, labels, ignore_index).mean()


@bug("cross_entropy", ignore_index=True)
def only_negative_labels_ignored(logits, labels, ignore_index):
    return plain.cross_entropy(logits, labels, ignore_index if ignore_index < 0 else None)


@bug("cross_entropy")
def maximum_not_subtracted(logits, labels):
    return np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(labels)), labels]


@bug("cross_entropy")
def label_picked_by_a_product(logits, labels):
    """0 times a masked logit is NaN."""
    shifted = logits - logits.max(-1, keepdims=True)
    hot = np.arange(logits.shape[1]) == labels[:, None]
    return np.log(np.exp(shifted).sum(-1)) - (shifted * hot).sum(-1)


def attend_to(seen, q, k, v):
    return plain.attention(q, k, v, np.float32(np.where(seen, 0, -np.inf)))


@bug("attention", causal=True)
def bottom_right_for_top_left(q, k, v, causal):
    corner = "bottom-right" if q.shape[2] < k.shape[2] else "top-left"
    return plain.attention(q, k, v, causal=causal, align=corner)


@bug("attention", causal=True, align="bottom-right")
def top_left_for_bottom_right(q, k, v, causal, align):
    return plain.attention(q, k, v, causal=causal)


@bug("attention", causal=True, window=True)
def window_one_too_wide(q, k, v, causal, window):
    return plain.attention(q, k, v, causal=causal, window=window + 1)


@bug("attention", window=True)
def window_that_only_looks_back(q, k, v, window):
    return plain.attention(q, k, v, causal=True, window=window)


@bug("attention", kv_heads=True)
def key_heads_taken_in_turn(q, k, v, kv_heads):
    heads = np.arange(q.shape[1]) % kv_heads
    return plain.attention(q, k[:, heads], v[:, heads])


@bug("attention", causal=True, window=[16, 200])
def skips_a_tile_that_the_window_reaches(q, k, v, causal, window):
    """It goes back window // 128 whole tiles, and at least one."""
    queries, keys = q.shape[2], k.shape[2]
    tiles_back = np.arange(queries)[:, None] // 128 - np.arange(keys) // 128
    seen = plain.band(queries, keys, causal, window)
    return attend_to(seen & (tiles_back <= max(window // 128, 1)), q, k, v)


@bug("attention", causal=True, align="bottom-right")
def late_tiles_of_queries_lose_their_offset(q, k, v, causal, align):
    seen = plain.band(q.shape[2], k.shape[2], causal, align=align)
    seen[128:] = plain.band(q.shape[2], k.shape[2], causal)[128:]
    return attend_to(seen, q, k, v)


def rounded_once(kernel):
    def narrow(*arguments, **options):
        with np.errstate(all="ignore"):
            return np.asarray(kernel(*widened(arguments), **options)).astype(arguments[0].dtype)

    return narrow


def search_of(op, kernel, limits, dtype="float32", kinds=None):
    scope = search.Scope(dtype, 60, 0, kinds, limits)
    return search.Search(Checker.taking_options(op, {}), rounded_once(kernel), scope)


@pytest.mark.parametrize("dtype", ["float32", *thorough("float16", "bfloat16")])
@pytest.mark.parametrize("name", [*(name for name in BUGS if name not in LARGE), *thorough(*LARGE)])
def test_a_bug_is_caught(name, dtype, monkeypatch):
    monkeypatch.setattr(search, "_GROWING_EXAMPLES", 1)
    kinds = ["normal"] if name in LARGE else None
    failure = search_of(*BUGS[name], dtype, kinds=kinds).first_failure(shrink=False)
    assert failure
    assert not failure.first.outcome.raised


@pytest.mark.parametrize(
    "name", ["ignored_rows_counted_in_the_mean", "top_left_for_bottom_right", "halves_for_pairs"]
)
def test_a_failure_replays_with_its_settings(name, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_SHRINK_BUDGET", 5)
    monkeypatch.setattr(search, "_GROWING_EXAMPLES", 1)
    op, kernel, options = BUGS[name]
    with pytest.raises(AssertionError) as caught:
        gate(op, kernel, failures=tmp_path, **options)
    (case,) = tmp_path.iterdir()
    with pytest.raises(AssertionError) as again:
        replay(case, kernel)
    assert str(again.value).splitlines()[:2] == str(caught.value).splitlines()[:2]
    replay(case, getattr(plain, op))


def rms_norm_in_two_steps(x, gamma, eps):
    return rounded_once(plain.rms_norm)(x, np.ones_like(gamma), eps) * gamma


def by_log_sum_exp(logits, labels):
    top = logits.max(-1)
    total = top + np.log(np.exp(logits - top[:, None]).sum(-1))
    return total - logits[np.arange(len(labels)), labels]


HONEST = {
    "rms_norm": ("rms_norm", rounded_once(plain.rms_norm), {}),
    "rms_norm in two steps": ("rms_norm", rms_norm_in_two_steps, {}),
    "swiglu": ("swiglu", rounded_once(plain.swiglu), {}),
    "rope": ("rope", rounded_once(plain.rope), {"interleaved": [False, True]}),
    "cross_entropy": (
        "cross_entropy",
        rounded_once(plain.cross_entropy),
        {"ignore_index": True, "reduction": True},
    ),
    "log-sum-exp": ("cross_entropy", rounded_once(by_log_sum_exp), {}),
    "attention": (
        "attention",
        rounded_once(plain.attention),
        {"causal": True, "align": "top-left", "kv_heads": True},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", *thorough("float16", "float32")])
@pytest.mark.parametrize(
    ("seed", "examples"), [(0, 15), pytest.param(1, 300, marks=pytest.mark.thorough)]
)
@pytest.mark.parametrize("name", HONEST)
def test_numpy_passes_in_each_type(name, seed, examples, dtype, small_tiles):
    op, kernel, options = HONEST[name]
    with np.errstate(all="ignore"):
        report = gate(op, kernel, dtype=dtype, seed=seed, examples=examples, **options)
    assert not report.warnings


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"causal": True}, "10000 11000 11100"),
        ({"causal": True, "align": "bottom-right"}, "11100 11110 11111"),
        ({"causal": True, "align": "bottom-right"}, "00 10 11"),
        ({"causal": True, "window": 2}, "10000 11000 01100"),
        ({"causal": True, "window": 2, "align": "bottom-right"}, "01100 00110 00011"),
        ({"window": 2}, "11000 11100 01110"),
        ({"window": 1}, "10 01 00"),
    ],
)
def test_which_keys_a_query_sees(options, rows):
    """With equal scores and the identity as values, the result is the weights."""
    seen = np.float32([list(map(int, row)) for row in rows.split()])[None, None]
    v = np.eye(seen.shape[-1], dtype=np.float32)[None, None]
    assert_matches(
        seen / seen.sum(-1, keepdims=True).clip(1), "attention", 0 * seen, v, v, **options
    )


@settings(max_examples=40)
@given(st.data())
def test_only_the_edge_kind_leaves_a_query_without_keys(data):
    limits = {"causal": [False, True], "window": True, "align": True, "mask": True}
    options = dict(data.draw(strategies.calls("attention", head_size=1, **limits)).kwargs)
    mask = options.pop("mask")
    assert ((mask == 0) & plain.band(*mask.shape, **options)).any(-1).all()


def test_more_queries_than_keys_from_the_bottom_right_are_an_edge_case():
    options = {"causal": True, "align": "bottom-right", "queries": [2, 4], "keys": 3}
    with pytest.warns(GateWarning) as caught:
        gate(
            "attention",
            rounded_once(plain.attention),
            examples=60,
            head_size=2,
            heads=1,
            batch=1,
            **options,
        )
    assert any("with 'empty-rows' values" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("op", ["attention", "rope", "cross_entropy"])
@settings(max_examples=3)
@given(st.data())
def test_a_setting_that_is_not_named_is_not_passed(op, data):
    assert data.draw(strategies.calls(op)).kwargs == {}


def test_the_plan_has_each_setting_at_large_sizes():
    limits = {"causal": True, "window": True, "align": True, "kv_heads": True}
    found = search_of("attention", plain.attention, limits)
    large = [
        sizes
        for sizes, _ in found._plan.examples
        if min(sizes["queries"], sizes["keys"]) > 128 and sizes["heads"] > sizes["kv_heads"] > 1
    ]
    shapes = {(s["align"], s["window"], np.sign(s["keys"] - s["queries"])) for s in large}
    corners = ("top-left", "bottom-right")
    assert shapes >= {(c, w, sign) for c in corners for w in (16, 129) for sign in (0, 1)}
    assert found.gaps() == []


ONES = partial(np.ones, dtype=np.float32)
HEADS, TABLE, LOGITS = ONES((1, 2, 3, 4)), ONES((3, 2)), ONES((2, 3))


@pytest.mark.parametrize(
    ("op", "arguments", "options", "message"),
    [
        ("attention", [HEADS] * 3, {"window": 0}, "window counts the query's own position"),
        ("attention", [HEADS] * 3, {"causal": "bottom-right"}, "causal must be one of"),
        ("attention", [HEADS] * 3, {"align": "right"}, "align must be one of 'top-left'"),
        ("attention", [HEADS] * 3, {"kv_heads": 1}, "kv_heads is 1, but k has 2"),
        ("rope", [HEADS[0], TABLE, TABLE], {}, r"x must have shape \[batch, heads, length"),
        ("rope", [HEADS, TABLE[:2], TABLE[:2]], {}, "cos must have a row for each of 3 positions"),
        ("rms_norm", [LOGITS, ONES(1), 1e-5], {}, r"gamma of shape \[1\] does not fit"),
        ("swiglu", [LOGITS, ONES(3)], {}, "up must have the shape of gate"),
        ("cross_entropy", [LOGITS, np.int64([0, -100])], {}, "-100"),
        ("cross_entropy", [LOGITS, np.int64([0, 1])], {"reduction": "max"}, "reduction must be"),
    ],
)
def test_wrong_arguments_are_refused(op, arguments, options, message):
    with pytest.raises(RefnxError, match=message):
        assert_matches(arguments[0], op, *arguments, **options)
