"""The named tuples in which a call returns several outputs."""

from collections import namedtuple
from functools import cache
from typing import Any, cast


@cache
def outputs_type(names: tuple[str, ...]) -> Any:
    """Pickle cannot find a class that is made at run time, so an instance tells it how to make this one again."""
    made: Any = cast(Any, namedtuple)("Outputs", names, rename=True)
    made.__reduce__ = lambda self: (_outputs, (names, *self))
    return made


def _outputs(names: tuple[str, ...], *tensors: object) -> Any:
    return outputs_type(names)(*tensors)
