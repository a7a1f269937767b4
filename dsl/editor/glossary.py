"""A line on each built-in function."""

from dslc.check.calls import BUILT_INS

_LINES = {
    "abs(v)": "The magnitude.",
    "sign(v)": "-1, 0 or 1.",
    "copysign(magnitude, sign)": "The first value with the sign of the second.",
    "sqrt(v)": "The square root, correctly rounded.",
    "rsqrt(v)": "1 / sqrt(v).",
    "fma(a, b, c)": "a * b + c, rounded once.",
    "exp(v)": "e to the power of v.",
    "exp2(v)": "2 to the power of v.",
    "expm1(v)": "exp(v) - 1, accurate near 0.",
    "log(v)": "The natural logarithm.",
    "log2(v)": "The logarithm to base 2.",
    "log1p(v)": "log(1 + v), accurate near 0.",
    "sigmoid(v)": "1 / (1 + exp(-v)).",
    "erf(v)": "The error function.",
    "erfc(v)": "1 - erf(v), accurate in the tail.",
    "erfinv(v)": "The inverse of erf.",
    "lgamma(v)": "The logarithm of the gamma function's magnitude.",
    **{
        f"{short}(v)": f"The {word}, in radians."
        for short, word in (("sin", "sine"), ("cos", "cosine"), ("tan", "tangent"))
    },
    **{f"a{short}(v)": f"The inverse of {short}." for short in ("sin", "cos", "tan")},
    **{f"{short}h(v)": f"The hyperbolic form of {short}." for short in ("sin", "cos", "tan")},
    "atan2(y, x)": "The angle of the point (x, y).",
    "floor(v)": "Rounds down.",
    "ceil(v)": "Rounds up.",
    "round(v)": "Rounds to the nearest whole number, ties to even.",
    "trunc(v)": "Rounds toward zero.",
    "pow2_floor(v)": "Rounds the magnitude down to a power of two.",
    "pow2_ceil(v)": "Rounds the magnitude up to a power of two.",
    "popcount(v)": "The number of bits that are set.",
    "isnan(v)": "Whether v is NaN.",
    "isinf(v)": "Whether v is infinite.",
    "where(c, a, b)": "a where c holds, and otherwise b. The other side cannot be out of range.",
    "clamp(v, lo, hi)": "v, kept within lo and hi.",
    "bitcast(v, dtype)": "The same bits as another type of the same width.",
    "largest(dtype)": "The type's greatest finite value.",
    "detach(e)": "e, with no derivative.",
    "with_gradient(v, e)": "The value of v, with the derivative of e.",
    "random_bits(seed, n, stream)": "A u32 from Philox4x32-10. The stream may be left out.",
    "uniform(seed, n, stream)": "A random f32 between 0 and 1, and never either. The stream may be left out.",
    "normal(seed, n, stream)": "A standard normal f32. The stream may be left out.",
    "sum(e for i)": "The sum, in the widened float or in i64.",
    "prod(e for i)": "The product, in the widened float or in i64.",
    "mean(e for i)": "The mean. NaN of no points.",
    "max(e for i)": "The greatest, also as max(a, b, ...). NaN wins. Takes rank= and weight=.",
    "min(e for i)": "The least, also as min(a, b, ...). NaN wins. Takes rank= and weight=.",
    "argmax(e for i)": "The first index of the greatest, or -1 of no points. Takes rank= and weight=.",
    "argmin(e for i)": "The first index of the least, or -1 of no points. Takes rank= and weight=.",
    "any(c for i)": "Whether c holds somewhere.",
    "all(c for i)": "Whether c holds everywhere.",
    "logsumexp(e for i)": "log(sum(exp(e))), without overflow.",
    **{
        f"cum{short}(e, along=i)": f"The running {word}. Takes reverse=, exclusive= and reset=."
        for short, word in (("sum", "sum"), ("prod", "product"), ("max", "maximum"), ("min", "minimum"))
    },
    "linrec(a, b, along=t)": "h[t] = a * h[t - 1] + b. Takes reverse=, reset= and init=.",
    "reduce(combine, e for i, identity=v)": "Combines the values with an associative fn.",
    "scan(combine, e, along=i, identity=v)": "The running combination by an associative fn.",
}
_BY_NAME = {usage.partition("(")[0]: (usage, line) for usage, line in _LINES.items()}
GLOSSARY = {name: _BY_NAME[name] for name in BUILT_INS}
