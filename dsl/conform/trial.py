"""Runs one case of one kernel on several backends, and holds each to what the language allows."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Literal

import torch

from dslc.backends import BACKENDS
from dslc.check import Definition
from dslc.conform.arguments import Data, as_passed, make_arguments, shape_of
from dslc.conform.bounds import Bounds
from dslc.conform.cases import Case
from dslc.conform.compare import Tally, disagreement, tally
from dslc.conform.oracle import Expectation, Undecidable, expect
from dslc.conform.sizes import halved, unmet
from dslc.conform.views import Placed, View, as_viewed, place
from dslc.derive import Derived
from dslc.errors import ToolchainError
from dslc.operations import OPERATIONS
from dslc.program.expr import Combiner, Op, Reduce, Scan, Tensor, walk
from dslc.program.ir import Program, nodes_in
from dslc.program.ordering import with_order
from dslc.program.signature import LEADING
from dslc.reference.elementwise import torch_dtype
from dslc.runtime import Kernel, synchronize
from dslc.runtime.printed import PrintedKernel
from dslc.runtime.variants import Choice, Variants

_SHRINK_TRIES = 24  # each may cost a compile


@dataclass(frozen=True)
class Subject:
    """One way to run a kernel."""

    backend: str
    fuse: bool = True
    printed: bool = False  # through its standalone module


REFERENCE = Subject("reference")


@dataclass(frozen=True)
class Verdict:
    status: Literal["pass", "fail", "not run"]
    message: str = ""
    tally: Tally = field(default_factory=Tally)


@dataclass(frozen=True)
class _Sample:
    """One set of arguments."""

    program: Program
    case: Case
    data: Data
    contents: Mapping[str, torch.Tensor]
    expectation: Expectation


class _Wrong(Exception):
    """A backend broke a rule."""


def try_case(
    definition: Definition | Derived, case: Case, subjects: Sequence[Subject], device: str
) -> dict[Subject, Verdict]:
    """Verdicts for the reference and `subjects`, over each kind of data in the case's recipe."""
    program = definition.program(case.constants, case.absent)
    verdicts = {subject: unavailable(subject.backend) for subject in (REFERENCE, *subjects)}
    kernel_of = cache(partial(kernel_for, definition, case, device))
    tallies: dict[Subject, Tally] = {}
    reason = ""
    for data in case.recipe.data:
        try:
            sample = _sample(program, case, data)
        except Undecidable as error:
            reason = str(error)
            continue
        reference = None
        peer: tuple[Subject, dict[str, torch.Tensor]] | None = None  # whose bits a reproducible case must give
        for subject in [subject for subject, verdict in verdicts.items() if verdict is None]:
            try:
                results = _run(kernel_of(subject), sample, torch.device(device))
                if case.reproducible and _must_match(subject, sample, device):
                    peer = peer or (subject, results)
                    _match(results, *peer, sample)
            except Exception as error:  # whatever a backend raises on valid arguments is its failure
                verdicts[subject] = Verdict("fail", f"on {data} data in {case.recipe.view} views, {describe(error)}")
                continue
            reference = reference or results
            counts = [tally(results[n], sample.expectation.tensors[n], reference.get(n, results[n])) for n in results]
            tallies[subject] = sum(counts, tallies.get(subject, Tally()))
    return {subject: verdict or _conclusion(tallies.get(subject), reason) for subject, verdict in verdicts.items()}


def _must_match(subject: Subject, sample: _Sample, device: str) -> bool:
    """Only generated code on a GPU has CUDA's math library."""
    if sample.expectation.faults or sample.expectation.shows_nan:
        return False
    return (device == "cuda" and subject != REFERENCE) or not uses_library(sample.program)


def uses_library(program: Program) -> bool:
    nodes = nodes_in(*with_order(program, "reproducible").statements)
    combiners = [node.how for node in nodes if isinstance(node, Reduce | Scan) and isinstance(node.how, Combiner)]
    nodes += walk(*(result for combiner in combiners for result in combiner.results))
    return any(isinstance(node, Op) and not OPERATIONS[node.name].exact for node in nodes)


def _match(
    results: Mapping[str, torch.Tensor], peer: Subject, expected: Mapping[str, torch.Tensor], sample: _Sample
) -> None:
    for name, result in results.items():
        dtype = sample.expectation.tensors[name].dtype
        if message := disagreement(name, result, Bounds.of(expected[name], dtype)):
            raise _Wrong(f"its bits are not those of {peer.backend}: {message}")


def kernel_for(definition: Definition | Derived, case: Case, device: str, subject: Subject) -> Kernel | PrintedKernel:
    """A module is printed for the case's own sizes if its seed is odd, and otherwise as it is by default."""
    if not subject.printed:
        return Kernel(definition, backend=subject.backend, reproducible=case.reproducible, fuse=subject.fuse)
    defines = {**case.constants, **(case.values if case.seed % 2 else {})}
    return PrintedKernel(
        (Variants(definition, reproducible=case.reproducible), defines, Choice(subject.backend)), device
    )


def _conclusion(counts: Tally | None, reason: str) -> Verdict:
    if counts is None:
        return Verdict("not run", reason)
    if 0 < counts.elements == counts.unbounded:
        return Verdict("not run", "on this data, the rules on numbers allow any result")
    return Verdict("pass", tally=counts)


def unavailable(backend: str) -> Verdict | None:
    try:
        if backend in BACKENDS:
            BACKENDS[backend].toolchain()
    except ToolchainError as error:
        return Verdict("not run", str(error))
    return None


