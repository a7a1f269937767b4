"""Draws a computation on matrices, rows and columns, and writes it down in many ways."""

from dataclasses import dataclass
from graphlib import TopologicalSorter

import torch

INPUTS = {"x": "mn", "z": "mn", "r": "m", "c": "n"}
POINTWISE = {
    "({} + {})": torch.add,
    "({} * {})": torch.mul,
    "max({}, {})": torch.maximum,
    "tanh({} - {})": lambda a, b: (a - b).tanh(),
    "erf(sin({}) * cos({}))": lambda a, b: (a.sin() * b.cos()).erf(),
}
REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    axes: str
    how: str = ""  # nothing for an input
    operands: tuple = ()

    @property
    def reduced(self):
        return [axis for axis in self.operands[0].axes if axis not in self.axes]


def draw(random):
    """The results, which share many of their parts."""
    nodes = [Node(name, axes) for name, axes in INPUTS.items()]
    for number in range(random.randint(4, 7)):
        first = random.choice([node for node in nodes if node.axes == "mn"][-3:])
        if random.random() < 0.4:
            nodes.append(Node(f"t{number}", random.choice("mmn"), random.choice([*REDUCTIONS]), (first,)))
        else:
            second = random.choice([node for node in nodes[-4:] if node is not first])
            nodes.append(Node(f"t{number}", "mn", random.choice([*POINTWISE]), (first, second)))
    return [node for node in nodes if node.how and not any(node in other.operands for other in nodes)]


def evaluate(node, inputs):
    """As a matrix, with a length of 1 along an axis that the node lacks."""
    operands = [evaluate(operand, inputs) for operand in node.operands]
    if node.how in REDUCTIONS:
        return REDUCTIONS[node.how](operands[0], ["mn".index(axis) for axis in node.reduced], keepdim=True)
    if node.how:
        return POINTWISE[node.how](*operands)
    return inputs[node.name][tuple(slice(None) if axis in node.axes else None for axis in "mn")]


def spell(results, random):
    """With some parts named and others inline, some sums as `+=`, some statements in a `forall`, and in any order."""
    needs, pending = {}, list(results)
    while pending:
        node = pending.pop()
        needs[node] = node.operands
        pending += node.operands
    share = random.choice([0, 0.5, 1])
    named = {node for node in needs if not node.how or node in results or random.random() < share}

    def place(node, indices):
        return f"{node.name}[{', '.join(indices[axis] for axis in node.axes)}]"

    def value(node, indices):
        if node.how in POINTWISE:
            return node.how.format(*(use(operand, indices) for operand in node.operands))
        inner = {**indices, **{axis: f"{axis}_{node.name}" for axis in node.reduced}}
        clause = ", ".join(f"{inner[axis]} in 0..{axis.upper()}" for axis in node.reduced)
        return f"{node.how}({use(node.operands[0], inner)} for {clause})"

    def use(node, indices):
        return place(node, indices) if node in named else value(node, indices)

    own, lines, block = {"m": "m", "n": "n"}, [], None
    for node in (node for node in _shuffled(needs, random) if node.how and node in named):
        if node.how == "sum" and random.random() < 0.5:
            lines += [f"{node.name}: f32[{node.axes.upper()}] = 0"] * (node not in results)
            lines.append(f"forall m in 0..M, n in 0..N {{ {place(node, own)} += {use(node.operands[0], own)} }}")
            block = None
            continue
        line = f"{place(node, own)} = {value(node, own)}"
        if block == node.axes and node in results:
            lines[-1] = f"{lines[-1][:-2]}; {line} }}"
        elif block := node.axes if node in results and random.random() < 0.5 else None:
            lines.append(f"forall {', '.join(node.axes)} {{ {line} }}")
        else:
            lines.append(line)
    inputs = ", ".join(_declared(name, axes) for name, axes in INPUTS.items())
    outputs = ", ".join(_declared(node.name, node.axes) for node in results)
    return "\n".join([f"kernel f({inputs}) -> ({outputs}) {{", *lines, "}"])


def _declared(name, axes):
    return f"{name}: f32[{', '.join(axes.upper())}]"


def _shuffled(needs, random):
    sorter, ready = TopologicalSorter(needs), []
    sorter.prepare()
    while ready := [*ready, *sorter.get_ready()]:
        yield (node := ready.pop(random.randrange(len(ready))))
        sorter.done(node)
