import hashlib

import numpy as np

from refnx.storage import seeded


def words(seed, name, count):
    """The generator as docs/reference/numerics.md gives it, in Python integers."""
    state = int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode()).digest()[:8], "little")
    for _ in range(count):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def test_values_follow_the_documented_generator():
    stream = list(words(7, "é/x", 20_000))
    expected = np.array([((word >> 40) - (word >> 63 << 24)) / 2**23 for word in stream])
    for dtype in (np.float32, np.float16, np.float64):
        assert np.array_equal(seeded.floats(7, "é/x", (100, 200), dtype).ravel(), dtype(expected))
    assert seeded.integers(7, "é/x", (20_000,), np.int32, 11).tolist() == [w % 11 for w in stream]
