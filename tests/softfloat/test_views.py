"""The quick views against NumPy's own."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from softfloat.views import broadcast
from softfloat.windows import Window

shapes = st.lists(st.integers(0, 3), max_size=3).map(tuple)


@given(shapes, shapes, st.sampled_from([np.uint32, ml_dtypes.bfloat16, object]))
def test_broadcast(shape, target, dtype):
    data = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    try:
        expected = np.broadcast_to(data, target)
    except ValueError:
        with pytest.raises(ValueError, match="cannot broadcast shape"):
            broadcast(data, target)
    else:
        view = broadcast(data, target)
        assert (view.shape, view.tolist()) == (target, expected.tolist())
        assert not view.flags.writeable


@given(st.data(), st.booleans())
def test_sliding_windows(data, reversed_input):
    def pair(low, high):
        return [data.draw(st.integers(low, high)) for _ in range(2)]

    window = Window(pair(1, 3), pair(1, 3), pair(1, 2), pair(0, 2), pair(0, 2))
    x = np.arange(2 * 3 * 5 * 6).reshape(2, 3, 5, 6)[..., :: -1 if reversed_input else 1]
    pads = [(0, 0), (0, 0), *zip(window.before, window.after, strict=True)]
    every = sliding_window_view(np.pad(x, pads, constant_values=-7), window.spans, (2, 3))
    steps = (slice(None, None, step) for step in (*window.strides, *window.dilations))
    expected = every[..., *steps].transpose(0, 1, 4, 5, 2, 3)
    assert np.array_equal(window.slide(x, np.array(-7)), expected)
