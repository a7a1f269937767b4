"""What a dimension's expression tells about the names in it."""

from dslc.program.build import unnamed
from dslc.program.expr import Expr, Named, Op, Var, walk


def name_alone(dim: Expr) -> str | None:
    """The name, if a dimension is nothing but a size or an integer scalar."""
    match unnamed(dim):
        case Var(name=name):
            return name
        case Op(name="cast", args=(value,)) if _widens(dim, value):
            return name_alone(value)
    return None


def is_linear(dim: Expr, name: str) -> bool:
    """Whether a dimension is `a * name + b`, for an `a` and a `b` without that name."""
    degrees: dict[Expr, int] = {}  # in that name; 2 stands for all that is not linear
    for node in walk(dim):
        below = [degrees[child] for child in node.children]
        match node:
            case Var():
                degrees[node] = int(node.name == name)
            case Named() | Op(name="add" | "sub" | "neg"):
                degrees[node] = max(below)
            case Op(name="mul"):
                degrees[node] = min(sum(below), 2)
            case Op(name="cast", args=(value,)) if _widens(node, value):
                degrees[node] = degrees[value]
            case _:
                degrees[node] = 2 * any(below)
    return degrees[dim] < 2


def _widens(cast: Expr, value: Expr) -> bool:
    return value.dtype.kind == cast.dtype.kind == "int" and value.dtype.size <= cast.dtype.size
