"""Finds what a name means as a value, a tensor or a dtype, and what the user may have meant if it is none."""

from collections.abc import Iterable, Mapping

from dslc.check.context import Binding, Context, Storage, failed_name
from dslc.check.library import Table
from dslc.check.literals import NAMED_LITERALS
from dslc.check.mistakes import Mistake, did_you_mean
from dslc.dtypes import BY_NAME, CODED, DTYPES, DType
from dslc.syntax import tree

_ALL_DTYPES = ", ".join(map(str, (*DTYPES, *CODED)))
_NO_THREADS = "a program names no threads: `y[i] = ...` runs over every `i`"
_FOREIGN_NAMES = {
    "True": "write `true`",
    "False": "write `false`",
    "None": "only `= none`, `is none` and `is not none` mention an absent tensor",
    "INFINITY": "write `inf`",
    "M_PI": "write `pi`",
    **dict.fromkeys(["threadIdx", "blockIdx", "blockDim", "gridDim"], _NO_THREADS),
}
FOREIGN_DTYPES = {"float": "f32", "double": "f64", "half": "f16", "int": "i32", "long": "i64", "short": "i16"}
FOREIGN_DTYPES |= {"fp16": "f16", "fp32": "f32", "fp64": "f64", "fp8": "f8e4m3", "f8": "f8e4m3"}


def unknown_name(name: tree.Name, visible: Iterable[str], what: str = "name") -> Mistake:
    hint = _FOREIGN_NAMES.get(name.name) or did_you_mean(name.name, [*visible, *NAMED_LITERALS])
    return Mistake(f"unknown {what} `{name.name}`", hint, name.span)


def missing_name(name: tree.Name, context: Context, what: str = "name") -> Mistake:
    if name.name == tree.ELLIPSIS:
        hint = "put it on the left side too, or bind it with `forall ...` or `for ...`"
        return Mistake("nothing here runs over the leading dimensions", hint, name.span)
    if earlier := context.state.ended.get(name.name):
        hint = "a name is visible to the end of its braces, and after an `if` only if every arm gives it"
        return Mistake(f"`{name.name}` is not visible here", hint, name.span, ((earlier, "it is defined here"),))
    if name.name in context.library.functions:
        return Mistake(f"`{name.name}` is a function", f"call it: `{name.name}(...)`", name.span)
    mistake = unknown_name(name, [*context.scope, *context.library.constants], what)
    if what == "name" and len(name.name) == 1 and (name.name.islower() or not mistake.hint):
        binding = f"an index is bound by the left side, by `forall`, or by a reduction: `sum(... for {name.name})`"
        mistake.hint = f"{binding}; or {mistake.hint}" if mistake.hint else binding
    return mistake


def find_tensor(name: tree.Name, context: Context) -> Storage:
    binding = context.scope.get(name.name)
    if binding is None and name.name in context.library.constants:
        if isinstance(table := context.library.constants[name.name], Table):
            return context.state.storage_of(table)
        binding = Binding(table, context.library.places["const", name.name])
    if binding is None:
        raise missing_name(name, context, "tensor")
    if binding.meaning is None:
        raise failed_name(name)
    if not isinstance(binding.meaning, Storage):
        notes = ((binding.span, "it is defined here"),)
        raise Mistake(f"`{name.name}` is not a tensor", "use it without subscripts", name.span, notes)
    return binding.meaning


def find_dtype(node: tree.Expression, parameters: Mapping[str, DType]) -> DType:
    if not isinstance(node, tree.Name):
        raise Mistake("expected a dtype", "such as `f32`, or a compile-time parameter that is one", node.span)
    if dtype := parameters.get(node.name) or BY_NAME.get(node.name):
        return dtype
    raise unknown_dtype(node, parameters)


def unknown_dtype(name: tree.Name, parameters: Iterable[str]) -> Mistake:
    if "fnuz" in name.name:
        return Mistake(
            f"`{name.name}` is one of AMD's types, which are not supported", "use f8e4m3 or f8e5m2", name.span
        )
    if name.name in FOREIGN_DTYPES:
        hint = f"did you mean `{FOREIGN_DTYPES[name.name]}`?"
    elif len(name.name) <= 3 and name.name[0].isupper() and name.name.lower() not in BY_NAME:
        hint = f"a dtype that the caller chooses is a compile-time parameter: `kernel name[{name.name}](...)`"
    elif name.name.lower().startswith("complex"):
        hint = ""
    else:
        hint = did_you_mean(name.name, [*parameters, *BY_NAME])
    return Mistake(f"unknown dtype `{name.name}`", hint or f"the dtypes are {_ALL_DTYPES}", name.span)
