"""The reference evaluator: the meaning of a Program, on whole torch tensors."""

from dslc.reference.elementwise import torch_dtype
from dslc.reference.evaluator import run

__all__ = ["run", "torch_dtype"]
