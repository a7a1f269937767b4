"""TileLang as its users write it: shaped tensors, fragments, `T.Parallel` and `T.reduce_*`.

Each thread holds the elements that it holds in the per-thread form, since the fragments' layouts are the plan's.
"""

from dslc.backends.tilelang.tile_level.interface import taking_tensors, tensor_arguments
from dslc.backends.tilelang.tile_level.limits import obstacle
from dslc.backends.tilelang.tile_level.printer import print_tile_level, tile_settings

__all__ = ["obstacle", "print_tile_level", "taking_tensors", "tensor_arguments", "tile_settings"]
