"""Every conversion between f32, f16, bf16 and the small formats, against ml_dtypes and gfloat."""

import ml_dtypes
import numpy as np
import pytest

import softfloat
from softfloat import BF16, E8M0, F16, F32, Rounding
from softfloat.formats import SMALL_FORMATS

FORMATS = [F32, F16, BF16, *SMALL_FORMATS.values()]
GFLOAT_NAMES = {
    **{"float32": "binary32", "float16": "binary16", "bfloat16": "bfloat16"},
    **{"float8_e4m3fn": "ocp_e4m3", "float8_e5m2": "ocp_e5m2", "float8_e8m0fnu": "ocp_e8m0"},
    **{"float6_e2m3fn": "ocp_e2m3", "float6_e3m2fn": "ocp_e3m2", "float4_e2m1fn": "ocp_e2m1"},
    # With 8 bits, these have the bias and the one NaN of FNUZ.
    **{"float8_e4m3fnuz": "p3109_8p4sf", "float8_e5m2fnuz": "p3109_8p3sf"},
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def values_of(bits, format):
    return bits.astype(format.storage).view(getattr(ml_dtypes, format.name, format.name))


def inputs(source, target):
    """All of them, or for f32 those around each value of the target and each tie between two."""
    if source.width <= 16:
        return np.arange(1 << source.width)
    grid = np.arange(target.largest + 1) if target.width <= 16 else np.arange(2)
    values = values_of(grid, target).astype(np.float64)
    values = np.concatenate([[0], values, [2 * values[-1] - values[-2], 2 * values[-1], np.inf]])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype("f4").view("u4")
    near = (points.astype(np.int64)[:, None] + np.arange(-2, 3)).clip(0).ravel()
    return np.concatenate([near, near | 1 << 31])


def assert_same_values(ours, theirs, given):
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    same = (ours == theirs) & (np.signbit(ours) == np.signbit(theirs))
    wrong = ~(same | np.isnan(ours) & np.isnan(theirs))
    assert not wrong.any(), (given[wrong][:4], ours[wrong][:4], theirs[wrong][:4])


def converted(bits, source, target, saturate=False):
    # Both libraries round a tie between two scales up.
    rounding = Rounding.NEAREST_AWAY if target is E8M0 else Rounding.NEAREST_EVEN
    return values_of(
        softfloat.convert(bits, format=source, to=target, rounding=rounding, saturate=saturate),
        target,
    )


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("source", FORMATS)
def test_against_ml_dtypes(source, target):
    if target is E8M0:
        # Earlier ones misround f32 subnormals to it, and 0.5.0 its ties too.
        pytest.importorskip("ml_dtypes", minversion="0.7")
    bits = inputs(source, target)
    wide = values_of(bits, source).astype(np.float32)
    # The cases that docs/reference/numerics.md lists.
    kept = ~np.isnan(wide) | target.has_nan
    kept &= ~((wide > 0) & (wide < 2.0**-127)) | (target is not E8M0)
    ours = converted(bits[kept], source, target)
    assert_same_values(ours, wide[kept].astype(ours.dtype), wide[kept])


def format_info(format):
    from gfloat import Domain, Signedness, formats

    if (name := GFLOAT_NAMES[format.name]).startswith("p3109"):
        return formats.format_info_p3109(8, format.precision, Signedness.Signed, Domain.Finite)
    return getattr(formats, f"format_info_{name}")


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("target", FORMATS)
def test_against_gfloat(target, saturate):
    gfloat = pytest.importorskip("gfloat")
    mode = gfloat.RoundMode.TiesToAway if target is E8M0 else gfloat.RoundMode.TiesToEven
    for source in FORMATS:
        bits = inputs(source, target)
        wide = gfloat.decode_ndarray(format_info(source), bits)
        assert_same_values(values_of(bits, source), wide, bits)
        # gfloat refuses what a format cannot express, and has zero and less for E8M0.
        kept = ~np.isnan(wide) | target.has_nan
        kept &= (wide >= 2.0**-127) | np.isnan(wide) | (target is not E8M0)
        theirs = gfloat.round_ndarray(
            format_info(target), wide[kept], mode, saturate or not target.has_nan
        )
        assert_same_values(converted(bits[kept], source, target, saturate), theirs, wide[kept])
