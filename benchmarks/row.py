"""One row of the benchmark: a workload at given sizes, with its goal."""

from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.workloads.base import Arguments, Data, Workload

_TINY = 128


@dataclass(frozen=True)
class Row:
    """The goal is for the faster backend, as a multiple of the time of `goal_of`.

    That is "floor", a peer, or "PyTorch" for the faster of eager and torch.compile.
    """

    name: str
    workload: Workload
    sizes: dict[str, Any]
    goal: float | None = None
    keywords: dict[str, Any] = field(default_factory=dict)
    goal_of: str = "floor"
    fast_math: bool = False
    peers: bool = True
    small: dict[str, Any] | None = None  # the sizes of `tiny`, where capping each one does not do

    def arguments(self, device: str) -> Arguments:
        return self.workload.arguments(Data(device), **self.sizes)

    def tiny(self) -> "Row":
        capped = {k: min(v, _TINY) if type(v) is int else v for k, v in self.sizes.items()}
        return replace(self, sizes=self.small or capped)


def sized(name: str, workload: Workload, goal: float | None = None, of: str = "floor", **sizes: tuple[int, int]) -> Row:
    """A row from each size's full and small value."""
    full, small = ({size: values[which] for size, values in sizes.items()} for which in (0, 1))
    return Row(name, workload, full, goal, goal_of=of, small=small)
