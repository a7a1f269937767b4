"""What both forms of a printed kernel begin with: its signature, its flags and the C code that it needs."""

import re
from collections.abc import Iterable, Sequence

from dslc.backends.tilelang.expressions import type_name
from dslc.backends.tilelang.memory import stored_type
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.source import private_names
from dslc.backends.wrapping import INDENT, listing, summary_lines, wrap
from dslc.dtypes import I64
from dslc.operations import ESTIMATES
from dslc.program.expr import Op, walk
from dslc.tile import ir, walking

_ALIASING = "  # these may alias"
# The C code that the library's functions need, and that of the functions which a kernel calls itself.
_PRELUDES = {
    "_CHOICE": {"_where"},
    "_MIN": {"_min"},
    "_MAX": {"_max"},
    "_MIN_F64": {"min_nan_f64"},
    "_MAX_F64": {"max_nan_f64"},
    "_SEAL": {"_sealed"},
    "_MAGNITUDE": {"_abs"},
    **{f"_{name.upper()}": {name} for name in (*ESTIMATES, *sorted(ir.SATURATING))},
    "_E2M1": {"_to_e2m1"},
    "_PHILOX": {"_philox"},
    "_RANDOM_WORD": {"random_word"},
    "_COUNTERS": {"_ticket", "_release", "_wait"},
    "_MAIL": {"_receive"},
    "_CLUSTERS": {"_reduce_blocks", "_cluster"},
    "_PREFETCH": {"_prefetch"},
    "_LAST_USES": {"_load_last", "_store_last"},
}
# TileLang would promise CUDA that one block a multiprocessor is enough.
SPARING_REGISTERS = 'T.attr(None, "tl.min_blocks_per_sm", 0)  # or each block would take all registers'


def may_alias(buffers: Iterable[str]) -> list[str]:
    """Despite its name, the annotation takes __restrict__ away."""
    *lines, last = wrap(f"T.annotate_restrict_buffers({', '.join(buffers)})", INDENT * 3 + " " * len(_ALIASING))
    return [line[len(INDENT * 3 + _ALIASING) :] for line in (*lines, last + _ALIASING)]


def compile_flags(kernel: ir.Kernel) -> list[str]:
    return ["--use_fast_math"] if kernel.fast_math else ["--fmad=false"]


def element_type(buffer: ir.Buffer) -> str:
    return type_name(stored_type(buffer.dtype))


def factory(
    kernel: ir.Kernel,
    settings: Iterable[str],
    blocks: str,
    names: Names,
    body: Iterable[str],
    *,
    decorator: str = "@functools.cache",
    setup: Sequence[str] = (),
    parameters: Sequence[str] = (),
) -> str:
    """A function that traces the kernel when it is first asked for, so that importing a module is quick.

    `setup` comes before the kernel, and `parameters` take the place of the kernel's own.
    """
    head = [*wrap(f"def {kernel.name}({', '.join(settings)}):", ""), *summary_lines(kernel.summary, INDENT), *setup]
    declared = [f"{blocks}: T.int32", *(parameters or [declaration(each, names) for each in kernel.parameters])]
    inner = [f"{INDENT}@T.prim_func", *listing(f"def {kernel.name}(", declared, "):", INDENT), *body]
    gap = [""] * bool(kernel.summary or setup)
    return "\n".join([decorator, *head, *gap, *inner, "", f"{INDENT}return {kernel.name}"])


def declaration(parameter: ir.Buffer | ir.Scalar, names: Names) -> str:
    if isinstance(parameter, ir.Scalar):
        return f"{names.of(parameter.value.name)}: {type_name(parameter.value.dtype)}"
    return f"{names.of(parameter.name)}: T.handle({element_type(parameter)})"


def with_kernel(kernel: ir.Kernel, names: Names, arguments: Iterable[str]) -> str:
    block = f" as {names.of(kernel.block.name)}" * (kernel.block in walking.values_in(kernel.body))
    return f"with T.Kernel({', '.join(arguments)}){block}:"


def preludes(kernel: ir.Kernel, code: str) -> list[str]:
    """The keyword for `T.Kernel`, if the kernel's `code` needs one."""
    called = private_names(code) | set(re.findall(r'call_extern\(\s*T\.\w+,\s*"(\w+)"', code))
    needed = [name for name, users in _PRELUDES.items() if users & called]
    accesses = (step.access for step in walking.instructions(kernel.body) if isinstance(step, ir.Load | ir.Store))
    is_wide = any(each.along and each.width * each.buffer.dtype.size >= 32 for each in accesses)
    needed += ["_WIDE_ACCESSES"] * (is_wide and not kernel.views)
    atomics = (step for step in walking.instructions(kernel.body) if isinstance(step, ir.Atomic))
    needed += ["_LONG_ATOMICS"] * any(each.how != "add" and each.access.buffer.dtype == I64 for each in atomics)
    needed += ["_NEEDS_CUDA_13"] * reuses_fresh_fp8(kernel)
    return [f"prelude={' + '.join(needed)}"] * bool(needed)


def reuses_fresh_fp8(kernel: ir.Kernel) -> bool:
    """Whether a cast to fp8 goes anywhere but straight to memory, once."""
    used = []
    for step in walking.instructions(kernel.body):
        once = isinstance(step, ir.Store) and ir.axes_in(step.access.offset) <= ir.axes_in(step.value)
        used += [part for operand in walking.operands(step) for part in (operand.children if once else [operand])]
    casts = (node for node in walk(*used) if isinstance(node, Op) and node.name == "cast")
    return any(node.dtype.is_float and node.dtype.size == 1 for node in casts)
