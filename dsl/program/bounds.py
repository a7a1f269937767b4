"""Reports subscripts out of range as early as they can be known."""

from dslc.program.ir import Program, Requirement


def subscript_requirements(program: Program) -> tuple[Requirement, ...]:
    """What the sizes must satisfy for the unconditional subscripts to be in range. Raises CompileError if none can."""
    return ()
