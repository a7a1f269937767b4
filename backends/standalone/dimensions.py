"""What a dimension's expression tells about the names in it."""

from dslc.program.build import unnamed
from dslc.program.expr import Expr, Op, Var, walk


def names_in(*exprs: Expr) -> list[str]:
    return list(dict.fromkeys(node.name for node in walk(*exprs) if isinstance(node, Var)))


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
    match unnamed(dim):
        case Var():
            return True
        case Op(name="add" | "sub" | "neg", args=args):
            return all(is_linear(arg, name) for arg in args)
        case Op(name="mul", args=args) if any(name not in names_in(arg) for arg in args):
            return all(is_linear(arg, name) for arg in args)
        case Op(name="cast", args=(value,)) if _widens(dim, value):
            return is_linear(value, name)
    return name not in names_in(dim)


def _widens(cast: Expr, value: Expr) -> bool:
    return value.dtype.kind == cast.dtype.kind == "int" and value.dtype.size <= cast.dtype.size
