"""A likely call, for planning without arguments: what `-D` leaves open gets realistic sizes that meet the requires."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dslc.backends.standalone.dimensions import names_in
from dslc.errors import ArgumentError
from dslc.plan.classes import ArgumentClass, classify
from dslc.program.build import conjuncts, evaluate
from dslc.program.expr import Const, Expr, walk
from dslc.program.ir import Program, Requirement
from dslc.program.signature import Signature
from dslc.runtime.binding import Binder, Binding, bind, compute
from dslc.runtime.values import Value, check_values, parse_value
from dslc.runtime.variants import Variants, describe_failure

_ELEMENTS = 2**26  # of a large tensor
_INNERMOST = 4096
_MIDDLE = 64
_LEAST = 32
_SCALAR = 16
_MOST_CHANGES = 12


@dataclass(frozen=True)
class Sample:
    binding: Binding
    program: Program

    def argument_class(self, access_bytes: int) -> ArgumentClass:
        """The class of contiguous, aligned tensors."""
        return classify(self.program, self.binding.values, [(strides, 0) for strides in self._strides()], access_bytes)

    def roomy_class(self, access_bytes: int) -> ArgumentClass:
        """A class that also holds any number of rows, and parameters that are slices of wider tensors."""
        views = []
        for tensor, strides in zip(self.program.interface, self._strides(), strict=True):
            sliced = tensor.role != "output" and len(strides) > 1 and strides[0] * tensor.dtype.size % access_bytes == 0
            views.append(((strides[0] + access_bytes, *strides[1:]) if sliced else strides, 0))
        found = classify(self.program, self.binding.values, views, access_bytes, exact_rows=False)
        matrices = [tensor.shape for tensor in self.program.interface if len(tensor.shape) > 1]
        rows = {name for shape in matrices for name in names_in(*shape[:-1])}
        rows -= {name for shape in matrices for name in names_in(shape[-1])}
        sizes = zip(self.program.sizes, found.sizes, strict=True)
        return replace(found, sizes=tuple(replace(c, multiple=1) if size.name in rows else c for size, c in sizes))

    def _strides(self) -> list[tuple[int, ...]]:
        shapes = [[evaluate(dim, self.binding.values) for dim in tensor.shape] for tensor in self.program.interface]
        return [contiguous_strides(shape) for shape in shapes]


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """As torch gives them, also where a size is 0."""
    return tuple(math.prod(max(size, 1) for size in shape[dim + 1 :]) for dim in range(len(shape)))


def sample_call(variants: Variants, defines: Mapping[str, object], absent: frozenset[str] = frozenset()) -> Sample:
    """`defines` are as for `-D`: values, or the text of values. The name `...` sets the leading dimensions' product."""
    signature = variants.definition.signature
    parsed = {name: parse_value(value) if isinstance(value, str) else value for name, value in defines.items()}
    given = check_values(signature, parsed)
    guesses = _first_guesses(signature, given)
    search = _Search(variants, given, absent)
    sample = search.sample(search.improve(guesses))
    for requirement in _failures(sample):
        if not guesses.keys() & names_in(requirement.condition):
            raise ArgumentError(describe_failure(requirement, sample.binding))
    return sample


def _first_guesses(signature: Signature, given: Mapping[str, Value]) -> dict[str, int]:
    binder = Binder(signature, {})
    binder.take(given)
    binder.settle()
    known = binder.values
    constants = {constant.name for constant in signature.constants}
    tensors = [parameter for parameter in signature.parameters + signature.outputs if parameter.shape is not None]
    guesses: dict[str, int] = {}
    # The tensor with the most dimensions is likely the largest, so it has the first say.
    for tensor in sorted(tensors, key=lambda tensor: -len(tensor.shape or ())):
        inner = 1
        for position, dim in reversed(list(enumerate(tensor.shape or ()))):
            wish = _ELEMENTS // inner if position == 0 else _INNERMOST if inner == 1 else _MIDDLE
            for name in names_in(dim):
                if name not in known and name not in constants:
                    guesses.setdefault(name, 1 << (max(wish, _LEAST).bit_length() - 1))
                    wish = _LEAST
            if all(name in known or name in guesses for name in names_in(dim)):
                inner *= max(compute(dim, known | guesses), 1)
    scalars = [p for p in signature.parameters if p.shape is None and p.name not in known]
    others = dict.fromkeys(signature.sizes, _MIDDLE)
    others |= {p.name: _SCALAR if getattr(p.dtype, "kind", "") == "int" else 1 for p in scalars}
    return {name: value for name, value in others.items() if name not in known} | guesses


def _failures(sample: Sample) -> list[Requirement]:
    """The unmet requires, with each side of an `and` as one of its own."""
    rules = [
        replace(rule, condition=part) for rule in sample.program.requirements for part in conjuncts(rule.condition)
    ]
    return [rule for rule in rules if not evaluate(rule.condition, sample.binding.values)]


class _Search:
    """Changes one guess at a time, each time to meet one more require, and by as little as will do."""

    def __init__(self, variants: Variants, given: Mapping[str, Value], absent: frozenset[str]) -> None:
        self._variants = variants
        self._given = given
        self._absent = absent

    def sample(self, guesses: Mapping[str, int]) -> Sample:
        binding = bind(self._variants.definition.signature, {}, {**self._given, **guesses}, self._absent)
        return Sample(binding, self._variants.program(binding))

    def improve(self, guesses: dict[str, int]) -> dict[str, int]:
        """Guesses that meet every require, or failing that the first ones."""
        path = [guesses]
        while (unmet := self._unmet(path[-1])) != set():
            options = [(other, self._unmet(other)) for other in self._neighbours(path[-1]) if other not in path]
            useful = [(other, left) for other, left in options if left is not None and (unmet is None or unmet - left)]
            if not useful or len(path) > _MOST_CHANGES:
                return guesses
            path.append(min(useful, key=lambda option: len(option[1]))[0])
        return path[-1]

    def _unmet(self, guesses: Mapping[str, int]) -> set[Expr] | None:
        """None if the sizes do not even bind."""
        try:
            return {requirement.condition for requirement in _failures(self.sample(guesses))}
        except ArgumentError:
            return None

    def _neighbours(self, guesses: dict[str, int]) -> Iterator[dict[str, int]]:
        try:
            sample = self.sample(guesses)
        except ArgumentError:
            yield from (guesses | {name: value} for value in (_LEAST, 1, _INNERMOST) for name in guesses)
            return
        changes = [
            (name, value)
            for requirement in _failures(sample)
            for name in names_in(requirement.condition)
            if name in guesses
            for value in _candidates(guesses[name], requirement.condition, sample.binding)
        ]
        changes.sort(key=lambda change: abs(math.log(change[1] / guesses[change[0]])))
        yield from (guesses | {name: value} for name, value in changes)


def _candidates(current: int, condition: Expr, binding: Binding) -> list[int]:
    """Values suggested by the numbers that a condition computes with."""
    parts = [node for node in walk(condition) if node.dtype.kind == "int" or isinstance(node, Const)]
    numbers = {1, 2} | {evaluate(node, binding.values) for node in parts}
    numbers = set(sorted(int(abs(number)) for number in numbers if 0 < abs(number) < 2**40)[:16])
    found = set(numbers)
    for a, b in itertools.product(numbers, numbers):
        found |= {a + b, a - b, a * b, a // b, math.lcm(a, b), -(-current // math.lcm(a, b)) * math.lcm(a, b)}
    return sorted(value for value in found if value > 0)
