"""Reads a file into its kernels, and reports all that is wrong with it before any call."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from dslc.check.constants import Setting, trials
from dslc.check.context import Context, State
from dslc.check.expressions import evaluate
from dslc.check.functions import check_functions, stray_lines
from dslc.check.header import read_header
from dslc.check.imports import bring_in, content_of, path_of
from dslc.check.kernel import Outcome, Programs, Template
from dslc.check.library import Library
from dslc.check.mistakes import Excess, Mismatch, Mistake, given_twice, without_echoes
from dslc.check.tables import constant_value
from dslc.dtypes import I64, DType, Number
from dslc.errors import CompileError, Diagnostic, Span
from dslc.program.depth import deep_recursion
from dslc.program.ir import Program
from dslc.program.products import matrix_products
from dslc.program.signature import Constant, Signature
from dslc.syntax import limits, tree
from dslc.syntax.parser import parse
from dslc.syntax.source import Source
from dslc.threads import cached_property

_Defined = TypeVar("_Defined", tree.Kernel, tree.Function, tree.Const)
_CALLERS: ContextVar[tuple["Definition", ...]] = ContextVar("the kernels that are being checked", default=())
_KINDS = {"dtype": (DType, "a dtype"), "int": (int, "an integer that fits in i64"), "bool": (bool, "true or false")}


class Definition:
    """A kernel, which is one Program for each choice of its compile-time parameters and optional tensors."""

    def __init__(self, template: Template, text: str, imported: Mapping[str, str]) -> None:
        """`text` is the whole file's, and `imported` has that of each file that it imports, by path."""
        self.source = "\n".join([text, *imported.values()])
        self.signature: Signature = template.signature
        self._template, self._text, self._imported = template, text, imported
        self._outcomes: dict[tuple[frozenset[tuple[str, Setting]], frozenset[str]], Outcome] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _read_again, (self._text, self._template.kernel.span.file, self.signature.name, self._imported)

    @cached_property
    def with_copied_states(self) -> "Definition":
        """The same kernel, with its loops in the form whose statements and indices older schedules name."""
        return Definition(replace(self._template, shares_states=False), self._text, self._imported)

    def settings(
        self, constants: Mapping[str, Setting], absent: frozenset[str], values: Mapping[str, Any]
    ) -> dict[str, Setting]:
        """`constants`, and those of `values` that decide how often a loop is written out."""
        given = self._declared(constants)
        while needed := [name for name in self._check(given, absent).missing if name in values]:
            given |= {name: values[name] if isinstance(values[name], Number) else int(values[name]) for name in needed}
        return given

    def _declared(self, constants: Mapping[str, Setting]) -> dict[str, Setting]:
        span = self._template.kernel.span
        return {constant.name: _setting(constant, constants, span) for constant in self.signature.constants}

    def program(self, constants: Mapping[str, DType | int | bool], absent: frozenset[str] = frozenset()) -> Program:
        """The Program for these `settings`, without the `absent` optional tensors."""
        return self._programs(constants, absent).plain

    def steered_program(self, constants: Mapping[str, Setting], absent: frozenset[str] = frozenset()) -> Program:
        """The same, with the nodes that only derivatives look at."""
        return self._programs(constants, absent).steered

    def as_written(self, constants: Mapping[str, Setting], absent: frozenset[str]) -> Program:
        """For a kernel that calls this one."""
        return self._programs(constants, absent).as_written

    def missing(self, constants: Mapping[str, Setting], absent: frozenset[str]) -> Collection[str]:
        """The sizes and scalars that such a kernel has yet to give a value."""
        if self in _CALLERS.get():
            raise Mistake(f"`{self.signature.name}` calls itself", "a kernel is inlined, so it cannot recurse")
        return self._check(self.settings(constants, absent, constants), absent).missing

    def _programs(self, constants: Mapping[str, Setting], absent: frozenset[str]) -> Programs:
        span = self._template.kernel.span
        if needed := absent - _optional(self.signature):
            raise CompileError([Diagnostic(span, f"`{min(needed)}` is not an optional tensor")])
        outcome = self._check(self.settings(constants, absent, constants), absent)
        for name, place in () if outcome.mistakes else outcome.missing.items():
            message = f"this loop is written out pass by pass, so it needs the value of `{name}`"
            raise CompileError([Diagnostic(place, message, f"pass -D {name}=...")])
        if outcome.programs is None:
            raise _error(outcome.broken_requires or outcome.mistakes, outcome.warnings, span)
        return outcome.programs

    def _check(self, settings: Mapping[str, Setting], absent: frozenset[str]) -> Outcome:
        key = frozenset(settings.items()), absent
        if key not in self._outcomes:
            before = _CALLERS.set((*_CALLERS.get(), self))
            try:
                self._outcomes[key] = self._template.check(settings, absent)
            finally:
                _CALLERS.reset(before)
        return self._outcomes[key]

    @deep_recursion()
    def meanings(self) -> dict[Span, str]:
        """Of its names, with the default of each compile-time parameter."""
        return self._check(next(iter(trials(self.signature))), frozenset()).meanings()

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
                warnings += matrix_products(outcome.programs.plain) if outcome.programs else []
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
def read(source: str | bytes, file: str, imported: Mapping[str, str] | None = None) -> Module:
    """Parses and checks a file's content. `file` is its name in messages, and where its imports start from.

    The Module has the file's own kernels. `imported` has texts to take in the place of files.
    """
    return _File(file, imported or {}, {}, ()).check(source)


