"""Checks one kernel for one set of compile-time parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from dslc.check.assembly import assemble
from dslc.check.constants import Setting
from dslc.check.context import Binding, Context, State, Storage
from dslc.check.expressions import evaluate
from dslc.check.header import size_names
from dslc.check.library import Library
from dslc.check.meanings import meanings
from dslc.check.mistakes import Excess, Mismatch, Mistake, closest, without_echoes
from dslc.check.statements import run_statements
from dslc.dtypes import BOOL, I64, DType
from dslc.errors import CompileError, Diagnostic, Span
from dslc.program import bounds, build
from dslc.program.depth import deep_recursion
from dslc.program.expr import FALSE, TRUE, Const, Expr, Tensor, Var, rewriter, walk
from dslc.program.ir import Program, Requirement
from dslc.program.loop_pass import NotRollable
from dslc.program.loops import with_recurrences
from dslc.program.prove import Facts
from dslc.program.selection import without_ranks
from dslc.program.signature import LEADING, Constant, Parameter, Signature
from dslc.program.steering import plain
from dslc.program.storage import as_stored
from dslc.syntax import tree


@dataclass(frozen=True)
class Programs:
    plain: Program
    steered: Program  # with the nodes that only derivatives look at
    as_written: Program  # steered, and with the types and selections that later stages do not know


@dataclass(frozen=True)
class Outcome:
    programs: Programs | None  # only if nothing is wrong, and every compile-time parameter has a value
    mistakes: tuple[Mistake, ...]
    broken_requires: tuple[Mistake, ...]
    warnings: tuple[Diagnostic, ...]
    meanings: Callable[[], dict[Span, str]]
    missing: Mapping[str, Span]  # the sizes and scalars whose values a loop needs


@dataclass(frozen=True)
class Template:
    """A kernel whose header is right."""

    kernel: tree.Kernel
    signature: Signature
    library: Library
    shares_states: bool = True  # see `with_recurrences`

    @deep_recursion()
    def check(self, settings: Mapping[str, Setting], absent: frozenset[str]) -> Outcome:
        """An integer or a bool that `settings` lacks is taken to have whatever value makes the kernel right."""
        written_out: dict[Span, str] = {}
        while True:
            try:
                return self._attempt(settings, absent, written_out)
            except NotRollable as refusal:
                written_out[refusal.span] = refusal.reason

    def _attempt(
        self, settings: Mapping[str, Setting], absent: frozenset[str], written_out: dict[Span, str]
    ) -> Outcome:
        signature = self.signature
        declared = frozenset([*signature.sizes, *(each.name for each in (*signature.parameters, *signature.outputs))])
        state = State(evaluate, self.library, has_leading=LEADING.name in signature.sizes, declared=declared)
        state.written_out = written_out
        state.counts = {name: n for name, n in settings.items() if name in declared and not isinstance(n, DType)}
        programs, context = None, Context(state)
        try:
            programs = _Check(self, settings, context).run(absent)
        except Excess as excess:
            state.mistakes.append(excess)
        complete = not (state.mistakes or state.broken_requires or state.unknowns or state.missing)
        found = tuple(without_echoes(state.mistakes)), tuple(state.broken_requires), tuple(state.warnings)
        named = partial(meanings, [*state.given, *context.scope.values()], state.ranges)
        return Outcome(programs if complete else None, *found, named, state.missing)


class _Check:
    def __init__(self, template: Template, settings: Mapping[str, Setting], context: Context) -> None:
        self._kernel, self._signature = template.kernel, template.signature
        self._settings, self._shares_states = settings, template.shares_states
        self._context, self._state = context, context.state

    def run(self, absent: frozenset[str]) -> Programs | None:
        kernel, state = self._kernel, self._state
        self._bind_header(absent)
        run_statements(kernel.body, self._context)
        if state.has_enough_mistakes:
            return None
        self._check_outputs_are_written()
        facts = Facts(requirement.condition for requirement in state.requirements)
        sizes, mistakes = state.ranges.resolve(lambda a, b: self._may_be_equal(a, b, facts))
        state.mistakes += mistakes
        if state.mistakes or state.broken_requires:
            return None
        steered = assemble(self._without_body(), state, sizes, facts.given(*state.assumed))
        steered = with_recurrences(steered, state.loops, shares_states=self._shares_states)
        program = plain(steered)
        try:
            requirements = (*program.requirements, *bounds.subscript_requirements(program))
            written = replace(steered, requirements=requirements)
            if (simple := as_stored(without_ranks(written))) is written:
                return Programs(replace(program, requirements=requirements), written, written)
            return Programs(plain(simple), simple, written)
        except CompileError as error:
            state.mistakes += [Mismatch(d.message, d.hint, d.span, d.notes) for d in error.diagnostics]
            return None

    def _bind_header(self, absent: frozenset[str]) -> None:
        kernel, signature, scope = self._kernel, self._signature, self._context.scope
        for name, use in size_names(kernel, self._state.library).items():
            if name != tree.ELLIPSIS:
                scope[name] = Binding(Var(I64, name), use.span)
        for node, constant in zip(kernel.constants, signature.constants, strict=True):
            scope[constant.name] = Binding(self._setting(constant), node.name.span)
        declared = list(zip(kernel.parameters + kernel.outputs, signature.parameters + signature.outputs, strict=True))
        for written, parameter in declared:
            if parameter.shape is None:
                if (dtype := self._dtype(parameter)).is_coded:
                    hint = f"pass an `i64` or an `f32`, and write `{dtype}({parameter.name})`"
                    self._state.mistakes.append(Mismatch(f"a scalar cannot be {dtype}", hint, written.span))
                scope[parameter.name] = Binding(Var(self._dtype(parameter), parameter.name, False), written.name.span)
        for written, parameter in declared:
            if parameter.shape is not None:
                storage = self._storage(written, parameter, parameter.shape, parameter.name in absent)
                scope[parameter.name] = Binding(storage, written.name.span)

    def _setting(self, constant: Constant) -> DType | Expr:
        name, dtype = constant.name, BOOL if constant.kind == "bool" else I64
        setting = self._settings.get(name)
        if isinstance(setting, DType):
            self._state.dtypes[name] = setting
            return setting
        if setting is not None:
            return build.const(setting, dtype)
        unknown = Var(dtype, name, is_size=False)
        self._state.unknowns.add(unknown)
        return unknown

    def _dtype(self, parameter: Parameter) -> DType:
        return self._state.dtypes[parameter.dtype] if isinstance(parameter.dtype, str) else parameter.dtype

    def _storage(self, node: tree.Parameter, parameter: Parameter, general: tuple[Expr, ...], absent: bool) -> Storage:
        shape = tuple(map(rewriter(self._specialised), general))
        for size, written in zip(shape, node.type.shape or (), strict=True):
            if isinstance(size, Const) and size.value < 0 and not absent:
                message = f"a dimension cannot be negative, and this is {size.value}"
                self._state.mistakes.append(Mismatch(message, span=written.span))
            elif not absent:
                self._state.assumed.append(build.op("ge", size, 0))
        if self._dtype(parameter).is_packed and not absent:
            self._check_packing(node, parameter, shape)
        is_output = parameter in self._signature.outputs
        tensor = Tensor(parameter.name, self._dtype(parameter), shape, "inout" if parameter.inout else "input")
        return Storage(replace(tensor, role="output") if is_output else tensor, absent)

    def _check_packing(self, node: tree.Parameter, parameter: Parameter, shape: tuple[Expr, ...]) -> None:
        message = f"`{parameter.name}` packs two elements in a byte, so it needs a last dimension of even length"
        is_even = build.op("eq", build.op("mod", shape[-1], 2), 0) if shape and shape[-1] != LEADING else FALSE
        if is_even == FALSE:
            self._state.mistakes.append(Mismatch(message, span=node.span))
        elif is_even != TRUE:
            self._state.requirements.append(Requirement(is_even, message, node.span))

    def _specialised(self, node: Expr) -> Expr:
        binding = self._context.scope.get(node.name) if isinstance(node, Var) else None
        if binding and isinstance(binding.meaning, Expr):
            return build.cast(binding.meaning, node.dtype)
        return build.folded(node)

    def _check_outputs_are_written(self) -> None:
        scope = self._context.scope
        for name in (output.name for output in self._kernel.outputs):
            storage = scope[name.name].meaning
            if isinstance(storage, Storage) and not storage.written:
                message = f"no statement writes the output `{name.name}`"
                mistake = Mistake(message, "store to it, or remove it", name.span)
                if (near := closest(name.name, self._state.temporaries)) in scope:
                    mistake.notes = ((scope[near].span, f"this defines a temporary; did you mean `{name.name}`?"),)
                self._state.mistakes.append(mistake)

    def _may_be_equal(self, a: Expr, b: Expr, facts: Facts) -> bool:
        return a == b or facts.equal(a, b) or not self._state.unknowns.isdisjoint(walk(a, b))

    def _without_body(self) -> Program:
        signature, settings = self._signature, self._settings
        names = [*(constant.name for constant in signature.constants), *self._state.counts]
        return Program(
            signature.name,
            constants=tuple((name, settings[name]) for name in names if name in settings),
            parameters=self._passed(signature.parameters),
            outputs=tuple(output for output in self._passed(signature.outputs) if isinstance(output, Tensor)),
            temporaries=(),
            sizes=tuple(Var(I64, name) for name in signature.sizes),
            requirements=(),
            statements=(),
            likes=tuple((output.name, output.like) for output in signature.outputs if output.like),
        )

    def _passed(self, parameters: tuple[Parameter, ...]) -> tuple[Tensor | Var, ...]:
        meanings = (self._context.scope[parameter.name].meaning for parameter in parameters)
        present = (m.tensor if isinstance(m, Storage) and not m.absent else m for m in meanings)
        return tuple(meaning for meaning in present if isinstance(meaning, Tensor | Var))
