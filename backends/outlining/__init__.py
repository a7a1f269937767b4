"""Moves arithmetic out of a printed kernel, into functions that have a name. Each does just what it replaces."""

from collections.abc import Sequence

from dslc.backends.outlining.idioms import with_idioms
from dslc.backends.outlining.known import with_known_routines
from dslc.backends.outlining.lanes import with_tiles_for_lanes
from dslc.backends.outlining.loops import Unrolled, with_loops
from dslc.backends.outlining.philox import RANDOM_WORD, with_philox
from dslc.backends.outlining.repeats import with_repeats
from dslc.backends.outlining.routines import Call, Routine, routines_in, routines_of
from dslc.backends.outlining.rows import Row, rows_in
from dslc.backends.outlining.sliding import with_sliding_windows
from dslc.program.depth import deep_recursion
from dslc.tile.ir import Kernel

__all__ = ["RANDOM_WORD", "Call", "Routine", "Row", "Unrolled", "outlined", "routines_in", "routines_of", "rows_in"]


@deep_recursion()
def outlined(kernel: Kernel, *, on_tiles: bool, known: Sequence[Routine] = ()) -> Kernel:
    """`on_tiles` says that calls take whole tiles. A kernel with views has no copies of a point to repeat."""
    kernel = with_loops(with_philox(kernel))
    if on_tiles or kernel.views:
        kernel = with_tiles_for_lanes(kernel, wholly=on_tiles)
    kernel = with_idioms(kernel, on_tiles=on_tiles)
    if kernel.views:
        return kernel
    kernel = with_repeats(with_known_routines(kernel, known), on_tiles=on_tiles)
    return kernel if on_tiles else with_sliding_windows(kernel)
