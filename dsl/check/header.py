"""Reads a kernel's header into its Signature."""

from dataclasses import replace
from itertools import chain

from dslc.check.constants import Kind, kinds_by_use
from dslc.check.context import Binding, Context, State, located
from dslc.check.expressions import evaluate
from dslc.check.launch_time import refuse_device_operations
from dslc.check.library import Library
from dslc.check.literals import NAMED_LITERALS
from dslc.check.lookup import unknown_dtype
from dslc.check.mistakes import Excess, Mistake
from dslc.check.names import descendants, free_names
from dslc.check.values import check_storable, constant, convert, integer, typed
from dslc.dtypes import BOOL, BY_NAME, F32, I64, DType, Number
from dslc.program import build
from dslc.program.expr import Const, Expr, Var, rewriter
from dslc.program.signature import LEADING, Constant, Parameter, Signature
from dslc.syntax import tree


def read_header(kernel: tree.Kernel, library: Library) -> Signature | list[Mistake]:
    """The Signature, or else what is wrong."""
    state = State(evaluate, library)
    try:
        signature = _Header(kernel, Context(state)).read()
    except Excess as excess:
        return [*state.mistakes, excess]
    return state.mistakes or signature


def size_names(kernel: tree.Kernel, library: Library) -> dict[str, tree.Name]:
    """The run-time sizes, each with its first use."""
    parameters = (*kernel.parameters, *kernel.outputs)
    taken = {*library.constants, *(name.name for name in _declared_names(kernel))}
    sizes: dict[str, tree.Name] = {}
    for name in free_names(*(parameter.type for parameter in parameters)):
        if name.name not in taken:
            sizes.setdefault(name.name, name)
    return sizes


def _declared_names(kernel: tree.Kernel) -> list[tree.Name]:
    return [node.name for node in kernel.constants] + [node.name for node in kernel.parameters + kernel.outputs]


