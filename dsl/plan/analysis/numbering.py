"""Value numbering: finds the expressions that differ only in what their indices and their parts are called."""

from typing import NamedTuple

from dslc.program.expr import Const, Expr, Index, Named, Reduce, walk


class Value(NamedTuple):
    """Two expressions with one `number` are equal once the `indices` of one are put for those of the other."""

    number: int
    indices: tuple[Index, ...]  # the free ones, in the order in which they appear


class Numbering:
    def __init__(self) -> None:
        self._values: dict[Expr, Value] = {}
        self._numbers: dict[object, int] = {}

    def __call__(self, root: Expr) -> Value:
        if root not in self._values:
            for node in walk(root, stop=self._values.__contains__):
                if node not in self._values:
                    self._values[node] = self._values[node.value] if isinstance(node, Named) else self._new(node)
        return self._values[root]

    def _new(self, node: Expr) -> Value:
        places: dict[Index, int] = {}
        operands = tuple(
            (number, tuple(places.setdefault(index, len(places)) for index in indices))
            for number, indices in map(self._values.__getitem__, node.children)
        )
        number = self._numbers.setdefault((type(node), _label(node), operands), len(self._numbers))
        own = [node] if isinstance(node, Index) else []
        return Value(number, tuple(index for index in (*places, *own) if index in node.free))


def _label(node: Expr) -> object:
    """What a node means, apart from its children."""
    if isinstance(node, Const | Index):
        return node if isinstance(node, Const) else None
    fields = [getattr(node, name) for name in node.__match_args__ if name not in (*node._child_fields, "span")]
    return *fields, len(node.axes) if isinstance(node, Reduce) else 0
