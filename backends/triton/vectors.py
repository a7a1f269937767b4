"""Foresees which vector accesses Triton finds by itself, so that only the others are cluttered with hints.

Triton follows contiguity, constancy and divisibility through integer arithmetic. `Runs` finds a subset of that.
"""

from dslc.backends.triton.interface import ACCESS_BYTES, KNOWN_MULTIPLE
from dslc.tile.ir import Access, Atomic, Kernel, Load, Scalar, Store
from dslc.tile.runs import Runs
from dslc.tile.walking import instructions


def run_width(access: Access) -> int:
    return min(access.width, ACCESS_BYTES // access.buffer.dtype.size)


def needed_multiples(kernel: Kernel) -> list[Scalar]:
    """The parameters whose promise Triton's launcher cannot pass on, and without which an access would be narrow."""
    accesses = [each.access for each in instructions(kernel.body) if isinstance(each, Load | Store | Atomic)]

    def findings(forgotten: Scalar | None) -> list[tuple[bool, bool]]:
        vectors = Vectors(kernel, forgotten)
        return [(vectors.finds_addresses(access), vectors.finds_mask(access)) for access in accesses]

    found = findings(None)
    scalars = [p for p in kernel.parameters if isinstance(p, Scalar) and 1 < p.multiple < KNOWN_MULTIPLE]
    return [scalar for scalar in scalars if findings(scalar) != found]


class Vectors:
    def __init__(self, kernel: Kernel, forgotten: Scalar | None = None) -> None:
        self._runs = Runs(kernel, forgotten)

    def finds_addresses(self, access: Access) -> bool:
        """Whether Triton sees that each run of the access has consecutive, aligned addresses."""
        if access.along is None or access.width == 1:
            return True
        is_aligned = access.buffer.alignment >= KNOWN_MULTIPLE
        return is_aligned and self._runs.counts_up(access.offset, access.along, run_width(access))

    def finds_mask(self, access: Access) -> bool:
        """Whether Triton sees that the mask has one value on each run."""
        if access.along is None or access.width == 1:
            return True
        return self._runs.is_uniform(access.mask, access.along, run_width(access))