class _Header:
    """Here every compile-time integer and integer scalar is an i64 Var, as the sizes are."""

    def __init__(self, kernel: tree.Kernel, context: Context) -> None:
        self._kernel = kernel
        self._context = context
        self._dtypes = context.state.dtypes  # with stand-ins for values

    def read(self) -> Signature:
        kernel, context = self._kernel, self._context
        sizes = size_names(kernel, context.library)
        context.scope.update({name: Binding(Var(I64, name), use.span) for name, use in sizes.items()})
        for name in _declared_names(kernel):
            with context.attempt(name.span):
                context.define(name, Binding(None, name.span))
        for parameter in kernel.parameters:
            self._bind_scalar(parameter)
        constants, parameters, outputs = [], [], []
        kinds = kinds_by_use(kernel) if any(node.default is None for node in kernel.constants) else {}
        for declared in kernel.constants:
            with context.attempt(declared.span):
                constants.append(self._constant(declared, kinds.get(declared.name.name, "int")))
        if not context.state.mistakes:
            for parameter in kernel.parameters:
                with context.attempt(parameter.span):
                    if parameter.like:
                        raise Mistake("only an output takes `like`", "an argument may have any strides")
                    parameters.append(self._parameter(parameter))
            for output in kernel.outputs:
                with context.attempt(output.span):
                    outputs.append(self._output(output))
        groups = tuple(constants), tuple(parameters), tuple(outputs)
        return Signature(kernel.name.name, kernel.doc, kernel.text, *groups, tuple(sizes))

    def _bind(self, name: tree.Name, dtype: DType) -> Var:
        variable = Var(dtype, name.name, is_size=False)
        self._context.scope[name.name] = Binding(variable, name.span)
        return variable

    def _bind_scalar(self, node: tree.Parameter) -> None:
        if node.type.shape is None:
            dtype = BY_NAME.get(node.type.dtype.name, I64)
            self._bind(node.name, I64 if dtype.kind == "int" else dtype)

    def _constant(self, node: tree.Constant, kind_by_use: Kind) -> Constant:
        name, span = node.name.name, node.name.span
        match node.default:
            case None:
                result = Constant(name, kind_by_use, span)
            case tree.Name(other) if other in self._dtypes:
                result = Constant(name, "dtype", span, other)
            case tree.Name(other) if other not in {
                *self._context.scope,
                *self._context.library.constants,
                *NAMED_LITERALS,
            }:
                result = Constant(name, "dtype", span, self._dtype(node.default))
            case default:
                result = self._number_constant(node.name, default)
        if result.kind == "dtype":
            self._dtypes[name] = F32
            self._context.scope[name] = Binding(F32, node.name.span)
        else:
            self._context.state.unknowns.add(self._bind(node.name, BOOL if result.kind == "bool" else I64))
        return result

    def _number_constant(self, node: tree.Name, default: tree.Expression) -> Constant:
        name, span = node.name, node.span
        value = self._known_before_launch(default, "a default")
        if value.dtype.is_float:
            hint = f"a float is a run-time scalar: `{name}: f32 = ...` among the parameters"
            raise Mistake("a compile-time parameter is a dtype, an integer or a bool", hint, default.span)
        kind: Kind = "bool" if value.dtype == BOOL else "int"
        if isinstance(value, Const) and isinstance(value.value, int):
            return Constant(name, kind, span, value.value)
        return Constant(name, kind, span, value if kind == "bool" else build.cast(value, I64))

    def _known_before_launch(self, node: tree.Expression, what: str) -> Expr:
        for name in free_names(node):
            if name.name in self._context.scope and self._context.scope[name.name].meaning is None:
                hint = "it may use sizes, scalars and earlier compile-time parameters"
                raise Mistake(f"{what} cannot use `{name.name}`", hint, name.span)
        for part in descendants(node):
            if isinstance(part, tree.Element | tree.Presence):
                raise Mistake(f"{what} cannot use a tensor", "pass the number as a scalar", part.span)
            if isinstance(part, tree.Call) and any(n.name in self._dtypes for n in (part.function, *free_names(part))):
                raise Mistake(f"{what} cannot depend on a compile-time dtype", span=part.span)
        with located(node.span):
            value = typed(self._context.scalar(node))
        if not build.on_host(value):
            refuse_device_operations(value, what, node.span)
            raise Mistake(f"{what} must be plain arithmetic", "it is computed before launch", node.span)
        return rewriter(build.unnamed)(value)

    def _dtype(self, name: tree.Name) -> DType | str:
        if name.name in self._dtypes:
            return name.name
        if name.name in BY_NAME:
            return BY_NAME[name.name]
        if name.name in self._context.scope:
            raise Mistake(f"`{name.name}` is not a dtype", span=name.span)
        raise unknown_dtype(name, self._dtypes)

    def _parameter(self, node: tree.Parameter) -> Parameter:
        name, dtype = node.name.name, self._dtype(node.type.dtype)
        if node.type.shape is not None:
            if node.default is not None:
                raise Mistake("a tensor's only default is `none`", span=node.default.span)
            shape = tuple(self._dimension(dimension, at) for at, dimension in enumerate(node.type.shape))
            return Parameter(name, dtype, shape, node.inout, node.optional)
        if node.inout or node.optional:
            message = f"only a tensor can be {'`inout`' if node.inout else 'optional'}"
            raise Mistake(message, f"a tensor of rank 0 is `{name}: {dtype}[]`")
        default = None if node.default is None else self._scalar_default(node.default, name, dtype)
        return Parameter(name, dtype, None, default=default)

    def _scalar_default(self, node: tree.Expression, name: str, dtype: DType | str) -> Number:
        self._known_before_launch(node, "a default")
        value = self._context.scalar(node)
        number = constant(value)
        if number is None:
            raise Mistake("a scalar's default must be made of literals", span=node.span)
        if isinstance(dtype, str):
            return number
        with located(node.span):
            check_storable(value, dtype, name)
            stored = constant(convert(value, dtype))
        return float(number) if dtype.is_float or stored is None else stored

    def _output(self, node: tree.Parameter) -> Parameter:
        if node.type.shape is None:
            raise Mistake("an output is a tensor", f"one of rank 0 is `{node.name.name}: {node.type.dtype.name}[]`")
        if node.inout or node.optional or node.default:
            raise Mistake("an output is a new tensor, so it takes no `inout` and no default", "it starts as 0")
        output = self._parameter(node)
        given = free_names(*(parameter.type for parameter in self._kernel.parameters if not parameter.optional))
        if LEADING in (output.shape or ()) and all(name.name != tree.ELLIPSIS for name in given):
            raise Mistake("no parameter that is always passed has leading dimensions", "declare `x: f32[..., N]`")
        return replace(output, like=self._model(node.like, node)) if node.like else output

    def _model(self, name: tree.Name, output: tree.Parameter) -> str:
        model = next((each for each in self._kernel.parameters if each.name.name == name.name), None)
        if model is None or model.optional or model.type.shape is None:
            raise Mistake("`like` names a tensor that is always passed", span=name.span)
        shapes = model.type.shape, output.type.shape or ()
        if len(shapes[0]) != len(shapes[1]) or any(use.name == tree.ELLIPSIS for use in free_names(*chain(*shapes))):
            raise Mistake("`like` takes two tensors of one rank, without `...`", span=name.span)
        return name.name

    def _dimension(self, node: tree.Expression, position: int) -> Expr:
        if isinstance(node, tree.Name) and node.name == tree.ELLIPSIS:
            if position:
                raise Mistake("`...` stands for the leading dimensions, so it comes first", span=node.span)
            return LEADING
        with located(node.span):
            size = integer(self._known_before_launch(node, "a dimension"), "a dimension")
        if isinstance(size, Const) and size.value < 0:
            hint = "a size that the caller chooses is a name, such as `N`"
            raise Mistake(f"a dimension cannot be negative, and this is {size.value}", hint, node.span)
        return size
