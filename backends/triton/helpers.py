"""Functions that printed kernels call, by name."""

import re
import textwrap
from collections.abc import Iterable

from dslc.backends.wrapping import INDENT, wrap
from dslc.dtypes import I32, I64
from dslc.operations import ESTIMATES, Operation

_LONGEST_RUN = 64
TO_FP8 = {"_to_e4m3": "float8e4nv", "_to_e5m2": "float8e5"}
SEALS = {I32: "_sealed", I64: "_sealed_i64"}
WAIT, RECEIVE, PREFETCH = "_wait", "_receive", "_prefetch"
MUL_IMPORT = "from triton.language.extra.libdevice import mul_rn as _mul  # never fused into an FMA"
TO_E2M1, ROUND_TO_E2M1 = "_to_e2m1", "_round_to_e2m1"
IS_BLACKWELL = "tl.target_info.cuda_capability_geq(10)"


def _function(head: str, *statements: str) -> tuple[str, str]:
    body = [line for text in statements for line in ([INDENT + text] if text[0] == "#" else wrap(text, INDENT))]
    return head.partition("(")[0], "\n".join(["@triton.jit", *wrap(f"def {head}:", ""), *body])


def _extremes(name: str) -> list[tuple[str, str]]:
    return [
        _function(f"_{name}(a, b)", f"return tl.{name}imum(a, b, propagate_nan=tl.PropagateNan.ALL)"),
        _function(
            f"_{name}_of(values)",
            "result = values[0]",
            "for i in tl.static_range(1, len(values)):",
            f"{INDENT}result = _{name}(result, values[i])",
            "return result",
        ),
    ]


def _conversion(name: str) -> str:
    return f"cvt.rn.satfinite.{name.removeprefix('_to_')}x2.f32"


def _four_to_fp8(name: str, indent: str) -> str:
    """ptxas before 13.0 loses a pair of fp8 that is both packed into a word and used again, so it never sees one."""
    statements = f'''four: tl.constexpr = """{{
    .reg .b16 low, high; .reg .b32 upper;
    {_conversion(name)} low, $2, $1;
    {_conversion(name)} high, $4, $3;
    cvt.u32.u16 $0, low; cvt.u32.u16 upper, high; mad.lo.u32 $0, upper, 65536, $0;
}}"""
bits = tl.inline_asm_elementwise(four, "=r,r,r,r,r", [x], tl.int8, True, 4)'''
    return textwrap.indent(statements, indent)


def _fp8_function(name: str, dtype: str, body: str) -> tuple[str, str]:
    purpose = "# As `x.to(...)`, which ptxas before 13.0 can miscompile when the result has two uses."
    return name, f"@triton.jit\ndef {name}(x):\n    {purpose}\n{body}\n    return bits.to(tl.{dtype}, bitcast=True)"


def _to_fp8(name: str) -> tuple[str, str]:
    body = f"""    if x.numel >= 4 * tl.extra.cuda.num_threads():
{_four_to_fp8(name, INDENT * 2)}
    else:
        one: tl.constexpr = "{{ .reg .b16 pair; {_conversion(name)} pair, $1, $1; cvt.u32.u16 $0, pair; }}"
        bits = (tl.inline_asm_elementwise(one, "=r,r", [x], tl.int32, True, 1) >> 8).to(tl.int8)"""
    return _fp8_function(name, TO_FP8[name], body)


def by_fours(name: str) -> tuple[str, str]:
    """The name and the text of a conversion to fp8 that is only for large tiles."""
    return _fp8_function(f"{name}x4", TO_FP8[name], _four_to_fp8(name, INDENT))


_WAIT = f'''@triton.jit
def {WAIT}(counters, least):
    # Goes on once each counter has reached `least`. Where that is 0, nothing is read.
    poll: tl.constexpr = """{{
        .reg .pred met;
        setp.le.s32 met, $2, 0; mov.b32 $0, 0; @met bra done;
        again: ld.acquire.gpu.global.s32 $0, [$1]; setp.ge.s32 met, $0, $2; @met bra done;
        nanosleep.u32 100; bra again;
        done:
    }}"""
    tl.inline_asm_elementwise(poll, "=&r,l,r", [counters, least], tl.int32, False, 1)
    tl.debug_barrier()'''


