"""The passes that make a kernel fit for people to read. None changes a result."""

from collections.abc import Sequence

from dslc.backends.extremes import with_own_extremes
from dslc.backends.naming import with_telling_names
from dslc.backends.outlining import Routine, outlined
from dslc.backends.padding import with_shared_padding
from dslc.backends.tidying import tidied
from dslc.tile.ir import Kernel


def readable(kernel: Kernel, *, on_tiles: bool, known: Sequence[Routine] = ()) -> Kernel:
    """`on_tiles` says that the backend computes on whole tiles. `known` are the routines of other variants."""
    kernel = tidied(with_shared_padding(with_own_extremes(kernel)))
    return with_telling_names(outlined(kernel, on_tiles=on_tiles, known=known))
