"""A likely call, for planning without arguments: what `-D` leaves open gets realistic sizes that meet the requires."""

from __future__ import annotations

import itertools
import math
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dslc.backends.standalone.dimensions import name_alone
from dslc.dtypes import I64, Number
from dslc.errors import ArgumentError
from dslc.plan.classes import ArgumentClass, classify
from dslc.program.build import conjuncts, evaluate, evaluate_all
from dslc.program.expr import Const, Expr, Var, walk
from dslc.program.ir import Program, Requirement
from dslc.program.signature import Signature
from dslc.program.variables import names_in
from dslc.runtime.binding import Binder, Binding, bind, compute
from dslc.runtime.values import Value, check_values, parse_value
from dslc.runtime.variants import Variants, describe_failure

_ELEMENTS = 2**26  # of a large tensor
_INNERMOST = 4096
_MIDDLE = 64
_LEAST = 32
_SCALAR = 16
_SPARE_CHANGES = 12  # beyond one for each condition
_EVALUATIONS = 1000  # of conditions, for each change that may be made
_RULES_AT_ONCE = 4  # the unmet conditions that suggest the next change


@dataclass(frozen=True)
class Sample:
    binding: Binding
    program: Program

    def argument_class(self, access_bytes: int, *, exact_rows: bool = True) -> ArgumentClass:
        """The class of contiguous, aligned tensors."""
        views = [(strides, 0) for strides in self._strides()]
        return classify(self.program, self.binding.values, views, access_bytes, exact_rows=exact_rows)

    def roomy_class(self, access_bytes: int) -> ArgumentClass:
        """A class that also holds any number of rows, and parameters that are slices of wider tensors."""
        views = []
        for tensor, strides in zip(self.program.interface, self._strides(), strict=True):
            sliced = tensor.role != "output" and len(strides) > 1 and strides[0] * tensor.dtype.size % access_bytes == 0
            views.append(((strides[0] + access_bytes, *strides[1:]) if sliced else strides, 0))
        return self.with_any_rows(classify(self.program, self.binding.values, views, access_bytes, exact_rows=False))

    def with_any_rows(self, found: ArgumentClass) -> ArgumentClass:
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
    sample = _Search(variants, given, absent, guesses).run()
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


def _rules(program: Program) -> list[Requirement]:
    """The requires, with each side of an `and` as one of its own."""
    return [replace(rule, condition=part) for rule in program.requirements for part in conjuncts(rule.condition)]


def _failures(sample: Sample) -> list[Requirement]:
    rules = _rules(sample.program)
    verdicts = _verdicts([rule.condition for rule in rules], sample.binding.values)
    return [rule for rule in rules if not verdicts[rule.condition]]


def _verdicts(conditions: Sequence[Expr], values: Mapping[str, Number]) -> dict[Expr, bool]:
    return dict(zip(conditions, map(bool, evaluate_all(conditions, values)), strict=True))


class _Standing:
    """Which conditions a sample breaks. Changing one value looks only at the conditions that use it."""

    def __init__(self, sample: Sample) -> None:
        self.values = dict(sample.binding.values)
        self.types = {scalar.name: scalar.dtype for scalar in sample.program.parameters if isinstance(scalar, Var)}
        conditions = _verdicts([rule.condition for rule in _rules(sample.program)], self.values)
        self.unmet = {condition: None for condition, holds in conditions.items() if not holds}
        self.size = len(conditions)
        self.users: defaultdict[str, list[Expr]] = defaultdict(list)
        for condition in conditions:
            for name in names_in(condition):
                self.users[name].append(condition)

    def effect(self, name: str, value: int) -> tuple[list[Expr], list[Expr]]:
        """The conditions that this change would mend, and those that it would break."""
        values = ChainMap({name: self.types.get(name, I64).convert(value)}, self.values)
        flipped = [rule for rule, holds in _verdicts(self.users[name], values).items() if holds == (rule in self.unmet)]
        return [rule for rule in flipped if rule in self.unmet], [rule for rule in flipped if rule not in self.unmet]

    def change(self, name: str, value: int) -> None:
        mended, broken = self.effect(name, value)
        self.values[name] = self.types.get(name, I64).convert(value)
        for condition in mended:
            del self.unmet[condition]
        self.unmet |= dict.fromkeys(broken)


