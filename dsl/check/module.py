"""Reads a file into its kernels, and reports all that is wrong with it before any call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from dslc.check.constants import Setting, trials
from dslc.check.functions import check_functions
from dslc.check.header import read_header
from dslc.check.kernel import Outcome, Template
from dslc.check.mistakes import Excess, Mismatch, Mistake, given_twice, without_echoes
from dslc.dtypes import I64, DType
from dslc.errors import CompileError, Diagnostic, Span
from dslc.program.depth import deep_recursion
from dslc.program.ir import Program
from dslc.program.products import matrix_products
from dslc.program.signature import Constant, Signature
from dslc.syntax import limits, tree
from dslc.syntax.parser import parse
from dslc.syntax.source import Source

_Defined = TypeVar("_Defined", tree.Kernel, tree.Function)
_KINDS = {"dtype": (DType, "a dtype"), "int": (int, "an integer that fits in i64"), "bool": (bool, "true or false")}


class Definition:
    """A kernel, which is one Program for each choice of its compile-time parameters and optional tensors."""

    def __init__(self, template: Template, source: str) -> None:
        self.source = source  # the whole file's
        self.signature: Signature = template.signature
        self._template = template
        self._outcomes: dict[tuple[frozenset[tuple[str, Setting]], frozenset[str]], Outcome] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _read_again, (self.source, self._template.kernel.span.file, self.signature.name)

    def program(self, constants: Mapping[str, DType | int | bool], absent: frozenset[str] = frozenset()) -> Program:
        """The Program for a value of every compile-time parameter, without the `absent` optional tensors."""
        return self._programs(constants, absent)[0]

    def steered_program(self, constants: Mapping[str, Setting], absent: frozenset[str] = frozenset()) -> Program:
        """The same, with the nodes that only derivatives look at."""
        return self._programs(constants, absent)[1]

    def _programs(self, constants: Mapping[str, Setting], absent: frozenset[str]) -> tuple[Program, Program]:
        span = self._template.kernel.span
        settings = {constant.name: _setting(constant, constants, span) for constant in self.signature.constants}
        if needed := absent - _optional(self.signature):
            raise CompileError([Diagnostic(span, f"`{min(needed)}` is not an optional tensor")])
        outcome = self._check(settings, absent)
        if outcome.program is None or outcome.steered is None:
            raise _error(outcome.broken_requires or outcome.mistakes, outcome.warnings, span)
        return outcome.program, outcome.steered

    def _check(self, settings: Mapping[str, Setting], absent: frozenset[str]) -> Outcome:
        key = frozenset(settings.items()), absent
        if key not in self._outcomes:
            self._outcomes[key] = self._template.check(settings, absent)
        return self._outcomes[key]

    def review(self) -> tuple[list[Mistake], list[Diagnostic]]:
        """The mistakes that no trial mends, with all optional tensors and with none, and the warnings."""
        mistakes: list[Mistake] = []
        warnings: list[Diagnostic] = []
        for absent in dict.fromkeys([frozenset[str](), _optional(self.signature)]):
            standing: list[Mistake] | None = None
            for settings in trials(self.signature):
                outcome = self._check(settings, absent)
                found = self._blamed(outcome)
                places = {mistake.span for mistake in found}
                standing = found if standing is None else [m for m in standing if m.span in places]
                warnings += outcome.warnings
                warnings += matrix_products(outcome.program) if outcome.program else []
                if not any(isinstance(mistake, Mismatch) for mistake in standing):
                    break
            mistakes += standing or []
        return mistakes, warnings

    def _blamed(self, outcome: Outcome) -> list[Mistake]:
        """A choice that a `require` rules out says nothing of types and values, if the caller has other choices."""
        if outcome.broken_requires and (self.signature.constants or _optional(self.signature)):
            return [mistake for mistake in outcome.mistakes if not isinstance(mistake, Mismatch)]
        return [*outcome.broken_requires, *outcome.mistakes]


@dataclass(frozen=True)
class Module:
    kernels: dict[str, Definition]
    warnings: tuple[Diagnostic, ...]


@deep_recursion()
def read(source: str | bytes, file: str) -> Module:
    """Parses and checks a file's content. `file` is its name in messages."""
    text = Source(source, file)
    definitions = parse(text)
    mistakes: list[Mistake] = []
    warnings: list[Diagnostic] = []
    functions, wrong = check_functions(_by_name([d for d in definitions if isinstance(d, tree.Function)], mistakes))
    mistakes += wrong
    kernels = {}
    for name, kernel in _by_name([d for d in definitions if isinstance(d, tree.Kernel)], mistakes).items():
        header = read_header(kernel, functions)
        if isinstance(header, Signature):
            kernels[name] = Definition(Template(kernel, header, functions), text.text)
            wrong, noticed = kernels[name].review()
            mistakes += wrong
            warnings += noticed
        else:
            mistakes += header
        if len(mistakes) > limits.ERRORS or any(isinstance(mistake, Excess) for mistake in mistakes):
            break
    if mistakes:
        raise _error(mistakes, warnings, text.span(0, 0))
    return Module(kernels, tuple(dict.fromkeys(warnings)))


def _read_again(source: str, file: str, name: str) -> Definition:
    return read(source, file).kernels[name]


def _by_name(definitions: Iterable[_Defined], mistakes: list[Mistake]) -> dict[str, _Defined]:
    found: dict[str, _Defined] = {}
    for definition in definitions:
        first = found.setdefault(definition.name.name, definition)
        if first is not definition:
            mistakes.append(given_twice(definition.name.name, definition.span, first.span))
    return found


def _optional(signature: Signature) -> frozenset[str]:
    return frozenset(parameter.name for parameter in signature.parameters if parameter.optional)


def _setting(constant: Constant, given: Mapping[str, Setting], span: Span) -> Setting:
    kind, described = _KINDS[constant.kind]
    value = given.get(constant.name)
    if value is None or type(value) is not kind or (isinstance(value, int) and I64.convert(value) != value):
        raise CompileError([Diagnostic(span, f"the compile-time parameter `{constant.name}` must be {described}")])
    return value


def _error(mistakes: Sequence[Mistake], warnings: Iterable[Diagnostic], otherwise_at: Span) -> CompileError:
    errors = dict.fromkeys(mistake.diagnostic(otherwise_at) for mistake in without_echoes(mistakes))
    ordered = sorted(errors, key=lambda error: (error.span.line, error.span.column))
    return CompileError([*ordered[: limits.ERRORS], *dict.fromkeys(warnings)])
