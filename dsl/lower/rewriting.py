"""Rewrites every expression of a kernel's body."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from dslc.lower.names import Naming
from dslc.program.expr import Expr, walk
from dslc.tile.ir import Buffer

Part = TypeVar("Part")


class BodyRewriter:
    """`rule` gets each node, and the same node with its operands rewritten."""

    def __init__(
        self, rule: Callable[[Expr, Expr], Expr], buffer_rule: Callable[[Buffer], Buffer] = lambda buffer: buffer
    ) -> None:
        self._rule, self._buffer_rule = rule, buffer_rule
        self._done: dict[Expr, Expr] = {}

    def __call__(self, part: Part) -> Part:
        return cast(Part, self._rewrite(part))

    def carry_names(self, naming: Naming) -> None:
        """Gives the new nodes the names and comments of the old ones."""
        for texts in (naming.labels, naming.hints, naming.comments):
            texts |= {self._done[node]: text for node, text in texts.items() if node in self._done}

    def _rewrite(self, part: Any) -> Any:
        if isinstance(part, Expr):
            for node in list(walk(part, stop=self._done.__contains__)):
                if node not in self._done:
                    self._done[node] = self._rule(node, node.map(self._done.__getitem__))
            return self._done[part]
        if isinstance(part, Buffer):
            return self._buffer_rule(part)
        if isinstance(part, tuple):
            return tuple(map(self._rewrite, part))
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{field.name: self._rewrite(getattr(part, field.name)) for field in fields(part)})
        return part
