"""Names for a kernel's variables. TileLang carries them into CUDA C, so they must be free there as well."""

import itertools
import re
from collections.abc import Iterator

from dslc.backends.outlining import routines_of
from dslc.backends.tilelang import preludes
from dslc.backends.tilelang.expressions import MATH_FUNCTIONS
from dslc.operations import ESTIMATES
from dslc.tile import ir, walking

# What the library imports, and the built-ins that printed code calls.
_MODULES = ("T", "contextlib", "ctypes", "functools", "sys", "tilelang", "torch")
RESERVED = frozenset({*_MODULES, "dict", "int", "len", "map", "max", "min", "range", "sum", "zip"})

_CPP_WORDS = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char co_await co_return co_yield compl concept const
    const_cast consteval constexpr constinit decltype default delete do double dynamic_cast enum explicit export extern
    false float friend goto inline long mutable namespace new noexcept not_eq nullptr operator or_eq private protected
    public register reinterpret_cast requires restrict short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true typedef typeid typename typeof union unsigned using virtual void
    volatile xor xor_eq
"""
_SHORT_MACROS = """
    I L_ctermid L_cuserid L_tmpnam P_tmpdir errno linux math_errhandling sched_priority stderr stdin stdout uchar uint
    unix ushort
"""
_PRELUDES = "".join(text for text in vars(preludes).values() if isinstance(text, str))
_INTRINSICS = [*re.findall(r"__device__ [\w ]*?(\w+)\(", _PRELUDES), *ESTIMATES]
_CALLED = [*_INTRINSICS, *(name + suffix for name in MATH_FUNCTIONS.values() for suffix in ("", "f"))]
_TAKEN = frozenset([*_CPP_WORDS.split(), *_SHORT_MACROS.split(), *_CALLED])

# Headers define thousands of macros, but none that looks like this, apart from those above.
_PLAIN = re.compile(r"[a-z][a-z0-9_]*|[A-Z][A-Z0-9]?(_[a-z0-9_]*)?|\w+_")
_TYPE = re.compile(r"\w+_t|u?(char|short|int|longlong|half|float|double)\d")


def _is_free_in_c(name: str) -> bool:
    return name not in _TAKEN and bool(_PLAIN.fullmatch(name)) and not _TYPE.fullmatch(name)


class Names:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._used = {*RESERVED, *_names_in(kernel)}
        self._spellings: dict[str, str] = {}
        self._counters: list[str] = []
        self.scalars = {self.of(each.value.name) for each in kernel.parameters if isinstance(each, ir.Scalar)}

    def of(self, name: str) -> str:
        """How one of the kernel's own names, or a fresh one, is spelled."""
        if name not in self._spellings:
            self._spellings[name] = name if _is_free_in_c(name) else self.fresh(f"{name}_")
        return self._spellings[name]

    def fresh(self, wish: str) -> str:
        stem = wish if _is_free_in_c(wish) else wish.lower()
        numbered = (f"{stem.lower().rstrip('_')}_{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([stem], numbered) if self._is_available(name))
        self._used.add(name)
        return name

    def counter(self, depth: int) -> str:
        """The variable of a loop over a thread's elements, inside `depth` others."""
        while len(self._counters) <= depth:
            self._counters.append(self.fresh(next(filter(self._is_available, "ijkmnuvw"), "i")))
        return self._counters[depth]

    def _is_available(self, name: str) -> bool:
        return name not in self._used and _is_free_in_c(name)


def _names_in(kernel: ir.Kernel) -> Iterator[str]:
    for parameter in (*kernel.parameters, *kernel.shared):
        yield parameter.value.name if isinstance(parameter, ir.Scalar) else parameter.name
    yield from (axis.name for axis in kernel.axes)
    yield kernel.block.name
    for instruction in walking.instructions(kernel.body):
        yield from (value.name for value in _defined_by(instruction))
    for routine in (routine for routine in routines_of(kernel) if not routine.purpose):
        yield from (value.name for value in (*routine.parameters, *(let.result for let in routine.body)))


def _defined_by(instruction: ir.Instruction) -> list[ir.Value]:
    """The instruction's results, and the values that only its inside sees."""
    match instruction:
        case ir.Loop(counter):
            return [*walking.results(instruction), counter]
        case ir.TileScan(function=function, step=ir.Function() as step):
            return [*walking.results(instruction), *_within(function), *_within(step)]
        case ir.TileReduce(function=function) | ir.TileScan(function=function):
            return [*walking.results(instruction), *_within(function)]
    return list(walking.results(instruction))


def _within(function: ir.Function) -> list[ir.Value]:
    return [*function.earlier, *function.later, *(let.result for let in function.body)]
