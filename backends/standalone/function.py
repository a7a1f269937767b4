"""Prints the Python function that checks a kernel's arguments and launches it."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Protocol

from dslc.backends.standalone.dimensions import is_linear, name_alone
from dslc.backends.standalone.exports import Case, Export, Variant
from dslc.backends.standalone.expressions import HostPrinter, literal, torch_name
from dslc.backends.standalone.names import free_identifier
from dslc.backends.standalone.text import call_lines, indented, string, tuple_text, wrapped_call
from dslc.lower.pipeline import FaultBase, FaultRecord, Launch, Pipeline, Source, Stride
from dslc.plan.classes import NARROW_SIZE
from dslc.program.build import const, folded, op
from dslc.program.expr import Const, Expr, Tensor, Var, rewriter, walk
from dslc.program.ir import Program
from dslc.program.signature import LEADING
from dslc.program.variables import names_in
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
        if name := name_alone(_counted(tensor, dim)):
            sizes.read.setdefault(name, (tensor, dim))
    known = {*sizes.read, *(parameter.name for parameter in program.parameters if isinstance(parameter, Var))}
    while missing := [size.name for size in program.sizes if size.name not in known]:
        for tensor, dim in places:
            unknown = [name for name in names_in(tensor.shape[dim]) if name not in known]
            if len(unknown) == 1 and is_linear(_counted(tensor, dim), unknown[0]):
                sizes.solved[unknown[0]] = (tensor, dim)
                break
        else:
            sizes.keywords.append(min(missing, key=lambda name: name not in preferred))
        known |= {*sizes.solved, *sizes.keywords}
    return sizes


def _is_halved(tensor: Tensor, dim: int) -> bool:
    return tensor.passed_as.is_packed and dim == len(tensor.shape) - 1


def _counted(tensor: Tensor, dim: int) -> Expr:
    """A dimension in elements, where the shape has bytes."""
    size = tensor.shape[dim]
    return size.children[0] if _is_halved(tensor, dim) and size.children else size


class Body:
    """The statements of one case. `names` spells the function's parameters, and `reserved` must not be hidden."""

    launch_width = 96  # leaves room for the tests that choose a variant

    def __init__(
        self, export: Export, case: Case, names: Mapping[str, str], out: str, reserved: Set[str], launcher: Launcher
    ) -> None:
        self.export = export
        self.case = case
        self.program = case.program
        self._out = out
        self._launcher = launcher
        self.names = dict(names)
        self.taken = {*reserved, *names.values(), out}
        entries: list[Tensor | Var] = [*case.program.outputs, *case.program.sizes]
        for entry in [*entries, *(tensor for pipeline in case.pipelines for tensor in pipeline.temporaries)]:
            if entry.name not in self.names:
                self.names[entry.name] = self._local("rows" if entry == LEADING else entry.name)
        self.device, self.record, self.leading = map(self._local, ("device", "record", "leading"))
        self.flat = {t.name: self._local(f"{t.name}_rows") for t in case.program.interface if has_leading(t)}
        self._parts = itertools.count(1)
        self.text = HostPrinter(self.names, self._new_part)
        self.inputs = [parameter for parameter in case.program.parameters if isinstance(parameter, Tensor)]

    def lines(self) -> list[str]:
        checks, launches = [*self._check_sizes(), *self._outputs()], self._variants()
        uses_record = any(FaultRecord() in step.arguments for p in self.case.pipelines for step in p.launches)
        lines = [
            *self._check_tensors(),
            *self._bind(),
            *self.text.definitions,
            *checks,
            "",
            f"with _launching({self.device}){f' as {self.record}' if uses_record else ''}:",
            *indented(launches),
            *([f"return {', '.join(self.names[t.name] for t in self.program.outputs)}"] * bool(self.program.outputs)),
        ]
        return self.used(lines)

    def used(self, lines: list[str]) -> list[str]:
        """Without the lines that read a size which nothing needs."""
        uses = Counter(name for line in lines for name in set(re.findall(r"(?<![\w.])\w+", line)))
        unused = {name for size in self.program.sizes if uses[name := self.names[size.name]] == 1}
        reads = (re.fullmatch(r"(\w+) = \S+\.shape\[-?\d+\]", line) for line in lines)
        return [line for line, read in zip(lines, reads, strict=True) if not (read and read[1] in unused)]

    def _local(self, wish: str) -> str:
        self.taken.add(name := free_identifier(wish, self.taken))
        return name

    def _new_part(self) -> str:
        return self._local(f"part{next(self._parts)}")

    def _label(self, entry: Tensor | Var) -> str:
        """A parameter's name for messages, and its variable."""
        return f"{string(entry.name)}, {self.names[entry.name]}"

    def _by_name(self, names: Sequence[str]) -> list[str]:
        return [f"{self.names[name]}={self.names[name]}" for name in names]

    def shape(self, tensor: Tensor) -> list[str]:
        return [f"*{self.leading}" if dim == LEADING else self.text(dim) for dim in tensor.shape]

    def size_at(self, tensor: Tensor, dim: int) -> str:
        size = f"{self.names[tensor.name]}.shape[{dim - len(tensor.shape) if has_leading(tensor) else dim}]"
        return f"({size} * 2)" if _is_halved(tensor, dim) else size

    def _check_tensors(self) -> Iterator[str]:
        for tensor in self.inputs:
            rank = f"{len(tensor.shape) - 1}, or_more=True" if has_leading(tensor) else len(tensor.shape)
            yield f"_check_tensor({self._label(tensor)}, {torch_name(tensor.passed_as)}, rank={rank})"

    def read_sizes(self, sizes: Sizes) -> Iterator[str]:
        scalars = {parameter.name for parameter in self.program.parameters if isinstance(parameter, Var)}
        for name, (tensor, dim) in sizes.read.items():
            variable = self.names[name]
            if name == LEADING.name:
                inner = len(tensor.shape) - 1
                yield f"{self.leading} = {self.names[tensor.name]}.shape{f'[:-{inner}]' if inner else ''}"
                yield f"{variable} = math.prod({self.leading})"
            elif name in scalars:
                yield f"{variable} = {self.size_at(tensor, dim)} if {variable} is None else {variable}"
            else:
                yield f"{variable} = {self.size_at(tensor, dim)}"

    def _bind(self) -> Iterator[str]:
        sizes = find_sizes(self.program, self.export.sizes.keys())
        yield from self.read_sizes(sizes)
        for name, scalar in ((each.name, each) for each in self.program.parameters if isinstance(each, Var)):
            check = "_checked_real" if scalar.dtype.is_float else "_checked_integer"
            yield f"{self.names[name]} = {check}({self._label(scalar)}, {torch_name(scalar.dtype)})"
        for name in sizes.keywords:
            yield f"{self.names[name]} = _checked_size({string(name)}, {self.names[name]})"
        for name, (tensor, dim) in sizes.solved.items():
            *definitions, solution = self.solution(name, tensor, dim)
            yield from [*definitions, f"{self.names[name]} = _checked_size({string(name)}, {solution})"]

    def solution(self, name: str, tensor: Tensor, dim: int) -> list[str]:
        """Lines, and then an expression. If its division leaves a rest, the check of the shape says so."""
        unknown = next(node for node in walk(tensor.shape[dim]) if isinstance(node, Var) and node.name == name)
        offset, at_one = (rewriter(folded, {unknown: const(value)})(_counted(tensor, dim)) for value in (0, 1))
        size = Var(unknown.dtype, "")
        solution = op("floordiv", op("sub", size, offset), op("sub", at_one, offset))
        printer = HostPrinter(self.names | {"": self.size_at(tensor, dim)}, self._new_part)
        text = printer(solution)
        return [*printer.definitions, text]

    def _check_sizes(self) -> Iterator[str]:
        read = find_sizes(self.program, self.export.sizes.keys()).read
        sizes = {size.name for size in self.program.sizes}
        given = {place for name, place in read.items() if name in sizes}
        for tensor in self.inputs:
            if any((tensor, dim) not in given for dim in range(len(tensor.shape))):
                yield from call_lines("_check_shape", [self._label(tensor), *self.shape(tensor)])
        for rule in self.program.requirements:
            values = self._by_name(names_in(rule.condition))
            yield from call_lines("_require", [self.text(rule.condition), string(rule.message), *values])

    def _outputs(self) -> Iterator[str]:
        outputs, names = self.program.outputs, self.names
        yield from call_lines(f"{self.device} = _device_of", self._by_name([tensor.name for tensor in self.inputs]))
        if len(outputs) > 1:
            yield f"{', '.join(names[output.name] for output in outputs)} = _each_output({self._out}, {len(outputs)})"
        for output in outputs:
            given = names[output.name] if len(outputs) > 1 else self._out
            details = [string(output.name), given, tuple_text(self.shape(output)), torch_name(output.passed_as)]
            like = [f"like={names[model.name]}"] if (model := self.program.model_of(output)) else []
            yield from call_lines(f"{names[output.name]} = _output", [*details, self.device, *like])
        others = [tensor.name for tensor in self.inputs]
        for tensor in self.inputs:
            if tensor.role == "inout":
                others.remove(tensor.name)
                yield from call_lines("_claim", [self._label(tensor), *self._by_name(others)])
        if outputs:
            yield f"if {self._out} is not None:"
        for count, output in enumerate(outputs):
            others = [tensor.name for tensor in (*self.inputs, *outputs[:count])]
            yield from indented(call_lines("_claim", [self._label(output), *self._by_name(others)]))

    def _variants(self) -> list[str]:
        flattened = [tensor for tensor in self.program.interface if has_leading(tensor)]
        lines = [
            f"{self.flat[t.name]} = {self.names[t.name]}.reshape({', '.join(map(self.text, t.shape))})"
            for t in flattened
        ]
        assert self.case.general
        allocations = [list(self.temporaries(pipeline)) for pipeline in self.case.pipelines]
        if all(each == allocations[0] for each in allocations):
            lines, allocations = lines + allocations[0], [[]] * len(allocations)
        *own, general = ([*a, *self.launches(p)] for a, p in zip(allocations, self.case.pipelines, strict=True))
        planned = list(zip(map(self._conditions, self.case.planned), own, strict=True))
        lines += self._choice(planned, general) if any(launches for _, launches in planned) else general
        lines += [f"_copy_back({self.names[t.name]}, {self.flat[t.name]})" for t in flattened if t.role != "input"]
        return lines or ["pass"]

    def _choice(self, planned: Sequence[tuple[list[str], list[str]]], general: list[str]) -> list[str]:
        """Each planned variant comes with its conditions and its launches."""
        shared = [test for test in planned[0][0] if all(test in tests for tests, _ in planned)]
        lines, fits = [], shared
        if len(planned) > 1 and shared:
            fits = [self._local("fits")]
            lines += _joined(f"{fits[0]} = ", shared, "")
        for number, (tests, launches) in enumerate(planned):
            own = [*fits, *(test for test in tests if test not in shared)]
            if planned[number + 1 : number + 2] and self._gives_way(tests, launches, *planned[number + 1]):
                continue
            is_first = not any(line.startswith("if ") for line in lines)
            lines += [*_joined("if " if is_first else "elif ", own or ["True"], ":"), *indented(launches or ["pass"])]
        return [*lines, "else:", *indented(general or ["pass"])]

    @staticmethod
    def _gives_way(tests: list[str], launches: list[str], next_tests: list[str], next_launches: list[str]) -> bool:
        """Whether the next variant launches the same, and for more arguments."""
        return launches == next_launches and set(next_tests[:-1]) <= set(tests)

    def _conditions(self, variant: Variant) -> list[str]:
        """What a planned variant was promised."""
        conditions = []
        for tensor, layout in zip(self.program.interface, variant.arguments.layouts, strict=True):
            details = [self._tensor(tensor), f"dense={layout.dense}", f"alignment={layout.alignment}"]
            details += [f"unit={layout.unit}"] * (layout.unit is not None and not layout.dense)
            details += ["wide=True"] * layout.wide
            conditions.append(f"_fits({', '.join(details)})")
        limit = [f"{self.names[variant.limit[0]]} <= {variant.limit[1]}"] if variant.limit else []
        return [*(test for test in conditions + self.size_conditions(variant) if test not in limit), *limit]

    def size_conditions(self, variant: Variant, *, bounded: bool = True) -> list[str]:
        conditions = []
        for size, promised in zip(self.program.sizes, variant.arguments.sizes, strict=True):
            name = self.names[size.name]
            conditions += [f"{name} % {promised.multiple} == 0"] * (promised.multiple > 1)
            if bounded and not promised.wide:
                least = f"{promised.least} <= " * (promised.least > 0)
                conditions.append(f"{least}{name} <= 2**{NARROW_SIZE.bit_length() - 1}")
            elif promised.least > 0:
                conditions.append(f"{name} >= {promised.least}")
        return conditions + [self.text(condition, "and") for condition in variant.pipeline.assumptions]

    def _tensor(self, tensor: Tensor) -> str:
        return self.flat.get(tensor.name) or self.names[tensor.name]

    def _stored(self, tensor: Tensor) -> str:
        return self._tensor(tensor) + f".view({torch_name(tensor.dtype)})" * bool(tensor.coded)

    def temporaries(self, pipeline: Pipeline) -> Iterator[str]:
        for temporary in pipeline.temporaries:
            shape = tuple_text([self.text(dim) for dim in temporary.shape])
            details = [shape, f"dtype={torch_name(temporary.dtype)}", f"device={self.device}"]
            function = "zeros" if temporary in pipeline.zeroed else "empty"
            yield from call_lines(f"{self.names[temporary.name]} = torch.{function}", details)

    def launches(self, pipeline: Pipeline) -> Iterator[str]:
        for launch in pipeline.launches:
            arguments = self.arguments(launch, pipeline)
            if not isinstance(launch.blocks, Const):
                blocks = free_identifier("blocks", self.taken)
                yield f"if {blocks} := {self.text(launch.blocks)}:"
                yield from indented(self._launch(launch.kernel, blocks, arguments))
            elif launch.blocks.value:
                yield from self._launch(launch.kernel, literal(launch.blocks.value), arguments)

    def arguments(self, launch: Launch, pipeline: Pipeline) -> list[str]:
        return [self._argument(source, pipeline) for source in launch.arguments]

    def _launch(self, kernel: Kernel, blocks: str, arguments: Sequence[str]) -> list[str]:
        call = self._launcher.launch(kernel, blocks, arguments)
        return wrapped_call(call, free_identifier("kernel", self.taken), self.launch_width)

    def _argument(self, source: Source, pipeline: Pipeline) -> str:
        match source:
            case Tensor():
                return self._stored(source)
            case Stride():
                return f"{self._tensor(source.tensor)}.stride({source.dim})"
            case FaultRecord():
                return self.record
            case FaultBase():
                return str(self._launcher.fault_base(pipeline))
            case Expr():
                return self.text(source)


def _joined(head: str, tests: Sequence[str], tail: str) -> list[str]:
    line = f"{head}{' and '.join(tests)}{tail}"
    first, *rest = tests
    return [line] if len(line) <= 100 else [f"{head}(", *indented([first, *(f"and {t}" for t in rest)]), f"){tail}"]


def has_leading(tensor: Tensor) -> bool:
    return tensor.role != "temporary" and tensor.shape[:1] == (LEADING,)
