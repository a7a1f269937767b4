"""Sources for the seeded tests, and the pieces that those cut them into."""

import re

from shipped import CORE

EXTENSIONS = """\
fn merge((m1, s1), (m2, s2)) {
    m = max(m1, m2)
    m, s1 * exp(m1 - m) + s2 * exp(m2 - m)
}

kernel everything[E, G, BACK = false, H = G // 2](
    x: E[..., N],
    offsets: i32[B + 1],
    inout state: f32[],
    bias: f16[N] = none,
    n: i32 = 0x10,
) -> (y: f32[..., N], bags: i64[B]) {
    require N % G == 0 and n >= 0, "whole groups"
    top: f32[n] = -inf
    forall ... {
        m, s = reduce(merge, (x[..., k], 1) for k if not isnan(x[..., k]), identity=(-inf, 0))
        if bias is not none { v = bias[0] } else if 0 < m <= 1. { v = .5 } else { v = ~n ** 2 }
        y[..., t] = linrec(v, x.fill(s)[..., t - H], along=t, init=state, reverse=BACK, reset=t % G == 0)
        top[i32(m) & 3] max= bitcast(f32(s), i32) >> 1
    }
    bags[b in 0..B] = sum(k for k in offsets[b]..offsets[b + 1] for j in 0..=k) + largest(u8)
    state += top.wrap[-1]
}
"""
EXAMPLES = [path.read_text(encoding="utf-8") for path in CORE]
SOURCES = [*EXAMPLES, *[EXTENSIONS] * 8]


def pieces(source):
    """Tokens and newlines, without comments and spaces."""
    pattern = r'"[^"\n]*"|\.\.[.=]?|\d+\.(?!\.)\d*|\.\d+|\d+e-\d+|\w+|->|\*\*|//|<<|>>|[<>=!+]=|\S|\n'
    return re.findall(pattern, re.sub("#.*", "", source))
