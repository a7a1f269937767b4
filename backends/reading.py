"""The passes that make a kernel fit for people to read. None changes a result."""

from dslc.backends.extremes import with_own_extremes
from dslc.backends.naming import with_telling_names
from dslc.backends.outlining import outlined
from dslc.backends.tidying import tidied
from dslc.tile.ir import Kernel


def readable(kernel: Kernel, *, on_tiles: bool) -> Kernel:
    """`on_tiles` says that the backend computes on whole tiles."""
    return with_telling_names(outlined(tidied(with_own_extremes(kernel)), on_tiles=on_tiles))
