"""Functions that printed kernels call, by name."""

HELPERS = {
    "_max": """\
@triton.jit
def _max(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)""",
    "_min": """\
@triton.jit
def _min(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)""",
    "_isnan": """\
@triton.jit
def _isnan(a):
    return a != a""",
    "_negative_zero": """\
@triton.jit
def _negative_zero(dtype: tl.constexpr):
    # Triton 3.6 drops the sign of a literal zero.
    return tl.zeros([], dtype) * -1.0""",
    "_histogram": """\
@triton.jit
def _histogram(bins, mask, size: tl.constexpr):
    bins, mask = tl.broadcast(bins, mask & (bins >= 0) & (bins < size))
    return tl.histogram(tl.ravel(bins), size, tl.ravel(mask))""",
}
