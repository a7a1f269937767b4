"""A call of another kernel. Its statements join the caller's, and so fuse with them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dslc.check.context import Context, Storage, located
from dslc.check.launch_time import specialised
from dslc.check.library import Callee
from dslc.check.lookup import find_dtype, find_tensor
from dslc.check.mistakes import Echo, Mismatch, Mistake, counted, did_you_mean
from dslc.check.temporaries import new_temporary
from dslc.check.values import check_storable, constant, convert
from dslc.dtypes import BOOL, I64, DType
from dslc.errors import CompileError
from dslc.program import build
from dslc.program.expr import FALSE, TRUE, Expr, Index, Read, Var, rewriter, walk
from dslc.program.ir import Program, Requirement
from dslc.program.poly import poly
from dslc.program.signature import LEADING, Constant, Parameter
from dslc.program.text import show
from dslc.program.variables import names_in
from dslc.syntax import tree


def call_kernel(call: tree.Call, target: tree.Expression | None, context: Context) -> None:
    """`target` names the results."""
    callee = context.library.kernels[call.function.name]
    if callee is None:
        raise Echo(f"the kernel `{call.function.name}` is wrong", span=call.function.span)
    if context.axes or (context.guard not in (TRUE, FALSE) and not context.is_compile_time(context.guard)):
        hint = "it takes whole tensors: move it out of the `forall` or `if`"
        raise Mistake("a kernel is called at some points only", hint, call.span)
    with located(call.span):
        _Call(call, callee, context).run(target)


class _Call:
    def __init__(self, call: tree.Call, callee: Callee, context: Context) -> None:
        self._call, self._callee, self._context = call, callee, context
        self._signature, self._name = callee.signature, call.function.name
        self._dtypes: dict[str, DType] = {}
        self._values: dict[str, Expr] = {}  # of its sizes, scalars and compile-time numbers
        self._tensors: dict[str, Storage] = {}

    def run(self, target: tree.Expression | None) -> None:
        signature, context = self._signature, self._context
        given, names = self._arguments(), self._results(target)
        for parameter in signature.parameters:
            if parameter.shape is not None and parameter.name in given:
                self._take_argument(parameter, given[parameter.name])
        for output, name in zip(signature.outputs, names, strict=True):
            if name.name in context.scope:
                self._take_output(output, name)
        self._take_values(given)
        for output, name in zip(signature.outputs, names, strict=True):
            if output.name not in self._tensors:
                shape = tuple(map(self._computed, output.shape or ()))
                self._tensors[output.name] = new_temporary(name, self._dtype(output), shape, context)
            self._tensors[output.name].written = self._tensors[output.name].assigned = True
        numbers = {each.name: constant(self._values[each.name]) for each in signature.constants if each.kind != "dtype"}
        if context.live and None not in numbers.values():
            self._check_shapes()
            if program := self._program({name: n for name, n in numbers.items() if isinstance(n, int)}):
                self._inline(program)

    def _arguments(self) -> dict[str, tree.Expression]:
        call, signature = self._call, self._signature
        names = [parameter.name for parameter in signature.parameters]
        if call.clauses or len(call.arguments) > len(names):
            raise Mistake(f"`{self._name}` takes {counted(len(names), 'argument')}", f"it is `{signature.text}`")
        given = dict(zip(names, call.arguments, strict=False))
        known = [*names, *(each.name for each in signature.constants), *signature.sizes]
        for keyword, value in call.keywords:
            if keyword.name not in known:
                hint = did_you_mean(keyword.name, known)
                raise Mistake(f"`{self._name}` has no parameter `{keyword.name}`", hint, keyword.span)
            if keyword.name in given:
                raise Mistake(f"`{keyword.name}` is given twice", span=keyword.span)
            given[keyword.name] = value
        for parameter in signature.parameters:
            if parameter.name not in given and not parameter.optional and parameter.default is None:
                raise Mistake(f"`{self._name}` needs `{parameter.name}`", f"it is `{signature.text}`")
        return given

    def _results(self, target: tree.Expression | None) -> list[tree.Name]:
        items = target.items if isinstance(target, tree.Tuple) else () if target is None else (target,)
        names, outputs = [item for item in items if isinstance(item, tree.Name)], self._signature.outputs
        if len({name.name for name in names}) != len(items) or len(items) != len(outputs):
            spelled = f"{', '.join(each.name for each in outputs)} = " * bool(outputs)
            hint = f"each result takes a name of its own: `{spelled}{self._name}(...)`"
            raise Mistake(f"`{self._name}` gives {counted(len(outputs), 'tensor')}", hint)
        return names

    def _take_argument(self, parameter: Parameter, node: tree.Expression) -> None:
        if not isinstance(node, tree.Name):
            raise Mistake(f"`{parameter.name}` takes a whole tensor", "store it in a temporary first", node.span)
        storage = find_tensor(node, self._context)
        if storage.absent and parameter.optional:
            return
        if storage.absent and self._context.live:
            raise Mismatch(f"`{node.name}` may be none", f"use it under `if {node.name} is not none`", node.span)
        if parameter.inout and storage.is_read_only:
            raise Mistake(f"`{node.name}` is read only, and `{self._name}` writes it", span=node.span)
        storage.written |= parameter.inout
        self._take_tensor(parameter, storage, node)

    def _take_output(self, output: Parameter, name: tree.Name) -> None:
        storage = find_tensor(name, self._context)
        if storage.version or storage.tensor.role == "inout" or storage.is_read_only:
            hint = "give the result a new name, and copy from that"
            raise Mistake(f"`{name.name}` already has contents, and a result starts as zeros", hint, name.span)
        self._take_tensor(output, storage, name)

    def _take_tensor(self, parameter: Parameter, storage: Storage, name: tree.Name) -> None:
        signature, tensor, dims = self._signature, storage.tensor, parameter.shape or ()
        written = {each.name for each in (*signature.parameters, *signature.outputs) if each.inout}
        written |= {each.name for each in signature.outputs}
        if any(other is storage and written & {key, parameter.name} for key, other in self._tensors.items()):
            raise Mistake(f"`{name.name}` is given twice, and `{self._name}` writes it", span=name.span)
        self._tensors[parameter.name] = storage
        if isinstance(parameter.dtype, str):
            self._dtypes.setdefault(parameter.dtype, tensor.dtype)
        if self._dtype(parameter) != tensor.dtype:
            message = f"`{parameter.name}` of `{self._name}` holds {self._dtype(parameter)}, and this is {tensor.dtype}"
            raise Mismatch(message, "a cast or a declaration gives a temporary its dtype", name.span)
        if len(dims) != len(tensor.shape):
            hint = "here `...` stands for exactly one dimension, or for the caller's own `...`" * (LEADING in dims)
            wanted = counted(len(dims), "dimension")
            raise Mistake(
                f"`{parameter.name}` of `{self._name}` has {wanted}, not {len(tensor.shape)}", hint, name.span
            )
        for dim, size in zip(dims, self._shape(storage), strict=True):
            if isinstance(dim, Var):
                self._values.setdefault(dim.name, size)

    def _shape(self, storage: Storage) -> list[Expr]:
        return [self._context.state.ranges.likely(size) for size in storage.tensor.shape]

    def _dtype(self, parameter: Parameter) -> DType:
        return parameter.dtype if isinstance(parameter.dtype, DType) else self._dtypes[parameter.dtype]

    def _take_values(self, given: dict[str, tree.Expression]) -> None:
        """In the order of a call from Python: arguments, keywords, defaults, and then by solving."""
        signature, context = self._signature, self._context
        for each in (each for each in signature.constants if each.kind == "dtype"):
            default = self._dtypes.get(each.default) if isinstance(each.default, str) else each.default
            chosen = find_dtype(given[each.name], context.state.dtypes) if each.name in given else None
            if not isinstance(dtype := self._dtypes.get(each.name) or chosen or default, DType):
                raise self._missing(each.name)
            if chosen not in (None, dtype):
                raise Mismatch(f"`{each.name}` is {dtype} by the tensors, not {chosen}", span=given[each.name].span)
            self._dtypes[each.name] = dtype
        numbers = dict.fromkeys(signature.sizes, I64)
        numbers |= {c.name: BOOL if c.kind == "bool" else I64 for c in signature.constants if c.kind != "dtype"}
        numbers |= {p.name: self._dtype(p) for p in signature.parameters if p.shape is None}
        for name in (name for name in numbers if name in given):
            self._values[name] = self._scalar(name, given[name], numbers[name])
        while self._apply_default(numbers) or self._solve():
            pass
        optional = [each for each in signature.parameters if each.optional and each.name not in self._tensors]
        for name in (name for name in numbers if name not in self._values):
            if all(name not in names_in(*each.shape or ()) for each in optional):
                raise self._missing(name)
            self._values[name] = build.const(0)
        for each in signature.constants:
            if each.kind != "dtype" and not context.is_compile_time(value := self._values[each.name]):
                raise Mismatch(f"`{each.name}` of `{self._name}` must be known at compile time, and is {show(value)}")

    def _missing(self, name: str) -> Mistake:
        return Mistake(f"nothing gives `{name}` of `{self._name}` a value", f"pass `{name}=...`")

    def _scalar(self, name: str, node: tree.Expression, dtype: DType) -> Expr:
        with located(node.span):
            value = self._context.scalar(node)
            check_storable(value, dtype, name)
            number = rewriter(lambda part: build.folded(build.unnamed(part)))(convert(value, dtype))
            if not build.on_host(number):
                raise Mistake(f"`{name}` takes a value that is known before launch", "use sizes and scalars")
            return number

    def _apply_default(self, numbers: dict[str, DType]) -> bool:
        declared: list[Constant | Parameter] = [*self._signature.constants, *self._signature.parameters]
        for each in declared:
            if each.name in numbers and each.name not in self._values:
                if isinstance(each.default, int | float):
                    self._values[each.name] = build.const(each.default, numbers[each.name])
                    return True
                if isinstance(each.default, Expr) and set(names_in(each.default)) <= self._values.keys():
                    self._values[each.name] = self._computed(each.default)
                    return True
        return False

    def _dimensions(self) -> Iterator[tuple[str, Expr, Expr]]:
        for parameter in (*self._signature.parameters, *self._signature.outputs):
            if parameter.name in self._tensors:
                for dim, size in zip(parameter.shape or (), self._shape(self._tensors[parameter.name]), strict=True):
                    yield parameter.name, dim, size

    def _solve(self) -> bool:
        for _, dim, size in self._dimensions():
            unknown = [node for node in walk(dim) if isinstance(node, Var) and node.name not in self._values]
            parts = poly(dim).linear_in(unknown[0]) if len(unknown) == 1 else None
            if parts and parts[0].constant and unknown[0] not in walk(rest := parts[1].expr()):
                gap = poly(size) - poly(self._computed(rest))
                whole, left = gap.split_multiples(parts[0].constant)
                exact = whole.expr() if left.constant == 0 else None
                self._values[unknown[0].name] = exact or build.op("floordiv", gap.expr(), parts[0].constant)
                return True
        return False

    def _rule(self, node: Expr) -> Expr:
        return build.cast(self._values[node.name], node.dtype) if isinstance(node, Var) else build.folded(node)

    def _computed(self, expr: Expr) -> Expr:
        return rewriter(self._rule)(expr)

    def _check_shapes(self) -> None:
        for name, dim, size in self._dimensions():
            gap = (poly(wanted := self._computed(dim)) - poly(size)).constant
            message = f"the dimension {show(dim)} of `{name}` in `{self._name}` is {show(wanted)}, so {show(size)}"
            if gap is None:
                self._require(Requirement(build.op("eq", wanted, size), f"{message} must be too", self._call.span))
            elif gap:
                raise Mismatch(f"{message} does not fit")

    def _require(self, requirement: Requirement) -> None:
        if requirement.condition == FALSE:
            notes = ((requirement.span, "it is required here"),)
            broken = Mismatch(f"in `{self._name}`, {requirement.message}", span=self._call.span, notes=notes)
            self._context.state.broken_requires.append(broken)
        elif requirement.condition != TRUE:
            self._context.state.requirements.append(requirement)

    def _program(self, numbers: dict[str, int]) -> Program | None:
        """None while the count of one of its loops has no value."""
        optional = (each.name for each in self._signature.parameters if each.optional)
        absent = frozenset(name for name in optional if name not in self._tensors)
        settings: dict[str, Any] = {**self._dtypes, **numbers}
        try:
            while missing := self._callee.missing(settings, absent):
                settings |= {
                    name: constant(specialised(self._values[name], self._call, self._context)) for name in missing
                }
                if None in settings.values():
                    return None
            return self._callee.as_written(settings, absent)
        except CompileError as error:
            [first, *_] = error.diagnostics
            notes = ((self._call.span, f"in this call of `{self._name}`"),)
            raise Mismatch(first.message, first.hint, first.span, notes) from None

    def _inline(self, program: Program) -> None:
        state = self._context.state
        storages = {tensor: self._tensors[tensor.name] for tensor in program.interface}
        for tensor in program.temporaries:
            shape = tuple(map(self._computed, tensor.shape))
            storages[tensor] = Storage(state.temporary(tensor.name, tensor.dtype, shape, self._context.scope))
        before = {tensor: storage.version for tensor, storage in storages.items()}

        def rule(node: Expr) -> Expr:
            if isinstance(node, Index):
                return state.ranges.index(node.name, node.start, node.stop)
            if isinstance(node, Read):
                return replace(node, tensor=storages[node.tensor].tensor, version=before[node.tensor] + node.version)
            return self._rule(node)

        move = rewriter(rule)
        for requirement in program.requirements:
            self._require(replace(requirement, condition=self._computed(requirement.condition)))
        for store in program.statements:
            storage = storages[store.tensor]
            storage.version = before[store.tensor] + store.version
            storage.reads.clear()
            state.statements.append(replace(store.map(move), tensor=storage.tensor, version=storage.version))
