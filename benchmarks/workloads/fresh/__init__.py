"""More programs of the field's kinds. They show whether what was done for the field carries over to others."""

from functools import partial

from benchmarks.workloads.base import user_program

program = partial(user_program, "fresh")