@dataclass(frozen=True)
class Findings:
    trees: dict[str, tuple[tree.Definition, ...]]  # of the files that parse, by path
    kernels: dict[str, Definition]  # those of the file itself whose signatures are right
    diagnostics: tuple[Diagnostic, ...]


@deep_recursion()
def examine(source: str, file: str, imported: Mapping[str, str]) -> Findings:
    """As `read`, for an editor: it gives what it can of a wrong file."""
    done: dict[str, _File] = {}
    own = _File(file, imported, done, ())
    try:
        diagnostics = own.check(source).warnings
    except CompileError as error:
        diagnostics = error.diagnostics
    return Findings({each.path: each.definitions for each in (*done.values(), own)}, own.kernels, diagnostics)


class _File:
    def __init__(self, path: str, known: Mapping[str, str], done: dict[str, "_File"], open_: tuple[str, ...]) -> None:
        """`done` has the files that were read for this one, and `open_` those that wait for it."""
        self._known, self._done, self._open = known, done, (*open_, path)
        self._mistakes: list[Mistake] = []
        self._warnings: list[Diagnostic] = []
        self.path, self.library = path, Library()
        self.imported: dict[str, str] = {}
        self.definitions: tuple[tree.Definition, ...] = ()
        self.kernels: dict[str, Definition] = {}

    def check(self, source: str | bytes) -> Module:
        self._source = Source(source, self.path)
        definitions = self.definitions = parse(self._source)
        context = Context(State(evaluate, self.library, mistakes=self._mistakes))
        for node in (node for node in definitions if isinstance(node, tree.Import)):
            with context.attempt(node.span):
                self._import(node)
        if self._mistakes:  # whatever they would have defined is missing
            raise self._error()
        constants = self._own("const", [node for node in definitions if isinstance(node, tree.Const)])
        functions = self._own("fn", [node for node in definitions if isinstance(node, tree.Function)])
        self._mistakes += check_functions(functions, self.library, {*self.library.constants, *constants})
        self._warnings += [warning for function in functions.values() for warning in stray_lines(function)]
        for name, constant in constants.items():
            value = None
            with context.attempt(constant.span):
                value = constant_value(constant, context)
            self.library.constants[name] = value
        self.kernels = self._kernels(
            self._own("kernel", [node for node in definitions if isinstance(node, tree.Kernel)])
        )
        if self._mistakes:
            raise self._error()
        return Module(self.kernels, tuple(dict.fromkeys(self._warnings)))

    def _error(self) -> CompileError:
        return _error(self._mistakes, self._warnings, self._source.span(0, 0))

    def _import(self, node: tree.Import) -> None:
        path, content = path_of(node), content_of(node, self._known)
        if (real := os.path.realpath(path)) in map(os.path.realpath, self._open):
            raise Mistake(f"{path} imports itself through this line", "move what both files need to a third")
        if real not in self._done:
            file = _File(path, self._known, self._done, self._open)
            file.check(content)
            self._done[real] = file
        other = self._done[real]
        self.imported |= {**other.imported, path: other._source.text}
        bring_in(self.library, other.library, node)

    def _own(self, kind: str, definitions: Iterable[_Defined]) -> dict[str, _Defined]:
        found: dict[str, _Defined] = {}
        for definition in definitions:
            name = definition.name.name
            if (first := self.library.places.setdefault((kind, name), definition.span)) is definition.span:
                found[name] = definition
            else:
                self._mistakes.append(given_twice(name, definition.span, first))
        return found

    def _kernels(self, written: Mapping[str, tree.Kernel]) -> dict[str, Definition]:
        kernels = {}
        for name, kernel in written.items():
            if isinstance(header := read_header(kernel, self.library), Signature):
                kernels[name] = Definition(Template(kernel, header, self.library), self._source.text, self.imported)
            else:
                self._mistakes += header
            self.library.kernels[name] = kernels.get(name)
            if self._is_enough():
                return kernels
        for definition in kernels.values():
            wrong, noticed = definition.review()
            self._mistakes += wrong
            self._warnings += noticed
            if self._is_enough():
                break
        return kernels

    def _is_enough(self) -> bool:
        return len(self._mistakes) > limits.ERRORS or any(isinstance(mistake, Excess) for mistake in self._mistakes)


def _read_again(source: str, file: str, name: str, imported: Mapping[str, str] | None = None) -> Definition:
    return read(source, file, imported).kernels[name]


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
