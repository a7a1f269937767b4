"""Checks one kernel for one set of compile-time parameters, and assembles its Program."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dslc.check.constants import Setting
from dslc.check.context import Binding, Context, Session, Storage
from dslc.check.expressions import evaluate
from dslc.check.header import size_names
from dslc.check.mistakes import Echo, Excess, Mismatch, Mistake, closest
from dslc.check.statements import run_statements
from dslc.dtypes import BOOL, I64, DType
from dslc.errors import CompileError, Diagnostic
from dslc.program import bounds, build
from dslc.program.depth import deep_recursion
from dslc.program.expr import Const, Expr, Read, Tensor, Var, rewriter, walk
from dslc.program.ir import Program
from dslc.program.prove import Facts
from dslc.program.signature import LEADING, Parameter, Signature
from dslc.syntax import tree


@dataclass(frozen=True)
class Outcome:
    program: Program | None  # only if nothing is wrong, and every compile-time parameter has a value
    mistakes: tuple[Mistake, ...]
    broken_requires: tuple[Mistake, ...]
    warnings: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class Template:
    """A kernel whose header is right."""

    kernel: tree.Kernel
    signature: Signature
    functions: Mapping[str, tree.Function | None]

    @deep_recursion()
    def check(self, settings: Mapping[str, Setting], absent: frozenset[str]) -> Outcome:
        """An integer or a bool that `settings` lacks is taken to have whatever value makes the kernel right."""
        session = Session(evaluate, self.functions, has_leading=LEADING.name in self.signature.sizes)
        program = None
        try:
            program = _Check(self, settings, Context(session)).run(absent)
        except Excess as excess:
            session.mistakes.append(excess)
        causes = [mistake for mistake in session.mistakes if not isinstance(mistake, Echo)]
        complete = not (session.mistakes or session.broken_requires or session.unknowns)
        found = tuple(causes or session.mistakes), tuple(session.broken_requires), tuple(session.warnings)
        return Outcome(program if complete else None, *found)


class _Check:
    def __init__(self, template: Template, settings: Mapping[str, Setting], context: Context) -> None:
        self._kernel, self._signature = template.kernel, template.signature
        self._settings = settings
        self._context, self._session = context, context.session

    def run(self, absent: frozenset[str]) -> Program | None:
        kernel, session = self._kernel, self._session
        self._bind_header(absent)
        run_statements(kernel.body, self._context)
        self._check_outputs_are_written()
        facts = Facts(requirement.condition for requirement in session.requirements)
        sizes, mistakes = session.ranges.resolve(lambda a, b: self._may_be_equal(a, b, facts))
        session.mistakes += mistakes
        if session.mistakes or session.broken_requires:
            return None
        program = self._assemble(sizes, facts.given(*session.assumed))
        try:
            return replace(program, requirements=(*program.requirements, *bounds.subscript_requirements(program)))
        except CompileError as error:
            session.mistakes += [Mismatch(d.message, d.hint, d.span, d.notes) for d in error.diagnostics]
            return None

    def _bind_header(self, absent: frozenset[str]) -> None:
        kernel, signature, scope = self._kernel, self._signature, self._context.scope
        for name, use in size_names(kernel).items():
            if name != tree.ELLIPSIS:
                scope[name] = Binding(Var(I64, name), use.span)
        for node, constant in zip(kernel.constants, signature.constants, strict=True):
            scope[constant.name] = Binding(
                self._setting(constant.name, BOOL if constant.kind == "bool" else I64), node.name.span
            )
        declared = list(
            zip((*kernel.parameters, *kernel.outputs), (*signature.parameters, *signature.outputs), strict=True)
        )
        for written, parameter in declared:
            if parameter.shape is None:
                scope[parameter.name] = Binding(Var(self._dtype(parameter), parameter.name, False), written.name.span)
        for written, parameter in declared:
            if parameter.shape is not None:
                storage = self._storage(written, parameter, parameter.shape, parameter.name in absent)
                scope[parameter.name] = Binding(storage, written.name.span)

    def _setting(self, name: str, dtype: DType) -> DType | Expr:
        setting = self._settings.get(name)
        if isinstance(setting, DType):
            self._session.dtypes[name] = setting
            return setting
        if setting is not None:
            return build.const(setting, dtype)
        unknown = Var(dtype, name, is_size=False)
        self._session.unknowns.add(unknown)
        return unknown

    def _dtype(self, parameter: Parameter) -> DType:
        return self._session.dtypes[parameter.dtype] if isinstance(parameter.dtype, str) else parameter.dtype

    def _storage(self, node: tree.Parameter, parameter: Parameter, general: tuple[Expr, ...], absent: bool) -> Storage:
        shape = tuple(map(rewriter(self._specialised), general))
        for size, written in zip(shape, node.type.shape or (), strict=True):
            if isinstance(size, Const) and size.value < 0 and not absent:
                message = f"a dimension cannot be negative, and this is {size.value}"
                self._session.mistakes.append(Mismatch(message, span=written.span))
            elif not absent:
                self._session.assumed.append(build.op("ge", size, 0))
        is_output = parameter in self._signature.outputs
        tensor = Tensor(parameter.name, self._dtype(parameter), shape, "inout" if parameter.inout else "input")
        return Storage(replace(tensor, role="output") if is_output else tensor, absent)

    def _specialised(self, node: Expr) -> Expr:
        binding = self._context.scope.get(node.name) if isinstance(node, Var) else None
        return (
            build.cast(binding.meaning, node.dtype)
            if binding and isinstance(binding.meaning, Expr)
            else build.folded(node)
        )

    def _check_outputs_are_written(self) -> None:
        scope = self._context.scope
        for name in (output.name for output in self._kernel.outputs):
            storage = scope[name.name].meaning
            if isinstance(storage, Storage) and not storage.written:
                mistake = Mistake(
                    f"no statement writes the output `{name.name}`", "store to it, or remove it", name.span
                )
                if (near := closest(name.name, self._session.temporaries)) in scope:
                    mistake.notes = ((scope[near].span, f"this defines a temporary; did you mean `{name.name}`?"),)
                self._session.mistakes.append(mistake)

    def _may_be_equal(self, a: Expr, b: Expr, facts: Facts) -> bool:
        return a == b or facts.equal(a, b) or not self._session.unknowns.isdisjoint(walk(a, b))

    def _assemble(self, sizes: Mapping[Expr, Expr], facts: Facts) -> Program:
        session, signature = self._session, self._signature
        unnamed = rewriter(lambda node: build.folded(build.unnamed(node)))
        sizes = {placeholder: unnamed(size) for placeholder, size in sizes.items()}

        def dimension(extent: Expr) -> Expr:
            size = sizes.get(extent) or unnamed(extent)
            return size if facts.at_most(0, size) else build.op("max", size, 0)  # an empty range may end below 0

        temporaries = {t: replace(t, shape=tuple(map(dimension, t.shape))) for t in session.temporaries.values()}

        def finished(node: Expr) -> Expr:
            if isinstance(node, Read) and node.tensor in temporaries:
                return replace(node, tensor=temporaries[node.tensor])
            return build.folded(node)

        finish = rewriter(finished, sizes)
        statements = tuple(
            replace(s.map(finish), tensor=temporaries.get(s.tensor, s.tensor)) for s in session.statements
        )
        requirements = tuple(replace(r, condition=unnamed(r.condition)) for r in session.requirements)
        parameters, outputs = self._passed(signature.parameters), self._passed(signature.outputs)
        program = Program(
            signature.name,
            tuple((c.name, self._settings[c.name]) for c in signature.constants if c.name in self._settings),
            parameters,
            tuple(output for output in outputs if isinstance(output, Tensor)),
            tuple(temporaries.values()),
            (),
            requirements,
            statements,
        )
        return _without_unused(program, [Var(I64, name) for name in signature.sizes])

    def _passed(self, parameters: tuple[Parameter, ...]) -> tuple[Tensor | Var, ...]:
        meanings = (self._context.scope[parameter.name].meaning for parameter in parameters)
        present = (m.tensor if isinstance(m, Storage) and not m.absent else m for m in meanings)
        return tuple(meaning for meaning in present if isinstance(meaning, Tensor | Var))


def _without_unused(program: Program, sizes: list[Var]) -> Program:
    """Drops the temporaries and sizes that only absent tensors, or code that is left out, would have used."""
    nodes = set(walk(*(expr for statement in program.statements for expr in statement.expressions)))
    touched = {node.tensor for node in nodes if isinstance(node, Read)} | {s.tensor for s in program.statements}
    temporaries = tuple(tensor for tensor in program.temporaries if tensor in touched)
    shapes = (size for tensor in (*program.interface, *temporaries) for size in tensor.shape)
    nodes.update(walk(*shapes, *(requirement.condition for requirement in program.requirements)))
    return replace(program, temporaries=temporaries, sizes=tuple(size for size in sizes if size in nodes))
