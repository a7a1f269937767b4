"""Prints the Python function that checks a kernel's arguments and launches it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Protocol

from dslc.backends.standalone.dimensions import is_linear, name_alone, names_in
from dslc.backends.standalone.exports import Case, Export
from dslc.backends.standalone.expressions import HostPrinter, literal, torch_name
from dslc.backends.standalone.names import fresh_name
from dslc.backends.standalone.text import call_lines, indented, string, tuple_text, wrapped_call
from dslc.lower.pipeline import FaultBase, FaultRecord, Pipeline, Source, Stride
from dslc.plan.classes import NARROW_SIZE
from dslc.program.build import const, folded, op
from dslc.program.expr import Const, Expr, Tensor, Var, rewriter, walk
from dslc.program.ir import Program
from dslc.program.signature import LEADING
from dslc.tile.ir import Kernel


class Launcher(Protocol):
    """What a function needs of the module around it."""

    def launch(self, kernel: Kernel, blocks: str, arguments: Sequence[str]) -> str: ...

    def fault_base(self, pipeline: Pipeline) -> int: ...


@dataclass(frozen=True)
class Sizes:
    """How a function finds its sizes, and any integer scalar that is a dimension."""

    read: dict[str, tuple[Tensor, int]]  # from a dimension that is the name alone
    keywords: list[str]
    solved: dict[str, tuple[Tensor, int]]  # from a dimension that is linear in it; in order


def find_sizes(program: Program, preferred: Set[str]) -> Sizes:
    """The binding that the runtime does for each call, done once for all. `preferred` names make good keywords."""
    places = [(t, dim) for t in program.parameters if isinstance(t, Tensor) for dim in range(len(t.shape))]
    sizes = Sizes({}, [], {})
    for tensor, dim in places:
        if name := name_alone(tensor.shape[dim]):
            sizes.read.setdefault(name, (tensor, dim))
    known = {*sizes.read, *(parameter.name for parameter in program.parameters if isinstance(parameter, Var))}
    while missing := [size.name for size in program.sizes if size.name not in known]:
        for tensor, dim in places:
            unknown = [name for name in names_in(tensor.shape[dim]) if name not in known]
            if len(unknown) == 1 and is_linear(tensor.shape[dim], unknown[0]):
                sizes.solved[unknown[0]] = (tensor, dim)
                break
        else:
            sizes.keywords.append(min(missing, key=lambda name: name not in preferred))
        known |= {*sizes.solved, *sizes.keywords}
    return sizes


class Body:
    """The statements of one case. `names` spells the function's parameters, and `reserved` must not be hidden."""

    def __init__(
        self, export: Export, case: Case, names: Mapping[str, str], out: str, reserved: Set[str], launcher: Launcher
    ) -> None:
        self._export = export
        self._case = case
        self._program = case.program
        self._out = out
        self._launcher = launcher
        self._names = dict(names)
        self._taken = {*reserved, *names.values(), out}
        entries: list[Tensor | Var] = [*case.program.outputs, *case.program.sizes]
        for entry in [*entries, *case.planned.temporaries, *case.general.temporaries]:
            if entry.name not in self._names:
                self._names[entry.name] = self._local("rows" if entry == LEADING else entry.name)
        self._device, self._record, self._leading = map(self._local, ("device", "record", "leading"))
        self._flat = {t.name: self._local(f"{t.name}_rows") for t in case.program.interface if _has_leading(t)}
        self._parts = itertools.count(1)
        self._text = HostPrinter(self._names, self._new_part)
        self._inputs = [parameter for parameter in case.program.parameters if isinstance(parameter, Tensor)]

    def lines(self) -> list[str]:
        checks, launches = [*self._check_sizes(), *self._outputs()], self._launches()
        uses_record = any(FaultRecord() in step.arguments for p in self._pipelines() for step in p.launches)
        return [
            *self._check_tensors(),
            *self._bind(),
            *self._text.definitions,
            *checks,
            "",
            f"with _launching({self._device}){f' as {self._record}' if uses_record else ''}:",
            *indented(launches),
            *(
                [f"return {', '.join(self._names[t.name] for t in self._program.outputs)}"]
                * bool(self._program.outputs)
            ),
        ]

    def _local(self, wish: str) -> str:
        self._taken.add(name := fresh_name(wish, self._taken))
        return name

    def _new_part(self) -> str:
        return self._local(f"part{next(self._parts)}")

    def _pipelines(self) -> list[Pipeline]:
        return [self._case.planned, self._case.general]

    def _label(self, entry: Tensor | Var) -> str:
        """A parameter's name for messages, and its variable."""
        return f"{string(entry.name)}, {self._names[entry.name]}"

    def _by_name(self, names: Sequence[str]) -> list[str]:
        return [f"{self._names[name]}={self._names[name]}" for name in names]

    def _shape(self, tensor: Tensor) -> list[str]:
        return [f"*{self._leading}" if dim == LEADING else self._text(dim) for dim in tensor.shape]

    def _size_at(self, tensor: Tensor, dim: int) -> str:
        return f"{self._names[tensor.name]}.shape[{dim - len(tensor.shape) if _has_leading(tensor) else dim}]"

    def _check_tensors(self) -> Iterator[str]:
        for tensor in self._inputs:
            rank = f"{len(tensor.shape) - 1}, or_more=True" if _has_leading(tensor) else len(tensor.shape)
            yield f"_check_tensor({self._label(tensor)}, {torch_name(tensor.dtype)}, rank={rank})"

    def _bind(self) -> Iterator[str]:
        sizes = find_sizes(self._program, self._export.sizes.keys())
        scalars = {parameter.name: parameter for parameter in self._program.parameters if isinstance(parameter, Var)}
        for name, (tensor, dim) in sizes.read.items():
            variable = self._names[name]
            if name == LEADING.name:
                inner = len(tensor.shape) - 1
                yield f"{self._leading} = {self._names[tensor.name]}.shape{f'[:-{inner}]' if inner else ''}"
                yield f"{variable} = math.prod({self._leading})"
            elif name in scalars:
                yield f"{variable} = {self._size_at(tensor, dim)} if {variable} is None else {variable}"
            else:
                yield f"{variable} = {self._size_at(tensor, dim)}"
        for name, scalar in scalars.items():
            check = "_checked_real" if scalar.dtype.is_float else "_checked_integer"
            yield f"{self._names[name]} = {check}({self._label(scalar)}, {torch_name(scalar.dtype)})"
        for name in sizes.keywords:
            yield f"{self._names[name]} = _checked_size({string(name)}, {self._names[name]})"
        for name, (tensor, dim) in sizes.solved.items():
            yield from self._solve(name, tensor, dim)

    def _solve(self, name: str, tensor: Tensor, dim: int) -> list[str]:
        """If the division leaves a rest, the check of the shape says so."""
        unknown = next(node for node in walk(tensor.shape[dim]) if isinstance(node, Var) and node.name == name)
        offset, at_one = (rewriter(folded, {unknown: const(value)})(tensor.shape[dim]) for value in (0, 1))
        size = Var(unknown.dtype, "")
        solution = op("floordiv", op("sub", size, offset), op("sub", at_one, offset))
        printer = HostPrinter(self._names | {"": self._size_at(tensor, dim)}, self._new_part)
        line = f"{self._names[name]} = _checked_size({string(name)}, {printer(solution)})"
        return [*printer.definitions, line]

    def _check_sizes(self) -> Iterator[str]:
        read = find_sizes(self._program, self._export.sizes.keys()).read
        sizes = {size.name for size in self._program.sizes}
        given = {place for name, place in read.items() if name in sizes}
        for tensor in self._inputs:
            if any((tensor, dim) not in given for dim in range(len(tensor.shape))):
                yield from call_lines("_check_shape", [self._label(tensor), *self._shape(tensor)])
        for rule in self._program.requirements:
            values = self._by_name(names_in(rule.condition))
            yield from call_lines("_require", [self._text(rule.condition), string(rule.message), *values])

    def _outputs(self) -> Iterator[str]:
        outputs, names = self._program.outputs, self._names
        yield from call_lines(f"{self._device} = _device_of", self._by_name([tensor.name for tensor in self._inputs]))
        if len(outputs) > 1:
            yield f"{', '.join(names[output.name] for output in outputs)} = _each_output({self._out}, {len(outputs)})"
        for output in outputs:
            given = names[output.name] if len(outputs) > 1 else self._out
            details = [string(output.name), given, tuple_text(self._shape(output)), torch_name(output.dtype)]
            yield from call_lines(f"{names[output.name]} = _output", [*details, self._device])
        others = [tensor.name for tensor in self._inputs]
        for tensor in self._inputs:
            if tensor.role == "inout":
                others.remove(tensor.name)
                yield from call_lines("_claim", [self._label(tensor), *self._by_name(others)])
        if outputs:
            yield f"if {self._out} is not None:"
        for count, output in enumerate(outputs):
            others = [tensor.name for tensor in (*self._inputs, *outputs[:count])]
            yield from indented(call_lines("_claim", [self._label(output), *self._by_name(others)]))

    def _launches(self) -> list[str]:
        flattened = [tensor for tensor in self._program.interface if _has_leading(tensor)]
        lines = [
            f"{self._flat[t.name]} = {self._names[t.name]}.reshape({', '.join(map(self._text, t.shape))})"
            for t in flattened
        ]
        planned = list(self._pipeline(self._case.planned))
        if planned:
            first, *rest = self._conditions() or ["True"]
            lines += ["if (", *indented([first, *(f"and {condition}" for condition in rest)]), "):", *indented(planned)]
            lines += ["else:", *indented(list(self._pipeline(self._case.general)) or ["pass"])]
        else:
            lines += self._pipeline(self._case.general)
        lines += [f"_copy_back({self._names[t.name]}, {self._flat[t.name]})" for t in flattened if t.role != "input"]
        return lines or ["pass"]

    def _conditions(self) -> list[str]:
        """What the planned variant was promised."""
        conditions = []
        for tensor, layout in zip(self._program.interface, self._case.arguments.layouts, strict=True):
            details = [self._tensor(tensor), f"dense={layout.dense}", f"alignment={layout.alignment}"]
            details += [f"unit={layout.unit}"] * (layout.unit is not None and not layout.dense) + [
                "wide=True"
            ] * layout.wide
            conditions.append(f"_fits({', '.join(details)})")
        assumed = [self._text(condition, "and") for condition in self._case.planned.assumptions]
        for size, promised in zip(self._program.sizes, self._case.arguments.sizes, strict=True):
            name = self._names[size.name]
            conditions += [f"{name} % {promised.multiple} == 0"] * (promised.multiple > 1)
            conditions += [f"{name} >= {promised.least}"] * (promised.least > 0)
            conditions += [f"{name} <= 2**{NARROW_SIZE.bit_length() - 1}"] * (not promised.wide)
        return conditions + assumed

    def _tensor(self, tensor: Tensor) -> str:
        return self._flat.get(tensor.name) or self._names[tensor.name]

    def _pipeline(self, pipeline: Pipeline) -> Iterator[str]:
        for temporary in pipeline.temporaries:
            shape = tuple_text([self._text(dim) for dim in temporary.shape])
            details = [shape, f"dtype={torch_name(temporary.dtype)}", f"device={self._device}"]
            yield from call_lines(f"{self._names[temporary.name]} = torch.empty", details)
        for launch in pipeline.launches:
            arguments = [self._argument(source, pipeline) for source in launch.arguments]
            if not isinstance(launch.blocks, Const):
                blocks = fresh_name("blocks", self._taken)
                yield f"if {blocks} := {self._text(launch.blocks)}:"
                yield from indented(wrapped_call(self._launcher.launch(launch.kernel, blocks, arguments)))
            elif launch.blocks.value:
                yield from wrapped_call(self._launcher.launch(launch.kernel, literal(launch.blocks.value), arguments))

    def _argument(self, source: Source, pipeline: Pipeline) -> str:
        match source:
            case Tensor():
                return self._tensor(source)
            case Stride():
                return f"{self._tensor(source.tensor)}.stride({source.dim})"
            case FaultRecord():
                return self._record
            case FaultBase():
                return str(self._launcher.fault_base(pipeline))
            case Expr():
                return self._text(source)


def _has_leading(tensor: Tensor) -> bool:
    return tensor.role != "temporary" and tensor.shape[:1] == (LEADING,)