_RECEIVE = f'''@triton.jit
def {RECEIVE}(mailboxes, mask):
    # Reads each until it is not 0. Outside the mask it gives 0.
    poll: tl.constexpr = """{{
        .reg .pred met;
        setp.eq.s32 met, $2, 0; mov.b64 $0, $3; @met bra done;
        again: setp.ne.s64 met, $0, 0; @met bra done;
        nanosleep.u32 100; ld.relaxed.gpu.global.b64 $0, [$1]; bra again;
        done: bar.warp.sync -1;
    }}"""
    seen = tl.load(mailboxes, mask, 0, volatile=True)
    return tl.inline_asm_elementwise(poll, "=&l,l,r,l", [mailboxes, mask.to(tl.int32), seen], tl.int64, False, 1)'''


_PREFETCH = f"""@triton.jit
def {PREFETCH}(pointers, mask):
    # Asks the second-level cache for these elements' lines, and does not wait for them.
    ask: tl.constexpr = "{{ .reg .pred p; setp.ne.s32 p, $2, 0; @p prefetch.global.L2 [$1]; mov.b32 $0, 0; }}"
    tl.inline_asm_elementwise(ask, "=r,l,r", [pointers, mask.to(tl.int32)], tl.int32, False, 1)"""


_TO_E2M1 = f"""@triton.jit
def {TO_E2M1}(x):
    if {IS_BLACKWELL}:
        low: tl.constexpr = "{{ .reg .b8 two; cvt.rn.satfinite.e2m1x2.f32 two, 0f00000000, $1; cvt.u32.u8 $0, two; }}"
        return tl.inline_asm_elementwise(low, "=r,r", [x], tl.int32, True, 1)
    else:
        return {ROUND_TO_E2M1}(x)"""


def estimate_of(row: Operation, operand: str) -> str:
    return f'tl.inline_asm_elementwise("{row.ptx} $0, $1;", "=r,r", [{operand}], tl.float32, True, 1)'


def _estimate(row: Operation) -> tuple[str, str]:
    return _function(f"_{row.name}(x)", f"return {estimate_of(row, 'x')}")


def split_name(count: int) -> str:
    """What parts a tile, whose last dimensions are each 2, into `count` tiles without them."""
    return "tl.split" if count == 2 else f"_split{count}"


def join_name(count: int) -> str:
    """The inverse of `split_name`'s function."""
    return "tl.join" if count == 2 else f"_join{count}"