class _Search:
    """Changes one guess at a time, each time to meet one more require, and by as little as will do.

    It evaluates a number of conditions that is at most proportional to the number of requires.
    """

    def __init__(
        self, variants: Variants, given: Mapping[str, Value], absent: frozenset[str], guesses: dict[str, int]
    ) -> None:
        self._variants = variants
        self._given = given
        self._absent = absent
        self._first = guesses
        self._guesses = dict(guesses)
        self._tried = set(guesses.items())
        self._evaluations = 0
        signature = variants.definition.signature
        # A change to one of these may give another Program, or sizes that do not bind.
        self._shaping = {
            *names_in(*(constant.default for constant in signature.constants if isinstance(constant.default, Expr))),
            *names_in(*(dim for output in signature.outputs for dim in output.shape or () if not name_alone(dim))),
        }

    def run(self) -> Sample:
        """A sample that meets every require, or failing that the one of the first guesses."""
        return self._sample(self._guesses if self._improve() else self._first)

    def _sample(self, guesses: Mapping[str, int]) -> Sample:
        binding = bind(self._variants.definition.signature, {}, {**self._given, **guesses}, self._absent)
        definition, stated = self._variants.definition, {n: v for n, v in binding.values.items() if n not in guesses}
        if (sure := definition.settings(binding.constants, self._absent, stated)) != self._variants.settings(binding):
            definition.program(sure, self._absent)  # raises, since the count of a loop is not for guessing
        return Sample(binding, self._variants.program(binding))

    def _standing(self, changes: Mapping[str, int]) -> _Standing | None:
        """None if the sizes do not even bind."""
        try:
            return _Standing(self._sample({**self._guesses, **changes}))
        except ArgumentError:
            return None

    def _start(self) -> _Standing | None:
        if standing := self._standing({}):
            return standing
        names = [name for name in self._guesses if name in self._shaping]
        changes = [{name: value} for value in (_LEAST, 1, _INNERMOST) for name in names]
        options = [(change, standing) for change in changes if (standing := self._standing(change))]
        change, standing = min(options, key=lambda option: len(option[1].unmet), default=({}, None))
        self._guesses |= change
        return standing

    def _improve(self) -> bool:
        standing = self._start()
        changes_left = _SPARE_CHANGES + (standing.size if standing else 0)
        budget = _EVALUATIONS * changes_left
        while standing and standing.unmet and changes_left and self._evaluations < budget:
            left = {change: self._left(standing, *change) for change in self._changes(standing)}
            useful = {change: count for change, count in left.items() if count is not None}
            if not useful:
                return False
            name, value = min(useful, key=useful.__getitem__)
            self._guesses[name] = value
            self._tried.add((name, value))
            changes_left -= 1
            if name in self._shaping:
                standing = self._standing({})
            else:
                standing.change(name, value)
        return standing is not None and not standing.unmet

    def _changes(self, standing: _Standing) -> list[tuple[str, int]]:
        """The smallest first."""
        changes = dict.fromkeys(
            (name, value)
            for condition in itertools.islice(standing.unmet, _RULES_AT_ONCE)
            for name in names_in(condition)
            if name in self._guesses
            for value in _candidates(self._guesses[name], condition, standing.values)
            if (name, value) not in self._tried and value <= standing.types.get(name, I64).largest
        )
        return sorted(changes, key=lambda change: abs(math.log(change[1] / self._guesses[change[0]])))

    def _left(self, standing: _Standing, name: str, value: int) -> int | None:
        """How many conditions are unmet after this change, or None if it mends none."""
        if name in self._shaping:
            self._evaluations += standing.size
            after = self._standing({name: value})
            return len(after.unmet) if after and standing.unmet.keys() - after.unmet.keys() else None
        self._evaluations += len(standing.users[name])
        mended, broken = standing.effect(name, value)
        return len(standing.unmet) - len(mended) + len(broken) if mended else None


def _candidates(current: int, condition: Expr, values: Mapping[str, Number]) -> list[int]:
    """Values suggested by the numbers that a condition computes with."""
    parts = [node for node in walk(condition) if node.dtype.kind == "int" or isinstance(node, Const)]
    numbers = {1, 2} | set(evaluate_all(parts, values))
    numbers = set(sorted(int(abs(number)) for number in numbers if 0 < abs(number) < 2**40)[:16])
    found = set(numbers)
    for a, b in itertools.product(numbers, numbers):
        found |= {a + b, a - b, a * b, a // b, math.lcm(a, b), -(-current // math.lcm(a, b)) * math.lcm(a, b)}
    return sorted(value for value in found if value > 0)
