"""Chooses what a kernel is tried on. Each case costs a compile, so each varies sizes, types and views at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

from dslc.check import Definition
from dslc.conform.arguments import DATA, Data
from dslc.conform.sizes import settle, work
from dslc.conform.views import View
from dslc.dtypes import BF16, DTYPES, F8E4M3, F8E5M2, F16, F32, F64, DType, Number
from dslc.errors import CompileError
from dslc.program.build import evaluate
from dslc.program.expr import Expr, Var
from dslc.program.ir import Program
from dslc.program.signature import Constant
from dslc.program.variables import names_in

_HUGE = 1 << 22  # the budget cuts it down
_FLOATS = (F32, F16, F8E4M3, BF16, F64, F8E5M2)
_INTEGERS = (4, 8, 2, 16, 3, 64, 1, 128, 5)
_PASSES = (4, 3, 2, 5, 1)  # of a loop that is written out
_ATTEMPTS = 24


@dataclass(frozen=True)
class Recipe:
    """The choices for the innermost size, for the outermost and for the others."""

    view: View
    inner: tuple[int, ...]
    outer: tuple[int, ...]
    middle: tuple[int, ...] = (2, 3, 5)
    grows: bool = True  # the outermost size, until the work takes several blocks
    data: tuple[Data, ...] = DATA


_ODD, _FEW, _EDGES = (37, 67, 131), (3, 5, 7, 19), (31, 33, 63, 65, 127, 129, 255, 257, 1025)
RECIPES = (
    Recipe("contiguous", (128, 256), (16, 32), (4, 8)),
    Recipe("contiguous", _ODD, _FEW),
    Recipe("padded", (40, 136, 264, 1032), _FEW),
    Recipe("misaligned", (64, 256), (15, 17, 33)),
    Recipe("transposed", _EDGES, (16, 33, 40)),
    Recipe("stepped", _EDGES, _FEW),
    Recipe("contiguous", (_HUGE + 8, _HUGE + 1), (2, 3), (1, 2), grows=False, data=("uniform", "ties")),
    Recipe("broadcast", _ODD, _FEW),
    Recipe("contiguous", (1,), (1,), (1,), grows=False),
    Recipe("contiguous", (0,), (3,), grows=False, data=("normal",)),
    Recipe("contiguous", (3,), (0,), grows=False, data=("normal",)),
    Recipe("contiguous", (3, 8, 24), (_HUGE + 1,), (1, 2), grows=False, data=("normal", "ties")),
)


class NoCase(Exception):
    """No arguments were found that the kernel admits."""


@dataclass(frozen=True)
class Case:
    number: int
    seed: int
    constants: Mapping[str, Any]
    absent: frozenset[str]
    values: Mapping[str, Number]  # sizes and scalars
    reproducible: bool = False

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.number % len(RECIPES)]

    @property
    def defines(self) -> dict[str, str]:
        """As `-D` spells them."""
        return {name: str(value).lower() for name, value in {**self.constants, **self.values}.items()}


def choose_case(definition: Definition, number: int, seed: int, pinned: Mapping[str, Any], budget: int) -> Case:
    """The same for the same arguments. `pinned` values are kept, and `budget` limits the work, in points."""
    signature = definition.signature
    random = Random(f"{seed} {signature.name} {number}")
    optional = [parameter.name for parameter in signature.parameters if parameter.optional]
    absent = frozenset(name for position, name in enumerate(optional) if number >> position % 3 & 1)
    reason = "found no sizes that meet its requires"
    # A type that the program refuses, or that leaves no sizes, gives way to the next, and at last to the default.
    choices = [_constants(signature.constants, pinned, turn, seed) for turn in (*range(number, number + _ATTEMPTS), 0)]
    names = [*signature.sizes, *(parameter.name for parameter in signature.parameters if parameter.shape is None)]
    counts = {**dict.fromkeys(names, _PASSES[number % len(_PASSES)]), **pinned}
    for choice in {tuple(choice.values()): choice for choice in choices}.values():
        try:
            constants = definition.settings(choice, absent, counts)
            program = definition.program(constants, absent)
        except CompileError as error:
            reason = f"found no compile-time parameters that it compiles with:\n{error}"
            continue
        values = _values(definition, program, RECIPES[number % len(RECIPES)], {**pinned, **constants}, budget, random)
        if values is not None:
            return Case(number, seed, constants, absent, values)
    raise NoCase(reason)


def _constants(declared: tuple[Constant, ...], pinned: Mapping[str, Any], turn: int, seed: int) -> dict[str, Any]:
    """Turn 0 takes the defaults. Later ones go round the types, each parameter at its own pace."""
    chosen: dict[str, Any] = {}
    for position, constant in enumerate(declared):
        default: Any = chosen.get(constant.default) if isinstance(constant.default, str) else constant.default
        if isinstance(default, Expr):
            known = {**pinned, **chosen}
            default = evaluate(default, known) if set(names_in(default)) <= known.keys() else None
        options: tuple[Any, ...]
        if constant.name in pinned or (default is not None and (turn == 0 or constant.kind == "int")):
            options = (pinned.get(constant.name, default),)
        elif constant.kind == "dtype":
            options = _dtypes_like(default)
        else:
            options = (True, False) if constant.kind == "bool" else _INTEGERS
        step = turn + position * (turn // len(options) + turn // 2) + (seed if turn else 0)
        chosen[constant.name] = options[step % len(options)]
    return chosen


def _dtypes_like(default: DType | None) -> tuple[DType, ...]:
    others = tuple(dtype for dtype in DTYPES if not dtype.is_float)
    if default is None:
        return _FLOATS + others
    return _FLOATS if default.is_float else others


def _values(
    definition: Definition, program: Program, recipe: Recipe, pinned: Mapping[str, Any], budget: int, random: Random
) -> dict[str, Number] | None:
    fixed: dict[str, Number] = {}
    wishes = _wanted_sizes(program, recipe, random.choice)
    defaults = {parameter.name: parameter.default for parameter in definition.signature.parameters}
    for scalar in (parameter for parameter in program.parameters if isinstance(parameter, Var)):
        default = pinned.get(scalar.name, defaults[scalar.name])
        if default is None and scalar.dtype.kind == "int":
            wishes[scalar.name] = random.choice((1, 2, 3, 5))
        else:
            drawn = random.choice((0.125, 0.3, 0.75) if scalar.dtype.is_float else (False, True))
            fixed[scalar.name] = scalar.dtype.convert(drawn if default is None else default)
    fixed |= {name: pinned[name] for name in wishes if name in pinned}
    wishes = {name: wish for name, wish in wishes.items() if name not in fixed}
    outermost = next(iter(wishes), None)
    while recipe.grows and outermost and wishes[outermost] < budget // 16 > work(program, fixed | wishes, 0):
        wishes[outermost] = 2 * wishes[outermost] + wishes[outermost] % 2
    return settle(program, fixed, wishes, budget, random)


def _wanted_sizes(program: Program, recipe: Recipe, choose: Callable[[tuple[int, ...]], int]) -> dict[str, int]:
    """Outermost first, as the tensor with the most dimensions has them."""
    wishes: dict[str, int] = {}
    for tensor in sorted(program.interface, key=lambda tensor: -len(tensor.shape)):
        names = list(dict.fromkeys(name for size in tensor.shape for name in names_in(size)))
        is_main = not wishes
        for name in names:
            if name == names[-1] and is_main and (len(names) > 1 or 0 not in recipe.outer):
                options = recipe.inner
            else:
                options = recipe.outer if name == names[0] and is_main else recipe.middle if is_main else _FEW
            wishes.setdefault(name, choose(options))
    sizes = {size.name: choose(recipe.middle) for size in program.sizes}
    return {name: wishes.get(name, sizes[name]) for name in [*wishes, *sizes] if name in sizes}