def describe(error: Exception) -> str:
    if isinstance(error, _Wrong):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"it raised {type(error).__name__} at {frame.filename}:{frame.lineno}: {error}"


def shrink(definition: Definition, case: Case, subject: Subject, device: str) -> tuple[Case, Verdict] | None:
    """The case with the smallest sizes at which the subject was still seen to fail, unless they are its own."""
    program = definition.program(case.constants, case.absent)
    smallest = None
    tries = 0
    for name in sorted((size.name for size in program.sizes), key=lambda name: case.values[name]):
        passing = 0
        while tries < _SHRINK_TRIES:
            size = int(case.values[name])
            candidates = [1, 2, halved(halved(halved(size))), halved(size), (passing + size) // 2]
            cases = [replace(case, values={**case.values, name: new}) for new in candidates if passing < new < size]
            smaller = next((other for other in cases if not unmet(program, other.values)), None)
            if smaller is None:
                break
            tries += 1
            verdict = try_case(definition, smaller, [subject], device)[subject]
            if verdict.status == "fail":
                case, smallest = smaller, (smaller, verdict)
            else:
                passing = int(smaller.values[name])
    return smallest


def _view_of(tensor: Tensor, program: Program, case: Case) -> View:
    if case.recipe.view != "broadcast":
        return case.recipe.view
    # One input alone, since the rows of a result would otherwise all be the same.
    inputs = [other for other in program.interface if other.role == "input" and other.shape]
    return "broadcast" if inputs and tensor == inputs[case.seed % len(inputs)] else "contiguous"


def _sample(program: Program, case: Case, data: Data) -> _Sample:
    """Index tensors get some negative entries if the program treats those as padding, or must report them."""
    has_integers = any(tensor.dtype.kind == "int" and tensor.role != "output" for tensor in program.interface)
    for padding in (True, False) if has_integers and data in ("normal", "special") else (False,):
        contents = make_arguments(program, case.values, seed=case.seed, data=data, padding=padding)
        for output in program.outputs:
            contents[output.name] = torch.empty(shape_of(output, case.values), dtype=torch_dtype(output.dtype))
        contents = {t.name: as_viewed(contents[t.name], _view_of(t, program, case)) for t in program.interface}
        expectation = expect(program, contents, case.values)
        if not expectation.faults or (data == "special" and expectation.must_fault):
            break
    return _Sample(program, case, data, contents, expectation)


def _run(kernel: Kernel | PrintedKernel, sample: _Sample, device: torch.device) -> dict[str, torch.Tensor]:
    """What the kernel wrote, on the CPU. Raises _Wrong."""
    program, case = sample.program, sample.case
    # All ones is a NaN or -1, which a kernel may rightly write; the other is large, and so shows through a max.
    poison = 0xFF if sample.data in ("uniform", "special") else 0x7B
    placed = {
        t.name: place(sample.contents[t.name], _view_of(t, program, case), poison, device, filled=t.role != "output")
        for t in program.interface
    }
    tensors = _call(kernel, sample, placed, device)
    for name, memory in placed.items():
        written = name in sample.expectation.tensors
        if (offset := memory.stray_write(written=written)) is not None:
            what = f"memory outside {name}" if written else f"the read-only {name} or its surroundings"
            raise _Wrong(f"it changed {what}, {offset} bytes from that tensor's start")
    results = {name: tensors[name].cpu() for name in sample.expectation.tensors if name in tensors}
    for name, result in results.items():
        if message := disagreement(name, result, sample.expectation.tensors[name]):
            raise _Wrong(message)
    return results


def keywords_of(case: Case) -> dict[str, Any]:
    """All arguments but the tensors that are present."""
    keywords = {**case.constants, **case.values, **dict.fromkeys(case.absent)}
    return {name: value for name, value in keywords.items() if name != LEADING.name}


def call_and_wait(kernel: Kernel | PrintedKernel, keywords: Mapping[str, Any], device: torch.device) -> Any:
    """It waits, so that a fault is raised."""
    returned = kernel(**keywords)
    if isinstance(kernel, PrintedKernel):
        kernel.synchronize()
    elif device.type == "cuda":
        synchronize()
    return returned


def _call(
    kernel: Kernel | PrintedKernel, sample: _Sample, placed: Mapping[str, Placed], device: torch.device
) -> dict[str, torch.Tensor]:
    program, case = sample.program, sample.case
    tensors = {name: memory.tensor for name, memory in placed.items()}
    outputs = [output.name for output in program.outputs]
    keywords = keywords_of(case)
    passed = as_passed(program, tensors)
    keywords |= {name: tensor for name, tensor in passed.items() if name not in outputs}
    takes_out = bool(outputs) and "out" not in keywords
    if takes_out:
        keywords["out"] = tuple(passed[name] for name in outputs)
    else:
        tensors = {name: tensor for name, tensor in tensors.items() if name not in outputs}
    try:
        returned = call_and_wait(kernel, keywords, device)
    except IndexError as error:
        if not any(fault in str(error) for fault in sample.expectation.faults):
            raise
        return tensors
    if sample.expectation.must_fault:
        raise _Wrong("it raised no IndexError for a subscript out of range")
    results = zip(program.outputs, [returned] if len(outputs) == 1 else returned or (), strict=True)
    return tensors | {output.name: result.view(torch_dtype(output.dtype)) for output, result in results}
