"""Decides which expressions get a line and a name: the user's named values, shared ones, and parts of long ones."""

from collections import Counter
from dataclasses import dataclass, field, replace

from dslc.lower.builder import Builder
from dslc.lower.names import comment_lines
from dslc.program.expr import Const, Expr, Op, walk
from dslc.tile.ir import (
    Carried,
    Comment,
    Function,
    If,
    Instruction,
    Let,
    Load,
    Loop,
    Merged,
    TileReduce,
    TileScan,
    Value,
    axes_in,
)
from dslc.tile.walking import instructions, map_operands, operands, results, values_in

_LONGEST = 10  # operations in one line
_NOUNS = {"add": "plus", "sub": "difference", "mul": "product", "div": "ratio", "where": "chosen", "neg": "negated"}
_NOUNS |= {"max": "high", "min": "low", "floordiv": "quotient", "mod": "remainder", "bitcast": "bits"}


@dataclass
class _Level:
    """A body that is being rewritten, with what is bound in it."""

    body: list[Instruction] = field(default_factory=list)
    bound: list[Expr] = field(default_factory=list)


def bind_values(body: tuple[Instruction, ...], builder: Builder) -> tuple[Instruction, ...]:
    body = _without_unused(body, set())
    roots = [operand for instruction in instructions(body) for operand in operands(instruction)]
    binder = _Binder(builder, roots)
    binder.block(body)
    return tuple(binder.levels[0].body)


def _without_unused(body: tuple[Instruction, ...], used: set[Expr]) -> tuple[Instruction, ...]:
    """Drops loads whose value folded away, and what a loop carries for nobody."""
    kept = []
    for instruction in reversed(body):
        if isinstance(instruction, Load) and instruction.result not in used:
            continue
        if isinstance(instruction, Loop):
            instruction = replace(instruction, carried=_carried_in_use(instruction, used))
        used.update(list(walk(*operands(instruction), stop=used.__contains__)))
        if isinstance(instruction, Loop):
            instruction = replace(instruction, body=_without_unused(instruction.body, used))
        elif isinstance(instruction, If):
            arms = (_without_unused(arm, used) for arm in (instruction.body, instruction.otherwise))
            instruction = If(instruction.condition, next(arms), next(arms), instruction.merged)
        kept.append(instruction)
    return tuple(reversed(kept))


def _carried_in_use(loop: Loop, used_later: set[Expr]) -> tuple[Carried, ...]:
    used = used_later | values_in(loop.body)
    while more := {node for each in loop.carried if each.value in used for node in walk(each.update)} - used:
        used |= more
    return tuple(each for each in loop.carried if each.value in used)


class _Binder:
    def __init__(self, builder: Builder, roots: list[Expr]) -> None:
        self.builder = builder
        self.uses = Counter([*roots, *(child for node in walk(*roots) for child in node.children)])
        self.levels = [_Level()]
        self.depth: dict[Expr, int] = {}  # of the level in which a value is defined
        self.done: dict[Expr, Expr] = {}
        self.functions: dict[Function, Function] = {}

    def block(self, body: tuple[Instruction, ...]) -> None:
        for instruction in body:
            if isinstance(instruction, Loop):
                instruction = self._loop(instruction)
            elif isinstance(instruction, If):
                instruction = self._branch(instruction)
            else:
                instruction = map_operands(instruction, self.operand)
            if isinstance(instruction, TileReduce | TileScan):
                instruction = replace(instruction, function=self._function(instruction.function))
            if isinstance(instruction, TileScan) and instruction.step:
                instruction = replace(instruction, step=self._function(instruction.step))
            self.depth |= dict.fromkeys(results(instruction), len(self.levels) - 1)
            self.levels[-1].body.append(instruction)

    def _loop(self, loop: Loop) -> Loop:
        start, stop, step = map(self.operand, (loop.start, loop.stop, loop.step))
        carried = [replace(value, initial=self.operand(value.initial)) for value in loop.carried]
        body, updates = self._nested(loop.body, [value.update for value in carried], [loop.counter, *results(loop)])
        carried = [replace(value, update=update) for value, update in zip(carried, updates, strict=True)]
        return Loop(loop.counter, start, stop, step, tuple(carried), body)

    def _branch(self, branch: If) -> If:
        condition = self.operand(branch.condition)
        (body, if_true), (otherwise, if_false) = (
            self._nested(arm, [end.value for end in ends], []) for arm, ends in branch.arms
        )
        return If(condition, body, otherwise, tuple(map(Merged, results(branch), if_true, if_false)))

    def _nested(
        self, body: tuple[Instruction, ...], ends: list[Expr], own: list[Value]
    ) -> tuple[tuple[Instruction, ...], list[Expr]]:
        """Rewrites an inner body, which has the values `own`, and the expressions that it ends with."""
        self.depth |= dict.fromkeys(own, len(self.levels))
        self.levels.append(_Level())
        self.block(body)
        ends = [self.operand(end) for end in ends]
        level = self.levels.pop()
        for node in level.bound:
            del self.done[node]
        return tuple(level.body), ends

    def _function(self, function: Function) -> Function:
        if function not in self.functions:
            binder = _Binder(self.builder, list(function.results))
            values = tuple(map(binder.operand, function.results))
            lets = tuple(let for let in binder.levels[0].body if isinstance(let, Let))
            self.functions[function] = replace(function, body=lets, results=values)
        return self.functions[function]

    def operand(self, root: Expr) -> Expr:
        for node in list(walk(root, stop=self.done.__contains__)):
            if node not in self.done:
                new = node.map(self.done.__getitem__)
                depth = max((self.depth.get(leaf, 0) for leaf in walk(new) if isinstance(leaf, Value)), default=0)
                self.done[node] = self._bound(node, new, depth) if self._needs_name(node, new) else new
                self.levels[depth].bound.append(node)
        return self.done[root]

    def _needs_name(self, node: Expr, new: Expr) -> bool:
        if isinstance(node, Const | Value) or (isinstance(node, Op) and node.name == "element"):
            return False
        if node in self.builder.labels or node in self.builder.unnamed:
            return node in self.builder.labels
        return isinstance(node, Op) and (self.uses[node] > 1 or sum(isinstance(n, Op) for n in walk(new)) >= _LONGEST)

    def _bound(self, node: Expr, value: Expr, depth: int) -> Value:
        builder, body = self.builder, self.levels[depth].body
        wish = builder.labels.get(node) or builder.hints.get(node)
        result = builder.value(wish or _name(value), node.dtype, axes_in(value))
        body += map(Comment, comment_lines(builder.comments.pop(node, "")))
        body.append(Let(result, value, builder.labels.get(node, ""), is_anonymous=not wish))
        self.depth[result] = depth
        return result


def _name(value: Expr) -> str:
    assert isinstance(value, Op)
    first = next((node.name for node in walk(value) if isinstance(node, Value)), "").split("_")[0]
    operation = value.name.removeprefix("index_")
    if value.dtype.kind == "bool":
        return f"{first}_test"
    return f"{first}_{value.dtype if operation == 'cast' else _NOUNS.get(operation, operation)}"
