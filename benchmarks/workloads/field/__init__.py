"""Programs written from the manual alone, as a new user writes them. Their spelling is never changed for speed."""

from functools import partial

from benchmarks.workloads.base import user_program

program = partial(user_program, "field")
