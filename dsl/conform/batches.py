"""Puts many probes into one kernel, makes its inputs, and holds each backend to the reference."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import torch

from dslc.check import read
from dslc.conform.nests import Nest, Probe
from dslc.conform.trial import describe
from dslc.dtypes import BOOL, F16, F32, I16, I32, INTEGER_OF_SIZE, DType
from dslc.plan.schedule import LaunchSchedule, Schedule, Shape
from dslc.reference.elementwise import bits, cast, torch_dtype
from dslc.runtime import Kernel, synchronize

_POINTS = 2048
_ROWS, _COLUMNS = 512, 32
_POOL = 8  # inputs of each type that a kernel starts with
_DRAWS = 8  # of a probe's operands, before the pool grows
_ALONE, _REDUCED = 64, 24  # probes a kernel; beyond that, each takes longer to compile
_THREADS = 128


@dataclass(frozen=True)
class Finding:
    backend: str
    nest: str
    message: str


@dataclass(frozen=True)
class Batch:
    probes: tuple[Probe, ...]
    operands: tuple[tuple[str, ...], ...]  # for each probe, the names of its inputs

    @property
    def inputs(self) -> dict[str, DType]:
        pairs = zip(self.operands, self.probes, strict=True)
        return {name: dtype for names, probe in pairs for name, dtype in zip(names, probe.inputs, strict=True)}

    @property
    def shape(self) -> tuple[int, ...]:
        return (_ROWS, _COLUMNS) if self.probes[0].reduction else (_POINTS,)

    @property
    def source(self) -> str:
        at = "[i, n]" if self.probes[0].reduction else "[i]"
        shape = f"[{_ROWS}, N]" if self.probes[0].reduction else f"[{_POINTS}]"  # a fixed length might be unrolled
        inputs = ", ".join(f"{name}: {dtype}{shape}" for name, dtype in self.inputs.items())
        outputs = ", ".join(f"y{k}: {probe.result}[{self.shape[0]}]" for k, probe in enumerate(self.probes))
        lines = [
            f"y{k}[i] = {probe.text([name + at for name in names])}"
            for k, (probe, names) in enumerate(zip(self.probes, self.operands, strict=True))
        ]
        return "\n".join([f"kernel sweep({inputs}) -> ({outputs}) {{ forall i {{", *lines, "} }"])


def _elements(probe: Probe) -> int:
    """Compile time grows with a thread's elements, so it takes only as many as one instruction could join."""
    return 4 if probe.reduction else 2 if probe.stored or {*probe.inputs, probe.result} == {F32} else 1