def _runs(count: int) -> list[tuple[str, str]]:
    names = [f"v{number}" for number in range(count)]
    every, even, odd = (", ".join(part) for part in (names, names[::2], names[1::2]))
    split, join = split_name(count // 2), join_name(count // 2)
    halves = f"{even} = {split}(even)", f"{odd} = {split}(odd)"
    return [
        _function(f"{split_name(count)}(tile)", "even, odd = tl.split(tile)", *halves, f"return {every}"),
        _function(f"{join_name(count)}({every})", f"return tl.join({join}({even}), {join}({odd}))"),
    ]


HELPERS = dict(
    [
        *_extremes("max"),
        *_extremes("min"),
        *map(_to_fp8, TO_FP8),
        _function(
            f"{ROUND_TO_E2M1}(x)",
            "# Adding a power of two whose last place is one step of the format rounds to steps, and counts them.",
            "size = tl.where(tl.abs(x) < 6.0, tl.abs(x), 6.0)",
            "doublings = tl.maximum((size.to(tl.int32, bitcast=True) >> 23) - 127, 0)",
            "power = (doublings + 149) << 23",
            "steps = (size + power.to(tl.float32, bitcast=True)).to(tl.int32, bitcast=True) - power",
            "return 2 * doublings + steps + tl.where(tl.abs(x) >= 0.0, (x.to(tl.int32, bitcast=True) >> 28) & 8, 0)",
        ),
        (TO_E2M1, _TO_E2M1),
        _function(
            "_mul(a, b)",
            "# For sm_100, ptxas 12.9 and 13.0 contract a plain `a * b + c` even when told not to.",
            "return libdevice.mul_rn(a, b)",
        ),
        _function(
            "_sealed(x)",
            "# Is x, in no instructions. ptxas 12.8 to 13.0 can lose a negation that it sees in a minimum or maximum.",
            'halves: tl.constexpr = "{ .reg .b16 low, high; mov.b32 {low, high}, $1; mov.b32 $0, {low, high}; }"',
            'return tl.inline_asm_elementwise(halves, "=r,r", [x], tl.int32, True, 1)',
        ),
        _function(
            "_sealed_i64(x)",
            "# Is x. In 32 bits, ptxas 12.8 to 13.0 can lose a negation in a minimum or maximum, so this stays in 64.",
            'return tl.inline_asm_elementwise("mov.b64 $0, $1;", "=l,l", [x], tl.int64, True, 1)',
        ),
        *map(_estimate, ESTIMATES.values()),
        (WAIT, _WAIT),
        (RECEIVE, _RECEIVE),
        (PREFETCH, _PREFETCH),
        _function(
            "_swapped(tile, outer: tl.constexpr, inner: tl.constexpr)",
            "# Of a pair's sum, the other's bits are left once its own are taken out.",
            "pairs = tl.reshape(tile, [outer, 2, inner])",
            "return tl.reshape(tl.sum(pairs, 1)[:, None, :] - pairs, tile.shape)",
        ),
        _function(
            "_philox(c0, c1, c2, c3, key0, key1, rounds: tl.constexpr, word)",
            "# One word of Philox4x32. `c0` and `c2` come widened to 64 bits, and the keys' upper bits do not count.",
            "key0, key1 = key0.to(tl.int32), key1.to(tl.int32)",
            "for _ in tl.static_range(rounds):",
            f"{INDENT}low, high = c0 * 0xD2511F53, c2 * 0xCD9E8D57",
            f"{INDENT}c0 = ((high >> 32).to(tl.int32) ^ c1 ^ key0).to(tl.int64) & 0xFFFFFFFF",
            f"{INDENT}c2 = ((low >> 32).to(tl.int32) ^ c3 ^ key1).to(tl.int64) & 0xFFFFFFFF",
            f"{INDENT}c1, c3, key0, key1 = high.to(tl.int32), low.to(tl.int32), key0 - 0x61C88647, key1 - 0x4498517B",
            "c0, c2 = c0.to(tl.int32), c2.to(tl.int32)",
            "return tl.where(word < 2, tl.where(word == 0, c0, c1), tl.where(word == 2, c2, c3))",
        ),
        ("_isnan", "@triton.jit\ndef _isnan(a):\n    return a != a  # noqa: PLR0124"),
        _function("_any(mask)", "return tl.max(tl.ravel(mask).to(tl.int32), 0) != 0"),
        _function(
            "_negative_zero(dtype: tl.constexpr)",
            "# Triton 3.6 drops the sign of a literal zero.",
            "return tl.zeros([], dtype) * -1.0",
        ),
        _function(
            "_histogram(bins, mask, size: tl.constexpr)",
            "bins, mask = tl.broadcast(bins, mask & (bins >= 0) & (bins < size))",
            "return tl.histogram(tl.ravel(bins), size, tl.ravel(mask))",
        ),
        *[helper for power in range(2, _LONGEST_RUN.bit_length()) for helper in _runs(1 << power)],
    ]
)


def definitions(called: Iterable[str]) -> list[str]:
    """The helpers among these functions, and those that they call in turn."""
    needed = set(called)
    for name in reversed(HELPERS):
        if name in needed:
            needed.update(re.findall(r"\b_\w+", HELPERS[name]))
    return [text for name, text in HELPERS.items() if name in needed]
