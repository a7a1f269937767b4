"""Derivatives, as functions from Programs to Programs. Nothing that runs a Program needs to know of them."""

from dslc.derive.derived import Derived
from dslc.derive.forward import Forward, forward_of
from dslc.derive.reverse import Backward
from dslc.derive.shapes import batched, flattened, pure

__all__ = ["Backward", "Derived", "Forward", "batched", "flattened", "forward_of", "pure"]