def _schedule(batch: Batch) -> Schedule:
    """One launch, whose threads take neighbouring elements."""
    vector = _elements(batch.probes[0])
    tiles: tuple[tuple[str, Shape], ...] = (("i", Shape(1, _THREADS, vector)),)
    if batch.probes[0].reduction:
        across = _COLUMNS // vector
        tiles = (("n", Shape(1, across, vector)), ("i", Shape(1, _THREADS // across, 1)))
    return Schedule(launches=(LaunchSchedule(tiles=tiles),))


def groups(probes: Sequence[Probe], seed: int) -> list[list[Probe]]:
    """The probes of each kernel, in which they read like types and want the same plan."""
    kinds = defaultdict(list)
    for probe in random.Random(seed).sample(probes, len(probes)):
        widest = max(probe.inputs, key=lambda dtype: (dtype.size, dtype.name))
        kinds[_REDUCED if probe.reduction else _ALONE, _elements(probe), str(probe.stored or widest)].append(probe)
    found = []
    for (most, *_), members in sorted(kinds.items()):
        count = math.ceil(len(members) / most)
        found += [members[start::count] for start in range(count)]
    return found


def batch_of(probes: Sequence[Probe], seed: int) -> Batch:
    """The probes share inputs but no computed value, since a value with two uses is seldom fused."""
    generator = random.Random(seed)
    pools: defaultdict[DType, int] = defaultdict(lambda: _POOL)
    computed: set[object] = set()
    operands = []
    for probe in probes:
        for draw in itertools.count(1):
            numbers = {t: generator.sample(range(pools[t]), probe.inputs.count(t)) for t in dict.fromkeys(probe.inputs)}
            names = tuple(f"{dtype}_{numbers[dtype].pop()}" for dtype in probe.inputs)
            values = dict(_innermost(probe.nest, iter(zip(names, probe.inputs, strict=True))))
            if not (shared := [dtype for value, dtype in values.items() if value in computed]):
                break
            pools[shared[0]] += draw % _DRAWS == 0
        computed.update(values)
        operands.append(names)
    return Batch(tuple(probes), tuple(operands))


def _innermost(nest: Nest, inputs: Iterator[tuple[str, DType]]) -> Iterator[tuple[object, DType]]:
    """The values that are made from inputs alone, each with the type of an input."""
    own = []
    for part in nest.parts:
        if part:
            yield from _innermost(part, inputs)
        else:
            own.append(next(inputs))
    if len(own) == len(nest.parts):
        yield (nest.step, frozenset(own)), own[-1][1]


def _edges(dtype: DType) -> torch.Tensor:
    if dtype.is_float:
        info = torch.finfo(torch_dtype(dtype))
        sizes = [0, info.tiny * info.eps, info.tiny, 0.1, 0.5, 1, 1 + info.eps, 3, F16.largest, 2.0**31, info.max]
        return torch.tensor([*sizes, *(-float(s) for s in sizes), math.inf, -math.inf, math.nan], dtype=torch.float64)
    ends = [0, 1, 255, I16.largest, I32.largest, 2**32 - 1, int(dtype.largest) - 1, dtype.largest]
    return torch.tensor([dtype.convert(value) for end in ends for value in (end, end + 1, -end, -end - 1)])


@cache
def _values(name: str, dtype: DType, shape: tuple[int, ...], seed: int) -> torch.Tensor:
    """The rows take turns at small whole numbers, edge cases, values of middling size and random bits."""
    generator = torch.Generator().manual_seed(random.Random(f"{seed} {name}").getrandbits(63))

    def integers(low: int, high: int) -> torch.Tensor:
        return torch.randint(low, high, shape, generator=generator)

    if dtype == BOOL:
        values = integers(0, 2) > 0
    else:
        edges = _edges(dtype)
        middling = torch.randn(shape, generator=generator, dtype=torch.float64) * (8 if dtype.is_float else 1000)
        kinds = [cast(kind, dtype) for kind in (integers(-9, 10), edges[integers(0, len(edges))], middling)]
        noise = cast(integers(-(2**63), 2**63 - 1), INTEGER_OF_SIZE[dtype.size])
        values = noise.view(torch_dtype(dtype))
        for turn, kind in enumerate(kinds):
            noise[turn::4] = bits(kind)[turn::4]
    if len(shape) > 1:  # half of the rows repeat one value, which no other can then hide from a maximum
        bits(values)[: shape[0] // 2] = bits(values)[: shape[0] // 2, :1].clone()
    return values


def check(batch: Batch, backends: Sequence[str], device: str, seed: int) -> list[Finding]:
    definition = read(batch.source, "sweep.k").kernels["sweep"]
    inputs = {name: _values(name, dtype, batch.shape, seed) for name, dtype in batch.inputs.items()}

    def results(backend: str, where: str) -> list[torch.Tensor]:
        kernel = Kernel(definition, backend=backend, schedule=_schedule(batch))
        made = kernel(*(tensor.to(where) for tensor in inputs.values()))
        synchronize()
        return [tensor.cpu() for tensor in ([made] if len(batch.probes) == 1 else made)]

    expected = results("reference", "cpu")
    findings = []
    for backend in backends:
        try:
            actual = results(backend, device)
        except Exception as error:  # whatever a backend raises on a valid program is its failure
            findings += failures(batch.probes, backend, describe(error))
            continue
        for probe, names, got, right in zip(batch.probes, batch.operands, actual, expected, strict=True):
            if message := _disagreement(probe, [inputs[name] for name in names], got, right):
                findings.append(Finding(backend, title(probe), message))
    return findings


def failures(probes: Sequence[Probe], backend: str, reason: str) -> list[Finding]:
    return [Finding(backend, title(probe), f"its kernel failed: {reason}") for probe in probes]


def _letters(probe: Probe) -> str:
    return "abcdefg"[: len(probe.inputs)]


def title(probe: Probe) -> str:
    text = probe.text([letter + "[n]" * bool(probe.reduction) for letter in _letters(probe)])
    return f"{text} on {', '.join(map(str, probe.inputs if len(set(probe.inputs)) > 1 else probe.inputs[:1]))}"


def _disagreement(probe: Probe, inputs: Sequence[torch.Tensor], got: torch.Tensor, right: torch.Tensor) -> str | None:
    wrong = bits(got) != bits(right)
    if probe.result.is_float:
        got, right = got.double(), right.double()
        wrong &= ~(got.isnan() & right.isnan())
        if probe.reduction or "min" in probe.nest.form or "max" in probe.nest.form:  # either zero may be picked
            wrong &= got != right
    if not wrong.any():
        return None
    at = int(wrong.nonzero()[0])
    given = ", ".join(f"{letter} = {_shown(each[at])}" for letter, each in zip(_letters(probe), inputs, strict=True))
    return f"{given} gives {got[at].item()}, expected {right[at].item()} ({int(wrong.sum())} of {len(wrong)} are wrong)"


def _shown(values: torch.Tensor) -> str:
    if values.dim() and (bits(values) == bits(values)[0]).all():
        return f"[{values[0].item()}] * {len(values)}"
    return str(values.tolist())
