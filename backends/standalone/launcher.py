"""Prints planned kernels with short launchers, to be pasted into another project."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dslc.backends.base import Backend, TakingTensors
from dslc.backends.standalone.excerpts import names_used, needed_by
from dslc.backends.standalone.exports import Export
from dslc.backends.standalone.expressions import torch_name
from dslc.backends.standalone.function import Body, find_sizes, has_leading
from dslc.backends.standalone.module import Header, Module, definition, import_block
from dslc.backends.standalone.names import free_identifier
from dslc.backends.standalone.text import call_lines, docstring, file_text, tuple_text
from dslc.backends.wrapping import INDENT, LINE_LENGTH
from dslc.dtypes import I32
from dslc.lower.pipeline import FaultRecord, Launch, Pipeline
from dslc.plan.classes import NARROW_SIZE
from dslc.program.expr import Const, Expr, Tensor
from dslc.program.signature import LEADING
from dslc.program.variables import names_in

_RECORD = """\
# Kernels set this flag on meeting a subscript out of range. It is pinned, so the host reads it without waiting.
_fault_record = functools.cache(lambda: torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True))"""


def print_launchers(exports: Sequence[Export], backend: Backend) -> str:
    return _Launchers(exports, backend).text()


class _Launchers(Module):
    def text(self, arch: str = "") -> str:
        self.globals |= {"_fault_record", "functools", "max"}
        public = self.public_names()
        functions = [self._launcher(export, public[export.signature.name]) for export in self.exports]
        used = names_used("\n".join(functions))
        support = needed_by(used, supplied=set())
        imports = self.imports | {each.text for each in support if each.is_import} | {"import torch"}
        imports |= {"import functools"} if "_fault_record" in used else set()
        parts = [import_block(imports), *self.definitions, *functions, *self.helpers]
        parts += [_RECORD] * ("_fault_record" in used) + [each.text for each in support if not each.is_import]
        return file_text(parts)

    def _launcher(self, export: Export, name: str) -> str:
        header = Header(export, self.globals, with_out=False)
        body = _Asserting(export, export.cases[0], header.names, header.out, self.globals, self)
        doc = docstring(export.signature.doc.splitlines()) if export.signature.doc else []
        return definition(name, header.declared, [*doc, *body.lines()])


class _Asserting(Body):
    """It takes contiguous tensors on the current device, and asserts whatever else the plan assumes."""

    launch_width = LINE_LENGTH - 2 * len(INDENT)

    def lines(self) -> list[str]:
        [variant], program, names = self.case.planned, self.program, self.names
        sizes = list(self._sizes())
        checks = [*_asserted(self._shapes_and_types(sizes)), *self._placement(), *_asserted(self._size_tests())]
        device = f"{names[self.inputs[0].name]}.device" if self.inputs else '"cuda"'
        allocations = [
            line
            for tensor in program.outputs
            for line in call_lines(
                f"{names[tensor.name]} = torch.empty",
                [tuple_text(self.shape(tensor)), f"dtype={torch_name(tensor.passed_as)}", f"device={device}"],
            )
        ]
        self.device, self.flat, self.record = device, {}, "_fault_record()"
        launches = [*self.temporaries(variant.pipeline), *self.launches(variant.pipeline)]
        if any(FaultRecord() in launch.arguments for launch in variant.pipeline.launches):
            checks.append(f'assert not {self.record}.item(), "an earlier call met a subscript out of range"')
        returned = [f"return {', '.join(names[tensor.name] for tensor in program.outputs)}"] * bool(program.outputs)
        return self.used([*sizes, *self.text.definitions, *checks, *allocations, *launches, *returned]) or ["pass"]

    def arguments(self, launch: Launch, pipeline: Pipeline) -> list[str]:
        texts, kernel = super().arguments(launch, pipeline), launch.kernel
        if not isinstance(kernel, TakingTensors):
            return texts
        ranks: dict[object, int] = {view.buffer: len(view.shape) for view in kernel.views}
        return [
            text + self._reshaping(source, ranks[parameter]) if isinstance(source, Tensor) else text
            for text, source, parameter in zip(texts, launch.arguments, kernel.parameters, strict=True)
        ]

    def _reshaping(self, tensor: Tensor, rank: int) -> str:
        if rank == len(tensor.shape) > 0 and not has_leading(tensor):
            return ""
        return f".view({', '.join(map(self.text, tensor.shape)) if rank > 1 else -1})"

    def _sizes(self) -> Iterator[str]:
        sizes = find_sizes(self.program, self.export.sizes.keys())
        wanted = {size.name for size in self.program.sizes}
        read = {name: place for name, place in sizes.read.items() if name in wanted and not has_leading(place[0])}
        if LEADING.name in sizes.read:
            tensor, _ = sizes.read[LEADING.name]
            own = {dim: name for name, (source, dim) in sizes.read.items() if source == tensor and name in wanted}
            if len(own) == len(tensor.shape) > 1 and not tensor.passed_as.is_packed:
                yield f"{', '.join(self.shape(tensor))} = {self.names[tensor.name]}.shape"
                yield f"{self.names[LEADING.name]} = math.prod({self.leading})"
                sizes = replace(sizes, read={name: at for name, at in sizes.read.items() if at[0] != tensor})
        for tensor in dict.fromkeys(tensor for tensor, _ in read.values()):
            own = {dim: self.names[name] for name, (source, dim) in read.items() if source == tensor}
            if len(own) == len(tensor.shape) > 1 and not tensor.passed_as.is_packed:
                yield f"{', '.join(own[dim] for dim in sorted(own))} = {self.names[tensor.name]}.shape"
                sizes = replace(sizes, read={n: at for n, at in sizes.read.items() if n not in read or at[0] != tensor})
        plain = {self.names[name]: self.size_at(*at) for name, at in sizes.read.items() if name in read}
        for name, at in sizes.solved.items():
            *definitions, solution = self.solution(name, *at)
            if not definitions and names_in(at[0].shape[at[1]]) == [name]:
                plain[self.names[name]] = solution
        line = f"{', '.join(plain)} = {', '.join(plain.values())}"
        if plain and len(INDENT + line) <= LINE_LENGTH:
            yield line
            solved = {name: at for name, at in sizes.solved.items() if self.names[name] not in plain}
            sizes = replace(
                sizes, read={name: at for name, at in sizes.read.items() if name not in read}, solved=solved
            )
        yield from self.read_sizes(sizes)
        for name, (tensor, dim) in sizes.solved.items():
            *definitions, solution = self.solution(name, tensor, dim)
            yield from [*definitions, f"{self.names[name]} = {solution}"]

    def _shapes_and_types(self, sizes: Sequence[str]) -> list[str]:
        shapes: dict[str, list[str]] = defaultdict(list)
        dtypes: dict[str, list[str]] = defaultdict(list)
        for tensor in self.inputs:
            name = self.names[tensor.name]
            if f"{', '.join(self.shape(tensor))} = {name}.shape" not in sizes:
                shapes[tuple_text(self.shape(tensor))].append(f"{name}.shape")
            dtypes[torch_name(tensor.passed_as)].append(f"{name}.dtype")
        return [" == ".join([*alike, wanted]) for wanted, alike in (shapes | dtypes).items()]

    def _placement(self) -> Iterator[str]:
        [variant] = self.case.planned
        if self.inputs:
            each = free_identifier("t", self.taken)
            alignment = max(layout.alignment for layout in variant.arguments.layouts)
            names = [self.names[tensor.name] for tensor in self.inputs]
            each = names[0] if len(names) == 1 else each
            test = f"{each}.is_cuda and {each}.is_contiguous() and {each}.data_ptr() % {alignment} == 0"
            line = f"assert {test}" if len(names) == 1 else f"assert all({test} for {each} in {tuple_text(names)})"
            is_usable = len(names) == 1 or (len(INDENT + line) <= LINE_LENGTH and "all" not in self.taken)
            yield from [line] if is_usable else [f"for {each} in {tuple_text(names)}:", f"{INDENT}assert {test}"]

    def _size_tests(self) -> list[str]:
        [variant] = self.case.planned
        tests = [self.text(rule.condition, "and") for rule in self.program.requirements]
        tests += self.size_conditions(variant, bounded=False)
        layouts = zip(self.program.interface, variant.arguments.layouts, strict=True)
        # A size of an empty tensor may be anything, and so the sizes are bounded too.
        shapes = (tensor.shape for tensor, layout in layouts if not layout.wide)
        factors = [[self.text(dim, "*") for dim in shape] for shape in shapes if not _is_small(shape)]
        by_factors = {tuple(sorted(each)): " * ".join(each) for each in reversed(factors)}
        sizes = zip(self.program.sizes, variant.arguments.sizes, strict=True)
        narrow = [self.names[size.name] for size, promised in sizes if not promised.wide]
        spans = [
            span for span in dict.fromkeys(by_factors[tuple(sorted(each))] for each in factors) if span not in narrow
        ]
        tests = [test for test in dict.fromkeys(tests) if not _is_implied(test, tests, spans)]
        tests += [f"{_largest(spans)} < 2**31"] * bool(spans)
        return tests + [f"{_largest(narrow)} <= 2**{NARROW_SIZE.bit_length() - 1}"] * bool(narrow)


def _is_small(shape: Sequence[Expr]) -> bool:
    return math.prod(dim.value if isinstance(dim, Const) else math.inf for dim in shape) <= I32.largest


def _is_implied(test: str, tests: Sequence[str], spans: Sequence[str]) -> bool:
    """By the bound on a tensor's elements, or by a test for a greater multiple."""
    multiples = [found.groups() for each in tests if (found := re.fullmatch(r"(\w+) % (\d+) == 0", each))]
    if own := re.fullmatch(r"(\w+) % (\d+) == 0", test):
        return any(name == own[1] and step != own[2] and int(step) % int(own[2]) == 0 for name, step in multiples)
    return any(test == f"{span} <= {I32.largest}" for span in spans)


def _largest(texts: Sequence[str]) -> str:
    return texts[0] if len(texts) == 1 else f"max({', '.join(texts)})"


def _asserted(tests: Sequence[str]) -> Iterator[str]:
    line = ""
    for test in tests:
        if line and len(f"{INDENT}assert {line} and {test}") > LINE_LENGTH:
            yield f"assert {line}"
            line = ""
        line += " and " * bool(line) + test
    yield from [f"assert {line}"] * bool(line)
