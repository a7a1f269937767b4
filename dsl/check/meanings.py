"""What a kernel's names mean, in words for an editor to show."""

from collections.abc import Iterable
from dataclasses import replace

from dslc.check.context import Binding, Storage
from dslc.check.ranges import Ranges
from dslc.check.values import Literal, Value
from dslc.dtypes import DType
from dslc.errors import Span
from dslc.program.expr import Const, Index, rewriter
from dslc.program.text import show


def meanings(bindings: Iterable[Binding], ranges: Ranges) -> dict[Span, str]:
    """For each place that gives a name, what would follow the name in its declaration. Of a loop, the first pass."""
    settled = rewriter(ranges.likely)

    def described(binding: Binding) -> str:
        match binding.meaning:
            case None:
                return ""
            case Storage(tensor=tensor):
                return f": {tensor.dtype}[{', '.join(show(settled(size)) for size in tensor.shape)}]  # {tensor.role}"
            case Index() as index if binding.is_index:
                own = replace(index, start=settled(index.start), stop=settled(index.stop))
                return f" in {show(own.start)}..{show(own.stop)}"
            case DType() as dtype:
                return f" = {dtype}"
            case Literal(value=number):
                return f" = {number}"
            case Const() as value:
                return f": {value.dtype} = {show(value)}"
        return f": {_type_of(binding.meaning)}"

    return {binding.span: described(binding) for binding in reversed(list(bindings))}


def _type_of(value: Value) -> str:
    return f"({', '.join(map(_type_of, value))})" if isinstance(value, tuple) else str(value.dtype)
